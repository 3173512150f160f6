"""onnxruntime's attention ops and its rotary embedding."""

import math
from collections.abc import Sequence
from typing import Any

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import of_kind, require_same_dtype
from ..primitives.elementwise import select, tanh
from ..primitives.indexing import take_along_axis
from ..primitives.structure import iota
from ..tracing.tensor import Tensor, literal
from ..values import Array, format_shape
from .activations import softmax
from .attention import check_heads, grouped_product, rotary_embedding, split_heads, weighted_sum
from .channels import require_rank, require_shape
from .linear_algebra import matmul
from .shape import along_axis, broadcast_to, unsqueeze
from .slicing import concat, slice_axis, split_sizes
from .vendor_layers import biased, none_negative
from .vendors import has_shape, vendor_op


def _count(length: int) -> Tensor:
    return iota(length=length, dtype=dtypes.INT64)


def _scores(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    check_heads(queries, keys, values)
    scaled = of_kind("floating-point", queries).widened() * (scale or queries.shape[3] ** -0.5)
    return grouped_product(scaled, keys.transpose((0, 1, 3, 2)))


def _after(name: str, past: Tensor, new: Tensor) -> Tensor:
    """A cache with the new rows. Concat alone would let an empty one have any shape."""
    require_rank(name, past, 4)
    shape = (*new.shape[:2], past.shape[2], new.shape[3])
    require_shape(name, past, shape, "batch, heads, tokens, head size")
    return concat(past, new, axis=2)


def _with_bias(scores: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return scores
    leading = [1 if bias.shape[at : at + 1] == (1,) else scores.shape[at] for at in (0, 1)]
    shape = (*leading, *scores.shape[2:])
    require_shape("attention_bias", bias, shape, "batch or 1, heads or 1, queries, keys")
    return scores + bias.widened()


# Attention and MultiHeadAttention, which hide a key by adding `mask_filter_value` to its score.


def _unmasked(mask: Tensor, batch: int, keys: int) -> Tensor:
    """Which keys a mask lets through. A vector holds where each sample ends, then its start."""
    if mask.ndim > 1:
        return unsqueeze(mask, axes=(1, 2) if mask.ndim == 2 else (1,)) > 0
    bounds = along_axis(mask, 0, 4).astype(dtypes.INT64)
    before_end = _count(keys) < slice_axis(bounds, 0, 0, batch)
    if mask.size == batch:
        return before_end
    return before_end & (_count(keys) >= slice_axis(bounds, 0, batch, 2 * batch))


def _masked(scores: Tensor, mask: Tensor | None, filler: float, causal: int, cached: int) -> Tensor:
    batch, _, queries, keys = scores.shape
    is_causal = causal == 1 and queries > 1
    if mask is None and not is_causal:
        return scores
    penalty = literal(0, scores.dtype)
    if mask is not None:
        if mask.ndim == 2:
            require_shape("the mask", mask, (batch, keys), "batch, keys")
        elif mask.ndim == 3:
            require_shape("the mask", mask, (batch, queries, keys), "batch, queries, keys")
        penalty = select(_unmasked(mask, batch, keys), penalty, filler)
    if is_causal:
        is_ahead = _count(keys) > along_axis(_count(queries), 0, 2) + cached
        penalty = select(is_ahead, dtypes.finite_range(scores.dtype)[0], penalty)
    return scores + penalty


def _is_plain_mask(mask: Array | None, x: Array) -> bool:
    if mask is None or mask.ndim == 3:
        return True
    if mask.ndim == 1:
        return x.ndim > 0 and mask.size in (len(x), 2 * len(x)) and none_negative(mask)
    return mask.ndim == 2 and mask.shape[1] > 1


@vendor_op(
    "Attention",
    outputs=2,
    idle={"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0},
    covers=lambda x, weights, mask_index, **_: (
        (x.ndim, weights.ndim) == (3, 2) and _is_plain_mask(mask_index, x)
    ),
)
def projected_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    """Self-attention, with the projections of x to queries, keys and values.

    `print $probs` shows the probabilities.
    """
    require_same_dtype(x, weights)
    projected = biased(matmul(x.widened(), weights.widened()), bias)
    parts = split_sizes(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3, -1)
    queries, keys, values = [split_heads("x", part, "num_heads", num_heads) for part in parts]
    if past is not None:
        require_rank("past", past, 5)
        old = [part.reshape(past.shape[1:]) for part in split_sizes(past.widened(), (1, 1), 0)]
        keys, values = _after("past", old[0], keys), _after("past", old[1], values)
    scores = _with_bias(_scores(queries, keys, values, scale), attention_bias)
    cached = keys.shape[2] - queries.shape[2]
    scores = _masked(scores, mask_index, mask_filter_value, unidirectional, cached)
    y = weighted_sum(softmax(scores), values, x)
    if output_count == 1:
        return (y,)
    present = concat(unsqueeze(keys, axes=(0,)), unsqueeze(values, axes=(0,)), axis=0)
    return y, present.astype(x.dtype)


def _has_separate_heads(
    query: Array, key: Array, past_key: Array | None, past_value: Array | None, **others: Any
) -> bool:
    """Whether Q, K and V are not packed, and a causal mask has a key for each query."""
    is_self = key.ndim == 3 and (past_key is None) == (past_value is None)
    is_cross = key.ndim == 4 and past_key is None and past_value is None
    value, mask = others["value"], others["key_padding_mask"]
    is_alike = value.shape == key.shape if is_cross else value.ndim == 3
    if query.ndim != 3 or not (is_self or is_cross) or not is_alike:
        return False
    if mask is not None and mask.ndim == 1 and mask.size != len(query):
        return False
    is_square = not others["unidirectional"] or query.shape[1] in (1, key.shape[-2])
    return is_square and _is_plain_mask(mask, query)


@vendor_op("MultiHeadAttention", outputs=3, covers=_has_separate_heads, takes_mask=True)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention of projected queries, keys and values. Keys of rank 4 have their bias already.

    `print $probs` shows the probabilities.
    """
    require_same_dtype(query, key, value)
    parts = [query, key, value]
    if bias is not None:
        width = query.shape[2]
        widths = (width, width, value.shape[2] if value.ndim == 3 else width)
        require_shape("the bias", bias, (sum(widths),), "for the queries, keys and values")
        biases = split_sizes(bias, widths, 0)
        parts = [biased(x, own) if x.ndim == 3 else x for x, own in zip(parts, biases)]
    queries, keys, values = [
        split_heads(name, part, "num_heads", num_heads) for name, part in zip("QKV", parts)
    ]
    keys, values, cached = keys.astype(key.dtype), values.astype(key.dtype), 0
    if past_key is not None and past_value is not None:
        keys, values = _after("past_key", past_key, keys), _after("past_value", past_value, values)
        cached = past_key.shape[2]
    scores = _with_bias(_scores(queries, keys, values, scale), attention_bias)
    scores = _masked(scores, key_padding_mask, mask_filter_value, unidirectional, cached)
    return weighted_sum(softmax(scores), values, query), keys, values


# GroupQueryAttention, whose samples each have their own length in one cache.


def _cache(past: Tensor | None, new: Tensor, starts: Tensor | None, room: int) -> Tensor:
    """Each sample's past up to its start, then its new rows, then zeros up to `room` rows."""
    joined = new if past is None else _after("the cache", past, new)
    if starts is None:
        return joined
    row, count = along_axis(_count(room), 2, 4), new.shape[2]
    is_used = row < starts + count
    source = select(row < starts, row, row - starts + (joined.shape[2] - count))
    index = broadcast_to(select(is_used, source, 0), (*new.shape[:2], room, new.shape[3]))
    return select(is_used, take_along_axis(joined, index, axis=2), 0)


def _softmax_with_sink(scores: Tensor, sink: Tensor) -> Tensor:
    """A sink is one more score, whose share of the probability is thrown away."""
    column = broadcast_to(sink, (*scores.shape[:3], 1))
    return slice_axis(softmax(concat(scores, column, axis=3)), 3, 0, -1)


def _has_consistent_lengths(
    query: Array,
    key: Array | None,
    past_key: Array | None,
    seqlens_k: Array | None,
    total_sequence_length: Array | None,
    position_ids: Array | None,
    attention_bias: Array | None,
    local_window_size: int,
    **others: Any,
) -> bool:
    """Whether each query comes with a key, and each sample's past is in the cache.

    onnxruntime goes on from a cache by several tokens only in a batch of one.
    """
    if seqlens_k is None or total_sequence_length is None or total_sequence_length.size != 1:
        return False
    if query.ndim != 3 or seqlens_k.size != len(query) or not seqlens_k.ndim or not query.size:
        return False
    if key is not None and key.shape[:-1] != query.shape[:2]:
        return False
    firsts = key, past_key, others["cos_cache"]
    twins = (others[name] for name in ("value", "past_value", "sin_cache"))
    if any(getattr(x, "shape", None) != getattr(y, "shape", None) for x, y in zip(firsts, twins)):
        return False
    if not has_shape(position_ids, query.shape[:2]):
        return False
    if not has_shape(others["head_sink"], (others["num_heads"],)) or local_window_size == 0:
        return False
    count, total, lengths = query.shape[1], total_sequence_length.item(), seqlens_k + 1
    if attention_bias is not None and attention_bias.shape[-2:] != (count, total):
        return False
    cached = past_key.shape[2] if past_key is not None and past_key.ndim == 4 else 0
    if cached < total != cached + count or (len(query) > 1 and 1 < count < total):
        return False
    may_be_padded = count == total and local_window_size < 0
    least, most = 1 if may_be_padded else count, min(total, cached + count)
    return none_negative(position_ids) and least <= lengths.min() and lengths.max() <= most


@vendor_op(
    "GroupQueryAttention",
    outputs=3,
    idle={"causal": 1, "qk_output": 0, "sliding_window_cache": 0, "kv_cache_bit_width": 0}
    | {"k_quant_type": "NONE", "v_quant_type": "NONE"},
    covers=_has_consistent_lengths,
    lengths_at=5,
    takes_mask=True,
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Causal attention over a cache, in which several query heads share a key and value head.

    seqlens_k holds the position of each sample's last token. `print $probs` shows the
    probabilities.
    """
    assert seqlens_k is not None and total_sequence_length is not None
    queries, keys, values = _grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, count, _ = queries.shape
    total, cached = total_sequence_length.item(), 0 if past_key is None else past_key.shape[2]
    last = along_axis(seqlens_k, 0, 4).astype(dtypes.INT64)
    starts = last * 0 if count == total else last + (1 - count)  # A prompt is padded on the right.
    position = along_axis(_count(count), 2, 4) + starts
    if do_rotary == 1:
        if cos_cache is None or sin_cache is None:
            raise OpError("do_rotary needs cos_cache and sin_cache")
        ids = position.reshape((batch, count)) if position_ids is None else position_ids
        if position_ids is not None and count == total:
            ids = slice_axis(ids.reshape((ids.size,)), 0, 0, 1) + _count(count)
        how = {
            "interleaved": rotary_interleaved == 1,
            "rotary_embedding_dim": 2 * cos_cache.shape[-1],
        }
        queries = rotary_embedding(queries, cos_cache, sin_cache, ids, **how)
        keys = rotary_embedding(keys, cos_cache, sin_cache, ids, **how)
    is_appended = total == cached + count and (not cached or min(seqlens_k.ints()) == total - 1)
    layout = (None if is_appended else starts), max(total, cached)
    keys, values = _cache(past_key, keys, *layout), _cache(past_value, values, *layout)

    used = [slice_axis(x, 2, 0, total) if cached > total else x for x in (keys, values)]
    scores = _scores(queries, used[0], used[1], scale)
    scores = _with_bias(tanh(scores / softcap) * softcap if softcap > 0 else scores, attention_bias)
    behind = select(position < last, position, last) - _count(total)
    is_seen = behind >= 0
    if local_window_size >= 0:
        is_seen = is_seen & (behind < local_window_size)
    scores = select(is_seen, scores, -math.inf)
    if head_sink is not None:
        weights = _softmax_with_sink(scores, along_axis(head_sink, 1, 4).widened())
    elif smooth_softmax == 1:
        weights = _softmax_with_sink(scores, literal(0, scores.dtype))
    else:
        weights = softmax(scores)
    return weighted_sum(weights, used[1], query), keys, values


def _grouped_heads(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, groups: int
) -> list[Tensor]:
    """With no key and value, the query holds all three."""
    if key is None or value is None:
        packed = split_heads("the packed Q, K and V", query, "num_heads", heads + 2 * groups)
        return split_sizes(packed, (heads, groups, groups), 1)
    require_same_dtype(query, key, value)
    return [
        split_heads("Q", query, "num_heads", heads),
        split_heads("K", key, "kv_num_heads", groups),
        split_heads("V", value, "kv_num_heads", groups),
    ]


def _fills_the_caches(
    position_ids: Array, cos_cache: Array, rotary_embedding_dim: int, **others: Any
) -> bool:
    is_table = (
        cos_cache.ndim == 2 and cos_cache.size > 0 and others["sin_cache"].shape == cos_cache.shape
    )
    fits = is_table and rotary_embedding_dim in (0, 2 * cos_cache.shape[1])
    return (
        fits and others["num_heads"] >= bool(rotary_embedding_dim) and none_negative(position_ids)
    )


@vendor_op(
    "RotaryEmbedding", idle={"is_packed_batching": 0, "scale": 1.0}, covers=_fills_the_caches
)
def rotary_embedding_by_position(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Rotates pairs of features by the angles of each position. A single id is the first one."""
    if x.ndim not in (3, 4):
        raise OpError(f"the input {format_shape(x.shape)} has rank {x.ndim}, not 3 or 4")
    if position_ids.ndim < 2:
        position_ids = position_ids.reshape(()) + _count(x.shape[-2])
    else:
        require_shape("position_ids", position_ids, (x.shape[0], x.shape[-2]), "batch, tokens")
    return rotary_embedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved == 1,
        num_heads=num_heads or x.shape[-1] // (2 * cos_cache.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )
