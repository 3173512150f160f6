"""A comparison on one screen, and the verdict on a reproducer."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ...debugger.results.common import Caller
from .lines import (
    Line,
    Part,
    View,
    counted,
    cut,
    indented,
    joined,
    line,
    name_between,
    narrower,
    prose,
    table,
    width_of,
)
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.comparison import (
        Compared,
        ComparedRow,
        Reproducer,
        SideFailure,
        WholeRun,
    )

_SCREEN_LINES = 23  # And one for the prompt.
_MOST_RANKED = 10
_MOST_OUTPUTS = 3


def show_comparison(result: Compared, view: View) -> list[Line]:
    head = [cut(_headline(result), view.width)]
    for failure in result.failures:
        head += _failure(failure, result.other, view)
    if result.first:
        head += _first_divergence(result.first, result.causes, view)
    remarks = [*_unmatched(result), *result.notes]
    notes = [spans for note in remarks for spans in _brief(note, WARNING, view)]
    if result.whole_run:
        notes += _whole_run(result.whole_run, view)
    return [*head, *_ranking(result, _SCREEN_LINES - len(head) - len(notes), view), *notes]


def _headline(result: Compared) -> Line:
    verdict = (f"{result.past_tolerance:,} past tolerance", BAD)
    matched = f"{counted(result.matched, 'tensor')} matched with {result.other}, "
    fine = ("none past tolerance", "" if result.failures else GOOD)
    return line(matched, verdict if result.first else fine)


def _unmatched(result: Compared) -> list[str]:
    count, names = len(result.unmatched), ", ".join(name or '""' for name in result.unmatched)
    return [f"{count:,} unmatched in {result.other}, so not compared: {names}"] if count else []


def _tensor(row: ComparedRow) -> Line:
    return line((row.tensor, NAME), (f" ({row.key})" if row.key else "", DIM))


def _whole_run(run: WholeRun, view: View) -> list[Line]:
    is_wrong = run.outcome in ("differs", "fails")
    style = BAD if run.is_finding else WARNING if is_wrong else GOOD
    text = f"that was node by node, unoptimised; the whole optimised model {run.outcome}"
    lines = _brief(text + "; `bisect` finds why" * is_wrong, style, view)
    return lines + indented(_brief(run.message, "", narrower(view)) if run.message else [])


def _brief(text: str, style: str, view: View, most_lines: int = 2) -> list[Line]:
    lines = prose(text, view, style, max_lines=most_lines, break_on_hyphens=True)
    return [cut(spans, view.width) for spans in lines]


def _node(lead: Part, place: ComparedRow | SideFailure | Reproducer, view: View) -> list[Line]:
    label = "the outputs" if place.index is None else place.node or f"@{place.index}"
    title = name_between(lead, (label, STRONG), line("  ", (place.op or "", OP)), view)
    return [cut(title, view.width), *_inside(place.frames, view)]


def _inside(frames: Sequence[Caller], view: View) -> list[Line]:
    path = cut(line((" › ".join(map(str, frames)), DIM)), narrower(view, 9).width, keep_end=True)
    return [line(("  inside ", DIM), path)] if frames else []


def _failure(failure: SideFailure, other: str, view: View) -> list[Line]:
    who = "this model" if failure.side == "ours" else other
    reason = _brief(failure.message, "", narrower(view))
    return [*_node((f"{who} fails at ", BAD), failure, view), *indented(reason)]


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:.1e}" if number else "0"


def _first_divergence(row: ComparedRow, causes: Sequence[str], view: View) -> list[Line]:
    inner = narrower(view)
    figures = {"total": row.total, "created": row.created, "max abs": row.max_abs}
    measures = [line((f"{name} ", DIM), _figure(number)) for name, number in figures.items()]
    details = [
        cut(_tensor(row), inner.width, keep_end=True),
        cut(joined([*measures, line(("cosine ", DIM), f"{row.cosine:.6f}")]), inner.width),
        *(_brief("; ".join(causes), WARNING, inner) if causes else ()),
    ]
    return [*_node(("first divergence at ", BAD), row, view), *indented(details)]


def _ranking(result: Compared, room: int, view: View) -> list[Line]:
    """The top rows and then the outputs, in about `room` lines. One table keeps them aligned."""
    outputs = sorted(result.outputs, key=lambda row: -row.total)[:_MOST_OUTPUTS]
    count = max(min(_MOST_RANKED, room - len(outputs) - 2), 1)
    top = [row for row in result.rows[:count] if row.total or row.created]
    header = [f"tensor, by {result.sort}", "op", "total", "created", "impact", "max abs"]
    cells = [_row_cells(row) for row in (*top, *outputs)]
    layout = partial(table, header=header, right=[2, 3, 4, 5], names=[0])
    if view.width and max(map(width_of, layout(cells, View())), default=0) > view.width:
        cells = [[name, None, *errors] for name, _, *errors in cells]  # A long name says more.
    lines = layout(cells, view)
    if outputs:
        hidden = len(result.outputs) - len(outputs)
        title = (
            f"outputs, the worst {len(outputs)} of {len(result.outputs)}" if hidden else "outputs"
        )
        lines.insert(1 + len(top), line((title, DIM)))
    return lines


def _row_cells(row: ComparedRow) -> list[Part]:
    path = "".join(f"{caller.node or f'@{caller.index}'} › " for caller in row.frames)
    total = (_figure(row.total), BAD if row.past_tolerance else "")
    errors = map(_figure, (row.created, row.impact, row.max_abs))
    return [line((path, DIM), _tensor(row)), (row.op or "", OP), total, *errors]


def show_reproducer(result: Reproducer, view: View) -> list[Line]:
    lead = "wrote " if result.node_count == 1 else f"wrote {result.node_count:,} nodes from "
    script = shlex.quote(str(Path(result.folder, "run.py")))
    if result.reproduced is None:
        verdict = ("not tried", WARNING)
    elif result.fault is None:
        verdict = ("no fault to reproduce", GOOD)
    else:
        verdict = ("reproduced", GOOD) if result.reproduced else ("not reproduced", WARNING)
    return [
        *_node(lead, result, view),
        line("  to ", (result.folder, NAME), ": ", ", ".join(result.files)),
        line(("  run it with ", DIM), f"python {script}"),
        line(verdict),
        *indented(_brief(result.message, "", narrower(view), most_lines=8)),
    ]
