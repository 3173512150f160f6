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
        return np.asarray((codes.astype(dtypes.FLOAT32) - zero_point) * scale)

    def steps(self, numbers: Array) -> Array:
        """The nearest codes as floats, which may be more than the dtype holds."""
        scale, zero_point = self._spread(numbers)
        with np.errstate(all="ignore"):
            return np.asarray(np.rint(numbers.astype(dtypes.FLOAT32) / scale) + zero_point)

    def codes(self, numbers: Array) -> Array:
        """A number out of range gets the code at that end."""
        dtype = self.zero_point.dtype
        steps = np.nan_to_num(self.steps(numbers).astype(dtypes.FLOAT64))
        return np.asarray(steps.clip(*dtypes.finite_range(dtype))).astype(dtype)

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

    def _spread(self, x: Array) -> list[Array]:
        both = [self.scale, self.zero_point.astype(dtypes.FLOAT32)]
        if self.block_size:
            blocks = np.arange(x.shape[self.axis]) // self.block_size
            return [values.take(blocks, self.axis) for values in both]
        trailing = (1,) * (x.ndim - 1 - self.axis) if self.scale.ndim else ()
        return [values.reshape(values.shape + trailing) for values in both]

    def __str__(self) -> str:
        if not self.scale.ndim:
            return f"scale {self.scale:.6g}, zero point {int(self.zero_point)}"
        each = f"block of {self.block_size}" if self.block_size else "index"
        return (
            f"scales {self.scale.min():.3g} to {self.scale.max():.3g}, "
            f"one for each {each} of axis {self.axis}"
        )
