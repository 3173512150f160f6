"""Keeps a few numbers of every step: the loss, the learning rate, and norms by module."""

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .script import COUNTERS

MISSING = -math.inf
_MOST_MODULES = 32


def norms_of(tensors: Sequence[Tensor]) -> list[float]:
    """Each is finite exactly if all of its tensor's elements are."""
    plain = [_elements(tensor.detach()) for tensor in tensors]
    norms = list(map(_quick_norm, plain))
    if norms and len({norm.device for norm in norms}) == 1:  # One wait for a GPU, not many.
        norms = torch.stack(norms).tolist()
    return [
        float(norm) if math.isfinite(norm) else _careful_norm(tensor)
        for norm, tensor in zip(norms, plain)
    ]


def _elements(tensor: Any) -> Tensor:
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor  # A rank's own shard.
    tensor = tensor._values() if tensor.is_sparse else tensor
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _quick_norm(tensor: Tensor) -> Tensor:
    if tensor.element_size() < 4 or not tensor.is_contiguous():
        return torch.linalg.vector_norm(
            tensor, dtype=torch.promote_types(tensor.dtype, torch.float)
        )
    return torch.dot(flat := tensor.view(-1), flat).sqrt()


def _careful_norm(tensor: Tensor) -> float:
    """The squares of finite numbers may overflow."""
    largest = float(tensor.abs().max())
    if not math.isfinite(largest):
        return largest
    return min(largest * float((tensor.float() / largest).norm()), np.finfo(float).max)


def total(norms: Iterable[float]) -> float:
    norms = list(norms)
    return math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)


def module_groups(names: Sequence[str]) -> list[str]:
    """For each weight, its module, or one further out if there would be too many."""
    paths = [name.split(".")[:-1] or [name] for name in names]
    for depth in range(max(map(len, paths), default=1), 0, -1):
        groups = [".".join(path[:depth]) for path in paths]
        if len(set(groups)) <= _MOST_MODULES:
            return groups
    return ["all"] * len(paths)


class Logbook:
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
        self._set("loss", loss)
        self._set("learning_rate", rate)
        if self._counter:
            self._set(f"counter/{self._counter}", variables.get(self._counter, MISSING))

    def set_norms(self, kind: str, groups: Sequence[str], norms: Sequence[float]) -> None:
        """In the last row."""
        by_group: dict[str, list[float]] = {}
        for group, norm in zip(groups, norms):
            by_group.setdefault(group, []).append(norm)
        for group, own in by_group.items():
            self._set(f"{kind}/{group}", total(own))

    def _set(self, name: str, value: float) -> None:
        self._filled(self._columns.setdefault(name, array("d")))[-1] = value

    def _filled(self, column: "array[float]") -> "array[float]":
        column.extend([MISSING] * (self.length - len(column)))
        return column

    def as_tensors(self) -> dict[str, Any]:
        columns = {name: np.array(self._filled(own)) for name, own in self._columns.items()}
        return columns | {"kept_gradients": np.array(self.kept_gradients)}
