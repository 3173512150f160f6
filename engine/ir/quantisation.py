"""How the integer codes of a quantised tensor stand for real numbers."""

from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..values import Array


@dataclass(frozen=True, slots=True, eq=False)
class Quantisation:
    """number = (code - zero_point) * scale.

    `scale` and `zero_point` have one shape: a scalar, a vector along `axis`, or, with a
    `block_size`, that of the tensor with one entry for each block along `axis`.
    """

    scale: Array  # float32.
    zero_point: Array  # In the dtype of the codes.
    axis: int = 0
    block_size: int = 0

    def numbers(self, codes: Array) -> Array:
        scale, zero_point = self._spread(codes)
        return np.asarray((codes.astype(scale.dtype) - zero_point) * scale)

    def number_at(self, index: tuple[int, ...], code: int) -> float:
        at = list(index) if self.block_size else [index[self.axis]] if self.scale.ndim else []
        if self.block_size:
            at[self.axis] //= self.block_size
        return (code - int(self.zero_point[*at])) * float(self.scale[*at])

    def codes(self, numbers: Array) -> Array:
        """A number out of range gets the code at that end."""
        dtype = self.zero_point.dtype
        steps = np.nan_to_num(self._steps(numbers)).clip(*dtypes.finite_range(dtype))
        return np.asarray(steps).astype(dtype)

    def saturated(self, numbers: Array) -> int:
        """How many lie out of range by more than a step."""
        steps, (lowest, highest) = self._steps(numbers), dtypes.finite_range(self.zero_point.dtype)
        return int(np.count_nonzero((steps < lowest - 1) | (steps > highest + 1)))

    def limits(self) -> tuple[float, float]:
        """The lowest and the highest number that a code stands for."""
        zero_point = self.zero_point.astype(dtypes.FLOAT64)
        lowest, highest = dtypes.finite_range(self.zero_point.dtype)
        low, high = ((code - zero_point) * self.scale for code in (lowest, highest))
        return float(low.min()), float(high.max())

    def is_like(self, other: "Quantisation | None") -> bool:
        """Whether each code stands for the same number in both."""
        return (
            other is not None
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def _steps(self, numbers: Array) -> Array:
        scale, zero_point = self._spread(numbers)
        with np.errstate(all="ignore"):
            return np.asarray(np.rint(numbers.astype(scale.dtype) / scale) + zero_point)

    def _spread(self, x: Array) -> list[Array]:
        """The scale and the zero point against x, in a float that holds every code."""
        exact = np.promote_types(dtypes.native(self.zero_point.dtype), dtypes.FLOAT32)
        both = [self.scale.astype(exact), self.zero_point.astype(exact)]
        if self.block_size:
            blocks = np.arange(x.shape[self.axis]) // self.block_size
            return [values.take(blocks, self.axis) for values in both]
        trailing = (1,) * (x.ndim - 1 - self.axis) if self.scale.ndim else ()
        return [values.reshape(values.shape + trailing) for values in both]

    def __str__(self) -> str:
        if not self.scale.ndim:
            low, high = self.limits()
            shift = f", zero point {int(self.zero_point)}" if self.zero_point else ""
            return f"scale {self.scale:.4g}{shift}: {low:.4g} to {high:.4g}"
        each = f"block of {self.block_size}" if self.block_size else "index"
        return (
            f"scales {self.scale.min():.3g} to {self.scale.max():.3g}, "
            f"one for each {each} of axis {self.axis}"
        )
