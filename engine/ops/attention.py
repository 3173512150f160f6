"""Scaled dot-product attention and rotary position embeddings."""

import math
from functools import reduce

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_choice, checked_dtype, require_same_dtype
from ..primitives.elementwise import and_, select, tanh
from ..primitives.indexing import take
from ..primitives.reductions import reduce_max
from ..primitives.structure import iota
from ..tracing.tensor import Tensor, literal
from ..values import format_shape
from .activations import softmax
from .channels import require_shape
from .linear_algebra import matmul
from .registry import op
from .shape import along_axis, require_broadcasts_to, unsqueeze
from .slicing import concat, pad, slice_axis


def split_heads(name: str, x: Tensor, attribute: str, heads: int | None) -> Tensor:
    """Brings x into the layout [batch, head, position, feature]."""
    if x.ndim == 4:
        return x
    if x.ndim != 3:
        raise OpError(f"{name} {format_shape(x.shape)} has rank {x.ndim}, not 3 or 4")
    batch, positions, hidden = x.shape
    if not heads:
        raise OpError(f"{name} has rank 3, so the attribute {attribute} is required")
    if hidden % heads:
        raise OpError(f"the hidden size {hidden} of {name} does not divide into {heads} heads")
    return x.reshape((batch, positions, heads, hidden // heads)).transpose((0, 2, 1, 3))


def _join_heads(y: Tensor, like: Tensor) -> Tensor:
    batch, heads, positions, features = y.shape
    if like.ndim == 3:
        y = y.transpose((0, 2, 1, 3)).reshape((batch, positions, heads * features))
    return y.astype(like.dtype)


@op("Attention", 23, takes_mask=True)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    require_same_dtype(q, k)
    queries = split_heads("Q", q, "q_num_heads", q_num_heads).widened()
    keys = split_heads("K", k, "kv_num_heads", kv_num_heads)
    values = split_heads("V", v, "kv_num_heads", kv_num_heads)
    cached = 0
    if past_key is not None and past_value is not None:
        keys, values = concat(past_key, keys, axis=2), concat(past_value, values, axis=2)
        cached = past_key.shape[2]
    elif past_key is not past_value:
        raise OpError("past_key and past_value must be given together")
    check_heads(queries, keys, values)

    scaled = queries * (queries.shape[3] ** -0.5 if scale is None else scale)
    scores = grouped_product(scaled, keys.transpose((0, 1, 3, 2)))
    capped = tanh(scores / softcap) * softcap if softcap > 0 else scores
    ahead = 0 if is_causal else right_window_size
    visible = _visible_keys(scores, cached, nonpad_kv_seqlen, left_window_size, ahead)
    bias = _bias(scores, attn_mask, visible)
    biased = capped if bias is None else capped + bias
    precision = checked_dtype(softmax_precision) if softmax_precision else biased.dtype
    weights = softmax(biased.astype(precision)).astype(biased.dtype)
    if bias is not None:  # A query that may see no key gives zeros.
        weights = select(reduce_max(bias, axes=(-1,), keepdims=True).equals(-math.inf), 0, weights)
    outputs = (weighted_sum(weights, values, q), keys, values)
    if output_count < 4:
        return outputs
    stages = dict(enumerate((scores, capped, biased, weights)))
    shown = checked_choice("qk_matmul_output_mode", qk_matmul_output_mode, stages)
    return *outputs, shown.astype(q.dtype)


def check_heads(queries: Tensor, keys: Tensor, values: Tensor) -> None:
    batch, heads, _, features = queries.shape
    groups, positions = keys.shape[1:3]
    layout = "batch, heads, positions, head size"
    require_shape("K", keys, (batch, groups, positions, features), layout)
    require_shape("V", values, (batch, groups, positions, values.shape[3]), layout)
    if not groups or heads % groups:
        raise OpError(f"the {heads} heads of Q are no multiple of the {groups} heads of K and V")


def grouped_product(left: Tensor, shared: Tensor) -> Tensor:
    """Multiplies each head of `left` with the key or value head that its group shares.

    The heads of a group are stacked, so that the shared one need not be repeated.
    """
    batch, heads, rows, inner = left.shape
    groups = shared.shape[1]
    stacked = left.reshape((batch, groups, heads // groups * rows, inner))
    return matmul(stacked, shared.astype(left.dtype)).reshape((batch, heads, rows, shared.shape[3]))


def weighted_sum(probabilities: Tensor, values: Tensor, like: Tensor) -> Tensor:
    """The last step of every attention op."""
    return _join_heads(grouped_product(probabilities.labelled("$probs"), values), like)


def _visible_keys(
    scores: Tensor, cached: int, lengths: Tensor | None, behind: int, ahead: int
) -> list[Tensor]:
    """The conditions that a key's position must meet for a query to see it.

    A query sees `behind` keys before it and `ahead` keys after it, or all if that is negative.
    """
    if lengths is None and max(behind, ahead) < 0:
        return []
    batch, _, queries, keys = scores.shape
    key = iota(length=keys, dtype=dtypes.INT64)
    conditions, first = [], cached
    if lengths is not None:
        require_shape("nonpad_kv_seqlen", lengths, (batch,), "one for each sample")
        lengths = along_axis(lengths, 0, 4)
        conditions, first = [key < lengths], lengths - queries
    query = iota(length=queries, dtype=dtypes.INT64).reshape((queries, 1)) + first
    if behind >= 0:
        conditions.append(query - key <= behind)
    if ahead >= 0:
        conditions.append(key - query <= ahead)
    return conditions


def _bias(scores: Tensor, mask: Tensor | None, visible: list[Tensor]) -> Tensor | None:
    """What is added to the scores: -inf for a hidden key."""
    bias = None
    if mask is not None:
        mask = _extended(mask, scores)
        if mask.dtype == dtypes.BOOL:
            visible = [*visible, mask]
        else:
            bias = mask
    if not visible:
        return bias
    shown = literal(0, scores.dtype) if bias is None else bias
    return select(reduce(and_, visible), shown, -math.inf)


def _extended(mask: Tensor, scores: Tensor) -> Tensor:
    """Pads a mask that has too few keys, so that it hides the remaining ones."""
    hidden = literal(False, dtypes.BOOL)
    if mask.dtype != dtypes.BOOL:
        mask, hidden = mask.astype(scores.dtype), literal(-math.inf, scores.dtype)
    missing = max(scores.shape[-1] - mask.shape[-1], 0)
    mask = pad(mask, [0] * mask.ndim, [*[0] * (mask.ndim - 1), missing], value=hidden)
    require_broadcasts_to("attn_mask", mask, scores.shape)
    return mask


@op("RotaryEmbedding", 23)
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads("the input", x, "num_heads", num_heads).widened()
    features = heads.shape[3]
    rotated = rotary_embedding_dim or features
    if rotated % 2 or not 0 <= rotated <= features:
        raise OpError(f"cannot rotate {rotated} of a head's {features} features in pairs")
    half = rotated // 2
    shape = (heads.shape[0], heads.shape[2], half)
    cos = _per_position("cos_cache", cos_cache, position_ids, shape)
    sin = _per_position("sin_cache", sin_cache, position_ids, shape)
    spans = ((0, rotated, 2), (1, rotated, 2)) if interleaved else ((0, half), (half, rotated))
    real, imaginary = [slice_axis(heads, 3, *span) for span in spans]
    parts = [real * cos - imaginary * sin, real * sin + imaginary * cos]
    if interleaved:
        pairs = concat(*[unsqueeze(part, axes=(4,)) for part in parts], axis=4)
        parts = [pairs.reshape((*heads.shape[:3], rotated))]
    if rotated < features:
        parts.append(slice_axis(heads, 3, rotated, features))
    return _join_heads(concat(*parts, axis=3), x)


def _per_position(name: str, cache: Tensor, ids: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    """The cosines or sines for each token, laid out as [batch, 1, position, pair]."""
    if cache.shape[-1:] != shape[-1:]:
        raise OpError(
            f"{name} has shape {format_shape(cache.shape)}, but {shape[-1]} pairs are rotated"
        )
    rows = cache if ids is None else take(cache, ids, axis=0)
    require_broadcasts_to(name if ids is None else f"{name}[position_ids]", rows, shape)
    return unsqueeze(rows, axes=(-3,)).widened()
