"""Puts off widening 8-bit integers and taking their zero points off, so that a product can read
the bytes themselves. Integer sums are exact, so the bits stay the same."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes, kernel_set
from ..primitives.checks import stand_in
from ..primitives.levels import ON_LEVELS
from ..tracing.tensor import Computation, Postponed, Primitive, Tensor, literal
from ..values import Array
from .learning import Learner

BYTES = frozenset({np.dtype(np.uint8), np.dtype(np.int8)})


class _Centred(Postponed):
    """Levels as int32, less their zero points if they have any."""

    __slots__ = ("_compute", "_operands", "levels", "zeros")

    def __init__(
        self, levels: Tensor, zeros: Tensor | None, compute: Computation, operands: Sequence[Tensor]
    ) -> None:
        super().__init__(levels.shape, dtypes.INT32)
        self.levels, self.zeros, self._compute, self._operands = levels, zeros, compute, operands

    def compute(self) -> Array:
        return self._compute(*[operand.value for operand in self._operands])


class Centring(Learner):
    """A learner whose recipe has such products."""

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        match primitive.name, operands:
            case "convert", [x] if params["dtype"] == dtypes.INT32 and _is_levels(x):
                return self._put_off(primitive, operands, params, x, None)
            case "subtract", [_Centred(zeros=None) as x, zeros] if _are_zeros_of(zeros, x):
                return self._put_off(primitive, operands, params, x.levels, zeros)
            case name, [_Centred() as x, _Centred() as y] if name in ON_LEVELS:
                primitive, operands = ON_LEVELS[name], [*_parts(x), *_parts(y)]
        return super().apply(primitive, operands, params)

    def _put_off(
        self,
        primitive: Primitive,
        operands: Sequence[Tensor],
        params: dict[str, Any],
        levels: Tensor,
        zeros: Tensor | None,
    ) -> list[Tensor]:
        _ = levels.value  # Its own steps come first.
        compute = primitive.prepared([stand_in(x.shape, x.dtype) for x in operands], params)
        result = _Centred(levels, zeros, compute, operands)
        self.timings.append((primitive.name, 0.0))
        self.postpone(compute, operands, result)
        return [result]


def _is_levels(x: Tensor) -> bool:
    return x.dtype in BYTES and x.ndim > 0 and kernel_set.is_compiled


def _are_zeros_of(zeros: Tensor, x: _Centred) -> bool:
    sizes = zip(reversed(zeros.shape), reversed(x.shape))
    stretches = zeros.ndim <= x.ndim and all(size in (1, length) for size, length in sizes)
    return stretches and zeros.dtype == dtypes.INT32


def _parts(x: _Centred) -> tuple[Tensor, Tensor]:
    return x.levels, literal(0, dtypes.INT32) if x.zeros is None else x.zeros
