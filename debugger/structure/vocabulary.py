"""The names in a model that a user may want to type, each with a note on what it is."""

from collections.abc import Callable
from functools import cached_property

from ...engine.ir.origin import lineage
from ..lookup.scope import Scope
from ..run import Run
from .listing import tensor_type


class Vocabulary:
    def __init__(self, run: Run, scope: Callable[[], Scope]) -> None:
        """`scope` gives the view from whichever frame is selected by then."""
        self._run, self._scope = run, scope

    @cached_property
    def ops(self) -> dict[str, str]:
        by_op = self._run.target.locations.by_op
        return {op: f"op ×{len(by_op[op])}" for op in sorted(by_op)}

    @cached_property
    def nodes(self) -> dict[str, str]:
        by_name = self._run.target.locations.by_name
        return {name: f"@{node.index} {node.op}" for name, (node, *_) in by_name.items()}

    @cached_property
    def modules(self) -> dict[str, str]:
        """Functions and bodies too, as a location takes them for modules."""
        run = self._run
        paths = (outer for path in run.target.locations.by_module for outer in lineage(path))
        bodies = (graph.name for graph in run.model.graphs[1:])
        return dict.fromkeys(bodies, "body") | dict.fromkeys(paths, "module")

    @cached_property
    def source_lines(self) -> dict[str, str]:
        frames = {frame for node in self._run.model.nodes for frame in node.origin.stack}
        return {str(at): at.code for at in sorted(frames, key=lambda at: (at.file, at.line))}

    @property
    def tensors(self) -> list[str]:
        return [*self._run.target.names.graphs_by_name]

    def variables(self, typed: str) -> dict[str, str]:
        """Those of the selected call; after a dot, the attributes of what stands before it."""
        scope, (owner, dot, _) = self._scope(), typed.rpartition(".")
        variables = scope.variables
        if found := dot and variables.find(owner):
            parts = variables.attributes(found)
        else:
            parts = {} if dot else variables.all()
        return {owner + dot + name: variables.kind(held) for name, held in parts.items()}

    @property
    def ports(self) -> dict[str, str]:
        """`$in0`, `$out` and their kin, each with the tensor that it stands for here."""
        frames = self._run.now.frames[: self._scope().depth + 1]
        node = frames[-1].node
        ports = {f"$in{at}": name for at, name in enumerate(node.inputs if node else ())}
        ports |= {f"$out{at or ''}": name for at, name in enumerate(node.outputs if node else ())}
        if any(frame.iteration is not None for frame in frames):
            ports["$iter"] = "the loop's iteration"
        return {port: name for port, name in ports.items() if name}

    def quoted(self, tensor: str) -> str:
        return self._run.target.names.quoted(tensor)

    def type_of(self, tensor: str) -> str:
        return (
            tensor_type(self._run, self._run.target.names.graphs_by_name[tensor][0], tensor) or ""
        )
