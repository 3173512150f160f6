"""What `why` answers."""

from collections.abc import Iterator
from dataclasses import field

from ...engine.ir.origin import Source
from ...engine.records import record
from .common import VOLATILE, Caller
from .notebook import Block, Displayed, Table, Title


@record
class Link:
    """For a weight, an input or an edit, `node` is the tensor's name and `op` says which it is."""

    node: str
    index: int | None
    op: str
    frames: tuple[Caller, ...]
    text: str = field(metadata=VOLATILE)
    passes_on: bool = False  # It only hands on what it was given.
    is_last: bool = False  # Its trail ends here.
    variable: str | None = None  # The Python variable that holds the node's result.
    source: Source | None = field(default=None, metadata=VOLATILE)


@record
class Why(Displayed):
    """At a conflict of sizes the chain has one trail after the other."""

    chain: tuple[Link, ...]
    question: str = field(metadata=VOLATILE)
    omitted: int  # Links left out of the middle of a very long chain.

    def _summary(self) -> Iterator[Block]:
        yield Title(self.question)
        told = [link for at, link in enumerate(self.chain) if not (at and link.passes_on)]
        yield Table(told, "node op text variable source")
