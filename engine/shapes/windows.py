"""The shapes of convolutions and poolings, for native and ONNX ops alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..sizes.arithmetic import Shape, Size, ceil_divide, minimum
from .requirements import require_at_most, require_divisible, require_equal
from .rules import require_rank, require_shape, with_size


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel moves, in ONNX's terms. An empty list stands for the default."""

    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    pools: bool = False

    def slide(self, x: Shape, kernel: Shape) -> Shape:
        require_rank(x, "the input", len(kernel) + 2)
        axes = zip(x[2:], self._axes(kernel))
        return (*x[:2], *[self._positions(size, *axis) for size, axis in axes])

    def spread(self, sizes: Shape, kernel: Shape, extras: Sequence[int]) -> Shape:
        """The spatial sizes after a transposed convolution."""
        lengths = []
        axes = zip(sizes, extras or [0] * len(kernel), self._axes(kernel), strict=True)
        for size, extra, (extent, stride, before, after) in axes:
            full = (size - 1) * stride + extent + extra
            lengths.append(minimum(size * stride, full) if self._is_same else full - before - after)
        return tuple(lengths)

    @property
    def _is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def _axes(self, kernel: Shape) -> list[tuple[Size, int, int, int]]:
        """For each axis: the kernel's extent, the stride, and the padding before and after."""
        rank = len(kernel)
        pads = self.pads if self.pads and self.auto_pad != "VALID" else [0] * 2 * rank
        dilations = zip(kernel, self.dilations or [1] * rank, strict=True)
        extents = [(size - 1) * dilation + 1 for size, dilation in dilations]
        return list(zip(extents, self.strides or [1] * rank, pads[:rank], pads[rank:], strict=True))

    def _positions(self, size: Size, extent: Size, stride: int, before: int, after: int) -> Size:
        if self._is_same:
            return ceil_divide(size, stride)
        excess = extent - size - before - after
        if self.pools and isinstance(excess, int) and 0 < excess < 2 * stride:
            # A pooling rounds towards zero, as in onnxruntime.
            return int(excess < stride and size + before != 0)
        # In ceil mode the last window may overhang, unless it would start in the padding.
        overhang = minimum(stride - 1, extent - after - 1) if self.ceil_mode else 0
        least = extent - before - after - overhang
        require_at_most(
            least, size, lambda: f"a window of {extent} does not fit in {size + before + after}"
        )
        return (size - least) // stride + 1


def convolution(x: Shape, weight: Shape, bias: Shape | None, groups: int, window: Window) -> Shape:
    require_rank(weight, "the weight", len(x))
    filters, taken, *kernel = weight
    require_channels(x[1], taken * groups)
    require_divisible(filters, groups, lambda: f"{filters} filters do not make {groups} groups")
    if bias is not None:
        require_shape(bias, (filters,), "the bias")
    return with_size(window.slide(x, tuple(kernel)), 1, filters)


def require_channels(given: Size, taken: Size) -> None:
    require_equal(
        given, taken, lambda: f"the input has {given} channels, but the weight takes {taken}"
    )
