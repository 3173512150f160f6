"""The errors that reach a user. Each message is complete without a traceback."""

from collections.abc import Iterable


class GraphdbgError(Exception):
    """Bad usage or input: a file that does not load, a wrong name, a malformed command."""


class LoadError(GraphdbgError):
    """A model cannot be opened. `formats.load_model` puts the file's name in front."""


class InputError(GraphdbgError):
    """The given inputs do not suit the model."""


class OpError(GraphdbgError):
    """An op or primitive refuses its operands. The machine adds which node it was."""


class IndexOutOfRange(OpError):
    """The element at `position` of an index operand points outside an axis."""

    def __init__(self, index: int, position: tuple[int, ...], axis: int, size: int) -> None:
        where = f" at position {list(position)}" if position else ""
        extent = f"{size} rows" if axis == 0 else f"size {size}"
        super().__init__(f"index {index}{where} is out of range: axis {axis} has {extent}")
        self.position, self.axis, self.size = position, axis, size


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A tail for an error message that names the nearest known words, or nothing."""
    import difflib

    spelling = {name.lower(): name for name in known if name}
    wanted = word.lower()[:200]
    near = difflib.get_close_matches(wanted, spelling, n=3)
    near = near or [name for name in spelling if wanted in name][:3]
    return f"; did you mean {' or '.join(spelling[name] for name in near)}?" if near else ""
