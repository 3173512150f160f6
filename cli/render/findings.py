"""The list that `diagnose` gives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .lines import Line, Span, View, counted, cut, joined, line, wrapped
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.diagnosis import Diagnosis
    from ...debugger.results.judgement import Finding

_INDENT = " " * 3
_MOST_FINDINGS, _MOST_NOTES = 5, 4


def show_diagnosis(result: Diagnosis, view: View) -> list[Line]:
    findings = result.findings[: view.width and _MOST_FINDINGS]
    notes = result.notes[: view.width and _MOST_NOTES]
    lines = []
    for number, finding in enumerate(findings, start=1):
        lines += [*_finding(number, finding, view), line()]
    for note in notes:
        text = line(("note: ", WARNING), (f"{note.headline}. ", STRONG), _sentence(note))
        lines += wrapped(line(text, note.source and (f"  {note.source}", DIM)), view.width)
    if hidden := len(result.findings) + len(result.notes) - len(findings) - len(notes):
        lines.append(line((f"… {hidden} more; --json or a pipe lists them", DIM)))
    checked = line(("checked: ", DIM), ("; ".join(result.checked) or "nothing", DIM))
    return [*lines, _summary(result), *wrapped(checked, view.width)]


def _finding(number: int, finding: Finding, view: View) -> list[Line]:
    def row(label: str, *parts: Span | str) -> list[Line]:
        lead = f"{_INDENT}{label}"
        return wrapped(line((lead, DIM), *parts), view.width, len(lead))

    title = line((f"{number}. ", BAD), (finding.headline, STRONG), (f"  {finding.kind}", DIM))
    lines = [*wrapped(title, view.width, len(_INDENT)), *row("", _sentence(finding))]
    op = finding.op if finding.op != finding.node else None
    node = finding.node and joined([(finding.node, NAME), op and (op, OP)], " ")
    module = finding.module and f"{'in' if node else 'the module'} {finding.module}"
    inside = f"inside {finding.frames[-1]}" if finding.frames else None
    if place := joined([node, module, inside], " "):
        lines.append(cut(line((f"{_INDENT}at    ", DIM), place), view.width))
    if source := finding.source:
        code = line((f"{_INDENT}line  ", DIM), str(source), "  ", (source.code, DIM))
        lines.append(cut(code, view.width))
    # A command is never wrapped or cut, so that it can be copied.
    cure, command = finding.cure_and_command
    lines += row("cure  ", (cure, GOOD)) if cure else []
    lines += [line((f"{_INDENT}run   ", DIM), command)] if command else []
    way = finding.next or "; ".join(finding.commands)
    return lines + [line((f"{_INDENT}next  ", DIM), way)] * bool(way)


def _sentence(finding: Finding) -> str:
    """An engine's own words may end in a full stop already."""
    return finding.message.removesuffix(".") + "."


def _summary(result: Diagnosis) -> Line:
    count = len(result.findings)
    found = (counted(count, "finding"), BAD) if count else ("no findings", GOOD)
    return joined(
        [
            found if count or not result.interrupted else "no findings so far",
            (counted(len(result.notes), "note"), WARNING) if result.notes else None,
            ("interrupted", WARNING) if result.interrupted else None,
        ],
        "; ",
    )
