"""Measures weights and gradients, which tells at once whether they are finite."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor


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


def kind_of(numbers: Iterable[float]) -> Literal["nan", "inf"] | None:
    wrong = [number for number in numbers if not math.isfinite(number)]
    return None if not wrong else "nan" if any(map(math.isnan, wrong)) else "inf"


class GradientNorms:
    """Those of the last backward pass: before any clipping, and without a GradScaler's scale."""

    def __init__(self, scale: float | None = None) -> None:
        self.scale = scale
        self._by_weight: dict[int, float] = {}

    def of(self, weights: Sequence[Any]) -> dict[Tensor, float]:
        """Each is measured when it is first asked for."""
        known = self._by_weight
        new = [weight for weight in weights if id(weight) not in known and weight.grad is not None]
        for weight, norm in zip(new, norms_of([weight.grad for weight in new])):
            known[id(weight)] = norm / (self.scale or 1)
        return {weight: known[id(weight)] for weight in weights if id(weight) in known}

    def forget(self, weights: Iterable[Tensor]) -> None:
        """A script may set their next gradients itself, with no backward pass."""
        for weight in weights:
            del self._by_weight[id(weight)]
