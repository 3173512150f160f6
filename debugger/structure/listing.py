"""The nodes of a graph as rows to read, with constants and shape plumbing folded away."""

from weakref import WeakKeyDictionary

from ...engine.ir.graph import Graph, Node
from ...engine.values import describe
from ..run import Run

_PLUMBING: WeakKeyDictionary[Graph, frozenset[int]] = WeakKeyDictionary()


def plumbing(graph: Graph) -> frozenset[int]:
    """The positions of constants, and of nodes that only work out sizes."""
    if graph not in _PLUMBING:
        sizes: set[str] = set()
        constants = set(graph.constants)
        positions = set()
        for node in graph.nodes if graph.in_order else ():
            reads = node.reads
            from_sizes = not sizes.isdisjoint(reads) and not node.traits.fills_shape
            if node.is_constant:
                constants.update(node.outputs)
            elif node.traits.reads_only == "shape" or (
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


def declared_type(graph: Graph, name: str) -> str | None:
    return str(graph.types[name]) if name in graph.types else None


def actual_type(run: Run, node: Node) -> str | None:
    """The type of the node's first output, if it has run."""
    root = run.now.frames[0]
    if node.graph is root.graph and node.graph.in_order and node.position >= root.position:
        return None
    for frame in reversed(run.now.frames):
        if frame.graph is node.graph and node.outputs and node.outputs[0] in frame.values:
            return describe(frame.values[node.outputs[0]])
    return run.accounts.last_result(node)


def tensor_type(run: Run, graph: Graph, name: str) -> str | None:
    """The actual type if that is known without running anything, else the declared one."""
    for frame in reversed(run.now.frames):
        if frame.graph is graph and name in frame.values:
            return describe(frame.values[name])
    writers = (node for node in graph.producers.get(name, ()) if node.outputs[0] == name)
    return next((actual_type(run, node) for node in writers), None) or declared_type(graph, name)
