"""Seeded random ONNX graphs with mixed dtypes, empty tensors and nested bodies.

All values are small whole numbers, which every dtype holds exactly, so no rounding can tip a
comparison or a cast. A result that is not whole, or whose shape depends on data, is only an output.
"""

import math
import random
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

DTYPES = ("float32", "float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool")
OPSETS = (13, 17, 18, 21, 23)
DEEPEST = 3
LARGEST = 150


class Value(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...] | None
    data: np.ndarray | None = None  # Of a constant.


class Rejected(Exception):
    """The node that was drawn is not valid, or onnxruntime has no kernel for its dtypes."""


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def info(value):
    return helper.make_tensor_value_info(value.name, code(value.dtype), value.shape)


def untyped(value):
    return onnx.ValueInfoProto(name=value.name)


def model_with(graph, opset):
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


@cache
def has_kernel(serialised_model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        onnxruntime.InferenceSession(serialised_model, options)
    except Exception:
        return False
    return True


class Builder:
    """Builds one graph or body. `pool` has the values that its nodes may read."""

    def __init__(self, rng, opset, names, pool=(), depth=0):
        self.rng, self.opset, self.names, self.depth = rng, opset, names, depth
        self.pool, self.nodes, self.weights, self.made = list(pool), [], [], []

    def fresh(self, dtype, shape, data=None):
        return Value(f"v{next(self.names)}", dtype, shape, data)

    def one_of(self, words):
        return self.rng.choice(words.split())

    def any_shape(self):
        return tuple(self.rng.choices((0, 1, 2, 3), (1, 3, 4, 4), k=self.rng.randint(0, 3)))

    def array(self, dtype, shape, low=-3, high=3):
        low = max(low, 0) if dtype in ("uint8", "bool") else low
        numbers = [self.rng.randint(low, high) for _ in range(math.prod(shape))]
        return np.array(numbers).reshape(shape).astype(dtype)

    def constant(self, data, dtype="int64"):
        value = self.fresh(dtype, np.shape(data), np.array(data, dtype))
        self.weights.append(numpy_helper.from_array(value.data, value.name))
        return value

    def like(self, dtype, shape):
        """A value of this type: mostly one that is there already."""
        found = [value for value in self.pool if (value.dtype, value.shape) == (dtype, shape)]
        if found and self.rng.random() < 0.8:
            return self.rng.choice(found)
        return self.constant(self.array(dtype, shape), dtype)

    def broadcasting_with(self, x, dtype=None):
        tail = x.shape[self.rng.randint(0, len(x.shape)) :]
        return self.like(dtype or x.dtype, tuple(self.rng.choice((n, n, 1)) for n in tail))

    def axis(self, x):
        if not x.shape:
            raise Rejected
        return self.rng.randrange(-len(x.shape), len(x.shape))

    def indices(self, size, shape):
        if not size and math.prod(shape):
            raise Rejected
        return self.constant(self.array("int64", shape, -size, size - 1))

    def add(self, op, *inputs, outputs=1, **attrs):
        """Adds a node, and gives its results with the types that onnx infers for them."""
        given = [f"in{at}" for at in range(len(inputs))]
        alone = helper.make_node(op, given, [f"out{at}" for at in range(outputs)], **attrs)
        infos = [info(value._replace(name=name)) for name, value in zip(given, inputs)]
        data = {name: value.data for name, value in zip(given, inputs) if value.data is not None}
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(op, self.opset),
                alone,
                {item.name: item.type for item in infos},
                {name: numpy_helper.from_array(array) for name, array in data.items()},
                opset_imports=[helper.make_opsetid("", self.opset)],
            )
        except Exception:
            raise Rejected from None
        for item in infos:
            item.type.tensor_type.ClearField("shape")
        open_outputs = [onnx.ValueInfoProto(name=name) for name in alone.output]
        probe = model_with(helper.make_graph([alone], "probe", infos, open_outputs), self.opset)
        if not has_kernel(probe.SerializeToString()):
            raise Rejected
        results = [self._result(types[name].tensor_type) for name in alone.output]
        self.emit(op, inputs, results, **attrs)
        return results if outputs > 1 else results[0]

    def _result(self, tensor):
        is_fixed = tensor.HasField("shape") and all(
            n.HasField("dim_value") for n in tensor.shape.dim
        )
        shape = tuple(n.dim_value for n in tensor.shape.dim) if is_fixed else None
        return self.fresh(helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, shape)

    def emit(self, op, inputs, results, **attrs):
        names = [[value.name if value else "" for value in side] for side in (inputs, results)]
        self.nodes.append(helper.make_node(op, *names, **attrs))
        self.made += results

    def small(self, x):
        """Brings a sum or a product back to numbers that every dtype holds."""
        low = 0 if x.dtype == "uint8" else -3
        return self.add("Clip", x, self.constant(low, x.dtype), self.constant(3, x.dtype))

    def grow(self, steps):
        for _ in range(steps):
            move = self.rng.choice(MOVES + (BODIES if self.depth < DEEPEST else ()))
            try:
                results = move(self, self.rng.choice(self.pool[-8:]))
            except Rejected:
                continue
            for value in results if isinstance(results, list) else [results]:
                if value and value.shape is not None and math.prod(value.shape) <= LARGEST:
                    self.pool.append(value)

    def body(self, inputs, wanted, *, scans=0, typed=False):
        """A body that gives values of the wanted types, then `scans` others. Also gives those."""
        inner = Builder(self.rng, self.opset, self.names, self.pool + inputs, self.depth + 1)
        inner.grow(self.rng.randint(1, 4))
        rows = [self.rng.choice(inner.pool[-4:]) for _ in range(scans)]
        outputs = []
        for value in [inner.like(value.dtype, value.shape) for value in wanted] + rows:
            outputs.append(self.fresh(value.dtype, value.shape))
            inner.emit("Identity", [value], outputs[-1:])
        declare = info if typed or self.rng.random() < 0.5 else untyped
        sides = [info(value) for value in inputs], [declare(value) for value in outputs]
        return helper.make_graph(inner.nodes, "body", *sides, inner.weights), rows


def unary(b, x):
    return b.add(b.one_of("Abs Neg Sign Relu Not Floor Round Identity IsNaN"), x)


def inexact(b, x):
    b.add(b.one_of("Exp Log Sqrt Tanh Sigmoid Erf Reciprocal Softmax LogSoftmax"), x)


def binary(b, x):
    op = b.one_of("Max Min Equal Less GreaterOrEqual And Or Xor")
    return b.add(op, x, b.broadcasting_with(x))


def arithmetic(b, x):
    return b.small(b.add(b.one_of("Add Sub Mul Sum"), b.broadcasting_with(x), x))


def divide(b, x):
    divisor = b.constant(b.rng.choice((2, 3) if x.dtype == "uint8" else (2, -2, 3)), x.dtype)
    if b.rng.random() < 0.5:
        return b.add("Mod", x, divisor, fmod=int("float" in x.dtype or b.rng.random() < 0.5))
    quotient = b.add("Div", x, divisor)
    return None if "float" in x.dtype else quotient


def cast(b, x):
    dtype = b.rng.choice(DTYPES)
    is_undefined = dtype == "uint8" and x.dtype not in ("uint8", "bool")  # If it is negative.
    return b.add("Cast", b.add("Abs", x) if is_undefined else x, to=code(dtype))


def where(b, x):
    return b.add("Where", b.broadcasting_with(x, "bool"), x, b.broadcasting_with(x))


def reduce(b, x):
    op = b.one_of("ReduceSum ReduceMax ReduceMin ReduceL1 ReduceSumSquare")
    axes, keepdims = [b.axis(x)], b.rng.randint(0, 1)
    if x.dtype == "bool" and 0 in x.shape:
        raise Rejected  # onnxruntime refuses it.
    if op == "ReduceSum" or b.opset >= 18:
        return b.small(b.add(op, x, b.constant(axes), keepdims=keepdims))
    return b.small(b.add(op, x, axes=axes, keepdims=keepdims))


def order(b, x):
    axis = b.axis(x)
    if not x.shape[axis]:
        raise Rejected
    if b.rng.random() < 0.5:
        flags = {"keepdims": b.rng.randint(0, 1), "select_last_index": b.rng.randint(0, 1)}
        return b.add(b.rng.choice(("ArgMax", "ArgMin")), x, axis=axis, **flags)
    k = b.constant([b.rng.randint(0, x.shape[axis])])
    return b.add("TopK", x, k, axis=axis, largest=b.rng.randint(0, 1), outputs=2)


def cumsum(b, x):
    flags = {"exclusive": b.rng.randint(0, 1), "reverse": b.rng.randint(0, 1)}
    return b.small(b.add("CumSum", x, b.constant(b.axis(x)), **flags))


def matmul(b, x):
    columns = b.rng.choice(((), (0,), (1,), (2,)))
    return b.small(b.add("MatMul", x, b.like(x.dtype, (*x.shape[-1:], *columns))))


def rearrange(b, x):
    rank = len(x.shape)
    match b.rng.randrange(6):
        case 0 if rank:
            return b.add("Transpose", x, perm=b.rng.sample(range(rank), rank))
        case 1:
            return b.add("Flatten", x, axis=b.rng.randint(0, rank))
        case 2:
            return b.add("Unsqueeze", x, b.constant([b.rng.randint(-rank - 1, rank)]))
        case 3:
            return b.add("Squeeze", x)
        case 4:
            return b.add("Reshape", x, b.constant([-1]))
    return b.add("Trilu", x, b.constant(b.rng.randint(-2, 2)), upper=b.rng.randint(0, 1))


def repeat(b, x):
    if b.rng.random() < 0.5:
        return b.add("Tile", x, b.constant(b.array("int64", (len(x.shape),), 0, 2)))
    sizes = [b.rng.randint(0, 3) if size == 1 else size for size in (1, *x.shape)]
    return b.add("Expand", x, b.constant(sizes))


def cut(b, x):
    axis = b.axis(x)
    if b.rng.random() < 0.3:
        first = b.rng.randint(0, x.shape[axis])
        return b.add("Split", x, b.constant([first, x.shape[axis] - first]), axis=axis, outputs=2)
    bounds = b.rng.randint(-4, 4), b.rng.randint(-4, 4), axis, b.rng.choice((1, 1, 2, -1, -2))
    return b.add("Slice", x, *[b.constant([bound]) for bound in bounds])


def join(b, x):
    axis, shape = b.axis(x), list(x.shape)
    if b.rng.random() < 0.3:
        return b.add("Pad", x, b.constant(b.array("int64", (2 * len(shape),), 0, 1)))
    shape[axis] = b.rng.choice((0, 1, shape[axis]))
    return b.add("Concat", b.like(x.dtype, tuple(shape)), x, axis=axis)


def look_up(b, x):
    axis = b.axis(x)
    if b.rng.random() < 0.5:
        return b.add("Gather", x, b.indices(x.shape[axis], b.any_shape()[:2]), axis=axis)
    return b.add("GatherElements", x, b.indices(x.shape[axis], x.shape), axis=axis)


def measure(b, x):
    match b.rng.randrange(4):
        case 0 if x.shape:
            b.add("NonZero", x)
        case 1:
            b.add("Unique", x, outputs=4)
        case 2:
            b.add("ConstantOfShape", b.add("Shape", x))
        case _:
            return b.small(b.add("Size", x))
    return None


def branch(b, x):
    bodies = {f"{side}_branch": b.body([], [x])[0] for side in ("then", "else")}
    result = b.fresh(x.dtype, x.shape)
    b.emit("If", [b.like("bool", ())], [result], **bodies)
    return result


def loop(b, x):
    inputs = [b.fresh("int64", ()), b.fresh("bool", ()), b.fresh(x.dtype, x.shape)]
    body, (row,) = b.body(inputs, inputs[1:], scans=1)
    carried, rows = b.fresh(x.dtype, x.shape), b.fresh(row.dtype, None)
    condition = b.like("bool", ())
    b.emit("Loop", [b.constant(b.rng.randint(0, 3)), condition, x], [carried, rows], body=body)
    return carried


def scan(b, x):
    axis, state = b.axis(x) % len(x.shape), b.rng.choice(b.pool)
    if 0 in x.shape:
        raise Rejected  # onnxruntime fails or crashes on a scan of an empty tensor.
    item = b.fresh(x.dtype, x.shape[:axis] + x.shape[axis + 1 :])
    body, (row,) = b.body([b.fresh(state.dtype, state.shape), item], [state], scans=1, typed=True)
    results = [b.fresh(state.dtype, state.shape), b.fresh(row.dtype, (x.shape[axis], *row.shape))]
    attrs = {"scan_input_axes": [axis], "scan_input_directions": [b.rng.randint(0, 1)]}
    b.emit("Scan", [state, x], results, body=body, num_scan_inputs=1, **attrs)
    return results


MOVES = (
    *(unary, inexact, binary, arithmetic, arithmetic, divide, cast, cast, where, reduce, order),
    *(cumsum, matmul, rearrange, rearrange, repeat, cut, join, look_up, measure),
)
BODIES = (branch, loop, scan)


def random_model(seed):
    """A model that gives the result of every node of its main graph, and inputs for it."""
    rng = random.Random(seed)
    builder = Builder(rng, rng.choice(OPSETS), count())
    inputs = [builder.fresh(rng.choice(DTYPES), builder.any_shape()) for _ in range(3)]
    builder.pool += inputs
    while len(builder.nodes) < 12:
        builder.grow(4)
    outputs = [untyped(value) for value in builder.made]
    graph = helper.make_graph(builder.nodes, "g", list(map(info, inputs)), outputs, builder.weights)
    feeds = {value.name: builder.array(value.dtype, value.shape) for value in inputs}
    return model_with(graph, builder.opset), feeds
