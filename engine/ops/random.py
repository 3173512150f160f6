"""Random ops. Their numbers depend only on the run's seed, the node's place and its `seed`."""

import zlib
from collections.abc import Sequence

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_dtype
from ..primitives.elementwise import select
from ..primitives.random import KEY_COUNT, random_normal, random_uniform
from ..primitives.reductions import cumsum, reduce_sum
from ..tracing.tape import random_key
from ..tracing.tensor import Primitive, Tensor, literal
from .activations import softmax
from .constants import full
from .registry import op
from .shape import as_scalar, unsqueeze
from .slicing import slice_axis


def _draw(source: Primitive, shape: Sequence[int], seed: float | None) -> Tensor:
    key = (random_key() ^ zlib.crc32(repr(seed).encode())) % KEY_COUNT
    return source(shape=tuple(shape), key=key)


def _floating_dtype(onnx_code: int) -> dtypes.DType:
    dtype = checked_dtype(onnx_code)
    if dtype not in dtypes.FLOATS:
        raise OpError(f"random numbers need a floating-point dtype, not {dtypes.name_of(dtype)}")
    return dtype


@op("RandomNormal", random=True)
def normal(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return (_draw(random_normal, shape, seed) * scale + mean).astype(_floating_dtype(dtype))


@op("RandomUniform", random=True)
def uniform(
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return (_draw(random_uniform, shape, seed) * (high - low) + low).astype(_floating_dtype(dtype))


@op("RandomNormalLike", random=True)
def normal_like(x: Tensor, *, dtype: int | None = None, **attrs: float) -> Tensor:
    return normal(shape=x.shape, dtype=dtype or dtypes.ONNX_CODE[x.dtype], **attrs)


@op("RandomUniformLike", random=True)
def uniform_like(x: Tensor, *, dtype: int | None = None, **attrs: float) -> Tensor:
    return uniform(shape=x.shape, dtype=dtype or dtypes.ONNX_CODE[x.dtype], **attrs)


@op("Bernoulli", random=True)
def bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    hits = _draw(random_uniform, chance.shape, seed) < chance.astype(dtypes.FLOAT64)
    return hits.astype(chance.dtype if dtype is None else checked_dtype(dtype))


@op("Multinomial", random=True)
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    if logits.ndim != 2:
        raise OpError(f"the input must be [batch, classes], but it has rank {logits.ndim}")
    bounds = unsqueeze(cumsum(softmax(logits.astype(dtypes.FLOAT64)), axis=1), axes=(1,))
    draws = _draw(random_uniform, (logits.shape[0], sample_size, 1), seed)
    # Rounding can leave the total just under 1, and a draw must stay below it.
    passed = bounds <= draws * slice_axis(bounds, 2, -1, logits.shape[1])
    return reduce_sum(passed.astype(checked_dtype(dtype)), axes=(2,))


@op("Dropout", 12, random_if_given=2, drops=True, view="plain")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    output_count: int = 1,
    seed: int | None = None,
) -> list[Tensor]:
    if training_mode is None or not training_mode.item():
        return _dropout_10(x, output_count=output_count)
    ratio = literal(0.5, dtypes.FLOAT32) if ratio is None else as_scalar("the ratio", ratio)
    if seed is None:
        draws = _draw(random_uniform, x.shape, None)
    else:  # The ONNX test suite fixes which mask a seed gives.
        draws = random_uniform(shape=x.shape, key=seed % KEY_COUNT)
    kept, wide = draws >= ratio.astype(dtypes.FLOAT64), x.widened()
    return [select(kept, wide / (1 - ratio.astype(wide.dtype)), 0).astype(x.dtype), kept]


@op("Dropout", 10, 11)
def _dropout_10(x: Tensor, *, output_count: int, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, True, dtypes.BOOL)] if output_count > 1 else [x]


@op("Dropout", 7, 9)
def _dropout_7(x: Tensor, *, output_count: int, ratio: float = 0.5) -> list[Tensor]:
    return [x, full(x.shape, 1, x.dtype)] if output_count > 1 else [x]
