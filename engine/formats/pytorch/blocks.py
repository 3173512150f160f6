"""Builds graphs from an exported program's statements."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...errors import LoadError
from ...ir.definition import Definition
from ...ir.graph import Graph, ValueType
from ...values import Array, freeze
from .arrays import may_overlap, shares_memory
from .building import Alias, Builder, Variable
from .calls import Call, Operand, leaves
from .control import Cond, WhileLoop
from .formulas import hint_of
from .statements import DTYPES, INLINED, Block, Statement

_CONTROLS = {
    "cond": (Cond(), ("true", "false")),
    "while_loop": (WhileLoop(), ("condition", "body")),
}
# These may return their input, though their schemas do not say so.
_MAY_PASS_ON = ("dropout", "feature_dropout", "alpha_dropout", "type_as", "_unsafe_view")


def build_main(block: Block, paths: Mapping[str, str], stored: Mapping[str, Array]) -> Graph:
    """`paths` tells which weight each input is, unless it is one of the user's."""
    scope = _Scope(block)
    weights = {path: scope.constant(path, array) for path, array in stored.items()}
    inputs = [name for name in block.inputs if name and name not in paths]
    given = {name: weights[path] for name, path in paths.items()}
    return scope.graph(block, inputs, given)


def _statements_in(block: Block) -> Iterator[Statement]:
    for statement in block.statements:
        yield statement
        if statement.higher_order in INLINED:
            yield from _statements_in(statement.bodies[0])


class _Scope:
    """One graph. What `no_grad` and `autocast` wrap is no frame to a user, and joins it."""

    def __init__(self, block: Block) -> None:
        self._builder = Builder()
        self._named: set[str] = set()
        statements = list(_statements_in(block))
        self._follows_views = any(x.call.written or "as_strided" in x.target for x in statements)
        for statement in statements:
            for name in (statement.name, *statement.outputs):
                self._builder.reserve(name)

    def constant(self, name: str, array: Array) -> Variable:
        name = self._unique(name)
        self._builder.constants[name] = array
        return self._builder.given(name, ValueType(array.dtype, array.shape))

    def _unique(self, name: str) -> str:
        name = self._builder.fresh(name) if name in self._named else name
        self._named.add(name)
        return name

    def graph(self, block: Block, inputs: Sequence[str], given: dict[str, Variable]) -> Graph:
        inputs = [self._unique(name or self._builder.fresh("unused")) for name in inputs]
        for name in inputs:
            given[name] = self._builder.given(name, block.types.get(name, ValueType()))
        outputs = [self._builder.read(output) for output in self._add(block, given)]
        keyed = self._builder.name_after_keys(list(zip(block.keys, outputs)))
        return self._builder.graph(block.name, inputs, [keyed.get(name, name) for name in outputs])

    def _add(self, block: Block, variables: dict[str, Variable]) -> list[Variable]:
        def variable(name: str) -> Variable:
            if name not in variables:
                raise LoadError(f"no node, input or weight gives {name or 'a result of a body'}")
            return variables[name]

        for name, number in block.numbers.items():
            variables[name] = self.constant(name, freeze(np.array(number)))
        for statement in block.statements:
            operands = [variable(name) for name in statement.inputs]
            if statement.higher_order in INLINED:
                body = statement.bodies[0]
                results = self._add(body, dict(zip(body.inputs, operands)))
            else:
                results = self._add_node(block, statement, operands)
            variables.update(zip(statement.outputs, results))
        return [variable(name) for name in block.outputs]

    def _add_node(
        self, block: Block, statement: Statement, operands: list[Variable]
    ) -> list[Variable]:
        builder, call, origin = self._builder, statement.call, statement.origin
        is_void = call.written and not call.function._schema.returns
        outputs = [] if is_void else [name and self._unique(name) for name in statement.outputs]
        for ours, theirs in zip(outputs, statement.outputs):
            builder.types[ours] = block.types.get(theirs, ValueType())
        if call.function is not None:
            aliases = _aliases(block, statement) if self._follows_views else {}
            return builder.call(statement.name, call, operands, outputs, aliases, origin)[1]
        inputs = [builder.read(operand) for operand in operands]
        node = builder.node(statement.name, statement.qualified_op, inputs, outputs, origin)
        if statement.higher_order in _CONTROLS:
            control, roles = _CONTROLS[statement.higher_order]
            node.definition = Definition(control, "pytorch")
            for role, body in zip(roles, statement.bodies, strict=True):
                node.bodies[role] = _Scope(body).graph(body, body.inputs, {})
        else:
            node.attrs = call.attributes
        return [Variable(name) for name in outputs]


def _aliases(block: Block, statement: Statement) -> dict[int, Alias]:
    """The results that are views of the first input.

    `reshape`, `contiguous` and `to` copy only if they must, so the call is tried on tensors
    without data that are laid out as the export saw them.
    """
    call: Call = statement.call
    returns = call.function._schema.returns if hasattr(call.function, "_schema") else ()
    may_alias = any(result.alias_info for result in returns) or call.name in _MAY_PASS_ON
    if not may_alias or (call.written and not call.changes_layout):
        return {}
    first = next(iter(call.arguments.values()))
    if not isinstance(first, Operand):
        return {}
    try:
        inputs = [_stand_in(block, name) for name in statement.inputs]
        arguments = call.filled(inputs)
        if arguments.get("device") is not None:
            arguments["device"] = torch.device("meta")
        results, base = list(leaves(call.invoke(arguments))), inputs[first.position]
    except (RuntimeError, IndexError):  # It takes sizes that only a run can give.
        return dict.fromkeys(range(len(statement.outputs)), Alias(first.position, False))
    return {
        at: Alias(first.position, result is base and not call.changes_layout, may_overlap(result))
        for at, result in enumerate(results)
        if shares_memory(result, base)
    }


def _stand_in(block: Block, name: str) -> Any:
    if name not in block.layouts:
        return block.hints.get(name, 2)
    layout = block.layouts[name]
    sizes, strides = ([hint_of(size) for size in layout[key]] for key in ("sizes", "strides"))
    return torch.empty_strided(sizes, strides, dtype=DTYPES[layout["dtype"]], device="meta")
