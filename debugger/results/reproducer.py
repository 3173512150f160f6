"""What `repro` wrote."""

from collections.abc import Iterator
from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.records import record
from .common import VOLATILE, Caller
from .notebook import Block, Displayed, Title
from .short_names import node_and_op

Fault: TypeAlias = Literal["failure", "nan", "inf", "disagreement"]


@record
class Reproducer(Displayed):
    folder: str = field(metadata=VOLATILE)
    files: tuple[str, ...]
    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]
    node_count: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fault: Fault | None
    reproduced: bool | None  # None if the engine could not be asked.
    message: str = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        node = node_and_op(self.node, self.op)
        yield Title(f"Wrote {node} to {self.folder}, as a model that stands alone")
        yield self.message
