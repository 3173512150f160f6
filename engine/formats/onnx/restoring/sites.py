"""Lists the places where a converted model is less precise than its original."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ....ir.graph import Node
from ....pairing.pairing import Named
from ....pairing.structure import QUANTISERS, ByStructure, ports
from ....values import same_values

# A restored node always gets the original of a weight up to this size. A larger one that the
# converted model holds in a narrow float is cast up, unless it is restored as a site of its own.
SMALL_WEIGHT = 1024


@dataclass(eq=False, slots=True)
class Site:
    """What can be restored on its own.

    node      `nodes` of the original take the place of what the converter made of them
    rounding  A tensor no longer makes a trip through a narrower type
    weight    A weight has its original values
    """

    kind: Literal["node", "rounding", "weight"]
    tensor: Named  # Of the original.
    converted: Node | None  # The node that does the work, or the rounding, in the converted model.
    nodes: tuple[Node, ...] = ()  # The one that gives `tensor` is first.
    reads: tuple[Named, ...] = ()  # What those read from outside.
    weight_bytes: int = 0  # Of the original's weights that come with it.
    needs: list["Site"] = field(default_factory=list)  # Without these, it has no effect.


class Codes(NamedTuple):
    scale: Named
    zero_point: Named


class Sites:
    """A *form* of a tensor of the original is a converted tensor that stands for it."""

    def __init__(self, matching: ByStructure) -> None:
        self.matching = matching
        self.converted, self.original = matching.converted, matching.original
        self.entries: dict[Named, Named] = {}  # The form that a restored node can start from.
        self.bases: dict[Named, Named] = {}  # For each form, the one that it is a mere cast of.
        self.roundings: dict[Named, tuple[Site, Named]] = {}  # By result; with what is rounded.
        self.codes: dict[Named, Codes] = {}  # For the forms that an op computes as codes.
        self.giving: dict[Named, Site] = {}  # The node or weight behind a tensor of the original.
        self.reading: dict[Named, list[Site]] = defaultdict(list)
        self._by_rounder: dict[Node, Site] = {}
        self._dequantised: dict[Named, Named] = {}  # A form that is made from codes.
        self._order: dict[Site, float] = {}
        self._positions = {node: at for at, node in enumerate(self.original.nodes)}
        graphs = self.converted.model.graphs
        given = (
            Named(g, name) for g in graphs for name in dict.fromkeys((*g.inputs, *g.constants))
        )
        for form in (*given, *self.converted.producers):
            if form in matching.meanings:
                self._add_form(form, matching.meanings[form])
        for node in self.original.nodes:
            self._add_node(node)
        for tensor, entry in self.entries.items():
            if self.original.is_weight(tensor):
                self._add_weight(tensor, entry)
        self.all = sorted(self._order, key=self._order.__getitem__)  # As they first take effect.

    def _add_form(self, form: Named, tensor: Named) -> None:
        side, source = self.converted, self._source(form)
        self.bases[form] = form if source is None else self.bases[source]
        if source and (rounded := self._rounded(form, source, tensor)):
            self._add_rounding(form, tensor, *rounded)
        elif source and not side.is_real(form):
            self.bases[form] = form
        is_same = side.type_name(form) == self.original.type_name(tensor) != ""
        if side.is_real(form) and self.original.is_real(tensor):
            if not side.is_real(self.entries.get(tensor)):
                self.entries[tensor] = form
            if not side.is_real(self.bases[form]):
                self._dequantised.setdefault(tensor, form)
        elif is_same:
            self.entries.setdefault(tensor, form)
        elif source is None and form not in side.fixed and (codes := self._codes_of(form)):
            self.codes[form] = codes
            self.entries.setdefault(tensor, form)

    def _source(self, form: Named) -> Named | None:
        meanings, source = self.matching.meanings, self.matching.sources.get(form)
        return (
            source
            if source and source in self.bases and meanings[source] == meanings[form]
            else None
        )

    def _rounded(self, form: Named, source: Named, tensor: Named) -> tuple[Node, Named] | None:
        """If the form ends a trip through a narrower type: the node that rounds, and its input."""
        side, before = self.converted, self._source(source)
        while before and side.type_name(before) == side.type_name(source):
            source, before = before, self._source(before)  # That node did nothing.
        if before is None or not (side.is_real(form) and side.is_real(before)):
            return None
        rounder = side.producers[source]
        types = {side.type_name(form), side.type_name(before), self.original.type_name(tensor)}
        is_cast_back = len(types) == 1 and side.type_name(source) not in types
        return (rounder, before) if rounder.op in QUANTISERS or is_cast_back else None

    def _add_rounding(self, form: Named, tensor: Named, rounder: Node, before: Named) -> None:
        if rounder not in self._by_rounder:
            site = self._by_rounder[rounder] = Site("rounding", tensor, rounder)
            self._order[site] = self._first_use(tensor)
        self.roundings[form] = self._by_rounder[rounder], before
        self.bases[form] = form

    def _codes_of(self, form: Named) -> Codes | None:
        """Every op that computes with codes takes their scale and zero point right after them."""
        side = self.converted
        for reader in side.readers[form]:
            at = side.inputs[reader].index(form)
            match side.inputs[reader][at + 1 : at + 3]:
                case [Named() as scale, Named() as zero] if (
                    side.is_weight(scale)
                    and side.is_weight(zero)
                    and side.type_name(scale) == "float32"
                    and side.type_name(zero) == side.type_name(form)
                    and side.weight(scale).size == 1
                ):
                    return Codes(scale, zero)
        return None

    def _add_node(self, node: Node) -> None:
        results = [t for t in self.original.outputs[node] if t and t in self.entries]
        if node.is_constant or not results or self._is_unchanged(node):
            return
        nodes, reads, weight_bytes = {node: None}, {}, 0
        for member in (pending := [node]):
            for tensor in map(self.matching.plain, self._operands(member)):
                source = self.original.computer(tensor)
                if tensor in self.entries:
                    reads[tensor] = None
                elif source is None:
                    weight_bytes += self.original.weight_bytes(tensor)
                elif source not in nodes:
                    nodes[source] = None
                    pending.append(source)
        twin = self.matching.twins.get(node)
        twin = twin or self.converted.producers.get(self.entries[results[0]])
        site = Site("node", results[0], twin, tuple(nodes), tuple(reads), weight_bytes)
        self._order[site] = self._positions[node]
        given = (Named(body, name) for body in node.bodies.values() for name in body.inputs)
        self.giving |= dict.fromkeys([*results, *given], site)
        for tensor in reads:
            self.reading[tensor].append(site)

    def _operands(self, node: Node) -> Iterator[Named]:
        yield from filter(None, self.original.inputs[node])
        for body in node.bodies.values():
            yield from self.original.results(body)

    def _is_unchanged(self, node: Node) -> bool:
        ours, theirs, twin = self.converted, self.original, self.matching.twins.get(node)
        if twin is None or (twin.op, len(twin.inputs)) != (node.op, len(node.inputs)):
            return False
        if node.traits.reads_only:
            return True
        if node.attrs.keys() != twin.attrs.keys():
            return False
        if not all(same_values(value, twin.attrs[key]) for key, value in node.attrs.items()):
            return False
        operands = {self.matching.meanings.get(form) for form in ours.inputs[twin] if form}
        if operands != {self.matching.plain(tensor) for tensor in theirs.inputs[node] if tensor}:
            return False
        mine = [*ours.inputs[twin], *ours.outputs[twin]]
        their = [*theirs.inputs[node], *theirs.outputs[node]]
        for key, body in node.bodies.items():
            if body not in self.matching.graphs:
                return False
            mine += ports(ours, twin.bodies[key])
            their += ports(theirs, body)
        return list(map(ours.type_name, mine)) == list(map(theirs.type_name, their))

    def _add_weight(self, tensor: Named, entry: Named) -> None:
        ours, theirs = self.converted, self.original
        size = theirs.weight_bytes(tensor)
        is_narrow = ours.type_name(entry) != theirs.type_name(tensor)
        is_cast_up = any(reader.op == "Cast" for reader in ours.readers[entry])
        if is_narrow and size <= SMALL_WEIGHT and ours.is_weight(entry) and not is_cast_up:
            return
        is_stored = ours.is_weight(entry) and not is_narrow
        if is_stored and same_values(ours.weight(entry), theirs.weight(tensor)):
            if tensor not in self._dequantised:
                return
            entry, size = self._dequantised[tensor], 0  # Some readers get a rounded copy.
        site = Site("weight", tensor, ours.computer(entry), weight_bytes=size)
        self.giving[tensor], self._order[site] = site, self._first_use(tensor)
        pending = [tensor] if is_narrow and ours.is_weight(entry) and not is_cast_up else []
        for fixed in pending:
            site.needs += self.reading[fixed]
            pending += [r.tensor for r in self.reading[fixed] if r.tensor in theirs.fixed]

    def _first_use(self, tensor: Named) -> float:
        positions = (self._positions[reader] for reader in self.original.readers[tensor])
        return min(positions, default=len(self._positions)) - 0.5
