"""Generated nodes for the ops that move elements: shapes, slices, indices and sequences."""

import math

import numpy as np

from support.op_comparison import Call, Table

TABLE = Table()


def data(draw, shape=None):
    """Distinct elements, so that a misplaced one shows."""
    shape = draw.shape() if shape is None else tuple(shape)
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


def vector(numbers):
    return None if numbers is None else np.array(numbers, np.int64)


def resized(shape, axis, size):
    changed = list(shape)
    changed[axis] = size
    return tuple(changed)


def moved(draw, since, x, *, attrs=(), **lists):
    """A call of an op whose integer lists were attributes before the opset `since`."""
    if draw.opset < since:
        return Call(x, **lists, **dict(attrs))
    return Call(x, *map(vector, lists.values()), **dict(attrs))


def indices_into(draw, shape, size):
    return draw.ints(shape, -size if draw.opset >= 11 else 0, size - 1)


@TABLE.add("Identity", "Size")
def _(draw):
    return Call(data(draw, draw.shape(0, min_size=0)))


@TABLE.add("Optional", "OptionalHasElement", "OptionalGetElement")
def _(draw):
    x = data(draw)
    # onnxruntime lacks opset 28, and before 18 takes only an input declared as optional.
    by_onnxruntime = draw.opset == (15 if draw.op == "Optional" else 18)
    return Call(x, formula=None if by_onnxruntime else [np.array(True) if "Has" in draw.op else x])


@TABLE.add("Shape")
def _(draw):
    start, end = (draw.maybe(draw.integer(-5, 5), since=15) for _ in range(2))
    return Call(data(draw, draw.shape(0)), start=start, end=end)


@TABLE.add("Reshape")
def _(draw):
    x = data(draw)
    shape = [*draw.rng.permutation(x.shape).tolist(), 1]
    allowzero = draw.flag(since=14)
    if shape[0] == x.shape[0] and not allowzero:
        shape[0] = 0
    return Call(x, vector(resized(shape, draw.axis(len(shape)), -1)), allowzero=allowzero)


@TABLE.add("Flatten")
def _(draw):
    x = data(draw)
    return Call(x, axis=draw.choice(None, x.ndim, draw.axis(x.ndim), draw.axis(x.ndim)))


@TABLE.add("Squeeze")
def _(draw):
    shape = draw.shape(max_size=2)
    axes = draw.axes(len(shape))
    for axis in axes:
        shape = resized(shape, axis, 1)
    return moved(draw, 13, data(draw, shape), axes=draw.maybe(axes))


@TABLE.add("Unsqueeze")
def _(draw):
    rank = draw.integer(1, 5)
    axes = draw.axes(rank)
    return moved(draw, 13, data(draw, draw.shape(rank - len(axes), rank - len(axes))), axes=axes)


@TABLE.add("Transpose")
def _(draw):
    x = data(draw)
    return Call(x, perm=draw.maybe(draw.rng.permutation(x.ndim).tolist()))


@TABLE.add("Expand")
def _(draw):
    shape = draw.shape()
    own, asked = ([draw.choice(size, 1) for size in shape[draw.integer(0, 1) :]] for _ in range(2))
    return Call(data(draw, own), vector(asked))


@TABLE.add("Tile")
def _(draw):
    x = data(draw)
    return Call(x, draw.ints(x.ndim, draw.choice(0, 1, 1), 3))


@TABLE.add("DepthToSpace", "SpaceToDepth")
def _(draw):
    block, (batch, depth, rows, columns) = draw.integer(1, 3), draw.shape(4, 4, max_size=3)
    if draw.op == "DepthToSpace":
        shape, since = (batch, depth * block**2, rows, columns), 11
    else:
        shape, since = (batch, depth, rows * block, columns * block), 28
    return Call(
        data(draw, shape), blocksize=block, mode=draw.maybe(draw.choice("DCR", "CRD"), since)
    )


@TABLE.add("Concat", "ConcatFromSequence")
def _(draw):
    shape = draw.shape()
    axis, count = draw.axis(len(shape)), draw.integer(1, 3)
    parts = [draw.floats(resized(shape, axis, draw.integer(0, 3))) for _ in range(count)]
    if draw.op == "Concat":
        return Call(*parts, axis=axis)
    if draw.flag():
        return Call([draw.floats(shape) for _ in parts], axis=draw.axis(len(shape) + 1), new_axis=1)
    return Call(parts, axis=axis)


@TABLE.add("Split", examples=20)
def _(draw):
    shape, sizes = draw.shape(), list(draw.shape(min_size=0))
    attrs = {"axis": draw.axis(len(shape)), "outputs": len(sizes)}
    if draw.flag():
        length = sum(sizes)
    elif draw.opset < 18:
        length, sizes = 2 * len(sizes), None
    else:
        length, attrs["num_outputs"], sizes = 4 * len(sizes) - draw.integer(0, 1), len(sizes), None
    return moved(
        draw, 13, data(draw, resized(shape, attrs["axis"], length)), split=sizes, attrs=attrs
    )


@TABLE.add("Slice", examples=60)
def _(draw):
    x = data(draw, draw.shape(max_rank=3, max_size=6))
    axes = draw.maybe(draw.axes(x.ndim))
    count = len(axes or x.shape)
    bounds = (*range(-7, 8), *[-(2**63), 2**63 - 1, 2**31 - 1] * 2)
    starts, ends = ([draw.choice(*bounds) for _ in range(count)] for _ in range(2))
    steps = draw.maybe([draw.choice(-3, -2, -1, 1, 2) for _ in range(count)], since=10)
    return moved(draw, 10, x, starts=starts, ends=ends, axes=axes, steps=steps)


@TABLE.add("Pad", examples=30)
def _(draw):
    x = data(draw, draw.shape(max_rank=3, min_size=5, max_size=6))
    mode = draw.choice(None, "constant", "reflect", "edge", draw.maybe("wrap", since=19))
    axes = draw.maybe(draw.axes(x.ndim), since=18)
    pads = draw.ints(2 * len(axes or x.shape), -1, 3)
    if draw.opset < 11:
        return Call(x, pads=pads.tolist(), mode=mode, value=draw.maybe(0.5))
    return Call(x, pads, draw.maybe(np.float32(0.5)), vector(axes), mode=mode)


@TABLE.add("Trilu")
def _(draw):
    diagonal = draw.maybe(np.int64(draw.integer(-5, 5)))
    return Call(data(draw, draw.shape(2)), diagonal, upper=draw.flag())


@TABLE.add("Gather")
def _(draw):
    x = data(draw)
    axis = draw.axis(x.ndim)
    indices = indices_into(draw, draw.shape(0, 2, min_size=0), x.shape[axis])
    return Call(x, indices.astype(draw.choice(np.int32, np.int64)), axis=axis)


@TABLE.add("GatherElements")
def _(draw):
    x = data(draw)
    axis = draw.axis(x.ndim)
    shape = resized([draw.integer(1, size) for size in x.shape], axis, draw.integer(1, 5))
    return Call(x, indices_into(draw, shape, x.shape[axis]), axis=axis)


def index_rows(draw, shape, sizes):
    return np.stack([indices_into(draw, shape, size) for size in sizes], axis=-1)


@TABLE.add("GatherND", examples=20)
def _(draw):
    x = data(draw)
    batch = draw.integer(0, x.ndim - 1) if draw.opset >= 12 else 0
    sizes = x.shape[batch : draw.integer(batch + 1, x.ndim)]
    return Call(
        x, index_rows(draw, x.shape[:batch] + draw.shape(0, 2), sizes), batch_dims=batch or None
    )


def reduction(draw):
    known = {"none": 16, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    return draw.choice(None, *(name for name, since in known.items() if draw.opset >= since))


@TABLE.add("Scatter", "ScatterElements", examples=30)
def _(draw):
    x = data(draw).astype(draw.choice(np.float32, np.int32))
    axis, shape = draw.axis(x.ndim), [draw.integer(1, size) for size in x.shape]
    indices, updates = indices_into(draw, shape, x.shape[axis]), draw.ints(shape, -9, 9, x.dtype)
    return Call(x, indices, updates, axis=axis, reduction=reduction(draw))


@TABLE.add("ScatterND", examples=30)
def _(draw):
    x = data(draw).astype(draw.choice(np.float32, np.int64))
    depth, rows = draw.integer(1, x.ndim), draw.shape(0, 2, max_size=3)
    updates = draw.ints(rows + x.shape[depth:], -9, 9, x.dtype)
    return Call(x, index_rows(draw, rows, x.shape[:depth]), updates, reduction=reduction(draw))


@TABLE.add("TensorScatter")
def _(draw):
    cache, mode = data(draw, draw.shape(3)), draw.choice(None, "linear", "circular")
    axis = draw.integer(1, cache.ndim - 1)
    length = draw.integer(1, cache.shape[axis])
    starts = draw.ints(len(cache), 0, 9 if mode == "circular" else cache.shape[axis] - length)
    update = draw.floats(resized(cache.shape, axis, length))
    return Call(cache, update, draw.maybe(starts), axis=axis, mode=mode)


@TABLE.add("NonZero")
def _(draw):
    return Call(draw.ints(draw.shape(), 0, 1).astype(draw.choice(bool, np.float32, np.int64)))


@TABLE.add("Compress")
def _(draw):
    x = data(draw)
    axis = draw.maybe(draw.axis(x.ndim))
    length = draw.integer(1, x.size if axis is None else x.shape[axis])
    return Call(x, draw.ints(length, 0, 1, bool), axis=axis)


@TABLE.add("ReverseSequence")
def _(draw):
    x, batch = data(draw, draw.shape(2)), draw.integer(0, 1)
    lengths = draw.ints(x.shape[batch], 1, x.shape[1 - batch])
    return Call(x, lengths, batch_axis=batch, time_axis=1 - batch)


@TABLE.add("SequenceEmpty", "SequenceConstruct", "SequenceLength")
@TABLE.add("SequenceAt", "SequenceInsert", "SequenceErase")
def _(draw):
    items = [draw.floats(draw.shape(2, 2)) for _ in range(draw.integer(1, 4))]
    position = np.int64(draw.axis(len(items)))
    inputs = {
        "SequenceEmpty": [],
        "SequenceConstruct": items,
        "SequenceLength": [items],
        "SequenceAt": [items, position],
        "SequenceInsert": [items, data(draw), draw.choice(None, position, np.int32(len(items)))],
        "SequenceErase": [items, draw.maybe(position)],
    }
    return Call(*inputs[draw.op])


@TABLE.add("SplitToSequence")
def _(draw):
    x = data(draw, draw.shape(min_size=2, max_size=5))
    axis = draw.axis(x.ndim)
    split = draw.choice(None, np.int64(2), vector([1, x.shape[axis] - 1]))
    return Call(x, split, axis=axis, keepdims=draw.flag() if split is None else None)


# No two runtimes draw the same numbers. These rows leave nothing to chance, and
# test_random_ops.py checks the distributions.


@TABLE.add("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", reference=[22])
def _(draw):
    attrs = {"mean": 2.0, "scale": 1e-9} if "Normal" in draw.op else {"low": 2.0, "high": 2.000001}
    attrs |= {"dtype": draw.choice(None, 1, 11), "seed": draw.maybe(3.0)}
    return Call(data(draw), **attrs) if "Like" in draw.op else Call(shape=draw.shape(), **attrs)


@TABLE.add("Bernoulli")
def _(draw):
    chance, as_bool = draw.ints(draw.shape(), 0, 1, np.float32), draw.flag()
    # onnxruntime runs the schema's function body, which has the comparison the wrong way round.
    return Call(chance, dtype=9 if as_bool else None, formula=[chance == 1 if as_bool else chance])


@TABLE.add("Multinomial")
def _(draw):
    classes, count = draw.ints(3, 0, 4, np.int32), draw.integer(1, 4)
    # onnxruntime lacks opset 22.
    formula = [classes[:, None].repeat(count, 1)] if draw.opset >= 22 else None
    return Call(np.eye(5, dtype=np.float32)[classes] * 100, sample_size=count, formula=formula)


@TABLE.add("Dropout")
def _(draw):
    if draw.opset < 12:
        return Call(data(draw), ratio=draw.maybe(0.3))
    ratio, training = draw.choice((0, np.True_), (0.3, np.False_), (0.3, None))
    return Call(data(draw), np.float32(ratio), training, outputs=draw.integer(1, 2))
