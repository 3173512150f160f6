"""The instructions of one node or function as a program: the text that `disasm` shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...ir.graph import Node
from ...ir.listing import ListedInstruction, Listing
from ...tracing.tape import Instruction
from ...tracing.tensor import Tensor
from .spelling import (
    spell_function,
    spell_heading,
    spell_literal,
    spell_name,
    spell_statement,
    type_of,
    without_defaults,
)
from .syntax import VERSION, Function, Program, Statement

if TYPE_CHECKING:
    from ...execution.machine import Trace


def list_trace(node: Node, trace: Trace) -> Listing:
    outputs = [output for output, name in zip(trace.outputs, node.outputs) if name]
    ending = Statement("return", tuple(map(_operand, outputs)))
    statements = [_statement(instruction) for instruction in trace.instructions]
    _mark_last_uses([*statements, ending])
    ending.frees = ()

    given = [(at, value) for at, value in enumerate(trace.inputs) if value is not None]
    function = Function("main", {f"in{at}": type_of(value) for at, value in given}, {})
    return Listing(
        header=(f"version {VERSION}", spell_heading(function)),
        lines=tuple(
            ListedInstruction(statement.primitive, spell_statement(statement) + _remark(ran))
            for statement, ran in zip(statements, trace.instructions)
        ),
        footer=("}",) if trace.error else (f"  {spell_statement(ending)}", "}"),
    )


def list_function(program: Program, name: str) -> Listing:
    """Lists a function, with the weights before it and the functions that it calls after it."""
    function, *callees = program.reachable_from(name)
    return Listing(
        header=(f"version {VERSION}", *program.weight_lines, spell_heading(function)),
        lines=tuple(ListedInstruction(line.primitive, line.text) for line in function.statements),
        footer=("}", *(line for callee in callees for line in ("", *spell_function(callee)))),
        labels={at: spell_name(label) for label, at in function.label_positions().items()},
    )


def _remark(instruction: Instruction) -> str:
    return "".join(f"  # {result.label}" for result in instruction.results if result.label)


def _operand(tensor: Tensor | None) -> str:
    if tensor is None:
        return spell_literal(None)
    return tensor.source or spell_literal(tensor.value)


def _statement(instruction: Instruction) -> Statement:
    return Statement(
        instruction.primitive.name,
        tuple(map(_operand, instruction.operands)),
        tuple(map(_operand, instruction.results)),
        without_defaults(instruction.primitive, instruction.params),
        tuple(type_of(result.value) for result in instruction.results),
    )


def _mark_last_uses(statements: list[Statement]) -> None:
    used_later: set[str] = set()
    for statement in reversed(statements):
        variables = dict.fromkeys(name for name in statement.operands if name[0] in "$%")
        statement.frees = tuple(name for name in variables if name not in used_later)
        used_later.update(variables)
