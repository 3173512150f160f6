"""Checks each instruction against the primitives table and the rest of its program."""

from itertools import pairwise

from ...errors import did_you_mean
from ...tracing.tensor import PRIMITIVES, Primitive
from ...values import describe
from .instructions import admits
from .parameters import describe_annotation, keywords, operand_counts, suits
from .spelling import spell_param, spell_type
from .syntax import TERMINATORS, Function, Program, Statement

_WITHOUT_RESULT = (*TERMINATORS, "store", "nop", "assert")
_LABEL_COUNTS = {"br": 1, "cond_br": 2}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Validator:
    """Checks one function. What depends on the path taken is left to `liveness`."""

    def __init__(self, program: Program, function: Function) -> None:
        self._program = program
        self._function = function
        self._labels = function.label_positions()
        self._slots = {slot for statement in function.statements for slot in statement.results}
        self._cells = function.cells()

    def check(self) -> None:
        statements = self._function.statements
        for position, statement in enumerate(statements):
            if statement.label and self._labels[statement.label] != position:
                raise statement.fault(f"the label {statement.label} is defined twice")
            primitive = _primitive(statement)
            _check_operand_count(statement, primitive)
            _check_params(statement, primitive)
            self._check_results(statement)
            self._check_operands(statement)
            self._check_cells(statement)
            self._check_control(statement)
        for earlier, statement in pairwise(statements):
            if earlier.primitive in TERMINATORS and not statement.label:
                raise statement.fault(f"this follows a {earlier.primitive}, so it needs a label")
        if statements[-1].primitive not in TERMINATORS:
            raise statements[-1].fault("a function must end with return, br or cond_br")

    def _check_results(self, statement: Statement) -> None:
        name, results = statement.primitive, statement.results
        if name in _WITHOUT_RESULT and results:
            raise statement.fault(f"{name} has no result to put in {results[0]}")
        if name not in (*_WITHOUT_RESULT, "call") and not results:
            raise statement.fault(f"{name} has no result slot; write %N = {name}")
        if len(set(results)) < len(results):
            raise statement.fault("two results go to the same slot")
        if statement.types and len(statement.types) != len(results):
            types = _counted(len(statement.types), "type")
            raise statement.fault(f"it has {_counted(len(results), 'result')} but {types}")
        if name == "constant" and statement.types:
            value, declared = statement.params["value"], statement.types[0]
            if not admits(declared, value):
                raise statement.fault(
                    f"the constant's data does not fit {spell_type(declared)}: "
                    f"it is {describe(value)}"
                )

    def _check_operands(self, statement: Statement) -> None:
        parameters, weights = self._function.parameters, self._program.weights
        for operand in statement.operands:
            if operand[0] == "%" and operand not in self._slots:
                raise statement.fault(self._missing_slot(operand))
            if operand[0] == "$" and operand[1:] not in parameters and operand[1:] not in weights:
                hint = did_you_mean(operand[1:], [*parameters, *weights])
                raise statement.fault(f"{operand} is neither a parameter nor a weight{hint}")
        own = {*statement.operands, *statement.results}
        for freed in statement.frees:
            if freed not in own:
                raise statement.fault(f"it frees {freed}, which is not its operand or result")
            if not self._function.is_variable(freed):
                raise statement.fault(f"it frees {freed}, which is not a slot or a parameter")

    def _missing_slot(self, slot: str) -> str:
        highest = max((int(name[1:]) for name in self._slots), default=-1)
        if int(slot[1:]) < highest:
            return f"{slot} is read before it is written: no instruction writes it"
        extent = f"slots up to %{highest}" if self._slots else "no slot"
        return f"slot {slot} is out of range: {self._function.name} writes {extent}"

    def _check_cells(self, statement: Statement) -> None:
        values = statement.operands
        if statement.primitive in ("load", "store"):
            *values, cell = values
            if cell not in self._cells:
                raise statement.fault(f"{cell} is not a cell: no alloca gives it")
        for operand in values:
            if operand in self._cells:
                raise statement.fault(f"{operand} is a cell, not a value; load it first")
        for slot in statement.results:
            if self._cells.get(slot, statement) is not statement:
                line = self._cells[slot].line
                raise statement.fault(f"{slot} is the cell of line {line}; write to it with store")

    def _check_control(self, statement: Statement) -> None:
        name, targets = statement.primitive, statement.targets
        if name in _LABEL_COUNTS:
            if len(targets) != _LABEL_COUNTS[name]:
                wanted = _counted(_LABEL_COUNTS[name], "label")
                raise statement.fault(f"{name} takes {wanted}, not {len(targets)}")
            for label in targets:
                if label not in self._labels:
                    hint = did_you_mean(label, self._labels)
                    raise statement.fault(f"unknown label {label}{hint}")
        elif name == "call":
            self._check_call(statement)
        elif name == "return" and len(statement.operands) != len(self._function.outputs):
            raise statement.fault(
                f"{self._function.name} has {_counted(len(self._function.outputs), 'output')}, "
                f"but this returns {len(statement.operands)}"
            )

    def _check_call(self, statement: Statement) -> None:
        name, functions = statement.targets[0], self._program.functions
        if name not in functions:
            raise statement.fault(f"unknown function {name}{did_you_mean(name, functions)}")
        inputs, outputs = len(functions[name].parameters), len(functions[name].outputs)
        if len(statement.operands) != inputs:
            raise statement.fault(
                f"{name} takes {_counted(inputs, 'input')}, but is given {len(statement.operands)}"
            )
        if len(statement.results) != outputs:
            slots = _counted(len(statement.results), "result slot")
            raise statement.fault(f"{name} has {_counted(outputs, 'output')}, but the call {slots}")


def _primitive(statement: Statement) -> Primitive:
    name = statement.primitive
    if name not in PRIMITIVES:
        raise statement.fault(f"unknown primitive {name}{did_you_mean(name, PRIMITIVES)}")
    return PRIMITIVES[name]


def _check_operand_count(statement: Statement, primitive: Primitive) -> None:
    fewest, most = operand_counts(primitive)
    given = len(statement.operands)
    if given < fewest or (most is not None and given > most):
        bound = "" if fewest == most else "at least " if given < fewest else "at most "
        wanted = _counted(fewest if given < fewest else most or 0, "operand")
        raise statement.fault(f"{primitive.name} takes {bound}{wanted}, not {given}")


def _check_params(statement: Statement, primitive: Primitive) -> None:
    known = keywords(primitive)
    for name, value in statement.params.items():
        if name not in known and "**" not in known:
            hint = did_you_mean(name, known)
            raise statement.fault(f"{primitive.name} has no parameter {name}{hint}")
        if name in known and not suits(value, known[name].annotation):
            wanted = describe_annotation(known[name].annotation)
            raise statement.fault(f"{name} must be {wanted}, not {spell_param(value)[:80]}")
    for name, keyword in known.items():
        if name not in statement.params and name != "**" and keyword.default is keyword.empty:
            raise statement.fault(f"{primitive.name} needs the parameter {name}")
