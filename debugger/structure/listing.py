"""The nodes of a graph as rows to read, with constants and shape plumbing folded away."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from ...engine.ir.graph import Graph, Node
from ...engine.values import describe
from ..results.common import NodeInfo
from ..results.structure import NodeList, NodeRow
from ..state import State

_PLUMBING: WeakKeyDictionary[Graph, frozenset[int]] = WeakKeyDictionary()
_SIZE_OPS = ("Shape", "Size")
# These make data of a size, and so end a chain of plumbing.
_DATA_FROM_SIZES = ("ConstantOfShape", "Range", "Expand", "Tile", "EyeLike")


def plumbing(graph: Graph) -> frozenset[int]:
    """The positions of constants, and of nodes that only work out sizes."""
    if graph not in _PLUMBING:
        sizes: set[str] = set()
        constants = set(graph.constants)
        positions = set()
        for node in graph.nodes if graph.in_order else ():
            reads = node.reads
            from_sizes = not sizes.isdisjoint(reads) and node.op not in _DATA_FROM_SIZES
            if node.is_constant:
                constants.update(node.outputs)
            elif node.op in _SIZE_OPS or (
                from_sizes and all(_is_size(name, sizes, constants, graph) for name in reads)
            ):
                sizes.update(node.outputs)
            else:
                continue
            positions.add(node.position)
        _PLUMBING[graph] = frozenset(positions)
    return _PLUMBING[graph]


def _is_size(name: str, sizes: set[str], constants: set[str], graph: Graph) -> bool:
    is_table = name in graph.constants and len(graph.types[name].shape or ()) > 1
    return name in sizes or (name in constants and not is_table)


def rows_of(state: State, nodes: Sequence[Node], folded: Sequence[int] = ()) -> tuple[NodeRow, ...]:
    marked = {node for point in state.points.enabled("breakpoint") for node in point.nodes}
    current = state.now.frames[state.now.depth - state.frames_up].node
    return tuple(
        NodeRow(
            *(node.name, node.index, node.op, node.inputs, node.outputs),
            current=node is current,
            breakpoint=node in marked,
            declared=declared_type(node.graph, node.outputs[0]) if node.outputs else None,
            actual=actual_type(state, node),
            info=NodeInfo.of(node),
            folded_before=folded[at] if folded else 0,
        )
        for at, node in enumerate(nodes)
    )


def declared_type(graph: Graph, name: str) -> str | None:
    return str(graph.types[name]) if name in graph.types else None


def actual_type(state: State, node: Node) -> str | None:
    """The type of the node's first output, if it has run."""
    root = state.now.frames[0]
    if node.graph is root.graph and node.graph.in_order and node.position >= root.position:
        return None
    for frame in reversed(state.now.frames):
        if frame.graph is node.graph and node.outputs and node.outputs[0] in frame.values:
            return describe(frame.values[node.outputs[0]])
    return state.accounts.last_result(node)


def tensor_type(state: State, graph: Graph, name: str) -> str | None:
    """The actual type if that is known without running anything, else the declared one."""
    for frame in reversed(state.now.frames):
        if frame.graph is graph and name in frame.values:
            return describe(frame.values[name])
    writers = (node for node in graph.producers.get(name, ()) if node.outputs[0] == name)
    return next((actual_type(state, node) for node in writers), None) or declared_type(graph, name)


def around(state: State, centre: Node, count: int, *, fold: bool) -> NodeList:
    """`count` rows, of which about a third come before the centre."""
    graph = centre.graph
    hidden = plumbing(graph) if fold else frozenset()
    shown = [node for node in graph.nodes if node.position not in hidden or node is centre]
    first = max(min(shown.index(centre) - count // 3, len(shown) - count), 0)
    window = shown[first : first + count]
    earlier = [shown[first - 1].position if first else -1, *(node.position for node in window)]
    folded = [node.position - previous - 1 for node, previous in zip(window, earlier)]
    return NodeList(graph.name, rows_of(state, window, folded), len(graph.nodes))
