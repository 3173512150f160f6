"""Makes `set h = ...` do what that line would do in the source: it changes `h` alone.

The edit changes a tensor of the graph, which other variables may hold too. So the nodes that read
it through one of those are spared, and keep the old value.
"""

from collections.abc import Iterable

from ...engine.execution.edits import Spared
from ...engine.ir.graph import Node
from ...engine.ir.origin import LineRun, PythonCall
from ...engine.ir.variables import HeldTensor, tensors_in
from ...engine.values import Value
from ..lookup.names import listed
from ..lookup.scope import Scope
from ..lookup.variables import Found


class Rebinding:
    def __init__(self, scope: Scope, standing: LineRun, found: Found, tensor: str) -> None:
        """`standing` is the innermost line that has begun."""
        assert found.line is not None
        self._held: HeldTensor = found.held
        self._call, self._graph = found.line.call, scope.machine.frames[scope.depth].graph
        self._is_weight = tensor in self._graph.constants
        self._running = {line.call for line in standing.outwards()}
        self._others = {
            (line.call, name) for line in standing.outwards() for name in self._holders(line)
        } - {(self._call, found.variable)}
        self._unsure: list[str] = []
        # An op such as `to` may return the very tensor, under a new name.
        writes, now = scope.variables.version(self._held).writes, scope.position
        later = (name for name, at in self._held.versions if at == writes)
        self._names = {tensor} | {x for x in later if (self._graph.position_of(x) or 0) >= now}
        readers = {node for name in self._names for node in self._graph.consumers.get(name, ())}
        done = self._graph.nodes[:now]
        self._behind = {node.origin.line_run for node in done if not node.origin.gradient_of}
        self._spared = [
            node
            for node in sorted(readers, key=lambda node: node.position)
            if node.position >= now and self._names.isdisjoint(node.outputs) and self._spares(node)
        ]
        self._variable = found.variable

    def _holders(self, line: LineRun) -> set[str]:
        items = line.variables.items()
        return {name for name, held in items if any(x is self._held for x in tensors_in(held))}

    def _lines(self, node: Node) -> Iterable[LineRun]:
        """Of a gradient, those of the forward op."""
        return node.origin.line_run.outwards() if node.origin.line_run else ()

    def _spares(self, node: Node) -> bool:
        if node.origin.gradient_of and node.origin.line_run in self._behind:
            return True  # Its forward op has had the old value.
        line = next((line for line in self._lines(node) if line.call in self._running), None)
        if line is None or line.names_read is None:
            return False
        holders, (own, every) = self._holders(line), line.names_read()
        named = own & holders or every & holders
        others = {name for name in named if (line.call, name) in self._others}
        if others and others != named:
            self._unsure.append(node.label)
        # With no name, it comes from an attribute, or else is what the call has returned.
        return others == named if named else line.call is self._call or self._is_weight

    def spared(self, old: Value) -> Spared:
        holders: set[tuple[PythonCall, str]] = set(self._others)
        for node in self._spared:
            inner = (line for line in self._lines(node) if line.call not in self._running)
            holders.update((line.call, name) for line in inner for name in self._holders(line))
        return Spared(frozenset(self._names), frozenset({*self._spared, *holders}), old)

    def notes(self) -> list[str]:
        names = sorted(
            name if call is self._call else f"{name} in {call.function}"
            for call, name in self._others
        )
        notes = [f"the old value stays in {listed(names)}"] if names and self._spared else []
        if self._unsure:
            notes.append(
                f"warning: {listed(self._unsure)} reads this tensor as {self._variable} and under "
                "another name, and gets the new value for both"
            )
        return notes


def sharing_note(found: Found) -> list[str]:
    """A write in place would show in every view of the same memory, and an edit does not."""
    views = [
        name
        for name, held in (found.line.variables.items() if found.line else ())
        if isinstance(held, HeldTensor) and held is not found.held and held.root is found.held.root
    ]
    return [f"{listed(views)} shares memory with {found.text}, but is not changed"] * bool(views)
