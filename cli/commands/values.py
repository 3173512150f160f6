"""Reading, saving and changing values."""

import re
from functools import partial

from ...debugger.results.common import Shown
from ...debugger.results.values import Difference, EditInfo, MemoryDump, Saved
from ...engine.errors import GraphdbgError
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..language.words import ids, words
from ..render import values as render
from ..render.tensors import show_value
from ..shell.shell import Shell

values = partial(command, group="Values")
of_expression = partial(values, usage="EXPR")
_PRINT = Parameter("[/FORMAT] EXPR", like="EXPR")
_SAVE = Usage(Parameter("FILE.npz", missing="a file's name, such as out.npz"), "[TENSOR...]")
_EDIT_IDS = Parameter("[ID...]", like="TEXT")  # Tab would offer those of breakpoints.


@of_expression(
    "print",
    show=show_value,
    usage=_PRINT,
    key="value",
    aliases=("p", "inspect"),
    example="print $in0[0, :4]",
)
def print_(shell: Shell, expression: str = "") -> Shown:
    """Show a value: its type, statistics and elements.

    The statistics cover the finite elements. Any earlier tensor can be printed: one that is no
    longer kept is recomputed. `help expressions` has the syntax.

    `p/x` shows the bits of each element in hexadecimal, `/z` with leading zeros, `/o` in octal,
    `/t` in binary, and `/d` and `/u` as a signed and an unsigned integer. `/f` reads an integer's
    bits as a float, and `/c` shows a character.
    """
    # `/x` alone may be a tensor's name.
    if formatted := re.fullmatch(r"/([a-zA-Z])(?:\s+|(?=[$`]))(.+)", expression):
        return shell.session.print(formatted[2], formatted[1])
    try:
        return shell.session.print(expression)
    except GraphdbgError:
        if not re.fullmatch("/[a-zA-Z]", expression):
            raise
        raise GraphdbgError(f"give an expression, as in print{expression} $in0") from None


@of_expression(
    "memory", show=render.show_memory, key="memory", aliases=("x",), example="memory $in0"
)
def memory(shell: Shell, expression: str) -> MemoryDump:
    """Show a value's strides and its first bytes in hex."""
    return shell.session.memory(expression)


@values(
    "locals", show=render.show_locals, key="locals", usage="[--tensors]", aliases=("info locals",)
)
def locals_(shell: Shell, *, tensors: bool = False) -> tuple[Shown, ...]:
    """List the variables or the live values of the selected frame.

    A recorded PyTorch run has variables. There --tensors lists the graph's live values instead.
    """
    return shell.session.locals(tensors=tensors)


@values("save", show=render.show_saved, usage=_SAVE, example="save first.npz $in0")
def save(shell: Shell, file: str, tensors: str = "") -> Saved:
    """Write tensors to a file, by default the model's outputs.

    They are keyed by name. The file may be .npz, .safetensors, or .npy for one tensor.
    """
    return shell.session.save(shell.path_to_write(file), words(tensors))


@of_expression(
    "set",
    show=render.show_edit,
    key="edit",
    usage=Parameter("TARGET = EXPR", like="EXPR"),
    example="set $out[0] = 0",
)
def set_(shell: Shell, assignment: str) -> EditInfo:
    """Change a tensor or a slice: a variable, an input, a weight, $in0, $out or %0.

    The edit belongs to this position: going back past it takes it out, and coming by again
    applies it. No file is changed. The dtype stays unless the value ends in `.astype(...)`.
    After a failure, setting an input or $out lets the run go on. `+=` and its kin work too.
    """
    return shell.session.set(assignment.removeprefix("var "))


@values("widen", show=render.show_edit, key="edit", usage="LOC", example="widen Softmax")
def widen(shell: Shell, location: str) -> EditInfo:
    """Run some nodes in float32, to try a cure.

    It is an edit that holds for the whole run: the present is computed again, `diff` shows what
    it changed, and `undo` removes it. Nothing is rounded between two widened nodes, so widen all
    that a large value passes through. A widened QuantizeLinear no longer rounds.
    """
    return shell.session.widen(location)


@values("edits", show=render.show_edits, key="edits")
def edits(shell: Shell) -> tuple[EditInfo, ...]:
    """List the edits."""
    return shell.session.edits()


@values("undo", show=render.show_undone, key="edits", usage=_EDIT_IDS)
def undo(shell: Shell, numbers: str = "") -> tuple[EditInfo, ...]:
    """Remove edits, by default the last."""
    return shell.session.undo(*ids(numbers, lambda: [edit.id for edit in shell.session.edits()]))


@of_expression("diff", show=render.show_difference, key="diff", example="diff $out")
def diff(shell: Shell, expression: str) -> Difference:
    """Compare a value with the unedited run's at this position.

    In any expression, `diff(h)` is that difference, as in `watch abs(diff(h)).max() > 0.1`.
    """
    return shell.session.diff(expression)
