"""Locals, memory dumps, edits and differences."""

from collections.abc import Sequence

from ...debugger.results.common import Shown
from ...debugger.results.values import Difference, EditInfo, MemoryDump, Saved
from ...engine.values import format_shape, format_size
from .lines import Line, View, counted, indented, joined, line, narrower, table
from .styles import DIM, GOOD, NAME, STRONG, TYPE, WARNING
from .tensors import number, one_line, summary_rows, type_of

_BYTES_PER_ROW = 16


def show_locals(values: Sequence[Shown], view: View) -> list[Line]:
    return summary_rows(values, view) or [line(("no live values", DIM))]


def show_memory(dump: MemoryDump, view: View) -> list[Line]:
    layout = "contiguous" if dump.contiguous else "not contiguous"
    if dump.buffer_bytes != dump.nbytes or dump.offset:
        layout += f", a view at byte {dump.offset} of a {format_size(dump.buffer_bytes)} buffer"
    lines = [
        joined([(dump.dtype + format_shape(dump.shape), TYPE), format_size(dump.nbytes)]),
        line(("strides ", DIM), format_shape(dump.strides), (" bytes, ", DIM), layout),
    ]
    data = bytes.fromhex(dump.hex)
    for at in range(0, len(data), _BYTES_PER_ROW):
        row = data[at : at + _BYTES_PER_ROW].hex(" ", -dump.itemsize)
        lines.append(line((f"{at:08x}  ", DIM), row))
    if len(data) < dump.nbytes:
        lines.append(line((f"… {dump.nbytes - len(data):,} more bytes; index to see them", DIM)))
    return lines


def show_saved(saved: Saved, view: View) -> list[Line]:
    what = saved.tensors[0] if len(saved.tensors) == 1 else counted(len(saved.tensors), "tensor")
    return [line("saved ", (what, NAME), f" to {saved.file}")]


def _where(edit: EditInfo) -> str:
    if edit.widened:
        return counted(edit.widened, "node")
    place = "the end" if edit.index is None else edit.node or f"@{edit.index}"
    passes = ", ".join(map(str, edit.iterations))
    return f"{place} (pass {passes})" if any(edit.iterations) else place


def show_edit(edit: EditInfo, view: View) -> list[Line]:
    where = f"  ({_where(edit)})" if edit.widened else f"  at {_where(edit)}"
    title = line((f"edit {edit.id}: ", STRONG), edit.text, (where, DIM))
    return [title, *(line("  ", (note, WARNING)) for note in edit.notes)]


def show_edits(edits: Sequence[EditInfo], view: View) -> list[Line]:
    rows = [
        [str(edit.id), _where(edit), "applied" if edit.applied else ("ahead", DIM), edit.text]
        for edit in edits
    ]
    lines = table(rows, view, header=["id", "at", "", "edit"], right=[0], names=[1])
    return lines or [line(("no edits", DIM))]


def show_undone(edits: Sequence[EditInfo], view: View) -> list[Line]:
    removed = [line(f"removed edit {edit.id}: ", (edit.text, DIM)) for edit in edits]
    return removed + [line("  ", (note, WARNING)) for note in edits[0].notes]


def show_difference(change: Difference, view: View) -> list[Line]:
    title = joined([(change.new.name, NAME), type_of(change.new)])
    if change.equal:
        return [line(title, "  ", ("is the same as in the unedited run", GOOD))]
    inner = narrower(view)
    if change.changed is None:
        sides = [["unedited", change.old], ["edited", change.new]]
        rows = [[(label, DIM), one_line(side, view)] for label, side in sides]
        return [title, *indented(table(rows, inner))]
    figures = {"max abs": change.max_abs, "relative L2": change.relative_l2}
    measures = [line((f"{name} ", DIM), number(value, view)) for name, value in figures.items()]
    lines = [joined([*measures, line(("cosine ", DIM), f"{change.cosine:.6f}")])]
    if change.argmax and change.new.value.size > 1:
        before, now = map(format_shape, change.argmax)
        moved = (
            line(before, " → ", (now, WARNING))
            if before != now
            else line(now, (", as before", DIM))
        )
        lines.append(line(("argmax ", DIM), moved))
    rows = [
        [
            (format_shape(element.position), DIM),
            number(element.old, view),
            number(element.new, view),
        ]
        for element in change.largest
    ]
    lines += table(rows, inner, header=["largest", "unedited", "edited"], right=[1, 2])
    count = f"{change.changed:,} of {counted(change.new.value.size, 'element')} differ"
    return [joined([title, (count, WARNING)]), *indented(lines)]
