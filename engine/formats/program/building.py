"""Makes a graph of each function, and a node of each instruction."""

from itertools import zip_longest

from ...ir.definition import Definition
from ...ir.graph import Graph, Node, ValueType
from ...ir.origin import NodeOrigin
from ...tracing.tensor import PRIMITIVES
from .instructions import Branch, Declarations, FunctionCall, Return, applying
from .liveness import check_lifetimes
from .spelling import type_of
from .syntax import UNTYPED, Function, Program, Statement
from .validation import Validator


def build_main(program: Program) -> Graph:
    """The graph of `main`, or else of the first function. Its calls lead to the others."""
    functions = program.functions
    for function in functions.values():
        function.outputs = function.outputs or _numbered_outputs(function)
    for function in functions.values():
        Validator(program, function).check()
        check_lifetimes(function)
    main = "main" if "main" in functions else next(iter(functions))
    shared = _shared_weights(program)
    graphs = {
        name: _Builder(program, function).graph(shared[name], is_main=name == main)
        for name, function in functions.items()
    }
    for name, function in functions.items():
        for statement, node in zip(function.statements, graphs[name].nodes):
            if statement.primitive == "call":
                node.bodies["body"] = graphs[statement.targets[0]]
    return graphs[main]


def _shared_weights(program: Program) -> dict[str, list[str]]:
    """The weights that each function, or one that it calls, reads from the frame of `main`.

    So one edit reaches every reader. A name that some function hides cannot be passed down
    through the frames, and each reader of that weight holds it itself.
    """
    functions = program.functions.values()
    hidden = {name for owner in functions for name in (*owner.parameters, *owner.outputs)}
    callers: dict[str, list[str]] = {name: [] for name in program.functions}
    pending: list[tuple[str, str]] = []
    for function in functions:
        for callee in function.callees():
            callers[callee].append(function.name)
        pending += [(function.name, name) for name in _named(function) if name not in hidden]
    shared: dict[str, dict[str, None]] = {name: {} for name in callers}
    for reader, weight in pending:
        if weight not in shared[reader]:
            shared[reader][weight] = None
            pending += [(caller, weight) for caller in callers[reader]]
    return {name: list(weights) for name, weights in shared.items()}


def _named(function: Function) -> list[str]:
    """The parameters and weights that it reads."""
    operands = (operand for statement in function.statements for operand in statement.operands)
    return list(dict.fromkeys(operand[1:] for operand in operands if operand[0] == "$"))


def _numbered_outputs(function: Function) -> dict[str, ValueType]:
    returned = next((statement.operands for statement in function.statements_of("return")), ())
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
        self._results = [_result_types(statement) for statement in function.statements]

    def graph(self, shared: list[str], *, is_main: bool) -> Graph:
        function, program = self._function, self._program
        nodes = [self._node(*numbered) for numbered in enumerate(function.statements)]
        captures = () if is_main else tuple(shared)
        foreign = {*function.parameters, *captures}
        constants = {
            name: program.weights[name]
            for name in (*_named(function), *shared)
            if name not in foreign
        }
        operands = (operand for statement in function.statements for operand in statement.operands)
        literals = {text: program.literals[text] for text in operands if text in program.literals}
        constants |= literals
        types = self._slot_types() | function.outputs | function.parameters
        types |= {name: type_of(value) for name, value in constants.items()}
        return Graph(
            *(function.name, tuple(function.parameters), tuple(function.outputs)),
            *(nodes, constants, types, captures),
            in_order=False,
            literals=frozenset(literals),
        )

    def _slot_types(self) -> dict[str, ValueType]:
        """The declared type of each slot on which all the instructions that write it agree."""
        types: dict[str, ValueType] = {}
        for results in self._results:
            for slot, declared in results.items():
                if types.setdefault(slot, declared) is not declared and types[slot] != declared:
                    types[slot] = UNTYPED
        return {slot: declared for slot, declared in types.items() if declared != UNTYPED}

    def _node(self, index: int, statement: Statement) -> Node:
        outputs = statement.results
        if statement.primitive == "store":
            outputs = statement.operands[1:]
        elif statement.primitive == "return":
            outputs = tuple(self._function.outputs)
        return Node(
            index,
            f"{self._function.name}:{index}",
            statement.primitive,
            _value_names(statement.operands),
            outputs,
            statement.params,
            origin=NodeOrigin(text=statement.text, line=statement.line),
            definition=self._definition(statement, self._results[index]),
            frees=_value_names(statement.released()),
        )

    def _definition(self, statement: Statement, results: Declarations) -> Definition:
        match statement.primitive:
            case "br" | "cond_br":
                return Definition(Branch(tuple(self._labels[label] for label in statement.targets)))
            case "call":
                callee = self._program.functions[statement.targets[0]]
                return Definition(FunctionCall(callee.parameters, results))
            case "return":
                return Definition(Return(self._function.outputs))
            case "alloca":  # Its type is that of what will be stored.
                results = dict.fromkeys(results, UNTYPED)
            case "store":
                results = _result_types(self._cells[statement.operands[1]])
        primitive = PRIMITIVES[statement.primitive]
        return Definition(applying(primitive, results), traits=primitive.traits)
