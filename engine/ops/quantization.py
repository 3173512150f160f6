"""Quantising, dequantising, and products of quantised tensors.

Wherever a value can saturate, it does so in one `clamp` just before the final `convert`.
"""

from typing import Any

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_axis, checked_dtype, require_same_dtype
from ..primitives.elementwise import clamp, maximum, minimum, round_nearest_even, select
from ..primitives.indexing import take
from ..primitives.reductions import reduce_max, reduce_min
from ..primitives.structure import iota
from ..tracing.tensor import Tensor
from ..values import format_shape
from .channels import require_shape
from .convolution import conv
from .linear_algebra import matmul
from .registry import op
from .shape import along_axis, require_broadcasts_to

_UINT8 = dtypes.BY_NAME["uint8"]


def _spread(name: str, values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Lays out a scale or zero point, given per tensor, axis or block, to broadcast against x."""
    if values.size == 1:
        return values.reshape(())
    axis = checked_axis(axis, x.ndim)
    length = x.shape[axis]
    if block_size <= 0:
        require_shape(name, values, (length,), f"axis {axis} of {format_shape(x.shape)}")
        return along_axis(values, axis, x.ndim)
    blocks = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    layout = f"{format_shape(x.shape)} in blocks of {block_size} along axis {axis}"
    require_shape(name, values, blocks, layout)
    return take(values, iota(length=length, dtype=dtypes.INT64) / block_size, axis=axis)


def _quantized(
    steps: Tensor, zero_point: Tensor | None, dtype: dtypes.DType, saturate: int = 1
) -> Tensor:
    """Rounds x / scale, adds the zero point, and converts to the nearest value of `dtype`."""
    if dtype in dtypes.INTEGERS:
        steps = round_nearest_even(steps)
    if zero_point is not None:
        steps = steps + zero_point.astype(steps.dtype)
    if saturate or not dtype.name.startswith("float8"):
        lowest, highest = dtypes.finite_range(dtype)
        steps = clamp(lowest, steps, highest)
    return steps.astype(dtype)


def _steps(x: Tensor, zero_point: Tensor | None, dtype: dtypes.DType) -> Tensor:
    """How far each element is from the zero point."""
    if zero_point is None:
        return x.astype(dtype)
    require_same_dtype(x, zero_point)
    return x.astype(dtype) - zero_point.astype(dtype)


@op("QuantizeLinear", 23, fusion="joins", recodes="quantise", scale_at=1)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Divides in the dtype of the scale, unless `precision` names another."""
    dtype = checked_dtype(output_dtype) if output_dtype else _UINT8
    if zero_point is not None:
        if output_dtype and dtype != zero_point.dtype:
            raise OpError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype = zero_point.dtype
        zero_point = _spread("the zero point", zero_point, x, axis, block_size)
    is_half = scale.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16)
    working = checked_dtype(precision) if precision else scale.dtype if is_half else dtypes.FLOAT32
    steps = x.astype(working) / _spread("the scale", scale.astype(working), x, axis, block_size)
    return _quantized(steps.widened(), zero_point, dtype, saturate)


@op("QuantizeLinear", 10, 22)
def _quantize_linear_10(
    x: Tensor, scale: Tensor, zero_point: Tensor | None = None, **attrs: Any
) -> Tensor:
    """The precision is not specified yet, and onnxruntime divides in float32."""
    attrs.setdefault("precision", dtypes.ONNX_CODE[dtypes.FLOAT32])
    return quantize_linear(x, scale, zero_point, **attrs)


@op("DequantizeLinear", 10, fusion="joins", recodes="dequantise")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    step = _spread("the scale", scale.astype(dtypes.FLOAT32), x, axis, block_size)
    if zero_point is not None:
        zero_point = _spread("the zero point", zero_point, x, axis, block_size)
    y = _steps(x, zero_point, dtypes.FLOAT32) * step
    return y.astype(checked_dtype(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear", 11, fits_range=True)
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    every_axis = tuple(range(x.ndim))
    low = minimum(reduce_min(x, axes=every_axis), 0)
    extent = maximum(reduce_max(x, axes=every_axis), 0) - low
    scale = select(extent.equals(0), 1, extent / 255)
    zero_point = round_nearest_even(minimum(-low / scale, 255)).astype(_UINT8)
    return _quantized(x / scale, zero_point, _UINT8), scale, zero_point


def _per_line(name: str, values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """Lays out a scale or zero point given for each row (axis -2) or column (axis -1)."""
    if values.ndim <= 1:
        return _spread(name, values, matrix, axis)
    require_broadcasts_to(name, values, matrix.shape)
    return values


def _matrix_steps(name: str, matrix: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    if zero_point is not None:
        zero_point = _per_line(f"the zero point of {name}", zero_point, matrix, axis)
    exact = dtypes.INT32 if matrix.dtype in dtypes.INTEGERS else dtypes.FLOAT32
    return _steps(matrix, zero_point, exact)


@op("MatMulInteger", 10, fusion="starts", product="matmul")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return matmul(_matrix_steps("A", a, a_zero_point, -2), _matrix_steps("B", b, b_zero_point, -1))


def _convolution_steps(name: str, x: Tensor, zero_point: Tensor | None, axis: int) -> Tensor:
    if zero_point is not None:
        zero_point = _spread(f"the zero point of {name}", zero_point, x, axis)
    return _steps(x, zero_point, dtypes.INT32)


@op("ConvInteger", 10, fusion="starts", product="conv")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    images = _convolution_steps("the input", x, x_zero_point, 1)
    return conv(images, _convolution_steps("the weight", w, w_zero_point, 0), **attrs)


def _requantized(
    sums: Tensor, left_scale: Tensor, right_scale: Tensor, scale: Tensor, zero_point: Tensor
) -> Tensor:
    if (scale.size, zero_point.size) != (1, 1):
        raise OpError(
            f"the result takes one scale and one zero point, not {scale.size} and {zero_point.size}"
        )
    factor = left_scale.widened() * right_scale.widened() / scale.widened().reshape(())
    return _quantized(sums.astype(factor.dtype) * factor, zero_point.reshape(()), zero_point.dtype)


@op("QLinearMatMul", 10, product="matmul", scale_at=6)
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero_point, b_zero_point)
    row_scales = _per_line("the scale of A", a_scale, a, -2)
    column_scales = _per_line("the scale of B", b_scale, b, -1)
    return _requantized(sums, row_scales, column_scales, y_scale, y_zero_point)


@op("QLinearConv", 10, scale_at=6)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Tensor:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, bias=bias, **attrs)
    filter_scales = _spread("the scale of the weight", w_scale, sums, 1)
    return _requantized(sums, x_scale.reshape(()), filter_scales, y_scale, y_zero_point)
