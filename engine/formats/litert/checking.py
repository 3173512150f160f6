"""What `validate` reports: whether LiteRT loads the model, and scales that cannot be meant."""

import re
from collections.abc import Iterator
from importlib.metadata import version

from ...errors import OpError
from ...ir.cutting import Cut
from ...ir.flaws import Flaw, Verdict
from ...ir.graph import Model, Node
from .cutting import LiteRtCutter, flatbuffer_of
from .interpreter import LACKS_OP, require_kernels

_NODE_NUMBER = re.compile(r"Node number (\d+) \((\w+)\)")


def check(model: Model) -> Verdict:
    graph, runtime = model.graph, f"LiteRT {version('ai-edge-litert')}"
    warnings = [flaw for node in model.nodes for flaw in _changed_meanings(node)]
    try:
        whole = Cut(graph.nodes, dict.fromkeys(graph.inputs), dict.fromkeys(graph.outputs))
        require_kernels(LiteRtCutter(model).own_file() or flatbuffer_of(model.parsed, whole))
    except OpError as error:
        node = _blamed(model, str(error))
        if LACKS_OP not in str(error) or node is None:
            return Verdict([Flaw(node and node.index, str(error))], warnings, runtime, loads=False)
        lack = f"{runtime} lacks the custom op {node.op}, so the application must register it"
        note = f"types and shapes, as LiteRT does not load a model with {node.op}"
        return Verdict((), [*warnings, Flaw(node.index, lack)], note=note, checked="the graph")
    return Verdict((), warnings, runtime, loads=True)


def _blamed(model: Model, message: str) -> Node | None:
    """LiteRT names the innermost node first, and of a custom op it may give only the name."""
    if match := _NODE_NUMBER.search(message):
        meant = (n for n in model.nodes if (n.parsed.number, n.op) == (int(match[1]), match[2]))
    else:
        meant = (n for n in model.nodes if f"{LACKS_OP}: {n.op}" in message)
    return next(meant, None)


def _changed_meanings(node: Node) -> Iterator[Flaw]:
    """An op that only moves codes relies on its result having the scale of its input."""
    if node.traits.moves == "first" and node.inputs and not node.traits.casts:
        before = node.graph.quantisation_of(node.inputs[0])
        for after in map(node.graph.quantisation_of, node.outputs):
            if before and after and not before.scale.ndim and not before.is_like(after):
                text = f"it copies codes with {before} into a result with {after}"
                yield Flaw(node.index, f"{text}, which changes the numbers")
