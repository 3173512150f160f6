"""Finds, from one run of the original, where a narrow float will fail outright.

Such faults hide each other, and may spare the inputs at hand, so trying sites one at a time would
not find them.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.formats.onnx.restoring.exclusions import is_narrowed
from ...engine.formats.onnx.restoring.sites import SMALL_WEIGHT, Site, Sites
from ...engine.ir.graph import Node
from ...engine.pairing.pairing import Named
from ...engine.pairing.sides import REALS, values_at
from ...engine.values import arrays_in

LIMIT = 65504.0
HEADROOM = 4  # Other inputs may make a tensor this many times larger.
_ROUNDING_OPS = ("Floor", "Ceil", "Round")
_LONGEST_INDEX_SUM = 16  # In nodes.


class Group(NamedTuple):
    """Sites that are restored together, or not at all."""

    sites: frozenset[Site]
    reason: str


class Peaks(Observer):
    """Notes each tensor's finite value of the greatest magnitude, and which have fractions."""

    def __init__(self) -> None:
        self.values: dict[Named, float] = {}
        self.inexact: set[Named] = set()

    def before(self, machine: Machine, node: Node) -> None:
        for tensor, value in values_at(machine, node):
            for array in arrays_in(value):
                if array.dtype in REALS and array.size:
                    self.note(tensor, array)
                    if tensor not in self.inexact and (np.rint(array) != array).any():
                        self.inexact.add(tensor)

    def note(self, tensor: Named, array: np.ndarray) -> None:
        ends = [float(array.min()), float(array.max())]
        if not np.isfinite(ends).all():
            finite = array[np.isfinite(array)]
            ends = [float(finite.min(initial=0)), float(finite.max(initial=0))]
        self.values[tensor] = max(self.values.get(tensor, 0.0), *ends, key=abs)

    def too_large(self) -> set[Named]:
        return {tensor for tensor, peak in self.values.items() if abs(peak) * HEADROOM > LIMIT}


def overflows(sites: Sites, peaks: Peaks) -> list[Group]:
    """A tensor that is too large for float16 needs its writer and all its readers restored.

    Tensors that share one of those form a group.
    """
    around = _sites_around_large_tensors(sites, peaks)
    order = {tensor: at for at, tensor in enumerate(around)}
    touched: dict[Site, list[Named]] = defaultdict(list)
    for tensor, touching in around.items():
        for site in touching:
            touched[site].append(tensor)
    groups = []
    for first in order:
        members, tensors = set(), [first]
        for tensor in tensors:
            for site in around.pop(tensor, ()):
                members.add(site)
                tensors += touched.pop(site, ())
        if members:
            reason = _reason(sorted(set(tensors), key=order.__getitem__), peaks)
            groups.append(Group(frozenset(members), reason))
    return groups


def _sites_around_large_tensors(sites: Sites, peaks: Peaks) -> dict[Named, list[Site]]:
    """For those that the converted model holds in float16, in order of execution."""
    meanings, type_name = sites.matching.meanings, sites.converted.type_name
    halved = {tensor for form, tensor in meanings.items() if type_name(form) == dtypes.FLOAT16.name}
    large = peaks.too_large() & halved
    around = {t: [sites.giving.get(t), *sites.reading[t]] for t in peaks.values if t in large}
    for site, _ in sites.roundings.values():
        around.get(site.tensor, []).append(site)
    return {
        tensor: [site for site in touching if site and is_narrowed(sites, site)]
        for tensor, touching in around.items()
    }


def _reason(tensors: list[Named], peaks: Peaks) -> str:
    """It names the first value that does not fit, since the rest follow from that."""
    worst = max(tensors, key=lambda tensor: min(abs(peaks.values[tensor]), LIMIT + 1))
    peak = peaks.values[worst]
    number = f"{peak:.0f}" if abs(peak) < 1e9 else f"{peak:.3g}"
    where = "" if worst == tensors[0] else f" in {worst.name}"
    return f"{'overflows' if abs(peak) > LIMIT else 'leaves too little headroom'}: {number}{where}"


def index_sums(sites: Sites, peaks: Peaks) -> Iterator[Group]:
    """Short computations that go from integers through fractions and back, as position buckets do.

    Exact results fall right on the steps between integers, so the least error gives another index.
    """
    side = sites.original
    for site in sites.all:
        node = site.nodes[0] if site.nodes else None
        to_integer = node and node.traits.casts and "int" in side.type_name(site.tensor)
        if not node or not (to_integer or node.op in _ROUNDING_OPS):
            continue
        members, is_closed = [site], True
        for member in members:
            for tensor in filter(side.is_real, member.reads):
                source = sites.giving.get(tensor)
                if side.is_weight(tensor):
                    is_closed &= side.weight_bytes(tensor) <= SMALL_WEIGHT
                elif source is None or len(members) > _LONGEST_INDEX_SUM:
                    is_closed = False
                elif source not in members:
                    members.append(source)
        has_fractions = any(member.tensor in peaks.inexact for member in members)
        if is_closed and has_fractions and is_narrowed(sites, site):
            yield Group(frozenset(members), f"decides an integer, at {node.label}")


def gaps(sites: Sites, restored: frozenset[Site]) -> frozenset[Site]:
    """The lone narrow nodes between restored ones. Restoring one costs nothing, and saves Casts."""
    side, found = sites.original, set()
    for site in {reader for source in restored for reader in sites.reading[source.tensor]}:
        sources = [t for t in site.reads if side.is_real(t) and t not in side.fixed]
        readers = sites.reading[site.tensor]
        if (
            site not in restored
            and readers
            and restored.issuperset([*readers, *map(sites.giving.get, sources)])
            and site.tensor.name not in site.tensor.graph.outputs
            and not (site.weight_bytes or site.nodes[0].traits.product or site.nodes[0].bodies)
            and is_narrowed(sites, site)
        ):
            found.add(site)
    return frozenset(found)
