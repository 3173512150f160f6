"""Where a session stands, and why it stopped there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from ...engine.ir.origin import LineRun, Source
from ...engine.records import record
from .common import UNLISTED, VOLATILE, Caller, NodeInfo, Shown
from .notebook import Block, Code, Displayed, Title
from .short_names import node_and_op

_MOST_VALUES = 4

Reason: TypeAlias = Literal[
    "start", "step", "breakpoint", "watch", "nan", "inf", "error", "interrupt", "finished"
]


@record
class Change:
    """A watch's value before and after. `old` is not available if it was pending."""

    id: int
    old: Shown
    new: Shown
    broken: str | None = field(default=None, metadata=UNLISTED)  # Why its condition failed.


@record
class InGroup:
    """A place in the fused plan. Groups count from 1, as `info plan` lists them."""

    number: int
    ops: tuple[str, ...]
    done: int  # How many of its nodes are behind.


@dataclass(frozen=True, slots=True)  # Exported, so a dataclass from the start.
class Stop(Displayed):
    """Where a move ended, and why. The session stands before `node`; None is the end."""

    reason: Reason
    node: str | None
    index: int | None
    op: str | None
    instruction: int | None
    frames: tuple[Caller, ...]
    message: str = field(metadata=VOLATILE)
    changes: tuple[Change, ...] = ()
    displays: tuple[Shown, ...] = ()
    at: NodeInfo | None = field(default=None, metadata=UNLISTED)
    # The node's inputs; at the end, the model's outputs.
    values: tuple[Shown, ...] = field(default=(), metadata=UNLISTED)
    # Between instructions: the text of the last and what it gave, and the text of the next.
    last_instruction: Shown | None = field(default=None, metadata=UNLISTED)
    next_instruction: str | None = field(default=None, metadata=UNLISTED)
    group: InGroup | None = field(default=None, metadata=VOLATILE)
    # What makes the node invalid, as far as `validate` or `glance` has found.
    problems: tuple[str, ...] = field(default=(), metadata=VOLATILE)
    advice: str | None = field(default=None, metadata=VOLATILE)  # On a failure's guessed sizes.
    # At the end of a generation, the text of each row. It takes a tokenizer.
    texts: tuple[str, ...] = field(default=(), metadata=UNLISTED)
    # The line of the user's code that the session stands at, and the module that it is in.
    source: Source | None = field(default=None, metadata=VOLATILE)
    module: str = ""
    # At the start of a line, as opposed to a node: its function, and the variables of interest.
    function: str | None = field(default=None, metadata=UNLISTED)
    variables: tuple[Shown, ...] = field(default=(), metadata=UNLISTED)
    # For each of `values`, the variable that holds it, if one does.
    held_by: tuple[str | None, ...] = field(default=(), metadata=UNLISTED)
    # Why the values of a recorded run may not be those of the real one.
    warnings: tuple[str, ...] = field(default=(), metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        where = f"Before {node_and_op(self.node or f'@{self.index}', self.op)}"
        yield Title("The run has finished" if self.index is None else where)
        yield " › ".join(map(str, self.frames))
        yield from (self.message, *self.problems, self.advice, *self.warnings, *self.texts)
        yield self.source and Code(f"{self.source}  {self.source.code}")
        yield Code(self.next_instruction) if self.next_instruction else None
        yield from (self.last_instruction, *(change.new for change in self.changes))
        yield from (*(self.variables or self.values)[:_MOST_VALUES], *self.displays)


@record
class Position(Displayed):
    """Enough for a status bar, and cheap to get."""

    node: str | None
    op: str | None
    instruction: int | None
    done: int  # Nodes of the main graph that are behind.
    total: int
    frames: tuple[str, ...]
    edits: int
    failed: bool
    clock: int  # Steps since the start, as the machine counts them.
    # The first row's tokens so far in a generation: as text, or without a tokenizer as ids.
    generated: str | tuple[int, ...] | None = None

    def _summary(self) -> Iterator[Block]:
        where = f"Before {node_and_op(self.node, self.op)}" if self.op else "The run has finished"
        yield Title(f"{where}; {self.done:,} of {self.total:,} nodes have run")
        yield " › ".join(self.frames)


@record
class FrameInfo(Displayed):
    level: int  # 0 is the innermost.
    graph: str
    node: str | None
    op: str | None
    iteration: int | None
    selected: bool
    at: NodeInfo | None = field(metadata=UNLISTED)
    # For a call in Python.
    function: str | None = None
    module: str = ""
    source: Source | None = field(default=None, metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        iteration = "" if self.iteration is None else f", iteration {self.iteration}"
        yield Title(f"Frame {self.level}: {self.function or self.graph}{iteration}")
        yield self.op and f"At {node_and_op(self.node, self.op)}"
        yield self.source and Code(f"{self.source}  {self.source.code}")


@record
class Halt:
    """Why a move ends."""

    reason: Reason
    message: str = ""
    changes: tuple[Change, ...] = ()
    points: tuple[int, ...] = ()  # The breakpoints and catches that stopped it.
    warnings: tuple[str, ...] = ()
    line: LineRun | None = None  # The line that it ends at, if it is not simply before a node.
