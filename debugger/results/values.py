"""What reading, saving, editing and `diff` give."""

from collections.abc import Iterator
from dataclasses import field

from ...engine.records import record
from .common import VOLATILE, Shown
from .notebook import Block, Code, Displayed, Table, Title


@record
class MemoryDump(Displayed):
    dtype: str
    shape: tuple[int, ...]
    itemsize: int
    nbytes: int
    hex: str  # The first elements' bytes, in row-major order.
    strides: tuple[int, ...] = field(metadata=VOLATILE)
    contiguous: bool = field(metadata=VOLATILE)
    buffer_bytes: int = field(metadata=VOLATILE)  # Of the buffer that it is a view of.
    offset: int = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        yield Title(
            f"{self.dtype}{list(self.shape)}: {self.nbytes:,} bytes, strides {self.strides}"
        )
        yield Code(self.hex)


@record
class Saved(Displayed):
    file: str = field(metadata=VOLATILE)
    tensors: tuple[str, ...]

    def _summary(self) -> Iterator[Block]:
        yield from (Title(f"Wrote {self.file}"), ", ".join(self.tensors))


@record
class EditInfo(Displayed):
    id: int
    text: str
    node: str | None  # Where it belongs; None is the end of the run.
    index: int | None
    iterations: tuple[int, ...]
    applied: bool  # False while the session stands before its position.
    notes: tuple[str, ...] = field(default=(), metadata=VOLATILE)
    widened: int = 0  # For `widen`, which belongs to no position: the number of its nodes.

    def _summary(self) -> Iterator[Block]:
        yield from (Title(f"Edit {self.id}: {self.text}"), *self.notes)


@record
class ElementChange:
    position: tuple[int, ...]
    old: object
    new: object


@record
class Difference(Displayed):
    """The measures are None if the two values cannot be laid over each other."""

    equal: bool
    old: Shown
    new: Shown
    changed: int | None = None
    max_abs: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    argmax: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # Before, and now.
    largest: tuple[ElementChange, ...] = field(default=(), metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        yield Title(
            f"{self.new.name} is {'the same' if self.equal else 'different'} without the edits"
        )
        if self.changed:
            yield f"Elements that differ: {self.changed:,}"
            yield Table(self.largest)
        yield from (self.old, self.new) if self.changed is None else ()
