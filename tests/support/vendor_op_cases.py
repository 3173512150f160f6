"""Generators of nodes for onnxruntime's own ops."""

import ml_dtypes
import numpy as np

from support.op_comparison import Call

CASES = {}
LOWEST = float(np.finfo(np.float32).min)


def cases(*ops, domain="com.microsoft."):
    def register(generate):
        CASES.update({domain + op: generate for op in ops})
        return generate

    return register


def scales(draw, shape):
    return np.abs(draw.floats(shape, scale=0.02)) + np.float32(0.001)


def bytes_of(draw, *shape):
    return draw.ints(shape, 0, 255, np.uint8)


# Normalisations and activations.


@cases("SimplifiedLayerNormalization", domain="")
def _(draw):
    shape = draw.shape(2)
    axis = draw.axis(len(shape))
    x, scale = draw.floats(shape), draw.floats(shape[axis:])
    return Call(x, scale, axis=axis, epsilon=draw.maybe(0.1), outputs=draw.integer(1, 2))


@cases("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _(draw):
    shape = draw.shape(2, 3, min_size=3)
    skip = draw.choice(shape, shape[-2:], (1, *shape[1:]) if len(shape) == 3 else shape)
    optional = [draw.maybe(draw.floats(shape[-1])) for _ in range(1 if "Simp" in draw.op else 2)]
    inputs = draw.floats(shape), draw.floats(skip), draw.floats(shape[-1]), *optional
    return Call(*inputs, epsilon=draw.maybe(0.1), outputs=draw.choice(1, 4))


@cases("EmbedLayerNormalization")
def _(draw):
    shape, width, has_segments = draw.shape(2, 2), draw.integer(3, 8), draw.integer(0, 1)
    return Call(
        draw.ints(shape, 0, 8, np.int32),
        draw.ints(shape, 0, 1, np.int32) if has_segments else None,
        draw.floats((9, width)),
        draw.floats((6, width)),
        draw.floats((2, width)) if has_segments else None,
        draw.floats(width),
        draw.floats(width),
        draw.maybe(draw.ints(shape, 0, 1, np.int32)),
        draw.maybe(draw.ints((draw.choice(1, shape[0]), shape[1]), 0, 5, np.int32)),
        epsilon=draw.maybe(0.1),
        mask_index_type=draw.flag(),
        outputs=draw.integer(2, 3),
    )


@cases("Gelu", "QuickGelu")
def _(draw):
    alpha = draw.choice(None, 1.0, 0.4) if "Quick" in draw.op else None
    return Call(draw.floats(draw.shape(), scale=3), alpha=alpha)


@cases("BiasGelu", "FastGelu")
def _(draw):
    x = draw.floats(draw.shape(), scale=3)
    bias = draw.floats(x.shape[-1])
    return Call(x, draw.maybe(bias) if "Fast" in draw.op else bias)


# Products.


@cases("FusedMatMul")
def _(draw):
    batch, (rows, inner, columns) = draw.shape(0, 2), draw.shape(3, 3)
    operands, attrs = [], {}
    for side, matrix in ("A", (rows, inner)), ("B", (inner, columns)):
        attrs[f"trans{side}"] = transposed = draw.flag()
        attrs[f"transBatch{side}"] = rows_first = draw.flag() if batch else None
        first, last = matrix[::-1] if transposed else matrix
        operands.append(draw.floats((first, *batch, last) if rows_first else (*batch, first, last)))
    if not (attrs["transA"] or attrs["transBatchA"] or attrs["transBatchB"]) and draw.integer(0, 1):
        operands[draw.integer(0, 1)] = draw.floats(inner)
    return Call(*operands, alpha=draw.maybe(0.3), **attrs)


def activation(draw):
    plain = [(name, None) for name in ("Relu", "Tanh", "Sigmoid")]
    return draw.choice(*plain, ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]))


@cases("FusedGemm")
def _(draw):
    (rows, inner, columns), (name, parameters) = draw.shape(3, 3), activation(draw)
    transposed = draw.flag()
    return Call(
        draw.floats((rows, inner)),
        draw.floats((columns, inner) if transposed else (inner, columns)),
        draw.maybe(draw.floats(columns)),
        transB=transposed,
        alpha=draw.maybe(0.5),
        activation=name,
        **dict(zip(("activation_alpha", "activation_beta"), parameters or ())),
    )


@cases("FusedConv")
def _(draw):
    group, stride = draw.integer(1, 2), draw.integer(1, 2)
    name, parameters = draw.choice(activation(draw), activation(draw), ("Clip", [-0.5, 2.0]))
    space = draw.shape(1, 2, 3, 6)
    return Call(
        draw.floats((2, 2 * group, *space)),
        draw.floats((3 * group, 2, *[3] * len(space))),
        draw.maybe(draw.floats(3 * group)),
        draw.maybe(draw.floats((2, 3 * group, *[-(-size // stride) for size in space]))),
        group=group,
        pads=[1, 1] * len(space),
        strides=[stride] * len(space),
        activation=name,
        activation_params=parameters,
    )


@cases("MatMulNBits")
def _(draw):
    bits, block = draw.choice(2, 4, 4, 8), draw.choice(16, 32, 128)
    inner, columns = draw.choice(block, 3 * block, draw.integer(1, 200)), draw.integer(1, 9)
    blocks = -(-inner // block)
    zeros = [None, bytes_of(draw, columns, -(-blocks * bits // 8))]
    zeros += [draw.floats((columns, blocks)) + 7] * (bits == 4)
    flat = draw.choice(np.ravel, np.asarray)
    zero_points = draw.choice(*zeros)
    return Call(
        draw.floats((*draw.choice((1,), draw.shape(1, 2)), inner)),
        bytes_of(draw, columns, blocks, block * bits // 8),
        flat(scales(draw, (columns, blocks))),
        None if zero_points is None else flat(zero_points),
        None,
        draw.maybe(draw.floats(columns)),
        K=inner,
        N=columns,
        bits=bits,
        block_size=block,
        accuracy_level=draw.choice(None, 1, 2, 4 if bits > 2 else 0),
    )


@cases("GatherBlockQuantized")
def _(draw):
    block, leading = draw.choice(16, 32), draw.shape(1, 2, 2, 5)
    length = draw.choice(block, 3 * block, 40)
    blocks, dtype = -(-length // block), draw.choice(np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    if dtype == np.uint8:
        bits, axis = draw.choice(2, 4, 8), 0
        data = bytes_of(draw, *leading, length * bits // 8)
        zeros = bytes_of(draw, *leading, -(-blocks * bits // 8))
    else:
        bits, axis, info = None, draw.integer(0, len(leading) - 1), ml_dtypes.iinfo(dtype)
        data = draw.ints((*leading, length), info.min, info.max).astype(dtype)
        zeros = draw.ints((*leading, blocks), info.min, info.max).astype(dtype)
    return Call(
        data,
        draw.ints(draw.shape(1, 2), -leading[axis], leading[axis] - 1),
        scales(draw, (*leading, blocks)),
        draw.maybe(zeros),
        bits=bits,
        block_size=block,
        gather_axis=axis,
        quantize_axis=draw.choice(-1, len(leading)),
    )


def quantised(draw, shape, per):
    """Levels, scales and zero points. With 7 bits, no processor's products saturate."""
    dtype, low, high = draw.choice((np.uint8, 0, 127), (np.int8, -64, 63))
    return draw.ints(shape, low, high, dtype), scales(draw, per), draw.ints(per, low, high, dtype)


@cases("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _(draw):
    shape, columns = draw.shape(2, 3), draw.integer(1, 5)
    b, scale, zero = quantised(draw, (shape[-1], columns), draw.choice((), (1,), (columns,)))
    zero, bias = draw.maybe(zero), draw.maybe(draw.floats(columns))
    if "Dynamic" in draw.op:
        return Call(draw.floats(shape), b, scale, zero, bias)
    a_zero = draw.maybe(bytes_of(draw))
    return Call(bytes_of(draw, *shape), b, scales(draw, ()), scale, a_zero, zero, bias)


@cases("DynamicQuantizeLSTM")
def _(draw):
    steps, batch, features, hidden = draw.shape(4, 4)
    direction = draw.choice("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    per = draw.choice((count,), (count, 4 * hidden))
    w, w_scale, _ = quantised(draw, (count, features, 4 * hidden), per)
    r = draw.ints((count, hidden, 4 * hidden), w.min(), w.max(), w.dtype)
    zero = np.full(per, 64 if w.dtype == np.uint8 else 0, w.dtype)
    return Call(
        draw.floats((steps, batch, features)),
        w,
        r,
        draw.maybe(draw.floats((count, 8 * hidden))),
        draw.maybe(np.full(batch, steps, np.int32)),
        *[draw.maybe(draw.floats((count, batch, hidden))) for _ in "hc"],
        draw.maybe(draw.floats((count, 3 * hidden))),
        *(w_scale, zero, scales(draw, per), zero),
        direction=direction,
        hidden_size=hidden,
        outputs=3,
    )


# Attention.


def key_mask(draw, batch, queries, keys, *, with_starts):
    ends = draw.ints(batch, 0, keys, np.int32)
    return draw.choice(
        None,
        ends,
        np.concatenate([ends, draw.ints(batch, 0, 1, np.int32)]) if with_starts else ends,
        draw.ints((batch, keys), 0, 1, np.int32) if keys > 1 else None,
        draw.ints((batch, queries, keys), 0, 1, np.int32),
    )


def score_bias(draw, batch, heads, queries, keys):
    return draw.maybe(draw.floats((draw.choice(1, batch), draw.choice(1, heads), queries, keys)))


@cases("Attention")
def _(draw):
    batch, tokens, heads, size = draw.shape(4, 4)
    cached = draw.choice(None, None, 0, 3)
    widths = [heads * size] * 2 + [heads * (size if cached is not None else draw.integer(1, 4))]
    keys = tokens + (cached or 0)
    return Call(
        draw.floats((batch, tokens, 5)),
        draw.floats((5, sum(widths)), scale=0.5),
        draw.floats(sum(widths)),
        key_mask(draw, batch, tokens, keys, with_starts=True),
        None if cached is None else draw.floats((2, batch, heads, cached, size)),
        score_bias(draw, batch, heads, tokens, keys) if cached is None else None,
        num_heads=heads,
        qkv_hidden_sizes=widths if widths[0] != widths[2] else None,
        mask_filter_value=draw.choice(-3.0, LOWEST),
        scale=draw.maybe(0.3),
        unidirectional=draw.flag(),
        outputs=1 if cached is None else 2,
    )


@cases("MultiHeadAttention")
def _(draw):
    batch, tokens, heads, size, width = draw.shape(5, 5)
    form = draw.choice("self", "cached", "cross", "cross by head")
    new = draw.integer(1, 5) if "cross" in form else tokens
    cached = draw.integer(0, 3) if form == "cached" else 0
    width = size if form in ("cached", "cross by head") else width
    key, value = [
        draw.floats((batch, heads, new, n) if form == "cross by head" else (batch, new, heads * n))
        for n in (size, width)
    ]
    return Call(
        draw.floats((batch, tokens, heads * size)),
        key,
        value,
        draw.maybe(draw.floats(heads * (2 * size + width))),
        key_mask(draw, batch, tokens, new + cached, with_starts=False),
        score_bias(draw, batch, heads, tokens, new + cached),
        *[draw.floats((batch, heads, cached, size)) for _ in "kv" if form == "cached"],
        num_heads=heads,
        mask_filter_value=draw.choice(-3.0, LOWEST),
        scale=draw.maybe(0.3),
        unidirectional=draw.flag() if tokens in (1, new) else None,
        outputs=3 if form == "cached" else draw.choice(1, 3),
    )


@cases("GroupQueryAttention")
def _(draw):
    groups, size = draw.integer(1, 2), draw.choice(16, 32)
    heads = groups * draw.integer(1, 3)
    batch, tokens, past = draw.choice((2, 4, 0), (1, 1, 0), (3, 1, 4), (1, 3, 2), (1, 1, 5))
    total = past + tokens
    lengths = draw.ints(batch, tokens if past else 1, total, np.int32)
    lengths[draw.integer(0, batch - 1)] = total
    room = draw.choice(past, past, 9)
    parts = [draw.floats((batch, tokens, count * size)) for count in (heads, groups, groups)]
    has_cache, rotates = room or draw.integer(0, 1), draw.flag()
    half = draw.choice(8, size // 2)
    return Call(
        *draw.choice(parts, (np.concatenate(parts, -1), None, None)),
        *[draw.floats((batch, groups, room, size)) if has_cache else None for _ in "kv"],
        lengths - 1,
        np.int32(total),
        *[draw.floats((12, half)) if rotates else None for _ in ("cos", "sin")],
        draw.maybe(draw.ints((batch, tokens), 0, 7)) if rotates else None,
        score_bias(draw, batch, heads, tokens, total),
        draw.choice(None, None, draw.floats(heads)),
        num_heads=heads,
        kv_num_heads=groups,
        do_rotary=rotates,
        rotary_interleaved=draw.flag(),
        local_window_size=draw.choice(None, -1, 2 if lengths.min() >= tokens else None),
        scale=draw.maybe(0.3),
        smooth_softmax=draw.choice(None, -1, 0, 1),
        softcap=draw.maybe(2.0),
        outputs=3,
    )


@cases("RotaryEmbedding")
def _(draw):
    batch, heads, tokens, half = draw.shape(4, 4)
    rotated = draw.maybe(2 * half)
    size = 2 * half + (2 * draw.integer(0, 2) if rotated else 0)
    return Call(
        draw.floats(draw.choice((batch, heads, tokens, size), (batch, tokens, heads * size))),
        draw.choice(draw.ints(1, 0, 4), draw.ints((batch, tokens), 0, 8)),
        draw.floats((9, half)),
        draw.floats((9, half)),
        interleaved=draw.flag(),
        num_heads=heads if rotated else draw.maybe(heads),
        rotary_embedding_dim=rotated,
    )
