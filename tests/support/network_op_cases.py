"""Generated nodes for the neural-network ops."""

import numpy as np

from support.op_comparison import Call, Table

TABLE = Table()
# Sums of a few hundred float32 products, added in another order.
SUMS = {"rtol": 1e-5, "atol": 2e-5, "examples": 30}
POLICIES = ("not_larger", "not_smaller")


def numbers(draw, count, low, high):
    return draw.ints(count, low, high).tolist()


def scales(draw, shape=()):
    return draw.rng.uniform(0.01, 0.1, shape).astype(np.float32)


def codes(draw, shape=(), dtype=np.uint8):
    return draw.ints(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)


def window(draw, dilated=True):
    """The input's spatial sizes, and the attributes of a window that fits."""
    rank = draw.integer(1, 3)
    kernel = numbers(draw, rank, 1, 4)
    attrs = {"kernel_shape": kernel, "strides": numbers(draw, rank, 1, 3)}
    if draw.flag():
        attrs["pads"] = [draw.integer(0, taps - 1) for taps in kernel * 2]
    elif draw.flag():
        # onnxruntime departs from the standard's SAME with dilations and with long strides.
        attrs["auto_pad"] = draw.choice("SAME_UPPER", "SAME_LOWER", "VALID")
        attrs["strides"], dilated = list(map(min, attrs["strides"], kernel)), False
    if dilated:
        attrs["dilations"] = numbers(draw, rank, 1, 2)
    return numbers(draw, rank, 7, 11), attrs


@TABLE.add("Conv", "ConvInteger", "QLinearConv", **SUMS)
def _(draw):
    groups, channels, filters = numbers(draw, 3, 1, 3)
    space, attrs = window(draw)
    attrs["group"], filters = groups, groups * filters
    images, weight = (2, groups * channels, *space), (filters, channels, *attrs["kernel_shape"])
    if draw.op == "Conv":
        bias = draw.maybe(draw.floats(filters))
        return Call(draw.floats(images), draw.floats(weight), bias, **attrs)
    x, w = codes(draw, images), codes(draw, weight)
    if draw.op == "ConvInteger":
        return Call(x, w, draw.maybe(codes(draw)), draw.maybe(codes(draw)), **attrs)
    w_scale = scales(draw, draw.choice((), filters))
    bias = draw.maybe(draw.ints(filters, -9000, 9000, np.int32))
    operands = (x, scales(draw), codes(draw), w, w_scale, codes(draw))
    return Call(*operands, np.float32(0.7), codes(draw), bias, **attrs)


@TABLE.add("ConvTranspose", **SUMS)
def _(draw):
    groups, channels, filters = numbers(draw, 3, 1, 3)
    space, attrs = window(draw)
    if draw.flag():
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in attrs["strides"]]
    elif "pads" not in attrs:
        steps = zip(space, attrs["strides"])
        attrs["output_shape"] = [(size - 1) * stride + draw.integer(0, 1) for size, stride in steps]
    x = draw.floats((2, groups * channels, *space))
    w = draw.floats((groups * channels, filters, *attrs["kernel_shape"]))
    return Call(x, w, draw.maybe(draw.floats(groups * filters)), group=groups, **attrs)


@TABLE.add("MaxPool", examples=30)
def _(draw):
    space, attrs = window(draw, dilated=draw.opset >= 10)
    x = draw.ints((2, 3, *space), -5, 5, draw.maybe(np.int8, since=12) or np.float32)
    attrs |= {"ceil_mode": draw.flag(since=10), "storage_order": draw.flag(since=8)}
    return Call(x, outputs=draw.maybe(2, since=8) or 1, **attrs)


@TABLE.add("AveragePool", examples=30)
def _(draw):
    space, attrs = window(draw, dilated=draw.opset >= 19)
    x = draw.floats((2, 3, *space))
    return Call(x, ceil_mode=draw.flag(since=10), count_include_pad=draw.flag(), **attrs)


@TABLE.add("LpPool")
def _(draw):
    space, attrs = window(draw, dilated=draw.opset >= 18)
    x = draw.floats((2, 3, *space))
    return Call(x, ceil_mode=draw.flag(since=18), p=draw.choice(None, 1, 3), **attrs)


@TABLE.add("GlobalAveragePool", "GlobalMaxPool")
def _(draw):
    return Call(draw.floats(draw.shape(3, 5)))


@TABLE.add("GlobalLpPool", reference=[22])
def _(draw):
    return Call(draw.floats(draw.shape(3, 5)), p=draw.choice(None, 1, 3))


@TABLE.add("MaxUnpool")
def _(draw):
    x = draw.floats((2, 2, *numbers(draw, 2, 2, 4)))
    indices = draw.rng.permutation(x.size * 2)[: x.size].reshape(x.shape)
    attrs = {"kernel_shape": numbers(draw, 2, 2, 3), "pads": [0, draw.integer(0, 1), 0, 0]}
    return Call(x, indices, draw.maybe(np.array([2, 2, 10, 11])), strides=[2, 2], **attrs)


@TABLE.add("BatchNormalization", **SUMS)
def _(draw):
    x = draw.floats(draw.shape(2, 4, min_size=3))
    attrs, shape = {"epsilon": 0.01, "momentum": draw.maybe(0.8)}, x.shape[1:2]
    if draw.opset < 9 and draw.flag():
        attrs["spatial"], shape = 0, x.shape[1:]
    elif draw.flag(since=9):
        attrs |= {"training_mode": 1, "outputs": 3} if draw.opset >= 14 else {"outputs": 5}
    return Call(x, *draw.floats((3, *shape)), scales(draw, shape), **attrs)


@TABLE.add("InstanceNormalization", **SUMS)
def _(draw):
    x = draw.floats(draw.shape(3, 5, min_size=3))
    return Call(x, *draw.floats((2, x.shape[1])), epsilon=draw.maybe(0.01))


def group_normalization(draw):
    x, groups = draw.floats((2, 6, *draw.shape(1, 2, min_size=4))), draw.choice(1, 2, 3, 6)
    parameters = draw.floats((2, 6 if draw.opset >= 21 else groups))
    return Call(x, *parameters, num_groups=groups, epsilon=draw.maybe(0.01))


TABLE.add("GroupNormalization", **SUMS)(group_normalization)


@TABLE.add("LayerNormalization", "RMSNormalization", **SUMS)
def _(draw):
    x, axis = draw.floats(draw.shape(3, 3, 3, 5)), draw.axis(3)
    scale, bias = draw.floats((2, *draw.choice(x.shape[axis:], x.shape[-1:])))
    if draw.op == "RMSNormalization":
        return Call(x, scale, axis=axis, epsilon=draw.maybe(0.01))
    return Call(x, scale, draw.maybe(bias), outputs=3, axis=axis, epsilon=draw.maybe(0.01))


@TABLE.add("LpNormalization")
def _(draw):
    x = draw.floats(draw.shape())
    return Call(x * (x > 0), p=draw.choice(None, 1, 2), axis=draw.maybe(draw.axis(x.ndim)))


@TABLE.add("LRN")
def _(draw):
    attrs = {"alpha": draw.maybe(0.3), "beta": draw.maybe(0.6), "bias": draw.maybe(2.0)}
    return Call(draw.floats(draw.shape(4, 4, 1, 6)), size=draw.choice(1, 3, 5), **attrs)


@TABLE.add("MeanVarianceNormalization", **SUMS)
def _(draw):
    x = draw.floats(draw.shape(4, 4, 3, 5))
    return Call(x, axes=draw.choice(None, [2, 3], [1, 2, 3]), epsilon=draw.maybe(0.1, since=29))


@TABLE.add("QuantizeLinear", "DequantizeLinear", reference=[28], rtol=0, atol=0)
def _(draw):
    dtype = draw.maybe(draw.choice(np.uint16, np.int16), since=21) or draw.choice(np.uint8, np.int8)
    shape, axis, attrs, layout = draw.shape(3, 3, 3, 7), draw.axis(3), {}, ()
    if draw.flag(since=21):
        attrs, layout = {"axis": axis, "block_size": 2}, list(shape)
        layout[axis] = (shape[axis] + 1) // 2
    elif draw.flag(since=13):
        attrs["axis"], layout = axis, shape[axis]
    x = draw.floats(shape, scale=5) if draw.op == "QuantizeLinear" else codes(draw, shape, dtype)
    return Call(x, scales(draw, layout), draw.maybe(codes(draw, layout, dtype)), **attrs)


@TABLE.add("DynamicQuantizeLinear", examples=30, rtol=0, atol=0)
def _(draw):
    x = draw.floats(draw.shape())
    return Call(draw.choice(x, x, abs(x), -abs(x), x * 0), outputs=3)


@TABLE.add("MatMulInteger", "QLinearMatMul")
def _(draw):
    rows, inner, columns = numbers(draw, 3, 2, 9)
    a, b = codes(draw, (*draw.shape(0, 1), rows, inner)), codes(draw, (inner, columns))
    layout = draw.choice((), columns)
    if draw.op == "MatMulInteger":
        return Call(a, b, draw.maybe(codes(draw)), draw.maybe(codes(draw, layout)))
    operands = (a, scales(draw), codes(draw), b, scales(draw, layout), codes(draw, layout))
    return Call(*operands, np.float32(0.7), codes(draw))


def _resize_attributes(draw):
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transformations += ["tf_half_pixel_for_nn"] * (draw.opset < 13)
    transformations += ["half_pixel_symmetric"] * (draw.opset >= 19)
    mode = draw.choice("nearest", "linear", "cubic")
    return {
        "mode": mode,
        "coordinate_transformation_mode": draw.choice(*transformations, "tf_crop_and_resize"),
        "nearest_mode": draw.choice(None, "round_prefer_ceil", "floor", "ceil"),
        "extrapolation_value": 7.0,
        "cubic_coeff_a": draw.maybe(-0.5),
        "exclude_outside": draw.flag() if mode == "cubic" else None,
        "antialias": None if mode == "nearest" else draw.flag(since=18),
    }


@TABLE.add("Resize", "Upsample", **SUMS | {"examples": 80})
def _(draw):
    x = draw.floats((2, 2, *numbers(draw, 2, 5, 9)))
    choices = (1.5, 2, 2.3, *(0.4, 0.5, 0.75) * (draw.op == "Resize"))
    factors = np.array([1, 1, draw.choice(*choices), draw.choice(*choices)], np.float32)
    if draw.opset < 9:
        return Call(x, scales=factors.tolist(), mode=draw.maybe("linear"))
    if draw.opset < 11:
        return Call(x, factors, mode=draw.maybe("linear"))
    attrs = _resize_attributes(draw)
    starts, ends = draw.rng.uniform(-0.2, 0.4, 2), draw.rng.uniform(0.6, 1.2, 2)
    roi = np.array([0, 0, *starts, 1, 1, *ends], np.float32)
    # Every size changes, since onnxruntime forgets to crop an axis that keeps its size.
    sizes = np.array([2, 2, *[draw.choice(1, 3, 4, 10, 13) for _ in range(2)]])
    if draw.flag(since=18):
        policies = () if "crop" in attrs["coordinate_transformation_mode"] else POLICIES
        attrs |= {"axes": [3, 2], "keep_aspect_ratio_policy": draw.choice(None, *policies)}
        return Call(x, roi[[3, 2, 7, 6]], None, sizes[2:], **attrs)
    unused = np.array([], np.float32) if draw.opset < 13 else None
    return Call(x, roi, *draw.choice([factors], [unused, sizes]), **attrs)


@TABLE.add("RNN", "GRU", "LSTM", **SUMS)
def _(draw):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[draw.op]
    steps, batch, width, size = numbers(draw, 4, 1, 4)
    direction = draw.choice(None, "reverse", "bidirectional")
    count = 2 if direction == "bidirectional" else 1
    attrs = {"hidden_size": size, "direction": direction, "clip": draw.maybe(0.8)}
    if draw.flag():
        # Not mixed, since onnxruntime's RNN spends an alpha and a beta on every function.
        names = draw.choice(
            ("Tanh", "Sigmoid", "Softsign"), ("HardSigmoid", "ScaledTanh", "Affine")
        )
        attrs["activations"] = [draw.choice(*names) for _ in range(functions * count)]
        alphas, betas = draw.rng.uniform(0.1, 0.5, (2, functions * count)).tolist()
        attrs |= {"activation_alpha": alphas, "activation_beta": betas}
    optional = [
        draw.floats((count, 2 * gates * size)),
        draw.ints(batch, 0, steps, np.int32),
        draw.floats((count, batch, size)),
    ]
    if draw.op == "GRU":
        attrs["linear_before_reset"] = draw.flag()
    if draw.op == "LSTM":
        attrs["input_forget"] = draw.flag()
        optional += [draw.floats((count, batch, size)), draw.floats((count, 3 * size))]
    weights = [draw.floats((count, gates * size, inner)) for inner in (width, size)]
    inputs = [draw.floats((steps, batch, width)), *weights, *map(draw.maybe, optional)]
    return Call(*inputs, outputs=3 if draw.op == "LSTM" else 2, **attrs)


@TABLE.add("Attention", examples=40)
def _(draw):
    groups, sharing, queries, past = numbers(draw, 4, 1, 3)
    # onnxruntime drops the causal mask for a single query, as if there were a single new key.
    keys = draw.integer(1, 3) if queries > 1 else 1
    heads, cached = groups * sharing, draw.integer(0, 1)
    shapes = [(heads, queries, 4), (groups, keys, 4), (groups, keys, 6)]
    attrs = {"is_causal": draw.flag(), "softcap": draw.maybe(1.5), "scale": draw.maybe(0.3)}
    attrs |= {f"{side}_window_size": draw.flag(since=25) for side in ("left", "right")}
    if draw.flag():
        attrs |= {"q_num_heads": heads, "kv_num_heads": groups}
        shapes = [(positions, count * size) for count, positions, size in shapes]
    mask = draw.floats((*draw.choice((), (2, 1), (2, heads)), queries, keys + past * cached))
    inputs = [*[draw.floats((2, *shape)) for shape in shapes], draw.choice(None, mask, mask > -0.5)]
    if cached:
        caches = [draw.floats((2, groups, past, size)) for size in (4, 6)]
        return Call(
            *inputs, *caches, outputs=4, qk_matmul_output_mode=draw.choice(0, 1, 3), **attrs
        )
    return Call(*inputs, None, None, draw.maybe(draw.ints(2, 1, keys), since=24), **attrs)


@TABLE.add("RotaryEmbedding")
def _(draw):
    heads, positions = numbers(draw, 2, 1, 4)
    rotated, ids = draw.maybe(4), draw.maybe(draw.ints((2, positions), 0, 8))
    x = draw.floats(draw.choice((2, heads, positions, 8), (2, positions, heads * 8)))
    caches = draw.floats((2, *((2, positions) if ids is None else (9,)), (rotated or 8) // 2))
    attrs = {"interleaved": draw.flag(), "num_heads": heads, "rotary_embedding_dim": rotated}
    return Call(x, *caches, ids, **attrs)


@TABLE.add("GridSample", **SUMS)
def _(draw):
    mode = draw.choice(None, "nearest", "cubic" if draw.opset >= 20 else "bicubic")
    rank = 2 if mode == "cubic" else draw.maybe(3, since=20) or 2
    x, grid = draw.floats((2, 3, *numbers(draw, rank, 1, 5))), draw.floats((2, *[3] * rank, rank))
    padding = draw.choice(None, "border", "reflection")
    return Call(x, grid, mode=mode, padding_mode=padding, align_corners=draw.flag())


@TABLE.add("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _(draw):
    space, ignored = draw.shape(0, 2), draw.choice(None, 1, -100)
    labels = draw.ints((5, *space), 0, 3)
    labels[0] = ignored or 0
    inputs = [draw.floats((5, 4, *space)), labels, draw.maybe(scales(draw, 4))]
    attrs = {"ignore_index": ignored, "reduction": draw.choice(None, "none", "sum")}
    return Call(*inputs, outputs=2 if draw.op == "SoftmaxCrossEntropyLoss" else 1, **attrs)


@TABLE.add("DFT", **SUMS)
def _(draw):
    inverse, onesided, axis = draw.integer(0, 1), draw.flag(), draw.choice(None, 1, 2, -2)
    x = draw.floats((2, *numbers(draw, 2, 3, 5), 1 + inverse if onesided else draw.integer(1, 2)))
    length = draw.maybe(draw.ints((), 2, 11))
    if inverse and onesided:  # onnxruntime goes wrong unless the spectrum fits the length.
        x, length = draw.floats((2, 4, 4, 2)), draw.maybe(draw.ints((), 6, 7))
    if draw.opset < 20:
        return Call(x, length, axis=axis, inverse=inverse, onesided=onesided)
    return Call(x, length, axis and np.int64(axis), inverse=inverse, onesided=onesided)


@TABLE.add("STFT", **SUMS)
def _(draw):
    onesided, length = draw.integer(0, 1), draw.choice(4, 6, 8)
    signal = draw.floats((2, draw.choice(8, 21), *draw.choice((), (1,), (2,))))
    window = draw.floats(length)
    frames = draw.choice([window], [draw.maybe(window), np.int64(length)])
    return Call(signal, draw.ints((), 1, 3), *frames, onesided=onesided)
