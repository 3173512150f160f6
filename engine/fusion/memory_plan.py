"""Predicts from shapes alone which of a graph's values take memory, how much, and for how long."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..ir.graph import Graph, Node
from ..ops.registry import own_definition
from ..records import record
from ..shapes import ShapeReport
from .plan import Group


@record
class Lifetime:
    """A tensor and its views live from the node that writes it to the last that reads one."""

    tensor: str
    first: int  # A node's index.
    last: int | None  # None if it outlives the run.


@record
class Slot:
    """Memory of one size, and the tensors that can take turns in it."""

    size: int
    lifetimes: tuple[Lifetime, ...]


@record
class MemoryPlan:
    peak: int  # The most bytes that are live at once, less weights and inputs.
    peak_at: int | None  # A node's index.
    written: int
    unknown: int  # How many tensors have a size that only the run will tell. They count as 0.
    slots: tuple[Slot, ...]  # The largest first.


@dataclass(slots=True, eq=False)
class _Buffer:
    tensor: str
    size: int
    first: int
    last: int | None = None
    slot: list["_Buffer"] = field(default_factory=list)


def plan_memory(
    graph: Graph, shapes: ShapeReport, groups: Mapping[Node, Group], *, has_views: bool
) -> MemoryPlan:
    """Follows a run's allocations, without running it.

    `groups` has the fused group of each node that is in one. `has_views` is false on onnxruntime,
    whose kernels always copy.
    """
    planner = _Planner(shapes, has_views)
    for node in graph.nodes:
        span = groups[node].span if node in groups else (node,)
        if node is span[-1]:
            planner.run(span)
    return planner.plan()


class _Planner:
    def __init__(self, shapes: ShapeReport, has_views: bool) -> None:
        self._shapes, self._has_views = shapes, has_views
        self._buffers: dict[str, _Buffer] = {}  # By the live names that show them.
        self._names: Counter[_Buffer] = Counter()
        self._strided: set[str] = set()
        self._slots: list[list[_Buffer]] = []
        self._vacant: dict[int, list[list[_Buffer]]] = {}  # By size.
        self._live = self._peak = self._unknown = 0
        self._peak_at: int | None = None

    def run(self, span: Sequence[Node]) -> None:
        """Takes a node, or a fused group: that holds all its inputs and writes only its result."""
        node = span[-1]
        for name in filter(None, node.outputs):
            if len(span) == 1 and self._is_view(node):
                self._view(node, name)
            elif not node.traits.stored:
                self._allocate(node, name)
        if self._live > self._peak:
            self._peak, self._peak_at = self._live, node.index
        for name in (name for member in span for name in member.frees):
            self._free(node, name)

    def _is_view(self, node: Node) -> bool:
        if not self._has_views or not node.inputs or own_definition(node) is None:
            return False
        source, types = node.inputs[0], self._shapes.dtypes
        if node.traits.view == "if_same_dtype":
            return source in types and types[source] == types.get(node.outputs[0])
        if node.traits.view == "if_in_order":
            return source not in self._strided or self._only_splits_axes(source, node.outputs[0])
        return node.traits.view is not None

    def _only_splits_axes(self, source: str, result: str) -> bool:
        old, new = self._sizes(source), self._sizes(result)
        return old is not None and new is not None and _boundaries(old) <= _boundaries(new)

    def _view(self, node: Node, name: str) -> None:
        source = node.inputs[0]
        if node.traits.view == "strided" or source in self._strided:
            self._strided.add(name)
        if buffer := self._buffers.get(source):
            self._buffers[name] = buffer
            self._names[buffer] += 1

    def _sizes(self, name: str) -> list[int] | None:
        shape = self._shapes.shapes.get(name)
        sizes = [size for size in shape or () if isinstance(size, int)]
        return sizes if shape is not None and len(sizes) == len(shape) else None

    def _allocate(self, node: Node, name: str) -> None:
        sizes, dtype = self._sizes(name), self._shapes.dtypes.get(name)
        if sizes is None or dtype is None:
            self._unknown += 1
            return
        buffer = self._buffers[name] = _Buffer(name, math.prod(sizes) * dtype.itemsize, node.index)
        if vacant := self._vacant.get(buffer.size):
            buffer.slot = vacant.pop()
        else:
            self._slots.append(buffer.slot)
        buffer.slot.append(buffer)
        self._names[buffer] = 1
        self._live += buffer.size

    def _free(self, node: Node, name: str) -> None:
        if buffer := self._buffers.pop(name, None):
            self._names[buffer] -= 1
            if not self._names[buffer]:
                buffer.last = node.index
                self._live -= buffer.size
                self._vacant.setdefault(buffer.size, []).append(buffer.slot)

    def plan(self) -> MemoryPlan:
        slots = [
            Slot(slot[0].size, tuple(Lifetime(held.tensor, held.first, held.last) for held in slot))
            for slot in sorted(self._slots, key=lambda slot: -slot[0].size)
        ]
        written = sum(slot.size * len(slot.lifetimes) for slot in slots)
        return MemoryPlan(self._peak, self._peak_at, written, self._unknown, tuple(slots))


def _boundaries(sizes: Sequence[int]) -> set[int]:
    return {math.prod(sizes[: axis + 1]) for axis in range(len(sizes))} - {1}
