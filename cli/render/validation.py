"""The problems and warnings of `validate`, and the line under the banner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .lines import Line, Span, View, counted, cut, indented, joined, line, name_between, prose
from .styles import BAD, DIM, GOOD, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.validation import Defect, Validation

_INDENT = " " * 5
_MOST_PROBLEMS = 6
_MOST_WARNINGS = 3


def show_validation(result: Validation, view: View) -> list[Line]:
    problems = result.problems[: view.width and _MOST_PROBLEMS]
    warnings = result.warnings[: view.width and _MOST_WARNINGS]
    lines = [spans for problem in problems for spans in _defect(("FAIL ", BAD), problem, view)]
    lines += [spans for found in warnings for spans in _defect(("warn ", WARNING), found, view)]
    if hidden := len(result.problems) + len(result.warnings) - len(problems) - len(warnings):
        lines.append(line((f"… {hidden} more; --json or a pipe lists them", DIM)))
    return [*lines, _summary(result)]


def _defect(label: Span, defect: Defect, view: View) -> list[Line]:
    inner = View(view.width and max(view.width - len(_INDENT), 20))
    inside = " › ".join(map(str, defect.frames[-2:]))
    back = line(defect.op and line("  ", (defect.op, OP)), inside and (f"  inside {inside}", DIM))
    place = joined(
        [defect.module and f"in {defect.module}", defect.source and f"at {defect.source}"], " "
    )
    details = prose(defect.message, inner)
    if place:
        details.insert(0, cut([(text, DIM) for text, _ in place], inner.width, keep_end=True))
    heading = name_between(label, (defect.node or "the file", STRONG), back, view, 24)
    return [heading, *indented(details, _INDENT)]


def _summary(result: Validation) -> Line:
    count = len(result.problems)
    rest = ", but a run will fail" if count else " unoptimised (`bisect` tests more)"
    outcome = f"loads it{rest}" if result.loads else "refuses it"
    return joined(
        [
            (counted(count, "problem"), BAD) if count else ("no problems", GOOD),
            (counted(len(result.warnings), "warning"), WARNING) if result.warnings else None,
            result.runtime and f"{result.runtime} {outcome}",
        ],
        "; ",
    )


def show_alert(problems: Sequence[Defect], view: View) -> list[Line]:
    """For the banner of a model that will not load where it is shipped."""
    if not problems:
        return []
    first, count = problems[0], len(problems)
    place = f"{first.node} ({first.op})" if first.node else "the file's top level"
    text = (
        f"invalid for onnxruntime: {counted(count, 'problem')}{', the first' * (count > 1)} at "
        f"{place}; `validate` says what to change"
    )
    return prose(text, view, BAD)
