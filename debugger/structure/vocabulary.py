"""The names in a model that a user may want to type, each with a note on what it is."""

from functools import cached_property

from ..state import State
from .listing import tensor_type
from .modules import lineage


class Vocabulary:
    def __init__(self, state: State) -> None:
        self._state = state

    @cached_property
    def ops(self) -> dict[str, str]:
        by_op = self._state.locations.by_op
        return {op: f"op ×{len(by_op[op])}" for op in sorted(by_op)}

    @cached_property
    def nodes(self) -> dict[str, str]:
        by_name = self._state.locations.by_name
        return {name: f"@{node.index} {node.op}" for name, (node, *_) in by_name.items()}

    @cached_property
    def modules(self) -> dict[str, str]:
        """Functions and bodies too, as a location takes them for modules."""
        state = self._state
        paths = (each for path in state.locations.by_module for each in lineage(path))
        bodies = (graph.name for graph in state.model.graphs[1:])
        return dict.fromkeys(bodies, "body") | dict.fromkeys(paths, "module")

    @cached_property
    def source_lines(self) -> dict[str, str]:
        frames = {frame for node in self._state.model.nodes for frame in node.origin.stack}
        return {str(each): each.code for each in sorted(frames, key=lambda f: (f.file, f.line))}

    @property
    def tensors(self) -> list[str]:
        return [*self._state.names.graphs_by_name]

    @property
    def ports(self) -> dict[str, str]:
        """`$in0`, `$out` and their kin, each with the tensor that it stands for here."""
        frames = self._state.now.frames[: self._state.scope().depth + 1]
        node = frames[-1].node
        ports = {f"$in{at}": name for at, name in enumerate(node.inputs if node else ())}
        ports |= {f"$out{at or ''}": name for at, name in enumerate(node.outputs if node else ())}
        if any(frame.iteration is not None for frame in frames):
            ports["$iter"] = "the loop's iteration"
        return {port: name for port, name in ports.items() if name}

    def type_of(self, tensor: str) -> str:
        return tensor_type(self._state, self._state.names.graphs_by_name[tensor][0], tensor) or ""
