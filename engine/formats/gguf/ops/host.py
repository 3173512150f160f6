"""What llama.cpp does in C++ before each run: it fills in positions, masks and the like.

Here those are nodes, so that they follow the tokens and can be edited. Each takes `ids`, the tokens
of this run, and `text`, all tokens so far. A token's place in the text is its cell in the cache.
"""

import math

from .... import dtypes
from ....errors import OpError
from ....ops.constants import full
from ....primitives.elementwise import abs_, select
from ....primitives.structure import concatenate, iota, pad
from ....tracing.tensor import Tensor, literal
from ....values import describe
from ..llama import DTYPES, cells_for
from .registry import op


def _count(length: int) -> Tensor:
    return iota(length=length, dtype=dtypes.INT64)


def _positions(ids: Tensor, text: Tensor) -> Tensor:
    return _count(ids.size) + (text.size - ids.size)


@op("Tokens", moves="first", passes_all_on=True, recodes="cast")
def tokens(ids: Tensor, *, type: str) -> Tensor:
    if ids.shape != (1, ids.size) or not ids.size:
        raise OpError(f"llama.cpp takes one row of tokens, not {describe(ids.value)}")
    return ids.astype(DTYPES[type])


@op("Positions", reads_only="shape")
def positions(ids: Tensor, text: Tensor, *, type: str, for_pictures: int = 0) -> Tensor:
    """A model that also takes pictures has four for each token; text leaves the last at 0."""
    own = _positions(ids, text).astype(DTYPES[type])
    return concatenate(own, own, own, own * 0, axis=0) if for_pictures else own


@op("Rows", reads_only="shape")
def rows(ids: Tensor, text: Tensor, *, type: str, last_only: int = 0) -> Tensor:
    """The tokens that give an output."""
    return (full([1], ids.size - 1, dtypes.INT64) if last_only else _count(ids.size)).astype(
        DTYPES[type]
    )


@op("TransposedCells", reads_only="shape")
def transposed_cells(ids: Tensor, text: Tensor, *, type: str, width: int) -> Tensor:
    """Where each element of each token goes, in a cache that has a row for each element."""
    places = _positions(ids, text).reshape([ids.size, 1]) + _count(width) * cells_for(text.size)
    return places.reshape([places.size]).astype(DTYPES[type])


@op("ForEachToken", reads_only="shape")
def for_each_token(
    ids: Tensor, text: Tensor, *, shape: tuple[int, ...], type: str, value: float, shared: int = 0
) -> Tensor:
    """One number throughout. If it is `shared`, as for a mean, each token has its part of it."""
    return full(shape, value / ids.size if shared else value, DTYPES[type])


@op("Mask", reads_only="shape", makes_mask=True)
def mask(
    ids: Tensor,
    text: Tensor,
    *,
    type: str,
    causal: int = 1,
    window: int = 0,
    chunk: int = 0,
    alibi: int = 0,
) -> Tensor:
    """-inf where a token may not look. Elsewhere 0, or with `alibi` minus the distance."""
    queries = _positions(ids, text).reshape([ids.size, 1])
    keys = _count(cells_for(text.size))
    distance = abs_(queries - keys)
    sees = keys <= queries if causal else (keys < text.size) & (distance >= 0)
    if window:
        sees &= distance < window
    if chunk:
        sees &= (keys / chunk).equals(queries / chunk)
    dtype = DTYPES[type]
    return select(sees, (-distance).astype(dtype) if alibi else literal(0, dtype), -math.inf)


@op("Cache")
def cache(text: Tensor, past: Tensor | None = None, *, sizes: tuple[int, ...], type: str) -> Tensor:
    """What earlier steps left, or zeros. An axis of size -1 has a cell for each token so far."""
    shape = tuple([cells_for(text.size) if size < 0 else size for size in sizes])
    if past is None or not past.size:
        return full(shape, 0, DTYPES[type])
    if past.shape == shape:
        return past
    room = [size - old for size, old in zip(shape, past.shape)]
    return pad(past, literal(0, past.dtype), low=[0] * past.ndim, high=room)
