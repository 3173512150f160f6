"""The graph as rows: nodes, instructions, neighbours and modules."""

from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

from ...engine.records import record
from .common import UNLISTED, VOLATILE, NodeInfo
from .notebook import Block, Code, Displayed, Table, Title
from .short_names import node_and_op

MOST_FOUND = 1000
_NODE_COLUMNS = "index node op inputs outputs actual"


@record
class NodeRow:
    node: str
    index: int
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    current: bool
    breakpoint: bool
    declared: str | None  # The first output's type, as the file has it.
    actual: str | None = field(metadata=VOLATILE)  # As it was when the node last ran.
    info: NodeInfo = field(metadata=UNLISTED)
    folded_before: int = 0


@record
class Made:
    variable: str  # Empty if the line bound none.
    tensor: str
    type: str


@record
class SourceRow:
    line: int
    code: str
    current: bool
    breakpoint: bool
    has_run: bool
    made: tuple[Made, ...]


@record
class NodeList(Displayed):
    graph: str
    nodes: tuple[NodeRow, ...]
    total: int  # How many there are, shown or not.
    # The source of the Python call there, if the model has it.
    lines: tuple[SourceRow, ...] = field(default=(), metadata=VOLATILE)
    title: str = field(default="", metadata=UNLISTED)  # That call's function, module and file.
    shows_source: bool = field(default=False, metadata=UNLISTED)  # In place of the nodes.

    def _summary(self) -> Iterator[Block]:
        if self.shows_source:
            yield Title(self.title)
            yield Code(
                "\n".join(f"{'→' if x.current else ' '}{x.line:5}  {x.code}" for x in self.lines)
            )
        else:
            yield Title(f"{self.graph}: {len(self.nodes):,} of {self.total:,} nodes")
            current = (row for row in self.nodes if row.current)
            yield from (f"Before {node_and_op(row.info.label, row.op)}" for row in current)
            yield Table(self.nodes, _NODE_COLUMNS)


@record
class InstructionInfo:
    primitive: str
    text: str = field(metadata=VOLATILE)


@record
class Disassembly(Displayed):
    node: str
    instructions: tuple[InstructionInfo, ...] = field(metadata=VOLATILE)
    current: int | None  # The next instruction, if the session stands in these.
    note: str | None = field(default=None, metadata=VOLATILE)
    header: tuple[str, ...] = field(default=(), metadata=UNLISTED)
    footer: tuple[str, ...] = field(default=(), metadata=UNLISTED)
    labels: dict[int, str] = field(default_factory=dict, metadata=UNLISTED)

    def _summary(self) -> Iterator[Block]:
        yield from (Title(f"The instructions of {self.node}"), self.note)
        texts = enumerate(instruction.text for instruction in self.instructions)
        yield Code("\n".join(f"{'→' if at == self.current else ' '} {text}" for at, text in texts))


@record
class Edge:
    """A tensor, and the nodes at its other end."""

    tensor: str
    role: str | None  # `input`, `weight`, `literal` or `output`, where the graph ends at it.
    nodes: tuple[NodeRow, ...]
    type: str | None = field(metadata=UNLISTED)


@record
class Neighbours(Displayed):
    centre: NodeRow | None  # None if a tensor was asked about.
    links: tuple[Edge, ...]

    def _summary(self) -> Iterator[Block]:
        for link in self.links:
            yield Title(" ".join(filter(None, (link.role, link.tensor, link.type))))
            yield Table(link.nodes, _NODE_COLUMNS)
        yield None if self.links else Title("None")


@record
class Found(Displayed):
    nodes: tuple[NodeRow, ...]  # The first MOST_FOUND of each.
    tensors: tuple[str, ...]
    node_count: int
    tensor_count: int

    def _summary(self) -> Iterator[Block]:
        yield Title(f"Nodes that match: {self.node_count:,}. Tensors: {self.tensor_count:,}")
        yield from (Table(self.nodes, _NODE_COLUMNS), ", ".join(self.tensors))


@record
class ModuleRow:
    """A module, or a run of like ones from `path` to `last`. The counts cover all of a run."""

    path: str
    last: str
    name: str  # The path below its parent's.
    depth: int
    repeats: int
    nodes: int
    parameters: int
    hidden: int  # Modules directly below it that are past the depth.


@record
class ModuleTree(Displayed):
    modules: tuple[ModuleRow, ...]  # Each is followed by those inside it.
    complete: bool  # False if it was cut off at MOST_ROWS.

    def _summary(self) -> Iterator[Block]:
        yield Title("The modules")
        yield Table(self.modules, "path repeats nodes parameters")


@record
class Lowered(Displayed):
    files: tuple[Path, ...]  # The program, then its large weights if it has any.
    instruction_count: int

    def _summary(self) -> Iterator[Block]:
        files = " and ".join(map(str, self.files))
        yield Title(f"Wrote {self.instruction_count:,} instructions to {files}")


@record
class Exported(Displayed):
    file: str = field(metadata=VOLATILE)
    nodes: int

    def _summary(self) -> Iterator[Block]:
        yield Title(f"Drew {self.nodes:,} nodes in {self.file}")
