"""What two graphs have in common, as far as their files show."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

from ....engine.ir.graph import Graph, Model, Node
from ....engine.ir.round_trips import undone_by
from .quantisers import RoundTrip, round_trips

# Where the names mislead: their name for a tensor of ours, or None if they have no such tensor.
Renames: TypeAlias = Mapping[str, str | None]


class Pairing:
    """One of our graphs and its twin on the other side. Constant nodes count as weights."""

    def __init__(self, graph: Graph, twin: Graph, renames: Renames) -> None:
        self.graph, self.twin = graph, twin
        # A program's slots are numbered, not named: only its outputs mean anything.
        offered = set(twin.names() if twin.in_order else twin.outputs)
        # Their name for each of our matched tensors, and the reverse.
        self.names = {
            name: theirs
            for name, (node, *_) in graph.producers.items()
            if graph.in_order and (theirs := renames.get(name, name)) and theirs in offered
            if not node.is_constant or name in graph.outputs
        }
        shared_inputs = [(name, name) for name in graph.inputs if name in twin.inputs]
        self.round_trips = dict(round_trips(graph, twin, [*shared_inputs, *self.names.items()]))
        for trip in self.round_trips.values():
            self.names.pop(trip.quantise.outputs[0], None)  # The rounded tensor's row covers it.
        self._our_names: dict[str, list[str]] = {}
        for ours, theirs in self.names.items():
            self._our_names.setdefault(theirs, []).append(ours)
        self._rounded = {name for trip in self.round_trips.values() for name in trip.results}
        self.controls = _twin_controls(graph, twin) if graph.in_order and twin.in_order else {}

    def our_names(self, theirs: str) -> list[str]:
        return self._our_names.get(theirs, [])

    def trip_ending_at(self, name: str) -> RoundTrip | None:
        """For a tensor that is matched after its quantiser, as a model's output is."""
        for back in self.graph.producers.get(name, ()):
            if back.traits.recodes == "dequantise" and (there := undone_by(back)):
                return RoundTrip(there, back, (name,))
        return None

    def region(self, last: Node) -> list[Node]:
        """The node, and those between it and the matched tensors before it, in order."""
        return _region(last, lambda name: name in self.names or name in self._rounded)

    def their_region(self, name: str) -> list[Node]:
        """The same on the other side, for a tensor of ours."""
        makers = self.twin.producers.get(self.names.get(name, name), ())
        return _region(makers[0], self._our_names.__contains__) if makers else []

    def reorder_twin(self) -> None:
        """Makes the twin compute each value just when we need it, so that few are held."""
        twin = self.twin
        due: dict[Node, float] = {their: our.position for our, their in self.controls.items()}
        for node in reversed(twin.nodes):
            ours = [
                self.graph.producers[our_name][0]
                for name in node.outputs
                for our_name in self.our_names(name)
            ]
            readers = [reader for name in node.outputs for reader in twin.consumers.get(name, ())]
            needs = [reader.position for reader in ours] + [due[reader] for reader in readers]
            due[node] = min([due.get(node, math.inf), *needs])
        twin.nodes.sort(key=due.__getitem__)
        last_user = {name: node for node in twin.nodes for name in (*node.outputs, *node.reads)}
        freeable = twin.producers.keys() - twin.outputs
        for position, node in enumerate(twin.nodes):
            used = freeable.intersection((*node.outputs, *node.reads))
            node.position = position
            node.frees = tuple(name for name in used if last_user[name] is node)


def _region(last: Node, is_matched: Callable[[str], bool]) -> list[Node]:
    nodes, seen = [last], {last}
    for node in nodes:
        for name in node.reads:
            for source in () if is_matched(name) else last.graph.producers.get(name, ()):
                if source not in seen and not source.is_constant:
                    seen.add(source)
                    nodes.append(source)
    return sorted(nodes, key=lambda node: node.position)


def _twin_controls(graph: Graph, twin: Graph) -> dict[Node, Node]:
    """The nodes with bodies that share an output, or else a name."""
    theirs = [node for node in twin.nodes if node.bodies]
    by_output = {name: node for node in theirs for name in node.outputs if name}
    by_name = {node.name: node for node in theirs if node.name}
    found = {}
    for node in graph.nodes:
        candidates = [*map(by_output.get, node.outputs), by_name.get(node.name)]
        match = next(filter(None, candidates), None)
        if node.bodies and match and _feed_alike(node, match):
            found[node] = match
    return found


def _feed_alike(node: Node, twin: Node) -> bool:
    """A body is not to blame for arguments that are swapped, or scanned another way."""
    captured = {name for body in node.bodies.values() for name in body.captures}
    pairs = zip(node.inputs, twin.inputs)
    moved = {(ours, theirs) for ours, theirs in pairs if ours != theirs and ours not in captured}
    is_swapped = any((theirs, ours) in moved for ours, theirs in moved)
    return not is_swapped and all(
        list(node.attrs.get(key, ())) == list(twin.attrs.get(key, ()))
        for key in ("scan_input_axes", "scan_input_directions")
    )


def twin_indices(ours: Model, theirs: Model) -> dict[int, int]:
    """For each of their nodes, ours that has the same op and outputs, or else the same op."""
    keys: list[Callable[[Node], Hashable]] = [
        lambda node: node.op.lower(),
        lambda node: (node.op.lower(), node.outputs),
    ]
    found = {}
    for key in keys:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for node in ours.nodes:
            waiting[key(node)].append(node.index)
        for node in theirs.nodes:
            if queue := waiting[key(node)]:
                found[node.index] = queue.popleft()
    return found
