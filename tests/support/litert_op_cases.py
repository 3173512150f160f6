"""For each LiteRT op that graphdbg defines, a generator of operands and options.

`write_case` makes a one-op file of a case, in float or in one of the quantised forms.
"""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from .litert_files import Out, Subgraph, run_on_litert, write_tflite

CASES = {}
FORMS = {}  # For each op, the quantised forms that LiteRT has reference kernels for.


@dataclass
class Fed:
    """An operand that is an input of the model, and quantised if it is float."""

    array: np.ndarray


@dataclass
class Filters:
    array: np.ndarray
    axis: int | None = 0  # That of the output channels. None: it takes one scale only.


@dataclass
class Bias:
    array: np.ndarray


@dataclass
class Case:
    operands: list
    options: dict = field(default_factory=dict)
    results: tuple = ("float32",)
    shape: tuple = ()  # Of the results, for a kernel that does not work it out.
    computation: str | None = None  # The op in the subgraph that it calls. Empty: there is none.


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def one_of(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        return tuple(self.int(1, 5) for _ in range(self.int(least, most)))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def floats(self, shape):
        return np.asarray(self.random.standard_normal(shape) * 2, np.float32)

    def data(self, shape=None):
        return Fed(self.floats(self.shape() if shape is None else shape))

    def positive(self, shape=None):
        return Fed(np.abs(self.data(shape).array) + np.float32(0.25))

    def ints(self, shape, low, high):
        return self.random.integers(low, high + 1, shape).astype(np.int32)

    def bools(self, shape):
        return Fed(np.asarray(self.random.random(shape) < 0.5))

    def broadcasting(self, shape):
        return tuple(self.one_of(size, size, 1) for size in shape[self.int(0, len(shape)) :])

    def image(self, channels=None):
        return self.data(
            (self.int(1, 2), self.int(5, 9), self.int(5, 9), channels or self.int(1, 4))
        )

    def activation(self):
        return {"fused_activation_function": self.one_of("NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def window(self, axes="hw", dilated=False):
        options = {"padding": self.one_of("SAME", "VALID"), **self.activation()}
        options |= {f"stride_{axis}": self.int(1, 3) for axis in axes}
        return options | {f"dilation_{axis}_factor": self.int(1, 2) for axis in axes if dilated}


def case(ops, forms=""):
    def register(generator):
        CASES.update(dict.fromkeys(ops.split(), generator))
        FORMS.update(dict.fromkeys(ops.split(), forms.split()))
        return generator

    return register


def i32(*numbers):
    return np.array(*numbers, np.int32)


# Element by element.

case("ABS RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU EXP HARD_SWISH LOGISTIC TANH", "int8")(
    lambda d: Case([d.data()])
)
case("CEIL COS FLOOR NEG ROUND SIGN SIN SQUARE ZEROS_LIKE")(lambda d: Case([d.data()]))
case("LOG RSQRT SQRT", "int8")(lambda d: Case([d.positive()]))
case("GELU", "int8")(lambda d: Case([d.data()], {"approximate": d.flag()}))
case("LEAKY_RELU", "int8 int16")(lambda d: Case([d.data()], {"alpha": d.one_of(0.1, 0.5, 1.5)}))
case("LOGICAL_NOT")(lambda d: Case([d.bools(d.shape())], results=("bool",)))
case("QUANTIZE", "int8 uint8 int16")(lambda d: Case([d.data()]))
case("DEQUANTIZE")(lambda d: Case([d.floats(d.shape()).astype(np.float16)]))


def _pair(d, draw):
    shape = d.shape()
    return [draw(shape), draw(d.broadcasting(shape))][:: d.one_of(1, -1)]


def _nonzero(d):
    return lambda shape: Fed(d.ints(shape, 1, 9) * d.one_of(1, -1))


case("ADD SUB MUL", "int8 uint8")(lambda d: Case(_pair(d, d.data), d.activation()))
case("MAXIMUM MINIMUM", "int8 same")(lambda d: Case(_pair(d, d.data)))
case("SQUARED_DIFFERENCE", "int8")(lambda d: Case(_pair(d, d.data)))
case("POW")(lambda d: Case(_pair(d, d.positive)))
case("ATAN2")(lambda d: Case([d.data(shape := d.shape()), d.data(shape)]))
case("LOGICAL_AND LOGICAL_OR")(lambda d: Case(_pair(d, d.bools), results=("bool",)))
case("BITWISE_XOR")(lambda d: Case(_pair(d, _nonzero(d)), results=("int32",)))
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "int8 same")(
    lambda d: Case(_pair(d, lambda shape: Fed(d.data(shape).array.round())), results=("bool",))
)
case("RIGHT_SHIFT")(
    lambda d: Case([Fed(d.ints((3, 4), -99, 99)), d.ints((4,), 0, 5)], results=("int32",))
)


@case("DIV FLOOR_DIV FLOOR_MOD")
def _division(d):
    return Case(_pair(d, d.data)) if d.flag() else Case(_pair(d, _nonzero(d)), results=("int32",))


@case("ADD_N")
def _add_n(d):
    shape = d.shape()
    return Case([d.data(shape) for _ in range(d.int(2, 4))])


@case("PRELU", "int8")
def _prelu(d):
    x = d.image()
    return Case([x, Filters(d.floats(d.broadcasting(x.array.shape[1:]) or (1,)) / 4, None)])


@case("CAST")
def _cast(d):
    source, target = (d.one_of("float32", "int32", "int64", "bool", "int16") for _ in range(2))
    return Case([Fed((d.floats(d.shape()) * 3).astype(source))], results=(target,))


@case("SELECT", "int8 same")
def _select(d):
    shape = (3, *d.shape(0, 3))
    return Case([d.bools(d.one_of(shape, shape[:1])), d.data(shape), d.data(shape)])


@case("SELECT_V2", "int8 same")
def _select_v2(d):
    shape = (3, *d.shape(0, 3))
    return Case([d.bools(d.broadcasting(shape)), d.data(shape), d.data(d.broadcasting(shape))])


# Products.


@case("FULLY_CONNECTED", "int8 uint8 int16 int4 dynamic dynamic4")
def _fully_connected(d):
    terms, columns = 2 * d.int(1, 9), d.int(1, 6)
    bias = Bias(d.floats(columns)) if d.int(0, 3) else None
    options = {"keep_num_dims": d.flag(), "asymmetric_quantize_inputs": d.flag(), **d.activation()}
    weights = Filters(d.floats((columns, terms)), d.one_of(0, None))
    return Case([d.data((*d.shape(1, 3), terms)), weights, bias], options)


@case("BATCH_MATMUL", "int8 int16")
def _batch_matmul(d):
    batch, (rows, terms, columns) = d.shape(0, 2), d.shape(3, 3)
    options = {"adj_x": d.flag(), "adj_y": d.flag()}
    a = (*batch, *(rows, terms)[:: -1 if options["adj_x"] else 1])
    b = (*d.broadcasting(batch), *(terms, columns)[:: -1 if options["adj_y"] else 1])
    return Case([d.data(a), d.data(b)], options)


@case("CONV_2D", "int8 uint8 int16 int4 dynamic")
def _conv(d):
    groups, depth = d.one_of(1, 1, 2), d.int(1, 3)
    filters = d.floats((groups * d.int(1, 3), d.int(1, 3), d.int(1, 3), depth))
    operands = [
        d.image(groups * depth),
        Filters(filters, d.one_of(0, 0, None) if groups == 1 else 0),
    ]
    return Case([*operands, Bias(d.floats(len(filters)))], d.window(dilated=True))


@case("DEPTHWISE_CONV_2D", "int8 uint8 int16 int4 dynamic")
def _depthwise(d):
    channels, multiplier = d.int(2, 4), d.int(1, 2)
    filters = Filters(d.floats((1, d.int(1, 3), d.int(1, 3), channels * multiplier)), 3)
    options = d.window(dilated=True) | {"depth_multiplier": multiplier}
    return Case([d.image(channels), filters, Bias(d.floats(channels * multiplier))], options)


@case("CONV_3D")
def _conv_3d(d):
    filters = d.floats((d.int(1, 2), d.int(1, 3), d.int(1, 3), 2, 3))
    return Case([d.data((1, 4, 6, 7, 2)), filters, d.floats(3)], d.window("dhw", dilated=True))


def _transposed(d, axes):
    """The result's sizes, the input's, the kernel's, and the options."""
    options, lengths = d.window(axes), [d.int(4, 9) for _ in axes]
    kernel = [d.int(1, 4) for _ in axes]
    spans = [1] * len(axes) if options["padding"] == "SAME" else kernel
    strides = [options[f"stride_{axis}"] for axis in axes]
    return lengths, [(n - k) // s + 1 for n, k, s in zip(lengths, spans, strides)], kernel, options


@case("TRANSPOSE_CONV", "int8 int16 dynamic")
def _transpose_conv(d):
    lengths, sizes, kernel, options = _transposed(d, "hw")
    operands = [i32([2, *lengths, 3]), Filters(d.floats((3, *kernel, 2))), d.data((2, *sizes, 2))]
    return Case(operands + [Bias(d.floats(3))] * d.flag(), options)


@case("CONV_3D_TRANSPOSE")
def _conv_3d_transpose(d):
    lengths, sizes, kernel, options = _transposed(d, "dhw")
    operands = [i32([1, *lengths, 3]), d.floats((*kernel, 3, 2)), d.data((1, *sizes, 2))]
    return Case(operands + [d.floats(3)] * d.flag(), options)


# Images.


def _pool(d):
    return Case(
        [d.image()], d.window() | {"filter_height": d.int(1, 4), "filter_width": d.int(1, 4)}
    )


case("MAX_POOL_2D AVERAGE_POOL_2D", "int8 uint8 int16 same")(_pool)
case("L2_POOL_2D")(_pool)
case("LOCAL_RESPONSE_NORMALIZATION")(
    lambda d: Case([d.image(6)], {"radius": d.int(0, 3), "bias": 1.5, "alpha": 0.3, "beta": 0.75})
)
case("DEPTH_TO_SPACE", "int8 same")(lambda d: Case([d.image(4 * d.int(1, 3))], {"block_size": 2}))
case("SPACE_TO_DEPTH", "int8 same")(
    lambda d: Case([d.data((2, 6, 12, 2))], {"block_size": d.int(1, 3)})
)


@case("RESIZE_BILINEAR", "int8 same")
def _resize_bilinear(d):
    options = d.one_of(
        {"align_corners": False}, {"align_corners": True}, {"half_pixel_centers": True}
    )
    return Case([d.image(), d.ints(2, 1, 20)], options)


@case("RESIZE_NEAREST_NEIGHBOR", "int8 same")
def _resize_nearest(d):
    options = {"align_corners": d.flag(), "half_pixel_centers": d.flag()}
    return Case([d.image(), d.ints(2, 1, 40)], options)


@case("SPACE_TO_BATCH_ND", "int8 same")
def _space_to_batch(d):
    blocks = d.ints(d.int(1, 2), 1, 3)
    paddings = d.ints((len(blocks), 2), 0, 1)
    return Case([d.data((2, *(3 * blocks - paddings.sum(1)), 2)), blocks, paddings])


@case("BATCH_TO_SPACE_ND", "int8 same")
def _batch_to_space(d):
    blocks = d.ints(d.int(1, 2), 1, 3)
    x = d.data((2 * blocks.prod(), *d.ints(len(blocks), 3, 4), 2))
    return Case([x, blocks, d.ints((len(blocks), 2), 0, 1)])


# Layout.


@case("RESHAPE", "int8 same")
def _reshape(d):
    x = d.data()
    sizes = [*x.array.shape[::-1], 1]
    sizes[d.axis(len(sizes))] = -1
    return Case([x, i32(sizes)]) if d.flag() else Case([x], {"new_shape": sizes})


case("SQUEEZE", "int8 same")(
    lambda d: Case([d.data((1, 3, 1, 2))], {"squeeze_dims": d.one_of([], [0], [-2], [0, 2])})
)
case("EXPAND_DIMS", "int8 same")(lambda d: Case([d.data((2, 3)), i32(d.axis(3))]))
case("TRANSPOSE", "int8 same")(
    lambda d: Case([x := d.data(), i32(d.random.permutation(x.array.ndim))])
)
case("BROADCAST_TO", "int8 same")(
    lambda d: Case([d.data(d.broadcasting(shape := d.shape())), i32(shape)])
)
case("TILE", "int8 same")(lambda d: Case([x := d.data(), d.ints(x.array.ndim, 1, 3)]))
case("FILL")(lambda d: Case([i32(d.shape()), d.data(())]))
case("SHAPE")(lambda d: Case([d.data()], {"out_type": "INT32"}, ("int32",)))
case("RANK")(lambda d: Case([d.data()], results=("int32",)))
case("REVERSE_V2", "int8 same")(lambda d: Case([x := d.data(), i32([d.axis(x.array.ndim)])]))
case("BROADCAST_ARGS")(
    lambda d: Case([Fed(i32([3, 1, 2])), i32(d.one_of([4, 1], [1]))], results=("int32",))
)
case("RANGE")(
    lambda d: Case([Fed(i32(d.int(-3, 3))), i32(d.int(4, 9)), i32(d.int(1, 3))], results=("int32",))
)


def _with_size(shape, axis, size):
    return tuple(size if at == axis % len(shape) else n for at, n in enumerate(shape))


@case("CONCATENATION", "int8 same")
def _concatenation(d):
    axis = d.axis(len(shape := d.shape()))
    parts = [d.data(_with_size(shape, axis, d.int(1, 3))) for _ in range(d.int(1, 3))]
    return Case(parts, {"axis": axis})


@case("PACK", "int8 same")
def _pack(d):
    shape, count = d.shape(0, 3), d.int(1, 3)
    options = {"values_count": count, "axis": d.axis(len(shape) + 1)}
    return Case([d.data(shape) for _ in range(count)], options)


@case("UNPACK", "int8 same")
def _unpack(d):
    axis = d.axis(len(shape := d.shape()))
    return Case([d.data(shape)], {"num": shape[axis], "axis": axis}, ("float32",) * shape[axis])


@case("SPLIT", "int8 same")
def _split(d):
    axis, count = d.axis(len(shape := d.shape())), d.int(1, 3)
    x = d.data(_with_size(shape, axis, 6))
    return Case([i32(axis), x], {"num_splits": count}, ("float32",) * count)


@case("SPLIT_V", "int8 same")
def _split_v(d):
    axis = d.axis(len(shape := d.shape()))
    operands = [d.data(_with_size(shape, axis, 6)), i32([1, d.one_of(3, -1), 2]), i32(axis)]
    return Case(operands, {"num_splits": 3}, ("float32",) * 3)


@case("SLICE", "int8 same")
def _slice(d):
    shape = d.shape()
    begin = [d.int(0, size - 1) for size in shape]
    sizes = [d.one_of(-1, d.int(1, size - at)) for size, at in zip(shape, begin)]
    return Case([d.data(shape), i32(begin), i32(sizes)])


@case("STRIDED_SLICE", "int8 same")
def _strided_slice(d):
    count = d.int(1, 3)
    kinds = [d.one_of("", "", "", "shrink_axis", "new_axis") for _ in range(count)]
    if d.flag():
        kinds[d.axis(count)] = "ellipsis"
    options = {
        f"{name}_mask": sum(1 << at for at, kind in enumerate(kinds) if kind == name)
        for name in ("shrink_axis", "new_axis", "ellipsis")
    }
    plain = sum(1 << at for at, kind in enumerate(kinds) if not kind)
    options |= {"begin_mask": d.int(0, 7) & plain, "end_mask": d.int(0, 7) & plain}
    strides = i32([1 if kind else d.one_of(1, 2, -1, -2) for kind in kinds])
    begin = np.where(strides > 0, d.ints(count, 0, 1), d.ints(count, -2, -1))
    end = np.where(strides > 0, d.ints(count, 2, 7), d.ints(count, -7, -4))
    return Case([d.data((4, 5, 4)), begin, end, strides], options)


@case("DYNAMIC_UPDATE_SLICE")
def _update_slice(d):
    shape = d.shape()
    part = [d.int(1, size) for size in shape]
    return Case([d.data(shape), d.data(part), Fed(d.ints(len(shape), -1, 4))])


case("PAD", "int8 uint8 same")(lambda d: Case([x := d.data(), d.ints((x.array.ndim, 2), 0, 2)]))
case("PADV2", "int8 same")(
    lambda d: Case([x := d.data(), d.ints((x.array.ndim, 2), 0, 2), d.data((1,))])
)
case("MIRROR_PAD", "int8 same")(
    lambda d: Case(
        [d.data((3, 4)), d.ints((2, 2), 0, 2)], {"mode": d.one_of("REFLECT", "SYMMETRIC")}
    )
)


# Indices.


@case("GATHER", "int8 same")
def _gather(d):
    axis = d.int(0, len(shape := d.shape()) - 1)
    batch = d.int(0, axis)
    indices = d.ints((*shape[:batch], *d.shape(0, 2)), 0, shape[axis] - 1)
    options = {"axis": axis - d.one_of(0, len(shape)), "batch_dims": batch}
    return Case([d.data(shape), Fed(indices)], options)


case("GATHER_ND", "int8 same")(
    lambda d: Case([d.data((3, 4, 5)), Fed(d.ints((*d.shape(0, 2), d.int(1, 3)), 0, 2))])
)
case("EMBEDDING_LOOKUP", "dynamic dynamic4")(
    lambda d: Case([Fed(d.ints(d.int(1, 5), 0, 6)), Filters(d.floats((7, 4)), d.one_of(0, None))])
)
case("SCATTER_ND")(lambda d: Case([Fed(d.ints((5, 2), 0, 2)), d.data((5, 2)), i32([3, 4, 2])]))
case("WHERE")(lambda d: Case([d.bools((4, *d.shape(0, 2)))], results=("int64",)))


@case("ONE_HOT")
def _one_hot(d):
    indices = Fed(d.ints(shape := d.shape(1, 3), -1, 4))
    return Case([indices, i32(4), d.floats(()), d.floats(())], {"axis": d.int(-1, len(shape))})


# Along axes.


def _reduced(d, draw, result="float32"):
    shape = d.shape()
    axes = i32([d.axis(len(shape)) for _ in range(d.int(1, 3))])
    return Case([draw(shape), axes], {"keep_dims": d.flag()}, (result,))


case("SUM MEAN", "int8")(lambda d: _reduced(d, d.data))
case("REDUCE_MAX REDUCE_MIN", "int8 same")(lambda d: _reduced(d, d.data))
case("REDUCE_PROD")(lambda d: _reduced(d, d.positive))
case("REDUCE_ANY REDUCE_ALL")(lambda d: _reduced(d, d.bools, "bool"))
case("SOFTMAX", "int8 uint8")(lambda d: Case([d.data()], {"beta": d.one_of(1.0, 0.5)}))
case("LOG_SOFTMAX L2_NORMALIZATION", "int8")(lambda d: Case([d.data()]))
case("TOPK_V2")(lambda d: Case([d.data((2, 6)), i32(d.int(1, 6))], results=("float32", "int32")))


@case("ARG_MAX ARG_MIN", "int8")
def _position(d):
    x, dtype = d.data(), d.one_of("int32", "int64")
    return Case([x, i32(d.axis(x.array.ndim))], {"output_type": dtype.upper()}, (dtype,))


@case("CUMSUM")
def _cumsum(d):
    x = d.data()
    return Case([x, i32(d.axis(x.array.ndim))], {"exclusive": d.flag(), "reverse": d.flag()})


# Signals, and StableHLO.

case("RFFT2D")(
    lambda d: Case(
        [d.data((2, 3, 6)), i32([d.one_of(1, 4), d.one_of(4, 8)])], results=("complex64",)
    )
)
case("REAL IMAG COMPLEX_ABS")(lambda d: Case([Fed(d.floats((3, 4)).view(np.complex64))]))


@case("STABLEHLO_REDUCE_WINDOW")
def _reduce_window(d):
    options = {
        f"window_{key}": d.ints(2, 1, 2).tolist() for key in ("dimensions", "strides", "dilations")
    }
    options |= {
        "base_dilations": [1, 1],
        "padding": d.ints(4, -1, 2).tolist(),
        "body_subgraph_index": 1,
    }
    return Case(
        [d.data((6, 7)), d.floats(())], options, computation=d.one_of("ADD", "MAXIMUM", "MINIMUM")
    )


@case("STABLEHLO_PAD")
def _hlo_pad(d):
    options = {
        key: d.ints(2, 0, 2).tolist()
        for key in ("edge_padding_low", "edge_padding_high", "interior_padding")
    }
    return Case([d.data((3, 4)), d.floats(())], options)


@case("STABLEHLO_GATHER")
def _hlo_gather(d):
    options = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0, 1]}
    options |= {"index_vector_dim": 1, "slice_sizes": [1, d.int(1, 3)]}
    return Case(
        [d.data((4, 5)), Fed(d.ints((3, 2), 0, 2))], options, shape=(3, options["slice_sizes"][1])
    )


@case("STABLEHLO_SCATTER")
def _hlo_scatter(d):
    options = {"update_window_dims": [1], "inserted_window_dims": [0], "index_vector_dim": 1}
    options |= {"scatter_dims_to_operand_dims": [0], "update_computation_subgraph_index": 1}
    operands = [d.data((4, 5)), Fed(d.ints((3, 1), 0, 3)), d.data((3, 5))]
    return Case(operands, options, computation=d.one_of("", "STABLEHLO_ADD", "STABLEHLO_MAXIMUM"))


# Writing a case.

# The ops whose kernels prescribe the result's scale and, in int8, its zero point.
_PRESCRIBED = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (16 / 256, 127),
}


def _fitted(arrays, dtype):
    """A scale and a zero point that span the arrays. int16 is symmetric."""
    low, high = min(0, *[x.min() for x in arrays]), max(0.01, *[x.max() for x in arrays])
    if dtype == "int16":
        return np.float32(max(high, -low) / 32767), 0
    scale = np.float32((high - low) / 255)
    return scale, round(float(np.iinfo(dtype).min - low / scale))


def _codes(array, scale, zero_point, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.clip(np.rint(array / scale) + zero_point, limits.min, limits.max)).astype(
        dtype
    )


def _add_filters(net, filters, form):
    """The tensor's number, and its scales."""
    array, axis = filters.array, filters.axis
    if form == "uint8":
        scale, zero_point = _fitted([array], form)
        return net.weight(_codes(array, scale, zero_point, form), None, scale, zero_point), scale
    dtype = ml_dtypes.int4 if form.endswith("4") else np.int8
    others = None if axis is None else tuple(at for at in range(array.ndim) if at != axis)
    scales = np.abs(array).max(others, keepdims=True) / ml_dtypes.iinfo(dtype).max
    return net.weight(_codes(array, scales, 0, dtype), None, scales, axis=axis or 0), scales.ravel()


def write_case(path, op, case, form="float"):
    """Returns the inputs, as codes where they are quantised."""
    dtype = {"int4": "int8"}.get(form, form) if "int" in form else None
    fed = [x.array for x in case.operands if isinstance(x, Fed) and x.array.dtype == np.float32]
    shared = dtype and "same" in FORMS[op] and _fitted(fed, dtype)
    net, inputs, operands, product_scale = Subgraph(), {}, [], 1
    for at, operand in enumerate(case.operands):
        if isinstance(operand, Fed):
            array, how = operand.array, ()
            if dtype and array.dtype == np.float32:
                how = shared or _fitted([array], dtype)
                array, product_scale = _codes(array, *how, dtype), product_scale * how[0]
            inputs[f"x{at}"] = array
            operand = net.input(f"x{at}", array.shape, array.dtype, *how)
        elif isinstance(operand, Filters) and form != "float":
            operand, scales = _add_filters(net, operand, form)
            product_scale = product_scale * scales
        elif isinstance(operand, Bias) and dtype:
            wide = "int64" if dtype == "int16" else "int32"
            operand = net.weight(_codes(operand.array, product_scale, 0, wide), None, product_scale)
        operands.append(getattr(operand, "array", operand))
    outputs = [Out(f"y{at}", case.shape, kind) for at, kind in enumerate(case.results)]
    for y in outputs if dtype else ():
        if y.dtype == "float32":
            y.dtype = dtype
            y.scale, y.zero_point = shared or _result_scale(path, op, case, dtype)
    net.returning(*net.op(op, operands, outputs, **case.options))
    write_tflite(path, net, *[] if case.computation is None else [_combining(case.computation)])
    return inputs


def _combining(op):
    net = Subgraph("computation")
    old, new = net.input("old", ()), net.input("new", ())
    return net.returning(net.op(op, [old, new], Out("result")) if op else new)


def _result_scale(path, op, case, dtype):
    """A little too narrow for the float result, so that some values saturate."""
    if op in _PRESCRIBED:
        scale, zero_point = _PRESCRIBED[op]
        return scale, zero_point + 128 * (dtype == "uint8")
    if op == "QUANTIZE":
        return _fitted([case.operands[0].array * 0.7], dtype)
    return _fitted([0.9 * run_on_litert(path, write_case(path, op, case))["y0"]], dtype)
