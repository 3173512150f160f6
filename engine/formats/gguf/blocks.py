"""Quantised weights, which stay in the file as ggml's blocks.

An array of blocks has a dtype with one field, named for the ggml type. The two primitives here are
twins of `take` and `dot_general`: they give the bits that those give on the unpacked weights, and
never unpack all of them at once.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ... import dtypes, kernel_set
from ...errors import OpError
from ...host.memory import ensure_fits
from ...primitives.checks import stand_in
from ...primitives.contraction import compiled_product, dot_general, product_layout
from ...primitives.indexing import take
from ...tracing.tensor import Computation, Tensor, staged
from ...values import Array

_WEIGHTS_AT_A_TIME = 1 << 20


@cache
def block_dtype(type_name: str) -> dtypes.DType | None:
    """None if the `gguf` package does not know the type."""
    import gguf

    if (code := gguf.GGMLQuantizationType.__members__.get(type_name)) is None:
        return None
    weights, size = gguf.GGML_QUANT_SIZES[code]
    return np.dtype([(type_name, f"V{size}")], metadata={"weights": weights})


def is_packed(x: Tensor) -> bool:
    return x.dtype.names is not None


def _described(blocks: Array) -> tuple[str, tuple[int, ...]]:
    """The type, and the shape of the weights."""
    dtype: Any = blocks.dtype
    return dtype.names[0], (*blocks.shape[:-1], blocks.shape[-1] * dtype.metadata["weights"])


def unpacked(blocks: Array) -> Array:
    """The weights as float32."""
    import gguf

    name, shape = _described(blocks)
    ensure_fits(shape, dtypes.FLOAT32)
    try:
        return gguf.dequantize(blocks.view(np.uint8), gguf.GGMLQuantizationType[name])
    except NotImplementedError:
        raise OpError(f"the gguf package cannot dequantise {name}; a later one may") from None


def _take(blocks: Array, indices: Array, *, axis: int) -> Array:
    return unpacked(take.kernel(blocks, indices, axis=axis))


@staged
def _dot(x: Array, blocks: Array, *, contracting: Any) -> Computation:
    _, (columns, terms) = _described(blocks)
    whole = stand_in((columns, terms), dtypes.FLOAT32)
    plain = dot_general.prepared([x, whole], {"contracting": contracting})
    layout = product_layout(x.shape, whole.shape, *contracting, (), ())
    if not (layout.suits_compiled and kernel_set.is_compiled):
        return lambda x, blocks: plain(x, unpacked(blocks))

    def in_pieces(x: Array, blocks: Array) -> Array:
        rows, step = layout.as_left(x), max(_WEIGHTS_AT_A_TIME // terms, 1)
        pieces = (unpacked(blocks[at : at + step]).T for at in range(0, columns, step))
        sums = [compiled_product(rows, piece, (len(rows), piece.shape[1])) for piece in pieces]
        return np.concatenate(sums, axis=1).reshape(layout.result)

    return in_pieces


take_unpacked, dot_unpacked = replace(take, kernel=_take), replace(dot_general, kernel=_dot)
