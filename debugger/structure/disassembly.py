"""Lists the instructions inside a node, or those of the function that it stands in."""

from ...engine.formats.program.listing import list_trace
from ...engine.ir.graph import Node
from ...engine.ir.listing import Listing
from ..history.timeline import Timeline
from ..results.structure import Disassembly, InstructionInfo


def disassemble(timeline: Timeline, node: Node) -> Disassembly:
    now = machine = timeline.now
    if listing := now.model.format.listing(now.model, node.graph):
        frame = next((frame for frame in reversed(now.frames) if frame.graph is node.graph), None)
        return _listed(node, listing, frame.position if frame and frame.node else None)
    if now.dispatcher.is_control(node):
        way = f"; `step` enters its {', '.join(node.bodies)}" if node.bodies else ""
        return Disassembly(node.name, (), None, f"{node.op} only steers the run{way}")
    if now.node is not node:
        machine = timeline.last_write({node}, now.clock, None) or timeline.look_ahead(node)
    trace, current = machine.trace(), (timeline.instruction or 0) if machine is now else None
    note = f"it fails here: {trace.error.reason}" if trace.error else None
    return _listed(node, list_trace(node, trace), current, note)


def _listed(node: Node, listing: Listing, at: int | None, note: str | None = None) -> Disassembly:
    return Disassembly(
        node=node.name,
        instructions=tuple(InstructionInfo(line.primitive, line.text) for line in listing.lines),
        current=at,
        note=note,
        header=listing.header,
        footer=listing.footer,
        labels=listing.labels,
    )
