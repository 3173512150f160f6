"""Fully connected layers, matrix products and convolutions: in float, on codes, or in between."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....ir.graph import Node, ValueType
from ....ir.quantisation import Quantisation
from ....ops import convolution
from ....ops.channels import require_rank
from ....ops.coding import dequantised
from ....ops.linear_algebra import matmul
from ....ops.shape import reshape
from ....ops.slicing import pad
from ....primitives.elementwise import abs_, clamp, maximum, minimum, round_nearest_even, select
from ....primitives.reductions import reduce_max, reduce_min
from ....tracing.tensor import Tensor
from .registry import Coding, op

_INT8 = dtypes.BY_NAME["int8"]
# From the input and the weight to their sums of products, with the channels last.
Multiply: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def channels_first(x: Tensor) -> Tensor:
    require_rank("the operand", x, 4)
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def channels_last(x: Tensor) -> Tensor:
    return x.transpose((0, *range(2, x.ndim), 1))


def auto_pad(padding: str) -> str:
    return "SAME_UPPER" if padding == "SAME" else padding


def _layer(
    multiply: Multiply,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    codings: Sequence[Quantisation | None],
    *,
    row_axes: Sequence[int],
    is_asymmetric: bool,
) -> Tensor:
    """The real result of a product and its bias, however x and w are quantised.

    With quantised weights a plain x is quantised on the spot, by one scale along `row_axes`.
    """
    of_x, of_w = codings[:2]
    if of_w is None:
        sums = multiply(x := dequantised(x, of_x), w.astype(x.dtype))
    elif of_x is None:
        steps, scale = _fitted(x, tuple(row_axes), is_asymmetric)
        sums = multiply(steps, _centred(w, of_w, steps.dtype)).labelled("sums")
        sums = sums.astype(dtypes.FLOAT32) * scale * Tensor(of_w.scale)
    else:
        exact = dtypes.INT32 if x.dtype.itemsize == 1 else dtypes.INT64
        sums = multiply(_centred(x, of_x, exact), _centred(w, of_w, exact)).labelled("sums")
        sums = sums if bias is None else sums + bias.astype(exact)
        return sums.astype(dtypes.FLOAT32) * Tensor(np.asarray(of_x.scale * of_w.scale))
    return sums if bias is None else sums + bias.astype(sums.dtype)


def _centred(codes: Tensor, how: Quantisation, dtype: dtypes.DType) -> Tensor:
    """LiteRT takes weights with a scale for each channel to be symmetric."""
    wide = codes.astype(dtype)
    return wide if how.scale.ndim or not how.zero_point else wide - int(how.zero_point)


def _fitted(x: Tensor, axes: tuple[int, ...], is_asymmetric: bool) -> tuple[Tensor, Tensor]:
    """x as steps of a scale that just spans it in int8, and that scale."""
    if not is_asymmetric:
        peak = reduce_max(abs_(x), axes=axes, keepdims=True)
        scale = select(peak.equals(0), 1, peak / 127).labelled("scale")
        codes = round_nearest_even(x / scale).astype(_INT8).labelled("codes")
        return codes.astype(dtypes.INT32), scale
    low = minimum(reduce_min(x, axes=axes, keepdims=True), 0)
    extent = maximum(reduce_max(x, axes=axes, keepdims=True), 0) - low
    scale = select(extent.equals(0), 1, extent / 255).labelled("scale")
    zero_point = round_nearest_even(-128 - low / scale)
    codes = clamp(-128, round_nearest_even(x / scale) + zero_point, 127).astype(_INT8)
    return codes.labelled("codes").astype(dtypes.INT32) - zero_point.astype(dtypes.INT32), scale


def _has_plain_weights(node: Node, types: list[ValueType]) -> bool:
    is_shuffled = node.attrs.get("weights_format", "DEFAULT") != "DEFAULT"
    return not (is_shuffled or node.attrs.get("quant_spec"))


@op("FULLY_CONNECTED", covers=_has_plain_weights, fusion="starts", product="gemm")
def fully_connected(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    coding: Coding,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    if w.ndim != 2:
        raise OpError(f"the weight must be a matrix, but it has rank {w.ndim}")
    rows = x if keep_num_dims else reshape(x, shape=(-1, w.shape[1]))
    of_x, of_w, last = *coding.inputs[:2], (rows.ndim - 1,)
    if of_w and of_w.block_size:  # No one scale serves a whole sum.
        if of_x is None:
            steps, scale = _fitted(rows, last, is_asymmetric=True)
            rows = steps.astype(dtypes.FLOAT32) * scale
        w, of_w = dequantised(w, of_w), None
    layer = partial(_layer, row_axes=last, is_asymmetric=asymmetric_quantize_inputs)
    return layer(matmul, rows, w.transpose((1, 0)), bias, (of_x, of_w))


@op("BATCH_MATMUL", like="MatMul")
def batch_matmul(
    a: Tensor,
    b: Tensor,
    *,
    coding: Coding,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    a, b = _turned(a, adj_x), _turned(b, adj_y)
    layer = partial(_layer, row_axes=(a.ndim - 1,), is_asymmetric=asymmetric_quantize_inputs)
    return layer(matmul, a, b, None, coding.inputs)


def _turned(x: Tensor, is_turned: bool) -> Tensor:
    require_rank("the operand", x, 2)
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if is_turned else x


def _convolved(
    function: Callable[..., Tensor],
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    codings: Sequence[Quantisation | None],
    is_asymmetric: bool = True,
    **attrs: object,
) -> Tensor:
    """`filters` are laid out as the ONNX op function takes them."""

    def multiply(images: Tensor, w: Tensor) -> Tensor:
        return channels_last(function(images, w, **attrs))

    layer = partial(_layer, row_axes=range(1, x.ndim), is_asymmetric=is_asymmetric)
    return layer(multiply, channels_first(x), filters, bias, codings)


@op("CONV_2D", "DEPTHWISE_CONV_2D", like="Conv", channels_last=True)
def conv_2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    coding: Coding,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    depth_multiplier: int | None = None,
) -> Tensor:
    """Only a depthwise one has a `depth_multiplier`, and its filters along the last axis."""
    is_depthwise, of_w = depth_multiplier is not None, coding.inputs[1]
    filters = w.transpose((3, 0, 1, 2)) if is_depthwise else channels_first(w)
    groups = max(x.shape[-1] // filters.shape[1], 1)
    has_many_scales = bool(of_w and of_w.scale.min() < of_w.scale.max())
    return _convolved(
        convolution.conv,
        x,
        filters,
        bias,
        coding.inputs,
        is_asymmetric=is_depthwise or groups > 1 or has_many_scales,
        auto_pad=auto_pad(padding),
        strides=(stride_h, stride_w),
        dilations=(dilation_h_factor, dilation_w_factor),
        group=groups,
    )


@op("CONV_3D", like="Conv", channels_last=True)
def conv_3d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Tensor:
    return _convolved(
        convolution.conv,
        x,
        w.transpose((4, 3, 0, 1, 2)),
        bias,
        (None, None),
        auto_pad=auto_pad(padding),
        strides=(stride_d, stride_h, stride_w),
        dilations=(dilation_d_factor, dilation_h_factor, dilation_w_factor),
    )


@op("TRANSPOSE_CONV", like="ConvTranspose", channels_last=True)
def transpose_conv(
    shape: Tensor,
    w: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    coding: Coding,
    padding: str,
    stride_h: int,
    stride_w: int,
) -> Tensor:
    codings = coding.inputs[2], coding.inputs[1]
    return transposed(x, w, bias, codings, shape.ints()[1:3], padding, (stride_h, stride_w))


def _is_undilated(node: Node, types: list[ValueType]) -> bool:
    return all(node.attrs.get(f"dilation_{axis}_factor") == 1 for axis in "dhw")


@op("CONV_3D_TRANSPOSE", like="ConvTranspose", covers=_is_undilated, channels_last=True)
def conv_3d_transpose(
    shape: Tensor,
    w: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
) -> Tensor:
    filters, strides = w.transpose((3, 0, 1, 2, 4)), (stride_d, stride_h, stride_w)
    return transposed(x, filters, bias, (None, None), shape.ints()[1:4], padding, strides)


def transposed(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    codings: Sequence[Quantisation | None],
    lengths: Sequence[int],
    padding: str,
    strides: Sequence[int],
) -> Tensor:
    """The gradient of the convolution that takes an image of these `lengths` to x."""
    cuts, growth = [], []
    for size, taps, length, stride in zip(x.shape[1:], w.shape[1:], lengths, strides):
        excess = taps - 1 - (length - 1) % stride if padding == "SAME" else 0
        cuts.append(max(excess, 0) // 2)
        growth.append(length + cuts[-1] - (size - 1) * stride - taps)

    def function(images: Tensor, filters: Tensor) -> Tensor:
        whole = convolution.conv_transpose(images, filters, strides=strides)
        return pad(whole, (0, 0, *[-cut for cut in cuts]), (0, 0, *growth))

    return _convolved(function, x, w.transpose((w.ndim - 1, *range(w.ndim - 1))), bias, codings)
