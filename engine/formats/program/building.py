"""Makes a graph of each function, and a node of each instruction."""

from itertools import zip_longest

from ...control import Control
from ...graph import Graph, Node, ValueType
from ...registry import Definition, OpFunction
from ...tensor import PRIMITIVES
from ...values import Value
from .instructions import Branch, FunctionCall, Return, applying
from .liveness import check_lifetimes
from .spelling import type_of
from .syntax import UNTYPED, Function, Program, Statement, is_untyped
from .validation import Validator


def build_main(program: Program) -> Graph:
    """The graph of `main`, or else of the first function. Its calls lead to the others."""
    functions = program.functions
    for function in functions.values():
        function.outputs = function.outputs or _numbered_outputs(function)
    for function in functions.values():
        Validator(program, function).check()
        check_lifetimes(function)
    graphs = {name: _Builder(program, function).graph() for name, function in functions.items()}
    for name, function in functions.items():
        for statement, node in zip(function.statements, graphs[name].nodes):
            if statement.primitive == "call":
                node.bodies["body"] = graphs[statement.targets[0]]
    return graphs.get("main") or next(iter(graphs.values()))


def _numbered_outputs(function: Function) -> dict[str, ValueType]:
    returned = next(
        (each.operands for each in function.statements if each.primitive == "return"), ()
    )
    return {f"out{position}": UNTYPED for position in range(len(returned))}


def _value_names(operands: tuple[str, ...]) -> tuple[str, ...]:
    return tuple([operand.removeprefix("$") for operand in operands])


def _result_types(statement: Statement) -> dict[str, ValueType]:
    pairs = zip_longest(statement.results, statement.types)
    return {slot: declared or UNTYPED for slot, declared in pairs}


class _Builder:
    def __init__(self, program: Program, function: Function) -> None:
        self._program = program
        self._function = function
        self._labels = function.label_positions()
        self._cells = function.cells()

    def graph(self) -> Graph:
        function = self._function
        nodes = [self._node(index, each) for index, each in enumerate(function.statements)]
        constants = self._constants()
        types = self._slot_types() | function.outputs | function.parameters
        types |= {name: type_of(value) for name, value in constants.items()}
        inputs, outputs = tuple(function.parameters), tuple(function.outputs)
        return Graph(function.name, inputs, outputs, nodes, constants, types, in_order=False)

    def _constants(self) -> dict[str, Value]:
        constants = {}
        for statement in self._function.statements:
            for operand in statement.operands:
                if operand in self._program.literals:
                    constants[operand] = self._program.literals[operand]
                elif not self._function.is_variable(operand):
                    constants[operand[1:]] = self._program.weights[operand[1:]]
        return constants

    def _slot_types(self) -> dict[str, ValueType]:
        """Of the slots on whose type all writers agree."""
        types: dict[str, ValueType] = {}
        for statement in self._function.statements:
            for slot, declared in _result_types(statement).items():
                if types.setdefault(slot, declared) != declared:
                    types[slot] = UNTYPED
        return {slot: declared for slot, declared in types.items() if not is_untyped(declared)}

    def _node(self, index: int, statement: Statement) -> Node:
        outputs = statement.results
        if statement.primitive == "store":
            outputs = statement.operands[1:]
        elif statement.primitive == "return":
            outputs = tuple(self._function.outputs)
        metadata = {"text": statement.text, "line": str(statement.line)}
        if statement.label:
            metadata["block"] = statement.label
        return Node(
            index,
            f"{self._function.name}:{index}",
            statement.primitive,
            _value_names(statement.operands),
            outputs,
            statement.params,
            metadata=metadata,
            definition=Definition(self._meaning(statement)),
            frees=_value_names(statement.released()),
        )

    def _meaning(self, statement: Statement) -> OpFunction | Control:
        results = _result_types(statement)
        match statement.primitive:
            case "br" | "cond_br":
                return Branch(tuple(self._labels[label] for label in statement.targets))
            case "call":
                callee = self._program.functions[statement.targets[0]]
                return FunctionCall(callee.parameters, results)
            case "return":
                return Return(self._function.outputs)
            case "alloca":  # Its type is that of what will be stored.
                results = dict.fromkeys(results, UNTYPED)
            case "store":
                results = _result_types(self._cells[statement.operands[1]])
        return applying(PRIMITIVES[statement.primitive], results)
