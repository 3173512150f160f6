"""Reading, saving and changing values."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ...debugger.results.common import Shown
from ...debugger.results.values import Difference, EditInfo, MemoryDump, Saved
from ..render import values as render
from ..render.tensors import show_value
from ..shell.arguments import ids, nothing, required, words
from ..shell.table import command

if TYPE_CHECKING:
    from ..shell.shell import Shell

values = partial(command, group="Values")
of_expression = partial(values, usage="EXPR", completes="expression")


@of_expression(
    "print", show=show_value, key="value", aliases=("p", "inspect"), example="print $in0[0, :4]"
)
def print_(shell: Shell, text: str) -> Shown:
    """Show a value: its type, statistics and elements.

    The statistics cover the finite elements. Any earlier tensor can be printed: one that is no
    longer kept is recomputed. `help expressions` has the syntax.
    """
    return shell.session.print(text)


@of_expression(
    "memory", show=render.show_memory, key="memory", aliases=("x",), example="memory $in0"
)
def memory(shell: Shell, text: str) -> MemoryDump:
    """Show a value's strides and its first bytes in hex."""
    return shell.session.memory(text)


@values("locals", show=render.show_locals, key="locals", aliases=("info locals",), example="locals")
def locals_(shell: Shell, text: str) -> tuple[Shown, ...]:
    """List the live values of the selected frame."""
    nothing(text)
    return shell.session.locals()


@values(
    "save",
    show=render.show_saved,
    usage="FILE.npz [TENSOR...]",
    completes="file",
    example="save first.npz $in0",
)
def save(shell: Shell, text: str) -> Saved:
    """Write tensors to a file, by default the model's outputs.

    They are keyed by name. The file may be .npz, .safetensors, or .npy for one tensor.
    """
    file, *tensors = words(required(text, "a file's name, such as out.npz"))
    return shell.session.save(shell.path_to_write(file), tensors)


@of_expression(
    "set", show=render.show_edit, key="edit", usage="TARGET = EXPR", example="set $out[0] = 0"
)
def set_(shell: Shell, text: str) -> EditInfo:
    """Change a tensor or a slice: an input, a weight, $in0, $out or a slot.

    The edit belongs to this position: going back past it takes it out, and coming by again
    applies it. No file is changed. The dtype stays unless the value ends in `.astype(...)`.
    After a failure, setting an input or $out lets the run go on. `+=` and its kin work too.
    """
    return shell.session.set(text.removeprefix("var "))


@values("edits", show=render.show_edits, key="edits", example="edits")
def edits(shell: Shell, text: str) -> tuple[EditInfo, ...]:
    """List the edits."""
    nothing(text)
    return shell.session.edits()


@values("undo", show=render.show_undone, key="edits", usage="[ID...]", example="undo")
def undo(shell: Shell, text: str) -> tuple[EditInfo, ...]:
    """Remove edits, by default the last."""
    return shell.session.undo(*ids(text))


@of_expression("diff", show=render.show_difference, key="diff", example="diff $out")
def diff(shell: Shell, text: str) -> Difference:
    """Compare a value with the unedited run's at this position."""
    return shell.session.diff(text)
