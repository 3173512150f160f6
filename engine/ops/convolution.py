"""Convolution and its transpose, in any number of dimensions."""

from collections.abc import Sequence

from ..errors import OpError
from ..primitives.checks import require_same_dtype
from ..primitives.convolution import convolution, require_kernel_rank
from ..primitives.structure import reverse
from ..primitives.windows import Sweep, sweeps
from ..tracing.tensor import Tensor
from ..values import format_shape
from .channels import (
    is_same_padding,
    pad_pairs,
    per_channel,
    spatial_sweeps,
    window_too_large,
    with_total_padding,
)
from .registry import op


def _check_operands(x: Tensor, w: Tensor, kernel_shape: Sequence[int] | None) -> None:
    require_same_dtype(x, w)
    require_kernel_rank(x, w)
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise OpError(
            f"kernel_shape is {list(kernel_shape)}, but the weight {format_shape(w.shape)} "
            f"has a kernel of {format_shape(w.shape[2:])}"
        )


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + per_channel("the bias", bias, y).widened()


@op("Conv", fusion="starts", product="conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    _check_operands(x, w, kernel_shape)
    axes = spatial_sweeps(x, w.shape[2:], strides, dilations, pads, auto_pad)
    for number, axis in enumerate(axes, start=2):
        if not axis.positions:
            raise window_too_large(number, axis)
    y = convolution(
        x.widened(),
        w.widened(),
        strides=tuple(axis.stride for axis in axes),
        padding=tuple((axis.low, axis.high) for axis in axes),
        rhs_dilation=tuple(axis.dilation for axis in axes),
        feature_group_count=group,
    )
    return _with_bias(y, bias).astype(x.dtype)


@op("ConvTranspose", fusion="starts", product="conv_transpose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    _check_operands(x, w, kernel_shape)
    rank = x.ndim - 2
    axes = sweeps(x.shape[2:], w.shape[2:], strides, dilations, pad_pairs(pads, rank))
    extras = output_padding or (0,) * rank
    # Some exporters list the batch and the channels too.
    lengths = output_shape[-rank:] if output_shape else (None,) * rank
    for name, numbers in (("output_padding", extras), ("output_shape", lengths)):
        if len(numbers) != rank:
            raise OpError(f"{name} {list(numbers)} has {len(numbers)} entries for {rank} axes")
    y = convolution(
        x.widened(),
        _mirrored_filters(w.widened(), x.shape[1], group),
        padding=tuple(_transposed_padding(*axis, auto_pad) for axis in zip(axes, extras, lengths)),
        lhs_dilation=tuple(axis.stride for axis in axes),
        rhs_dilation=tuple(axis.dilation for axis in axes),
        feature_group_count=group,
    )
    return _with_bias(y, bias).astype(x.dtype)


def _mirrored_filters(w: Tensor, channels: int, groups: int) -> Tensor:
    """Turns filters [in, out / groups, *kernel] into [out, in / groups, *kernel], reversed."""
    inputs, outputs, *kernel = w.shape
    if inputs != channels:
        raise OpError(
            f"the input has {channels} channels, but the weight {format_shape(w.shape)} "
            f"expects {inputs}"
        )
    if groups < 1 or inputs % groups:
        raise OpError(f"the input's {inputs} channels do not divide into {groups} groups")
    w = w.reshape((groups, inputs // groups, outputs, *kernel))
    w = w.transpose((0, 2, 1, *range(3, w.ndim)))
    w = w.reshape((groups * outputs, inputs // groups, *kernel))
    return reverse(w, axes=tuple(range(2, w.ndim)))


def _transposed_padding(
    axis: Sweep, extra: int, length: int | None, auto_pad: str
) -> tuple[int, int]:
    """Turns ONNX's pads, which cut the full result, into padding for the convolution's input."""
    limit = max(axis.stride, axis.dilation)
    if not 0 <= extra < limit:
        raise OpError(f"output_padding {extra} must be less than the stride or dilation, {limit}")
    full = (axis.size - 1) * axis.stride + axis.span + extra
    if length is None and is_same_padding(auto_pad):
        length = min(axis.size * axis.stride, full)
    if length is None:
        length = full - axis.low - axis.high
    elif length >= full + axis.stride:
        raise OpError(f"output_shape asks for {length}, but an axis of {axis.size} gives {full}")
    else:
        axis = with_total_padding(axis, max(full - length, 0), auto_pad)
    if length < 1:
        raise OpError(f"the padding cuts {full - length} elements from a result of {full}")
    low = axis.span - 1 - axis.low
    return low, length + axis.span - 2 - low - (axis.size - 1) * axis.stride
