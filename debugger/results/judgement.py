"""The verdict on a model, in one form for every command that judges one.

The exit code, the terminal, JSON, the page and `sweep` show it, and decide nothing themselves.
"""

import re
from collections.abc import Iterator
from dataclasses import field
from typing import Any, Literal, TypeAlias

from ...engine.ir.graph import Node
from ...engine.ir.origin import Source
from ...engine.records import record
from .common import UNLISTED, Caller
from .notebook import Block, Code, Displayed, Title

_MOST_SHOWN = 5
_COMMAND = re.compile("`(graphdbg .*)`")

FindingKind: TypeAlias = Literal[
    "invalid",
    "error",
    "nonfinite",
    "runtime",
    "diverge",
    "mode",
    "weights",
    "input",
    "unused",
    "batch",
    "padding",
    "future",
    "broadcast",
    "gradient",
    "growth",
    "condition",
]


@record
class Finding:
    """One thing that is wrong. It has no node if the culprit cannot be told."""

    kind: FindingKind
    headline: str  # A few words, with no full stop.
    message: str  # What is wrong, in words that stand without the headline.
    node: str | None = None
    index: int | None = None
    op: str | None = None
    frames: tuple[Caller, ...] = ()
    module: str = ""
    source: Source | None = None
    cure: str | None = None  # What to change.
    variable: str | None = field(default=None, kw_only=True)  # That holds the node's result.
    next: str | None = None  # The command line that opens the debugger on the evidence.
    commands: tuple[str, ...] = field(default=(), metadata=UNLISTED)  # The same, at the prompt.

    @property
    def cure_and_command(self) -> tuple[str | None, str | None]:
        """For showing a command line in the cure apart from its words."""
        found = _COMMAND.search(self.cure or "")
        if not (found and self.cure):
            return self.cure, None
        return self.cure.replace(found[0], "the command below"), found[1]


def located_at(node: Node | None) -> dict[str, Any]:
    """The fields by which a finding names a node."""
    if node is None:
        return {}
    place = {"node": node.label, "index": node.index, "op": node.op, "variable": node.variable}
    return place | {"module": node.origin.module, "source": node.origin.source}


@record
class Judgement:
    """With no findings it is an all-clear, but only for what is in `checked`."""

    findings: tuple[Finding, ...] = ()  # The gravest first.
    notes: tuple[Finding, ...] = ()  # They may be intended, and do not count against the model.
    checked: tuple[str, ...] = ()  # Each completes "checked: ...".
    not_checked: tuple[str, ...] = ()  # Each says what was left out, and why.

    @property
    def has_finding(self) -> bool:
        return bool(self.findings)

    def __add__(self, other: "Judgement") -> "Judgement":
        return Judgement(
            self.findings + other.findings,
            self.notes + other.notes,
            tuple(dict.fromkeys(self.checked + other.checked)),
            tuple(dict.fromkeys(self.not_checked + other.not_checked)),
        )


@record
class Judged(Displayed):
    """A result that judges a model. In JSON, the judgement's keys stand beside its own."""

    judgement: Judgement = field(kw_only=True, metadata=UNLISTED)

    @property
    def has_finding(self) -> bool:
        return self.judgement.has_finding

    @property
    def checked(self) -> tuple[str, ...]:
        return self.judgement.checked

    @property
    def not_checked(self) -> tuple[str, ...]:
        return self.judgement.not_checked

    def _summary(self) -> Iterator[Block]:
        verdict = self.judgement
        if not verdict.findings:
            yield Title(
                "No fault in what was checked" if verdict.checked else "Nothing was checked"
            )
        for finding in verdict.findings[:_MOST_SHOWN]:
            yield from (Title(finding.headline), finding.message)
            yield finding.source and Code(f"{finding.source}  {finding.source.code}")
            cure, command = finding.cure_and_command
            yield from (cure and f"To mend it: {cure}", command and Code(command))
            yield Code(finding.next) if finding.next else None
        yield from (
            f"Note: {note.headline}. {note.message}" for note in verdict.notes[:_MOST_SHOWN]
        )
        if more := len(verdict.findings[_MOST_SHOWN:] + verdict.notes[_MOST_SHOWN:]):
            yield f"And {more} more, in its `judgement`."
        yield f"Checked: {'; '.join(verdict.checked)}" if verdict.checked else None
        yield from (f"Not checked: {gap}" for gap in verdict.not_checked)
