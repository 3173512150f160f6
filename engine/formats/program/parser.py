"""Reads program text into functions and statements. Only the grammar is checked here."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...errors import LoadError
from ...ir.graph import MAX_NODES, ValueType
from ...values import Value
from .literals import at_literal, parse_assignment, parse_literal, parse_type
from .syntax import UNTYPED, VERSION, Function, Program, Statement, is_free_name
from .tokens import Tokens, token_lines

MAX_SLOTS = 10_000_000

# Gives the tensors of the file that a `weights` line names.
WeightReader = Callable[[str], Mapping[str, Value]]


class Parser:
    def __init__(self, source: str, read_weights: WeightReader) -> None:
        comment = re.search(r"^[ \t]*#+(.*)", source, re.MULTILINE)
        self._program = Program(description=comment[1].strip() if comment else "")
        self._lines: Iterator[Tokens] = token_lines(source)
        self._read_weights = read_weights
        self._statement_count = 0

    def program(self) -> Program:
        _check_version(next(self._lines, None))
        for tokens in self._lines:
            if tokens.accept("func"):
                self._function(tokens)
            elif tokens.accept("weights"):
                self._weights_file(tokens)
                self._program.weight_lines.append(tokens.text)
            elif tokens.accept("weight"):
                name = _variable(tokens)
                tokens.expect("=")
                self._add_weight(tokens, name, parse_literal(tokens))
                self._program.weight_lines.append(tokens.text)
            else:
                raise tokens.unexpected("func, weight or weights")
            tokens.end()
        if not self._program.functions:
            raise LoadError("the program has no function")
        return self._program

    def _weights_file(self, tokens: Tokens) -> None:
        if not tokens.peek().startswith('"'):
            raise tokens.unexpected("a file's name in double quotes")
        file_name = tokens.quoted()
        try:
            weights = self._read_weights(file_name)
        except LoadError as error:
            raise tokens.fault(str(error)) from None
        for name, value in weights.items():
            self._add_weight(tokens, _checked_name(tokens, name), value)

    def _add_weight(self, tokens: Tokens, name: str, value: Value) -> None:
        if name in self._program.weights:
            raise tokens.fault(f"the weight {name} is defined twice")
        self._program.weights[name] = value

    def _function(self, heading: Tokens) -> None:
        name = heading.name("the function's name")
        if name in self._program.functions:
            raise heading.fault(f"the function {name} is defined twice")
        parameters = _declarations(heading, lambda: _variable(heading))
        outputs = {}
        if heading.accept("->"):
            outputs = _declarations(heading, lambda: _checked_name(heading, heading.name("a name")))
        heading.expect("{")
        heading.end()
        function = Function(name, parameters, outputs, self._body(heading))
        self._program.functions[name] = function

    def _body(self, heading: Tokens) -> list[Statement]:
        statements: list[Statement] = []
        label = None
        for tokens in self._lines:
            # `alloca : float32` is an instruction that lacks its slot, not a block.
            starts_block = tokens.peek(1) == ":" and not tokens.peek(2)
            if label and (starts_block or tokens.peek() == "}"):
                raise tokens.fault(f"the block {label} before this line has no instructions")
            if tokens.accept("}"):
                tokens.end()
                if not statements:
                    raise heading.fault("the function has no instructions")
                return statements
            if starts_block:
                label = tokens.name("a label")
            elif tokens.peek().lower() == "func":
                break
            else:
                statements.append(self._statement(tokens, label))
                label = None
        raise heading.fault("the function is not closed by }")

    def _statement(self, tokens: Tokens, label: str | None) -> Statement:
        self._statement_count += 1
        if self._statement_count > MAX_NODES:
            raise tokens.fault(f"a program may have at most {MAX_NODES} instructions")
        statement = Statement("", label=label, line=tokens.line, text=tokens.text)
        if tokens.peek().startswith("%"):
            statement.results = tuple(tokens.separated(lambda: _slot(tokens)))
            tokens.expect("=")
        statement.primitive = tokens.name("a result slot or a primitive").lower()
        if statement.primitive == "call":
            statement.targets = (tokens.name("a function's name"),)
            tokens.expect("(")
            statement.operands = tuple(tokens.until(")", lambda: self._operand(tokens)))
        elif tokens.peek().lower() not in ("", ":", "free"):
            self._arguments(tokens, statement)
        if tokens.accept(":"):
            statement.types = tuple(tokens.separated(lambda: parse_type(tokens)))
        if tokens.accept("free"):
            statement.frees = tuple(tokens.separated(lambda: self._operand(tokens)))
        tokens.end()
        return statement

    def _arguments(self, tokens: Tokens, statement: Statement) -> None:
        operands: list[str] = []
        params: dict[str, Any] = {}

        def argument() -> None:
            if tokens.peek(1) == "=":
                name, value = parse_assignment(tokens)
                if name in params:
                    raise tokens.fault(f"the parameter {name} is given twice")
                params[name] = value
            elif statement.primitive in ("br", "cond_br") and not _at_operand(tokens):
                statement.targets += (tokens.name("a label"),)
            else:
                operands.append(self._operand(tokens))

        tokens.separated(argument)
        statement.operands, statement.params = tuple(operands), params

    def _operand(self, tokens: Tokens) -> str:
        if tokens.peek().startswith("%"):
            return _slot(tokens)
        if tokens.peek() == "$":
            return f"${_variable(tokens)}"
        if not at_literal(tokens):
            raise tokens.unexpected("an operand such as %0, $x or float32(1)")
        start = tokens.at
        text = tokens.take_through(")")
        if text not in self._program.literals:
            tokens.at = start
            self._program.literals[text] = parse_literal(tokens)
        return text


def _check_version(tokens: Tokens | None) -> None:
    if tokens is None:
        raise LoadError("the program has no function")
    if not tokens.accept("version"):
        raise tokens.fault(f"a program starts with the line: version {VERSION}")
    version = tokens.integer("a version number")
    tokens.end()
    if version != VERSION:
        raise tokens.fault(f"the program has version {version}; graphdbg reads version {VERSION}")


def _at_operand(tokens: Tokens) -> bool:
    return tokens.peek().startswith(("%", "$")) or at_literal(tokens)


def _slot(tokens: Tokens) -> str:
    digits = tokens.peek()[1:]
    if not (tokens.peek().startswith("%") and digits.isdecimal()):
        raise tokens.unexpected("a numbered slot such as %0")
    if len(digits) > 18 or int(digits) >= MAX_SLOTS:
        raise tokens.fault(f"slot %{digits[:40]} is out of range: the highest is %{MAX_SLOTS - 1}")
    tokens.take()
    return f"%{int(digits)}"


def _variable(tokens: Tokens) -> str:
    tokens.expect("$")
    return _checked_name(tokens, tokens.name("a name"))


def _checked_name(tokens: Tokens, name: str) -> str:
    if not is_free_name(name):
        raise tokens.fault(f"`{name}` cannot be a name: it reads as a slot or a literal")
    return name


def _declarations(tokens: Tokens, read_name: Callable[[], str]) -> dict[str, ValueType]:
    declared: dict[str, ValueType] = {}

    def declaration() -> None:
        name = read_name()
        if name in declared:
            raise tokens.fault(f"{name} is declared twice")
        declared[name] = parse_type(tokens) if tokens.accept(":") else UNTYPED

    tokens.expect("(")
    tokens.until(")", declaration)
    return declared
