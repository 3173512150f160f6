"""A comparison on one screen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .conversion import show_conversion
from .faults import show_faults
from .float_ops import show_float_ops
from .judgement import show_not_checked
from .lines import (
    Line,
    Part,
    View,
    counted,
    cut,
    fits,
    indented,
    joined,
    line,
    narrower,
    table,
    width_of,
)
from .places import brief, node_heading
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, WARNING
from .tokens import show_steps

if TYPE_CHECKING:
    from ...debugger.results.bisection import WholeRun
    from ...debugger.results.comparison import (
        Compared,
        ComparedRow,
        SideFailure,
    )

_SCREEN_LINES = 23  # And one for the prompt.
_MOST_RANKED = 10
_MOST_OUTPUTS = 3
_FIGURES = ("total", "created", "impact", "scale", "max abs")
_LEGEND = "total: a tensor's relative error; created: what its own node adds to that"
_LEAST_NEEDED = ("max abs", "source", "op", "worst tensor", "scale")  # Dropped in turn, to fit.


def show_comparison(result: Compared, view: View) -> list[Line]:
    head = show_steps(result.steps, result.other, view) if result.steps else []
    head += _samples(result, view) + _inputs(result, view)
    if result.whole_run and result.whole_run.settings:  # It explains all that follows.
        head += brief(result.whole_run.message or "", BAD, view, 3)
    head.append(cut(_headline(result), view.width))
    head += [spans for text in _unplaced(result) for spans in brief(text, BAD, view, 3)]
    for failure in result.failures:
        head += _failure(failure, result.other, view)
    if result.conversion:
        head += show_conversion(result, result.conversion, view)
    elif any(not fault.is_rounding for fault in result.faults):
        head += show_faults(result, view)
    elif result.first and any(row.impact for row in result.rows):  # The culprit says more.
        head += node_heading(("first divergence at ", DIM), result.first, view)
    elif result.first:
        rounding = [f"{fault.difference}; {fault.cure}" for fault in result.faults]
        head += _first_divergence(result.first, [*result.causes, *rounding], view)
    notes = [spans for note in result.notes for spans in brief(note, WARNING, view)]
    notes += show_float_ops(result, view)
    if result.whole_run:
        notes += _precisions(result.whole_run, view) + _whole_run(result.whole_run, view)
    if result.conversion and result.conversion.ranked_weights:  # They take the table's place.
        return [*head, *notes]
    room = _SCREEN_LINES - len(head) - len(notes) - len(show_not_checked(result, view))
    return [*head, *_ranking(result, room, view), *notes]


def _samples(result: Compared, view: View) -> list[Line]:
    if (samples := result.samples) is None:
        return []
    errors = f"{_figure(samples.median)} at the median and {_figure(samples.worst)} at worst"
    text = (
        f"{counted(samples.count, 'sample')}: {result.output} is off by {errors} ({result.metric})"
    )
    if samples.agreement is not None:
        text += f"; the top class agrees in {samples.agreement:.1%}"
    lines = brief(text, STRONG, view)
    if samples.goal is not None:
        verdict = f"{samples.past_goal or 'none'} past the {samples.goal:g} that --error allows"
        lines += brief(verdict, BAD if samples.past_goal else GOOD, view)
    return [
        *lines,
        cut(line(("on the worst, ", DIM), (samples.worst_input, NAME), ":"), view.width),
    ]


def _inputs(result: Compared, view: View) -> list[Line]:
    if not result.inputs:
        return []
    title = "the inputs differ"
    if result.input_error is not None:
        title += f", which alone moves {result.output} by {_figure(result.input_error)}"
    shown = result.inputs[: view.width and _MOST_OUTPUTS]
    details = [
        spans for found in shown for spans in brief(found.message, WARNING, narrower(view), 3)
    ]
    lead = [line(("with both on the same inputs:", DIM))] * bool(result.checked)
    return [*brief(title, BAD, view), *indented(details), *lead]


def _unplaced(result: Compared) -> list[str]:
    """The findings that no fault or failure stands for."""
    kinds: tuple[str, ...] = ("gradient",) if result.whole_run else ("gradient", "runtime")
    if not (result.first or result.samples or result.steps or result.lost_channels):
        kinds += ("diverge",) * (not result.whole_run)
    others = [found.message for found in result.judgement.findings if found.kind in kinds]
    placed = tuple(fault.difference for fault in result.faults)
    return [*(text for text in others if not text.startswith(placed)), *result.lost_channels]


def _headline(result: Compared) -> Line:
    if not result.matched:
        return line(f"no tensor was compared with {result.other}")
    verdict = (f"{result.past_tolerance:,} past tolerance", BAD)
    matched = f"{counted(result.matched, 'tensor')} compared with {result.other}, "
    if result.conversion and not result.first:  # Its own verdict follows.
        return line(matched.removesuffix(", "))
    is_accepted = result.faults and not result.first
    fine = "the outputs agree" if is_accepted and not result.has_finding else "none past tolerance"
    return line(matched, verdict if result.first else (fine, "" if result.has_finding else GOOD))


def _tensor(row: ComparedRow) -> Line:
    return line((row.tensor, NAME), (f" ({row.key})" if row.key else "", DIM))


def _precisions(run: WholeRun, view: View) -> list[Line]:
    """A line for each, with the first of its kernels. JSON has them all."""
    lines = []
    for precision, names in sorted(run.precisions.items(), key=lambda kind: -len(kind[1])):
        first = (", ".join(names[:4]) + " ..." * (len(names) > 4), DIM)
        lines.append(line(f"{counted(len(names), 'kernel')} ran in {precision}  ", first))
    return [cut(spans, view.width) for spans in lines]


def _whole_run(run: WholeRun, view: View) -> list[Line]:
    if run.outcome in ("skipped", "runs"):  # What was not checked says why.
        return []
    text = f"that was tensor by tensor; the whole optimised model {run.outcome}"
    if run.outcome == "agrees":
        rounding = brief(run.rounding, DIM, narrower(view)) if run.rounding else []
        return brief(text, GOOD, view) + indented(rounding)
    reason = indented(brief(run.message, "", narrower(view)) if run.message else [])
    reason *= not run.settings  # That is said at the top.
    return brief(f"{text}; `bisect` finds why", BAD, view) + reason


def _failure(failure: SideFailure, other: str, view: View) -> list[Line]:
    who = "this model" if failure.side == "ours" else other
    reason = brief(failure.message, "", narrower(view))
    return [*node_heading((f"{who} fails at ", BAD), failure, view), *indented(reason)]


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:.1e}" if number else "0"


def _source(row: ComparedRow, view: View) -> list[Line]:
    if row.source is None:
        return []
    place = line(row.module and f"in {row.module} ", f"at {row.source}")
    code = [line(("│ ", DIM), row.source.code)] if row.source.code else []
    return [cut(spans, view.width) for spans in (place, *code)]


def _first_divergence(row: ComparedRow, causes: Sequence[str], view: View) -> list[Line]:
    inner = narrower(view)
    figures = {"total": row.total, "created": row.created, "max abs": row.max_abs}
    measures = [line((f"{name} ", DIM), _figure(number)) for name, number in figures.items()]
    details = [
        cut(_tensor(row), inner.width, keep_end=True),
        *_source(row, inner),
        cut(joined([*measures, line(("cosine ", DIM), f"{row.cosine:.6f}")]), inner.width),
        *_rounding(row, inner),
        *(brief("; ".join(causes), WARNING, inner) if causes else ()),
    ]
    return [*node_heading(("first divergence at ", BAD), row, view), *indented(details)]


def _ranking(result: Compared, room: int, view: View) -> list[Line]:
    """The top rows and then the outputs, in about `room` lines. One table keeps them aligned."""
    ranked = sorted(result.outputs, key=lambda row: -row.total)
    worst = ranked[:_MOST_OUTPUTS] if view.width else ranked
    chosen = [row for row in ranked[len(worst) :] if row.tensor == result.output]
    outputs = [*chosen, *worst]
    culprit = _culprit(result, view)
    top = [row for row in result.rows if row.total or row.created]
    if view.width and not result.top:
        top = top[: max(min(_MOST_RANKED, room - len(outputs) - len(culprit) - 4), 1)]
    columns = _columns(result, top, outputs)
    columns = {title: cells for title, cells in columns.items() if any(map(_has_text, cells))}
    for title in _LEAST_NEEDED:
        if not fits([list(columns), *zip(*columns.values())], view):
            columns.pop(title, None)
    right = [at for at, title in enumerate(columns) if title in _FIGURES]
    names = [at for at, title in enumerate(columns) if not at or title == "module"]
    lines = table(zip(*columns.values()), view, header=list(columns), right=right, names=names)
    if outputs:
        lead = f"{result.output} and " if chosen else ""
        count = f", {lead}the worst {len(worst)} of {len(ranked)}" if worst != ranked else ""
        lines.insert(1 + len(top), line((f"outputs{count}", DIM)))
    if top:
        lines.append(cut(line((_LEGEND, DIM)), view.width))
    if any(row.estimated for row in (*top, *outputs)):
        lines.append(line(("~ estimated from gradients; the other impacts are measured", DIM)))
    return [*culprit, *lines]


def _culprit(result: Compared, view: View) -> list[Line]:
    """The row with the most impact, in full, beside the error that the whole model has."""
    whole = f"{result.output} is off by {_figure(result.error)} ({result.metric})"
    row = next(iter(result.rows), None)
    if row is None or not row.impact:
        is_news = result.metric != "l2" and result.error is not None
        return [cut(line(whole), view.width)] if is_news else []
    inner = narrower(view)
    effect = f"alone it moves {result.output} by {_figure(row.impact)} ({result.metric})"
    if result.error is not None:
        effect += f"; the whole model, by {_figure(result.error)}"
    place = joined([(row.module, STRONG), (str(row.source or ""), DIM)])
    details = [cut(place, inner.width, keep_end=True)] if place else []
    details += [*_rounding(row, inner), *brief(effect, "", inner)]
    return [*node_heading(("most impact at ", BAD), row, view), *indented(details)]


def _rounding(row: ComparedRow, view: View) -> list[Line]:
    if (quantiser := row.quantiser) is None:
        return []
    held, met = ("{:.3g} to {:.3g}".format(*ends) for ends in (quantiser.range, quantiser.values))
    text = f"{quantiser.dtype}, scale {quantiser.scale:.3g}, holds {held}; the values span {met}"
    return brief(text, WARNING, view)


def _columns(
    result: Compared, top: Sequence[ComparedRow], outputs: Sequence[ComparedRow]
) -> dict[str, list[Part]]:
    rows, is_folded = [*top, *outputs], result.by == "module"
    names = [_path(row) for row in rows]
    modules: list[Part] = [None if is_folded or _says_module(row) else row.module for row in top]
    if is_folded:
        names[: len(top)] = [(row.module or "(no module)", NAME) for row in top]
    return {
        f"{result.by}, by {result.sort}": names,
        "worst tensor": [_path(row) if is_folded else None for row in top] + [None] * len(outputs),
        "module": modules + [None] * len(outputs),
        "op": [(row.op or "", OP) for row in rows],
        "total": [(_figure(row.total), BAD if row.past_tolerance else "") for row in rows],
        "created": [_figure(row.created) for row in rows],
        "impact": ["~" * row.estimated + _figure(row.impact) for row in rows],
        "scale": [row.quantiser and _figure(row.quantiser.scale) for row in rows],
        "max abs": [_figure(row.max_abs) for row in rows],
        "source": [(str(row.source or ""), DIM) for row in rows],
    }


def _has_text(cell: Part) -> bool:
    return bool(width_of(line(cell)))


def _says_module(row: ComparedRow) -> bool:
    return row.tensor.startswith("/") or row.module in row.tensor or row.module == row.key


def _path(row: ComparedRow) -> Part:
    path = "".join(f"{caller.node or f'@{caller.index}'} › " for caller in row.frames)
    return line((path, DIM), _tensor(row))
