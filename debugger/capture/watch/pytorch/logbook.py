"""Keeps a few numbers of every step: the loss, the learning rate, and norms by module."""

import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .norms import norms_of, total
from .script import COUNTERS
from .updates import weights_of

MISSING = -math.inf
_MOST_MODULES = 32


class Logbook:
    """Each optimiser that begins a kind of step, such as a critic's, has pages of its own."""

    def __init__(self, names_of_weights: Callable[[], Mapping[int, str]]) -> None:
        self._names_of_weights = names_of_weights
        self._groups: dict[int, str] = {}  # By weight.
        self._by_optimiser: dict[int, _Pages] = {}
        self._pages = _Pages()
        self.count = 0
        self.uncleared: set[int] = set()  # Some weights that began the step with a gradient.

    def begin_step(self, optimisers: Iterable[Any]) -> None:
        probes = (x for optimiser in optimisers for x in weights_of(optimiser)[-1:])
        self.uncleared = {id(x) for x in probes if x.grad is not None and norms_of([x.grad])[0]}

    def add_row(self, optimiser: Any, variables: Mapping[str, int], loss: float) -> None:
        """With no optimiser, it goes on the pages of the last row."""
        rate = None
        if optimiser is not None:
            self._pages = self._by_optimiser.setdefault(id(optimiser), _Pages())
            self.uncleared &= set(map(id, weights_of(optimiser)))
            rate = optimiser.param_groups[0].get("lr")
        self.count += 1
        self._pages.add_row(variables, loss, MISSING if rate is None else float(rate))
        self._pages.kept_gradients += bool(self.uncleared)

    def set_norms(self, kind: str, norms: Mapping[Tensor, float]) -> None:
        """In the last row."""
        if not all(id(weight) in self._groups for weight in norms):
            names = self._names_of_weights()
            self._groups = dict(zip(names, _module_groups([*names.values()]))) | self._groups
        by_group: dict[str, list[float]] = {}
        for weight, norm in norms.items():
            by_group.setdefault(self._groups[id(weight)], []).append(norm)
        for group, own in by_group.items():
            self._pages.set(f"{kind}/{group}", total(own))

    def as_tensors(self) -> dict[str, Any]:
        return self._pages.as_tensors()


def _module_groups(names: Sequence[str]) -> list[str]:
    """For each weight, its module, or one further out if there would be too many."""
    paths = [name.split(".")[:-1] or [name] for name in names]
    for depth in range(max(map(len, paths), default=1), 0, -1):
        groups = [".".join(path[:depth]) for path in paths]
        if len(set(groups)) <= _MOST_MODULES:
            return groups
    return ["all"] * len(paths)


class _Pages:
    """Columns with a row for each step. What was not measured is minus infinity."""

    def __init__(self) -> None:
        self._columns: dict[str, array[float]] = {}
        self._counter: str | None = None
        self.length = 0
        self.kept_gradients = 0  # The steps that began with the last one's gradients uncleared.

    def add_row(self, variables: Mapping[str, int], loss: float, rate: float) -> None:
        if not self.length:
            self._counter = next((name for name in COUNTERS if name in variables), None)
        self.length += 1
        self.set("loss", loss)
        self.set("learning_rate", rate)
        if self._counter:
            self.set(f"counter/{self._counter}", variables.get(self._counter, MISSING))

    def set(self, name: str, value: float) -> None:
        self._filled(self._columns.setdefault(name, array("d")))[-1] = value

    def _filled(self, column: "array[float]") -> "array[float]":
        column.extend([MISSING] * (self.length - len(column)))
        return column

    def as_tensors(self) -> dict[str, Any]:
        columns = {name: np.array(self._filled(own)) for name, own in self._columns.items()}
        return columns | {"kept_gradients": np.array(self.kept_gradients)}
