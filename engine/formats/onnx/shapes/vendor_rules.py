"""Rules for onnxruntime's own ops. onnx has no schemas for them, so the dtypes are here too."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import defs

from .... import dtypes
from ....ir.graph import Node
from ....primitives.checks import checked_axis
from ....shapes import rules
from ....shapes.facts import Fact, NotKnown
from ....shapes.requirements import require_at_most, require_equal
from ....shapes.walk import RuleTable
from ....sizes.arithmetic import UNKNOWN, Shape, Size, maximum
from .network_rules import by_head
from .rules import ONNX_RULES

_RULES = RuleTable()
# For each output its dtype, or the position of the input whose dtype it has.
_DTYPES: dict[str, Sequence[int | dtypes.DType]] = {}


def _rule(ops: str, *types: int | dtypes.DType, domain: str = "com.microsoft.") -> Any:
    names = [domain + op for op in ops.split()]
    _DTYPES.update(dict.fromkeys(names, types or (0, 0, 0, 0)))
    return _RULES.add(" ".join(names))


def vendor_facts(node: Node, inputs: Sequence[Fact | None]) -> list[Fact] | None:
    """None if the op has no rule here."""
    if node.qualified_op not in _RULES:
        return None
    if not node.domain and defs.has(node.op, node.opset):
        return None
    operands = dict(enumerate(inputs))
    types = [
        (operands.get(source) or Fact()).dtype if isinstance(source, int) else source
        for source in _DTYPES[node.qualified_op]
    ]
    known = [Fact(*pair) for pair in zip(types, _RULES.shapes(node, inputs) or ())]
    return (known + [Fact()] * len(node.outputs))[: len(node.outputs)]


def _require_features(x: Fact, wanted: Size, taker: str) -> None:
    have = rules.size_at(x.dims, -1)
    require_equal(have, wanted, lambda: f"{taker} {wanted} features, not {have}")


# Normalisations and activations.

_rule("Gelu QuickGelu RotaryEmbedding")(lambda x, *_: x.dims)
_rule("BiasSplitGelu")(lambda x, _: (*x.dims[:-1], x.dims[-1] // 2))


@_rule("BiasGelu FastGelu")
def _biased(x: Fact, bias: Fact | None = None) -> Shape:
    if bias and bias.shape:
        _require_features(x, bias.shape[-1], "the bias has")
    return x.dims


# The optimiser also writes LayerNormalization into models from before the standard had it.
@_rule("LayerNormalization", 1, *[dtypes.FLOAT32] * 2, domain="")
@_rule("SimplifiedLayerNormalization", 1, dtypes.FLOAT32, domain="")
def _normalised(x: Fact, *_: Fact | None, axis: int = -1) -> list[Shape]:
    statistic = rules.reduce(x.dims, range(checked_axis(axis, x.rank), x.rank), keep=True)
    return [x.dims, statistic, statistic]


@_rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", 0, *[dtypes.FLOAT32] * 2, 0)
def _skip(x: Fact, _skip: Fact, gamma: Fact, *_: Fact | None) -> list[Shape]:
    if gamma.shape:
        _require_features(x, gamma.shape[-1], "gamma has")
    return [x.dims, (*x.dims[:-1], 1), (*x.dims[:-1], 1), x.dims]


@_rule("EmbedLayerNormalization", 2, dtypes.INT32, 2)
def _embed(ids: Fact, _segments: Fact | None, words: Fact, places: Fact, *rest: Any) -> list[Shape]:
    batch, tokens = ids.dims
    if places.shape and not any(rest[4:]):  # With no position_ids.
        most = places.shape[0]
        require_at_most(tokens, most, lambda: f"it embeds {most} positions, not {tokens}")
    return [(batch, tokens, words.dims[1]), (batch,), (batch, tokens, words.dims[1])]


# Products.


@_rule("MatMulNBits")
def _matmul_n_bits(a: Fact, b: Fact, *_: Fact | None, K: int, N: int) -> Shape:
    if 0 in b.dims:  # This omits the product.
        raise NotKnown
    _require_features(a, K, "the weights take")
    return (*a.dims[:-1], N)


@_rule("GatherBlockQuantized", 2)
def _gather(data: Fact, indices: Fact, *_: Any, bits: int = 4, gather_axis: int = 0) -> Shape:
    axis, is_packed = checked_axis(gather_axis, data.rank), data.dtype == dtypes.BY_NAME["uint8"]
    table = (*data.dims[:-1], data.dims[-1] * (8 // bits if is_packed else 1))
    return (*table[:axis], *indices.dims, *table[axis + 1 :])


_rule("DynamicQuantizeMatMul")(ONNX_RULES["MatMul"])
_rule("MatMulIntegerToFloat", 2)(ONNX_RULES["MatMul"])
_rule("FusedGemm")(ONNX_RULES["Gemm"])
_rule("FusedConv")(lambda *operands, attrs: ONNX_RULES["Conv"](*operands[:3], attrs=attrs))


@_rule("FusedMatMul")
def _fused_matmul(a: Fact, b: Fact, *, attrs: Mapping[str, Any]) -> Shape:
    def matrices(shape: Shape, side: str) -> Shape:
        if attrs.get(f"transBatch{side}") and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        return (*shape[:-2], *shape[-2:][::-1]) if attrs.get(f"trans{side}") else shape

    return rules.matmul(matrices(a.dims, "A"), matrices(b.dims, "B"))


@_rule("DynamicQuantizeLSTM")
def _lstm(x: Fact, w: Fact, r: Fact, *_: Fact | None) -> list[Shape]:
    _require_features(x, w.dims[1], "the weights take")
    state = (r.dims[0], x.dims[1], r.dims[1])
    return [(x.dims[0], *state), state, state]


# Attention.


@_rule("Attention")
def _attention(
    x: Fact,
    weights: Fact,
    *rest: Fact | None,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
) -> list[Shape]:
    _require_features(x, weights.dims[0], "the weights take")
    (batch, tokens, _), past = x.dims, dict(enumerate(rest)).get(2)
    width = qkv_hidden_sizes[2] if qkv_hidden_sizes else weights.dims[1] // 3
    keys = _length(past, 3) + (0 if past_present_share_buffer else tokens)
    return [(batch, tokens, width), (2, batch, num_heads, keys, width // num_heads)]


def _length(cache: Fact | None, axis: int = 2) -> Size:
    if cache is None:
        return 0
    return UNKNOWN if cache.shape is None else cache.shape[axis]


@_rule("MultiHeadAttention")
def _multi_head(*given: Fact | None, num_heads: int) -> list[Shape]:
    query, key, value, *_, past, _, shared_length = (*given, *[None] * 9)[:9]
    if query is None or key is None or value is None or shared_length:
        raise NotKnown
    batch, tokens, _ = query.dims
    _, _, keys, key_width = by_head(key, num_heads)
    width, keys = by_head(value, num_heads)[3], keys + _length(past)
    return [
        (batch, tokens, num_heads * width),
        (batch, num_heads, keys, key_width),
        (batch, num_heads, keys, width),
        (batch, num_heads, tokens, keys),
    ]


@_rule("GroupQueryAttention")
def _group_query(
    query: Fact, *rest: Any, num_heads: int, kv_num_heads: int, attrs: Mapping[str, Any]
) -> list[Shape]:
    key, _, past, _, _, total = rest[:6]
    batch, _, tokens, width = by_head(query, num_heads + (0 if key else 2 * kv_num_heads))
    y = (batch, tokens, num_heads * width)
    if attrs.get("sliding_window_cache") or attrs.get("k_quant_type", "NONE") != "NONE":
        return [y]
    cache = (batch, kv_num_heads, maximum(total.scalar(), _length(past)), width)
    return [y, cache, cache]
