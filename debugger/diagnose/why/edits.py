"""Tells which edit put a number where it is."""

from collections.abc import Sequence
from contextlib import suppress

from ....engine.errors import OpError
from ....engine.execution.edits import Edit
from ....engine.values import Value
from .parts import Number, Part, is_same

_LONGEST_TEXT = 60


def responsible(edits: Sequence[Edit], unedited: Value, part: Part, number: Number) -> Edit | None:
    """The last of the edits to have set the part. None if it has the number without them."""
    if not edits or is_same(part.number_in(unedited), number):
        return None
    for edit in reversed(edits):
        with suppress(OpError):  # It was made to a shape that an earlier edit gave.
            if is_same(part.number_in(edit.apply(unedited)), number):
                return edit
    return edits[-1]


def named(edit: Edit) -> str:
    text = edit.text if len(edit.text) <= _LONGEST_TEXT else f"{edit.text[:_LONGEST_TEXT]}..."
    return f"(edit {edit.id}: {text})"
