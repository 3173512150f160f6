"""onnxruntime's ops on quantised weights."""

from collections.abc import Sequence
from typing import Any

from .. import dtypes
from ..errors import OpError
from ..ir.traits import Index
from ..primitives.checks import checked_axis, of_kind, require_same_dtype
from ..primitives.elementwise import abs_, round_nearest_even, select, shift_right
from ..primitives.indexing import take
from ..primitives.packed import dot_packed
from ..primitives.reductions import reduce_max
from ..primitives.structure import iota
from ..tracing.tensor import Tensor, literal
from ..values import Array, format_shape
from .channels import require_rank, require_shape
from .quantization import dequantize_linear, dynamic_quantize_linear, matmul_integer
from .recurrent import lstm_layer
from .shape import unsqueeze
from .slicing import concat, pad, slice_axis
from .vendors import has_shape, vendor_op

_UINT8 = dtypes.BY_NAME["uint8"]
_INT8_ACTIVATIONS = 4  # An `accuracy_level`.


def _unpacked(packed: Tensor, bits: int, length: int) -> Tensor:
    """The first `length` integers along the last axis, where each byte holds its lowest first."""
    if bits == 8:
        return packed
    column = unsqueeze(packed, axes=(-1,))
    parts = [shift_right(column, shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    joined = concat(*parts, axis=-1).reshape((*packed.shape[:-1], packed.shape[-1] * len(parts)))
    return slice_axis(joined, -1, 0, length)


def _laid_out(name: str, x: Tensor, *shape: int) -> Tensor:
    """Older files hold these tensors flat."""
    if x.size != shape[0] * shape[1]:
        raise OpError(f"{name} has shape {format_shape(x.shape)}, not {format_shape(shape)}")
    return x.reshape(shape)


def _rounded_to_int8(x: Tensor, block_size: int) -> Tensor:
    """Rounds each block of the last axis to 127 steps of its largest magnitude."""
    *rows, length = x.shape
    blocks = -(-length // block_size)
    padded = pad(x, [0] * x.ndim, [*[0] * len(rows), blocks * block_size - length])
    grouped = padded.reshape((*rows, blocks, block_size))
    peak = reduce_max(abs_(grouped), axes=(-1,), keepdims=True)
    steps = round_nearest_even(grouped * select(peak.equals(0), 0, 127 / peak))
    return slice_axis((steps * (peak / 127)).reshape(padded.shape), -1, 0, length)


def _is_plain_product(b: Array, bits: int, block_size: int, **others: Any) -> bool:
    # Whether onnxruntime rounds A for weights of 2 bits depends on the processor.
    widths = (4, 8) if others["accuracy_level"] == _INT8_ACTIVATIONS else (2, 4, 8)
    if bits not in widths or block_size not in (16, 32, 64, 128, 256):
        return False
    columns, blocks = others["N"], -(-others["K"] // block_size)
    tables = [table for name in ("scales", "zero_points") if (table := others[name]) is not None]
    return (
        others["g_idx"] is None
        and b.size > 0
        and b.shape == (columns, blocks, block_size * bits // 8)
        and all(table.ndim == 1 or table.shape[:-1] == (columns,) for table in tables)
        and has_shape(others["bias"], (columns,))
    )


@vendor_op("MatMulNBits", idle={"weight_prepacked": 0}, covers=_is_plain_product, by_types=True)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    """A matrix product with weights of 2, 4 or 8 bits, which have a scale for each block.

    With accuracy_level 4, each block of A is first rounded to 8 bits.
    """
    require_same_dtype(a, scales)
    if a.shape[-1:] != (K,):
        raise OpError(f"A has shape {format_shape(a.shape)}, but the weights take {K} features")
    x, blocks = a.widened(), -(-K // block_size)
    has_packed_zeros = zero_points is None or zero_points.dtype == _UINT8
    if zero_points is None:
        zeros = literal(2 ** (bits - 1), x.dtype)
    elif has_packed_zeros:
        packed = _laid_out("zero_points", zero_points, N, -(-blocks * bits // 8))
        zeros = _unpacked(packed, bits, blocks).astype(x.dtype)
    else:
        zeros = _laid_out("zero_points", zero_points, N, blocks).widened()
    if accuracy_level == _INT8_ACTIVATIONS and has_packed_zeros:
        x = _rounded_to_int8(x, block_size)
    weights = b.reshape((N, blocks, block_size * bits // 8))
    y = dot_packed(x, weights, _laid_out("scales", scales, N, blocks).widened(), zeros, bits=bits)
    return (y if bias is None else y + bias.widened()).astype(a.dtype)


def _is_plain_table(
    data: Array, indices: Array, bits: int, gather_axis: int, quantize_axis: int, **others: Any
) -> bool:
    """Whether integers are quantised along their last axis, and picked along another, in range."""
    if data.dtype not in dtypes.INTEGERS or quantize_axis not in (-1, data.ndim - 1):
        return False
    if not -data.ndim <= gather_axis < data.ndim - 1 or gather_axis == -1 or bits not in (2, 4, 8):
        return False
    is_packed, size = data.dtype == _UINT8, others["block_size"]
    if size < 16 or size.bit_count() > 1 or (is_packed and gather_axis):
        return False
    (*leading, width), per_element = data.shape, 8 // bits if is_packed else 1
    blocks = -(-width * per_element // size)
    if not has_shape(others["scales"], (*leading, blocks)):
        return False
    if not has_shape(others["zero_points"], (*leading, -(-blocks // per_element))):
        return False
    rows = data.shape[gather_axis]
    return bool(((-rows <= indices) & (indices < rows)).all())


@vendor_op("GatherBlockQuantized", covers=_is_plain_table, indices=(Index(1),))
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Picks rows of a table that is quantised in blocks, and dequantises only those."""
    axis, is_packed = checked_axis(gather_axis, data.ndim), data.dtype == _UINT8

    def picked(table: Tensor, length: int) -> Tensor:
        rows = take(table, indices, axis=axis)
        return _unpacked(rows, bits, length) if is_packed else rows

    levels = picked(data, data.shape[-1] * 8 // bits)
    steps = take(scales, indices, axis=axis)
    if zero_points is not None:
        zeros = picked(zero_points, scales.shape[-1])
        return dequantize_linear(levels, steps, zeros, axis=-1, block_size=block_size)
    centred = levels.astype(dtypes.FLOAT32) - (2 ** (bits - 1) if is_packed else 0)
    block = iota(length=levels.shape[-1], dtype=dtypes.INT64) / block_size
    return (centred * take(steps.widened(), block, axis=-1)).astype(scales.dtype)


def _has_plain_scales(b: Array, b_scale: Array, b_zero_point: Array | None, **others: Any) -> bool:
    """Whether B has one scale, or is a matrix with a scale for each column."""
    lone, columns = [(), (1,)], b.shape[-1:]
    allowed = [*lone, columns] if b.ndim == 2 else lone
    is_plain = has_shape(b_scale, *allowed) and has_shape(b_zero_point, *allowed)
    return b.ndim > 1 and is_plain and has_shape(others["bias"], columns)


@vendor_op("MatMulIntegerToFloat", covers=_has_plain_scales, by_types=True)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """MatMulInteger, scaled to floats, plus a bias."""
    sums = matmul_integer(a, b, a_zero_point, b_zero_point).astype(dtypes.FLOAT32)
    y = sums * (a_scale.widened() * b_scale.widened())
    return (y if bias is None else y + bias.widened()).astype(a_scale.dtype)


@vendor_op("DynamicQuantizeMatMul", covers=_has_plain_scales, by_types=True, fits_range=True)
def dynamic_quantize_matmul(
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Quantises A to the range of its values, and multiplies it by quantised weights."""
    levels, scale, zero_point = dynamic_quantize_linear(of_kind("floating-point", a))
    return matmul_integer_to_float(levels, b, scale, b_scale, zero_point, b_zero_point, bias)


def _rounded_to_uint8(x: Tensor) -> Tensor:
    return dequantize_linear(*dynamic_quantize_linear(x))


def _lstm_weights(name: str, levels: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Dequantises [direction, input, gate] into LSTM's layout, [direction, gate, input]."""
    require_rank(name, levels, 3)
    directions = levels.shape[:1]
    per = (*directions, levels.shape[2]) if scale.ndim == 2 else directions
    for what, given in ("scale", scale), ("zero point", zero_point):
        require_shape(f"{name}'s {what}", given, per, "for each direction, or each gate in it")
    each = (levels.shape[0], 1, levels.shape[2] if scale.ndim == 2 else 1)
    steps = levels.astype(scale.dtype) - zero_point.reshape(each).astype(scale.dtype)
    return (steps * scale.reshape(each)).transpose((0, 2, 1))


def _has_no_padding(x: Array, sequence_lens: Array | None, **others: Any) -> bool:
    """What onnxruntime leaves in the padding would count towards the range."""
    if not others["hidden_size"]:
        return False
    return sequence_lens is None or (x.ndim == 3 and bool((sequence_lens == len(x)).all()))


@vendor_op("DynamicQuantizeLSTM", outputs=3, covers=_has_no_padding, fits_range=True)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    w_scale: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    r_scale: Tensor | None = None,
    r_zero_point: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Tensor]:
    """An LSTM with quantised weights. It rounds its input and each hidden state to 8 bits."""
    if w_scale is None or w_zero_point is None or r_scale is None or r_zero_point is None:
        raise OpError("W and R each need a scale and a zero point")
    w = _lstm_weights("W", w, w_scale, w_zero_point)
    r = _lstm_weights("R", r, r_scale, r_zero_point)
    return lstm_layer(
        x,
        (w, r, b),
        sequence_lens,
        (initial_h, initial_c),
        p,
        _rounded_to_uint8,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
