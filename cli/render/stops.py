"""The compact view at a stop, the status bar and the call stack."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from ...debugger.results.common import NodeInfo, Shown
from ...debugger.results.stops import FrameInfo, Position, Stop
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
    name_between,
    narrower,
    prose,
    table,
    width_of,
)
from .styles import BAD, DIM, GOOD, INF, NAME, NAN, OP, STRONG, WARNING
from .tensors import one_line, summary_rows

_MOST_VALUES = 8
_MOST_FRAMES = 4
_NARROWEST_WITH_TEXT = 72
_HEADLINES = {
    "breakpoint": "bold yellow",
    "watch": "bold yellow",
    "nan": NAN,
    "inf": INF,
    "error": BAD,
    "interrupt": WARNING,
    "finished": GOOD,
}


def show_stop(stop: Stop, view: View) -> list[Line]:
    inner = narrower(view)
    lines = _headline(stop)
    for change in stop.changes:
        values = [["old", one_line(change.old, view)], ["new", one_line(change.new, view)]]
        lines += indented(table([[(label, DIM), value] for label, value in values], inner))
    if stop.function is not None:
        lines += _at_line(stop, view)
    elif stop.at is not None:
        lines.append(_current_node(stop.at, view))
        faults = [row for text in stop.problems for row in prose(f"invalid: {text}", inner, BAD)]
        lines += indented([*_context(stop, stop.at, inner), *faults, *_operands(stop, inner)])
    else:
        lines += indented(_first_values(_by_variable(stop), inner))
        lines += indented([line((_quoted(text), STRONG)) for text in stop.texts[:_MOST_VALUES]])
    lines += [row for text in stop.warnings for row in prose(f"warning: {text}", view, WARNING)]
    if stop.advice:
        lines += prose(stop.advice, view, WARNING)
    labels = [("display", DIM)] * len(stop.displays)
    return lines + indented(summary_rows(stop.displays, inner, labels))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _headline(stop: Stop) -> list[Line]:
    if stop.reason not in _HEADLINES:
        return [line((stop.message, WARNING))] if stop.message else []
    first, *rest = stop.message.split("\n")
    if stop.reason == "error":
        rest = []  # The inputs and frames follow in their usual places.
    first = first or {"interrupt": "interrupted"}.get(stop.reason, stop.reason)
    return [line((first, _HEADLINES[stop.reason])), *map(line, rest)]


def _at_line(stop: Stop, view: View) -> list[Line]:
    inner, at = narrower(view), stop.at
    gradient = at and at.gradient_of and ("gradient of ", DIM)
    module = stop.module and line((" in ", DIM), stop.module)
    place = line((" at ", DIM), str(stop.source))
    title = line(gradient, (stop.function or "", STRONG), module, place)
    code = stop.source and stop.source.code
    rows = [cut(line(("│ ", DIM), (code, "italic")), inner.width)] if code else []
    return [
        line(("→ ", GOOD), cut(title, inner.width, keep_end=True)),
        *indented([*rows, *_first_values(stop.variables, inner)]),
    ]


def _current_node(at: NodeInfo, view: View) -> Line:
    front, back = line(("→ ", GOOD), (f"@{at.index} ", DIM)), line("  ", (at.text or at.op, OP))
    return cut(name_between(front, (at.node, STRONG), back, view), view.width)


def _context(stop: Stop, at: NodeInfo, view: View) -> list[Line]:
    frames = [str(caller) for caller in stop.frames]
    if len(frames) > _MOST_FRAMES:
        frames[1:-2] = [f"… {len(frames) - 3} more …"]
    lines = [cut(line((f"inside {' › '.join(frames)}", DIM)), view.width)] if frames else []
    if group := stop.group:
        text = f"fused group {group.number}, node {group.done + 1} of {'+'.join(group.ops)}"
        lines.append(cut(line((text, DIM)), view.width))
    # A module that was read from the node's own name says nothing new.
    is_in_name = at.module.rpartition(".")[2] in at.node.replace(".", "/").split("/")[:-1]
    module = line(("in ", DIM), at.module) if at.module and (at.source or not is_in_name) else None
    if module or at.source:
        source = at.source and line(("at ", DIM), str(at.source))
        gradient = at.gradient_of and line(("gradient of ", DIM), at.gradient_of)
        lines.append(cut(joined([gradient, module, source], " "), view.width, keep_end=True))
    if at.source and at.source.code:
        lines.append(cut(line(("│ ", DIM), (at.source.code, "italic")), view.width))
    return lines


def _by_variable(stop: Stop) -> list[Shown]:
    return [
        value
        if variable in (None, value.name)
        else replace(value, name=f"{variable} ({value.name})")
        for value, variable in zip_longest(stop.values, stop.held_by)
    ]


def _operands(stop: Stop, view: View) -> list[Line]:
    last = stop.last_instruction
    if last is None:
        given = [(at, value) for at, value in enumerate(_by_variable(stop)) if value.available]
        labels = [(f"$in{at}", DIM) for at, _ in given]
        return _first_values([value for _, value in given], view, labels)
    lines = [
        line(("did  ", DIM), last.name.partition(" : ")[0]),
        line("     ", (f"{last.name.partition(' =')[0]}  ", NAME), one_line(last, view)),
        line(("next ", DIM), (stop.next_instruction or "the node fails", STRONG)),
    ]
    return [cut(spans, view.width) for spans in lines]


def _first_values(
    values: Sequence[Shown], view: View, labels: Sequence[tuple[str, str]] = ()
) -> list[Line]:
    lines = summary_rows(values[:_MOST_VALUES], view, labels)
    left_out = len(values) - _MOST_VALUES
    return lines + ([line((f"… {left_out} more; see `locals`", DIM))] if left_out > 0 else [])


def status(model: str, position: Position, view: View) -> Line:
    """The status bar. In a generation, up to a third of it has the end of the text so far."""
    said = position.generated
    if said is None or (view.width and view.width < _NARROWEST_WITH_TEXT):
        return _place(model, position, view)
    text = line(_quoted(said) if isinstance(said, str) else str(list(said)))
    tail = line(" │ ", cut(text, view.width and max(view.width // 3 - 3, 4), keep_end=True))
    return line(_place(model, position, narrower(view, width_of(tail))), tail)


def _place(model: str, position: Position, view: View) -> Line:
    """If it is too wide, the model's name goes and the node's name is shortened."""
    frames = position.frames if len(position.frames) < 3 else ("…", *position.frames[-2:])
    facts = [
        "failed" if position.failed else None,
        None if position.instruction is None else f"instruction {position.instruction}",
        f"{position.done}/{position.total}",
        f"in {' › '.join(frames)}" if frames else None,
        counted(position.edits, "edit") if position.edits else None,
    ]
    rest = line(f" {position.op}" if position.op else None, " │ ", joined(facts, " │ "))
    room = view.width and max(view.width - width_of(rest) - 2, 12)
    node = cut(line(position.node or "finished"), room, keep_end=True)
    whole = line(f" {model} │ ", node, rest)
    short = cut(line(" ", node, rest), narrower(view, 1).width)
    return whole if fits([[whole]], narrower(view)) else short


def show_frames(frames: Sequence[FrameInfo], view: View) -> list[Line]:
    rows = [
        [
            ("→" if frame.selected else " ", GOOD),
            (f"#{frame.level}", DIM),
            *_frame_cells(frame),
            None if frame.iteration is None else f"iteration {frame.iteration}",
            frame.source and (str(frame.source), DIM),
        ]
        for frame in frames
    ]
    return table(rows, view, names=[2, 4])


def _frame_cells(frame: FrameInfo) -> list[Part]:
    if frame.function is not None:
        return [(frame.function, STRONG), None, frame.module and line(("in ", DIM), frame.module)]
    return [
        (frame.at.label, STRONG) if frame.at else "the end",
        frame.at and (frame.at.text or frame.at.op, OP),
        line(("in ", DIM), frame.graph or "a nameless graph"),
    ]


def show_frame(frame: FrameInfo, view: View) -> list[Line]:
    code = frame.function and frame.source and frame.source.code
    rows = [cut(line(("  │ ", DIM), (code, "italic")), view.width)] if code else []
    return [*show_frames([frame], view), *rows]
