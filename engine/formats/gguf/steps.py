"""Turns one of llama.cpp's graphs into steps that never change a tensor.

ggml's tensors are windows on memory, and some ops write through one, as into the cache. Here such
an op gives a new value, and whatever reads that memory later reads the new value.
"""

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from .ops.registry import OPS
from .probing import VIEWS, Probe, Seen


class Step(NamedTuple):
    """A node or a leaf, with the sizes of one probe. Shapes and strides have four axes."""

    op: str  # Empty for a leaf.
    inputs: tuple[str, ...]
    attrs: dict[str, Any] | None  # None for an op that we lack.
    shape: tuple[int, ...]
    type: str
    is_added: bool = False  # llama.cpp has no such node.


class Steps:
    """Those that lead to the output or to a cache, in llama.cpp's order."""

    def __init__(self, probe: Probe, weights: Container[str]) -> None:
        self._tensors = tensors = probe.tensors
        self.by_name: dict[str, Step] = {}
        self._holders: dict[str, str] = {}  # By root: the value that all its memory has now.
        self._made_from: dict[str, str] = {}  # By tensor: its root's holder when it was made.
        for name, tensor in probe.tensors.items():
            self._add(name, tensor)
        self.output = "result_output" if "result_output" in tensors else list(probe.tensors)[-1]
        self.output = self._current(self.output)
        caches = filter(probe.caches.__contains__, tensors)
        self.caches = {name: self._holder(name) for name in caches}  # With their last values.
        needed = {self.output, *self.caches.values()}
        for name, step in reversed(self.by_name.items()):
            needed.update(step.inputs if name in needed else ())
        self.by_name = {
            name: step
            for name, step in self.by_name.items()
            if name in needed and name not in weights
        }

    def outline(self) -> list[tuple[str, ...]]:
        """Without the weights: Phi-3, for one, has other factors for ROPE in a longer context."""
        steps = self.by_name
        return [(name, x.op, *filter(steps.__contains__, x.inputs)) for name, x in steps.items()]

    def _holder(self, root: str) -> str:
        return self._holders.get(root, root)

    def _add(self, name: str, tensor: Seen) -> None:
        sources = list(tensor.sources[: 1 if tensor.op == "CPY" else None])
        while sources and not sources[-1]:
            sources.pop()
        attrs = OPS[tensor.op].attributes(tensor.parameters) if tensor.op in OPS else None
        if tensor.op == "VIEW":
            step = self._view(tensor, sources[0])
        else:
            inputs = tuple(source and self._current(source) for source in sources)
            step = Step(tensor.op, inputs, attrs, tensor.shape, tensor.type)
        self.by_name[name] = step
        if tensor.root != name and tensor.op not in VIEWS and 0 not in tensor.shape:
            self._write(name, tensor)
        self._made_from[name] = self._holder(tensor.root)

    def _is_outdated(self, name: str) -> bool:
        return self._made_from[name] != self._holder(self._tensors[name].root)

    def _current(self, name: str) -> str:
        """The value that has what this tensor's memory holds now."""
        if not self._is_outdated(name):
            return name
        tensor = self._tensors[name]
        holder = self._holder(tensor.root)
        if tensor.root == name and self.by_name[holder].shape == tensor.shape:
            return holder
        fresh = f"{name}_after_{holder}"
        self.by_name.setdefault(fresh, self._view(tensor, name)._replace(is_added=True))
        return fresh

    def _view(self, tensor: Seen, source: str) -> Step:
        attrs = None if self._is_outdated(source) else _within(tensor, self._tensors[source])
        if attrs is None:
            source, attrs = self._holder(tensor.root), _within(tensor, self._tensors[tensor.root])
        return Step("VIEW", (source,), attrs, tensor.shape, tensor.type)

    def _write(self, name: str, tensor: Seen) -> None:
        root = self._tensors[tensor.root]
        if (attrs := _within(tensor, root)) != {}:
            inputs, name = (self._holder(tensor.root), name), f"{name}_written"
            shape = self.by_name[inputs[0]].shape
            self.by_name[name] = Step("Write", inputs, attrs, shape, root.type, is_added=True)
        self._holders[tensor.root] = name


def _row_order(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[at + 1 :]) * (size > 1) for at, size in enumerate(shape))


def _within(view: Seen, source: Seen) -> dict[str, Any] | None:
    """The strides and offset of a view, counted in its source's elements in row order.

    Empty if it has all of them in that order, and None if it reaches memory that the source skips.
    """
    if 0 in view.shape:
        return {"strides": (0,) * 4, "offset": 0}
    runs: list[tuple[int, int, int]] = []  # A stride in memory, a length, a stride in row order.
    for stride, size, own in zip(source.strides, source.shape, _row_order(source.shape)):
        if size > 1:
            joins = runs and runs[-1][0] == stride * size
            runs.append((stride, size * runs.pop()[1] if joins else size, own))
    runs.sort(reverse=True)
    reach, counted = [0] * len(runs), []
    moves = [(stride * (size > 1), size - 1) for stride, size in zip(view.strides, view.shape)]
    for distance, times in (*moves, (view.offset - source.offset, 1)):
        counted.append(0)
        for at, (stride, _, own) in enumerate(runs):
            count, distance = divmod(distance, stride)
            reach[at] += count * times
            counted[-1] += count * own
            if count < 0 or reach[at] >= runs[at][1]:
                return None
        if distance:
            return None
    *strides, offset = counted
    is_whole = math.prod(view.shape) == math.prod(source.shape)
    if is_whole and tuple(strides) == _row_order(view.shape):
        return {}
    return {"strides": tuple(strides), "offset": offset}
