"""Saved positions within a budget of memory. They thin out with age."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.values import Value, buffer_of

MAX_CHECKPOINTS = 128
_BYTES_PER_ENTRY = 200  # What a frame or a name costs beside its data.
# The rest goes to the gaps that freed buffers leave, as when a cache grows with every token.
_USABLE = 7 / 8
_SIZE = re.compile(r"(\d{1,15}\.?\d*|\.\d+)\s*(?:([kmgt])i?)?b?", re.IGNORECASE)


def parse_size(size: str | int) -> int:
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise GraphdbgError(f"{size} is not a size; write it like 256MB or 2GB")
    return int(float(match[1]) * 1024 ** " kmgt".index((match[2] or " ").lower()))


def computed_buffers(values: Iterable[Value]) -> dict[int, int]:
    """The sizes, by identity, of the buffers that the values hold, less weights and inputs."""
    sizes: dict[int, int] = {}
    for value in values:
        if isinstance(value, np.ndarray):
            buffer = value if value.base is None else buffer_of(value)
            if buffer.flags.writeable:
                sizes[id(buffer)] = buffer.nbytes
        elif isinstance(value, list | tuple):
            sizes |= computed_buffers(value)
    return sizes


def live_buffers(machine: Machine) -> dict[int, int]:
    return computed_buffers(value for frame in machine.frames for value in frame.values.values())


@dataclass(frozen=True, slots=True)
class _Checkpoint:
    machine: Machine
    buffers: dict[int, int]
    overhead: int

    @property
    def clock(self) -> int:
        return self.machine.clock


class Checkpoints:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.size = 0  # A buffer that several checkpoints share counts once.
        self._kept: list[_Checkpoint] = []
        self._holders: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._kept)

    def at_or_before(self, clock: int) -> Machine | None:
        """The stored machine itself: fork it before it runs."""
        after = bisect_right(self._kept, clock, key=lambda kept: kept.clock)
        return self._kept[after - 1].machine if after else None

    def add(self, machine: Machine) -> None:
        at = bisect_right(self._kept, machine.clock, key=lambda kept: kept.clock)
        if not machine.clock or (at and self._kept[at - 1].clock == machine.clock):
            return
        buffers = live_buffers(machine)
        overhead = _BYTES_PER_ENTRY * sum(len(frame.values) + 1 for frame in machine.frames)
        # One that large would push out all the others.
        if overhead + sum(buffers.values()) > self.budget / 2:
            return
        self._kept.insert(at, _Checkpoint(machine.fork(), buffers, overhead))
        self.size += overhead + sum(size for key, size in buffers.items() if not self._holders[key])
        self._holders.update(buffers.keys())
        while self.size > self.budget * _USABLE or len(self._kept) > MAX_CHECKPOINTS:
            self._remove(self._least_useful(machine.clock))

    def discard(self, is_stale: Callable[[Machine], bool]) -> None:
        for at in reversed(range(len(self._kept))):
            if is_stale(self._kept[at].machine):
                self._remove(at)

    def _least_useful(self, focus: int) -> int:
        """The one that leaves the smallest gap for its distance from where the user is."""
        clocks = [0, *(kept.clock for kept in self._kept)]
        clocks.append(max(clocks[-1], focus))

        def loss(at: int) -> float:
            distance = abs(focus - clocks[at + 1])
            return (clocks[at + 2] - clocks[at]) / distance if distance else float("inf")

        return min(range(len(self._kept)), key=loss)

    def _remove(self, at: int) -> None:
        kept = self._kept.pop(at)
        self.size -= kept.overhead
        for key, size in kept.buffers.items():
            self._holders[key] -= 1
            if not self._holders[key]:
                del self._holders[key]
                self.size -= size
