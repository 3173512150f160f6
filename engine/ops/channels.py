"""What the ops on [batch, channel, *space] tensors share: per-channel values and window layout."""

from collections.abc import Sequence

from ..errors import OpError
from ..primitives.windows import Padding, Sweep, sweeps
from ..tracing.tensor import Tensor
from ..values import format_shape
from .shape import along_axis


def require_rank(name: str, x: Tensor, least: int) -> None:
    if x.ndim < least:
        raise OpError(
            f"{name} {format_shape(x.shape)} has rank {x.ndim}; it needs at least {least}"
        )


def require_shape(name: str, x: Tensor, shape: Sequence[int], layout: str) -> None:
    if x.shape != tuple(shape):
        raise OpError(
            f"{name} has shape {format_shape(x.shape)}, not {format_shape(shape)} ({layout})"
        )


def per_channel(name: str, values: Tensor, x: Tensor) -> Tensor:
    """One value for each channel of x, shaped to broadcast against it."""
    if values.shape != x.shape[1:2]:
        raise OpError(
            f"{name} has shape {format_shape(values.shape)}, but there are {x.shape[1]} channels"
        )
    return along_axis(values, 1, x.ndim)


def pad_pairs(pads: Sequence[int] | None, rank: int) -> Padding:
    """Regroups ONNX's pads (all the beginnings, then all the ends) into a pair for each axis."""
    pads = pads or (0, 0) * rank
    if len(pads) != 2 * rank:
        raise OpError(f"pads {list(pads)} has {len(pads)} entries; {rank} axes need {2 * rank}")
    if min(pads) < 0:
        raise OpError(f"pads {list(pads)} must not be negative")
    return tuple(zip(pads[:rank], pads[rank:]))


def is_same_padding(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise OpError(f"auto_pad is {auto_pad}, not NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    return auto_pad.startswith("SAME")


def with_total_padding(axis: Sweep, total: int, auto_pad: str) -> Sweep:
    low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return axis._replace(low=low, high=total - low)


def spatial_sweeps(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
    auto_pad: str,
) -> list[Sweep]:
    require_rank("the input", x, 3)
    padding = None if auto_pad == "VALID" else pad_pairs(pads, x.ndim - 2)
    axes = sweeps(x.shape[2:], kernel, strides, dilations, padding)
    if not is_same_padding(auto_pad):
        return axes
    totals = [max(axis.span - 1 - (axis.size - 1) % axis.stride, 0) for axis in axes]
    return [with_total_padding(axis, total, auto_pad) for axis, total in zip(axes, totals)]


def window_too_large(number: int, axis: Sweep) -> OpError:
    dilated = f" ({axis.taps} with dilation {axis.dilation})" if axis.span > axis.taps else ""
    padded = f" ({axis.padded} with padding)" if axis.padded != axis.size else ""
    return OpError(
        f"the kernel is larger than the input: it spans {axis.span}{dilated}, "
        f"but axis {number} has size {axis.size}{padded}"
    )
