"""Quantised weights, which stay in the file as ggml's blocks.

An array of blocks has a dtype with one field, named for the ggml type. The two primitives here are
twins of `take` and `dot_general`: they give the bits that those give on the unpacked weights, and
never unpack all of them at once.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import gguf
import numpy as np

from ... import dtypes, kernel_set, values
from ...compiled import native
from ...errors import OpError
from ...host.memory import ensure_fits
from ...host.threads import thread_count
from ...primitives.checks import stand_in
from ...primitives.contraction import compiled_product, dot_general, product_layout
from ...primitives.finite import note_result
from ...primitives.halves import cast
from ...primitives.indexing import take
from ...tracing.tensor import Computation, Tensor, staged
from ...values import Array, outline_of

# The commonest types, in the order of the enum in compiled/kernels.h. The `gguf` package reads
# all types, but takes a second for 100 million weights.
COMPILED_TYPES = ("Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q5_K", "Q6_K", "BF16")
_COMPILED_RUN = 32  # Weights.
_WEIGHTS_AT_A_TIME = 1 << 20


@cache
def block_dtype(type_name: str) -> dtypes.DType | None:
    """None if the `gguf` package does not know the type."""
    if (code := gguf.GGMLQuantizationType.__members__.get(type_name)) is None:
        return None
    weights, size = gguf.GGML_QUANT_SIZES[code]
    return np.dtype([(type_name, f"V{size}")], metadata={"weights": weights, "unpack": unpacked})


def _described(blocks: Array) -> tuple[str, tuple[int, ...]]:
    """The type, and the shape of the weights."""
    dtype: Any = blocks.dtype
    return dtype.names[0], outline_of(blocks).shape


def _compiled_type(blocks: Array) -> int | None:
    name, shape = _described(blocks)
    suits = name in COMPILED_TYPES and blocks.size and not shape[-1] % _COMPILED_RUN
    return COMPILED_TYPES.index(name) if suits and kernel_set.is_compiled else None


def unpacked(blocks: Array) -> Array:
    """The weights as float32."""
    name, shape = _described(blocks)
    ensure_fits(shape, dtypes.FLOAT32)
    if (code := _compiled_type(blocks)) is not None:
        native.unpack_blocks(blocks, code, weights := np.empty(shape, dtypes.FLOAT32))
        return weights
    try:
        return gguf.dequantize(blocks.view(np.uint8), gguf.GGMLQuantizationType[name])
    except NotImplementedError:
        raise OpError(f"the gguf package cannot dequantise {name}; a later one may") from None


def _take(blocks: Array, indices: Array, *, axis: int) -> Array:
    return unpacked(take.kernel(blocks, indices, axis=axis))


def is_in_pieces(weights: Array | Tensor) -> bool:
    """BLAS's bits depend on how a matrix is cut, so it cuts a large one whether packed or not."""
    return not kernel_set.is_compiled and weights.size > _WEIGHTS_AT_A_TIME


@staged
def _dot(x: Array, blocks: Array, *, contracting: Any) -> Computation:
    columns, terms = outline_of(blocks).shape
    whole = stand_in((columns, terms), dtypes.FLOAT32)
    plain = dot_general.prepared([x, whole], {"contracting": contracting})
    layout = product_layout(x.shape, whole.shape, *contracting, (), ())
    if not (layout.suits_compiled if kernel_set.is_compiled else is_in_pieces(whole)):
        return lambda x, blocks: plain(x, unpacked(blocks))

    code = _compiled_type(blocks) if kernel_set.is_compiled else None
    as_left, shape = layout.as_left, layout.result

    def compiled(x: Array, blocks: Array) -> Array:
        result = np.empty(shape, dtypes.FLOAT32)
        note_result(
            result, native.multiply_blocks(as_left(x), blocks, code, result, thread_count())
        )
        return result

    def in_pieces(x: Array, blocks: Array) -> Array:
        rows, step = as_left(x), max(_WEIGHTS_AT_A_TIME // terms, 1)
        result = np.empty((len(rows), columns), dtypes.FLOAT32)
        for at in range(0, columns, step):
            piece, sums = values.unpacked(blocks[at : at + step]), result[:, at : at + step]
            if kernel_set.is_compiled:
                sums[:] = compiled_product(rows, piece.T, sums.shape)
            else:
                sums[:] = rows @ cast(piece, dtypes.FLOAT32).T
        return result.reshape(shape)

    return in_pieces if code is None else compiled


take_unpacked, dot_unpacked = replace(take, kernel=_take), replace(dot_general, kernel=_dot)
