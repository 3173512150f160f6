"""One of our graphs beside its twin on the other side: the pairing, as a comparison needs it."""

import math
from collections.abc import Callable

from ....engine.ir.graph import Graph, Node
from ....engine.ir.round_trips import undone_by
from ....engine.pairing.layouts import Layout
from ....engine.pairing.pairing import Named, Pairing
from .quantisers import RoundTrip, round_trips
from .trail import varying_names


class GraphPair:
    """Constant nodes count as weights, and what only recodes a tensor has no row of its own."""

    def __init__(self, pairing: Pairing, graph: Graph, twin: Graph) -> None:
        self.pairing, self.graph, self.twin = pairing, graph, twin
        self.varying = varying_names(graph)
        # Their name for each of our matched tensors, and the reverse.
        self.names = {
            name: theirs
            for name, (node, *_) in graph.producers.items()
            if graph.in_order
            and (theirs := pairing.their_name(graph, name))
            and twin.defines(theirs)
            if name in graph.outputs or not (node.is_constant or (graph, name) in pairing.sources)
        }
        inputs = [(name, pairing.their_name(graph, name) or "") for name in graph.inputs]
        shared = [pair for pair in inputs if pair[1] in twin.inputs]
        self.round_trips = dict(round_trips(graph, twin, [*shared, *self.names.items()]))
        for trip in self.round_trips.values():
            self.names.pop(trip.quantise.outputs[0], None)  # The rounded tensor's row covers it.
        self._our_names: dict[str, list[str]] = {}
        for ours, theirs in self.names.items():
            self._our_names.setdefault(theirs, []).append(ours)
        self._rounded = {name for trip in self.round_trips.values() for name in trip.results}
        twins = ((pairing.twins.get(node), node) for node in twin.nodes if node.bodies)
        self.controls = {ours: node for ours, node in twins if ours and ours.bodies}

    def add(self, name: str, theirs: str, layout: Layout | None) -> None:
        """Takes in two tensors that a run has shown to be twins."""
        self.pairing.meanings[Named(self.graph, name)] = Named(self.twin, theirs)
        self.pairing.layouts[Named(self.graph, name)] = layout
        self.names[name] = theirs
        self._our_names.setdefault(theirs, []).append(name)

    def layout(self, name: str) -> Layout | None:
        return self.pairing.layouts.get(Named(self.graph, name))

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
