"""A program as its text has it: what the parser gives, and what is written out."""

import re
from dataclasses import dataclass, field
from typing import Any

from ... import dtypes
from ...errors import LoadError
from ...ir.graph import ValueType
from ...values import Value

VERSION = 1
WORD = r"[^\W\d]\w*(?:\.\w+)*"
WORD_VALUES: dict[str, Any] = {"true": True, "false": False, "none": None}
UNTYPED = ValueType()
TERMINATORS = ("br", "cond_br", "return")

_SLOT_OR_LITERAL = re.compile(rf"(?is)%\d+|(none|{'|'.join(dtypes.BY_NAME)})[(\[].*\)")


def is_free_name(name: str) -> bool:
    """Whether a parameter or weight may have this name: it must not look like a slot or literal."""
    return bool(name) and not _SLOT_OR_LITERAL.fullmatch(name)


@dataclass(slots=True)
class Statement:
    """One instruction. An operand is a slot (`%3`), `$` and a name, or the text of a literal."""

    primitive: str
    operands: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    params: dict[str, Any] = field(default_factory=dict)
    types: tuple[ValueType, ...] = ()
    frees: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # The labels of a branch, or the function of a call.
    label: str | None = None  # Of the block that starts here.
    line: int = 0
    text: str = ""
    remark: str = ""  # A comment to write above it.

    def released(self) -> tuple[str, ...]:
        """The names that are gone after the instruction. A slot that it reads and writes stays."""
        replaced = set(self.results).intersection(self.operands)
        return tuple([name for name in self.frees if name not in replaced])

    def fault(self, problem: str) -> LoadError:
        return fault(self.line, self.text, problem)


@dataclass(slots=True)
class Function:
    name: str
    parameters: dict[str, ValueType]
    outputs: dict[str, ValueType]
    statements: list[Statement] = field(default_factory=list)

    def is_variable(self, operand: str) -> bool:
        """Whether it is a slot or a parameter, as opposed to a weight or a literal."""
        return operand[0] == "%" or (operand[0] == "$" and operand[1:] in self.parameters)

    def statements_of(self, primitive: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.primitive == primitive]

    def cells(self) -> dict[str, Statement]:
        """The `alloca` of each slot that is a cell."""
        allocas = reversed(self.statements_of("alloca"))
        return {slot: alloca for alloca in allocas for slot in alloca.results}

    def callees(self) -> list[str]:
        calls = self.statements_of("call")
        return list(dict.fromkeys(call.targets[0] for call in calls))

    def label_positions(self) -> dict[str, int]:
        return {line.label: at for at, line in enumerate(self.statements) if line.label}


@dataclass(slots=True)
class Program:
    functions: dict[str, Function] = field(default_factory=dict)
    literals: dict[str, Value] = field(default_factory=dict)  # By their text.
    weights: dict[str, Value] = field(default_factory=dict)
    weight_lines: list[str] = field(default_factory=list)  # As the file has them.
    description: str = ""

    def reachable_from(self, name: str) -> list[Function]:
        """The named function, then every function that its calls lead to."""
        found, seen = [self.functions[name]], {name}
        for function in found:
            unseen = [callee for callee in function.callees() if callee not in seen]
            seen.update(unseen)
            found += [self.functions[callee] for callee in unseen]
        return found


def fault(line: int, text: str, problem: str) -> LoadError:
    shown = text if len(text) <= 200 else f"{text[:200]}..."
    return LoadError(f"line {line}: {problem}\n  {shown}")
