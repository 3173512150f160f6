"""Rules for the ONNX ops where onnx's own inference loses symbols, expressions or faults.

A rule gives the shape of every output, or a list of shapes, or None to leave the shapes to onnx.
Where an op takes as an input what it once took as an attribute, one parameter is both.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ....errors import IndexOutOfRange, OpError
from ....primitives.checks import checked_axes, checked_axis
from ....shapes import rules
from ....shapes.facts import Fact, NotKnown
from ....shapes.requirements import require_at_most, require_divisible, require_equal
from ....shapes.walk import RuleTable
from ....sizes.arithmetic import (
    LARGEST,
    UNKNOWN,
    Shape,
    Size,
    at_most,
    ceil_divide,
    maximum,
    minimum,
)
from ....sizes.symbols import unnamed
from ....values import format_shape

Operand: TypeAlias = Fact | Sequence[Any] | None

ONNX_RULES = RuleTable()
rule = ONNX_RULES.add


def sizes_in(operand: Operand) -> Shape:
    return operand.elements() if isinstance(operand, Fact) else tuple(operand or ())


def _numbers(operand: Operand) -> tuple[Any, ...]:
    return operand.numbers() if isinstance(operand, Fact) else tuple(operand or ())


def axes_in(operand: Operand, rank: int) -> Sequence[int]:
    return range(rank) if operand is None else checked_axes(_numbers(operand), rank)


def changed(shape: Shape, axes: Sequence[int], sizes: Sequence[Size]) -> Shape:
    new = dict(zip(axes, sizes, strict=True))
    return tuple(new.get(axis, size) for axis, size in enumerate(shape))


@rule("Add Sub Mul Div Pow Mod And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual Where")
@rule("Max Min Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor StringConcat")
def _elementwise(*operands: Fact, broadcast: int = 0) -> Shape:
    if broadcast:  # Before opset 7, the second operand is fitted to the first.
        return operands[0].dims
    return rules.broadcast(*[operand.dims for operand in operands])


@rule("Softmax LogSoftmax Hardmax")
def _softmax(x: Fact, *, axis: int | None = None) -> Shape:
    if axis is not None:
        checked_axis(axis, x.rank)
    return x.dims


@rule("MatMul MatMulInteger")
def _matmul(a: Fact, b: Fact, *_: Fact) -> Shape:
    return rules.matmul(a.dims, b.dims)


rule("QLinearMatMul")(lambda a, _scale, _zero, b, *_: _matmul(a, b))


@rule("Gemm")
def _gemm(
    a: Fact, b: Fact, c: Fact | None = None, *, transA: int = 0, transB: int = 0, beta: float = 1
) -> Shape:
    rules.require_rank(b.dims, "B", 2)
    rows = (*a.dims[:-2], *a.dims[-2:][::-1]) if transA else a.dims
    product = rules.matmul(rows, b.dims[::-1] if transB else b.dims)
    if c is not None and c.shape is not None and beta:
        rules.require_expandable(c.shape, product, "C")
    return product


@rule("Einsum")
def _einsum(*operands: Fact, equation: str) -> Shape:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    sizes: dict[str, Shape] = {}
    for term, operand in zip(terms.replace("...", ".").split(","), operands, strict=True):
        at, spare = 0, operand.rank - len(term.replace(".", ""))
        if spare < 0 or (spare and "." not in term):
            raise OpError(f"the term {term} does not suit an operand of rank {operand.rank}")
        for label in term:
            part = operand.dims[at : at + (spare if label == "." else 1)]
            sizes[label], at = rules.broadcast(sizes.get(label, ()), part), at + len(part)
    once = [label for label in sorted(sizes) if label == "." or terms.count(label) == 1]
    labels = result.replace("...", ".") if arrow else once
    return tuple(size for label in labels for size in sizes[label])


@rule("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2")
@rule("ReduceLogSum ReduceLogSumExp ReduceSumSquare")
def _reduce(
    x: Fact, axes: Operand = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Shape:
    over = _numbers(axes)
    if noop_with_empty_axes and not over:
        return x.dims
    return rules.reduce(x.dims, list({checked_axis(a, x.rank) for a in over}), bool(keepdims))


rule("ArgMax ArgMin")(lambda x, axis=0, keepdims=1: rules.reduce(x.dims, [axis], bool(keepdims)))
rule("Transpose")(lambda x, perm=None: rules.transpose(x.dims, perm))
rule("Unsqueeze")(lambda x, axes: rules.unsqueeze(x.dims, _numbers(axes)))
rule("Expand")(lambda x, shape: rules.broadcast(x.dims, sizes_in(shape)))
rule("ConstantOfShape")(lambda shape: sizes_in(shape))
rule("Size")(lambda x: ())


@rule("Shape")
def _shape(x: Fact, *, start: int = 0, end: int | None = None) -> Shape:
    return (UNKNOWN if x.shape is None else len(x.shape[start:end]),)


@rule("Reshape")
def _reshape(x: Fact, shape: Operand, *, allowzero: int = 0) -> Shape:
    target = list(sizes_in(shape))
    for axis, size in enumerate(target):
        if size == 0 and not allowzero:
            target[axis] = UNKNOWN if x.shape is None else rules.size_at(x.shape, axis)
    return rules.reshape(x.shape, tuple(target))


@rule("Flatten")
def _flatten(x: Fact, *, axis: int = 1) -> Shape:
    if axis != x.rank:
        checked_axis(axis, x.rank)
    return math.prod(x.dims[:axis]), math.prod(x.dims[axis:])


@rule("Squeeze")
def _squeeze(x: Fact, axes: Operand = None) -> Shape:
    if axes is None:
        return rules.drop_ones(x.dims, range(x.rank))
    gone = {checked_axis(axis, x.rank) for axis in _numbers(axes)}
    if not gone:
        raise NotKnown  # Runtimes disagree on whether no axes means all.
    for axis in sorted(gone):
        size = x.dims[axis]
        require_equal(size, 1, lambda a=axis, s=size: f"cannot squeeze axis {a} of size {s}")
    return rules.reduce(x.dims, list(gone), keep=False)


@rule("Concat")
def _concat(*parts: Fact, axis: int = 1) -> Shape:
    shapes = [part.shape for part in parts]
    # onnxruntime lets an empty operand, such as a cache on its first use, have any other sizes.
    filled = [shape for shape in shapes if shape is None or rules.size_at(shape, axis) != 0]
    return rules.concat(filled or shapes, axis)


@rule("Split")
def _split(
    x: Fact, split: Operand = None, *, axis: int = 0, num_outputs: int = 0, output_count: int
) -> list[Shape]:
    size, count = rules.size_at(x.dims, axis), output_count
    if lengths := sizes_in(split):
        return rules.split(x.dims, axis, lengths, count)
    if num_outputs:
        share = ceil_divide(size, count)
    else:
        share = require_divisible(size, count, lambda: f"{size} does not split into {count} parts")
    last = size - share * (count - 1) if num_outputs else share
    return [rules.with_size(x.dims, axis, length) for length in [*[share] * (count - 1), last]]


@rule("Slice")
def _slice(
    x: Fact, starts: Operand, ends: Operand, axes: Operand = None, steps: Operand = None
) -> Shape:
    if isinstance(axes, Fact) and not axes.is_concrete:
        return (UNKNOWN,) * x.rank
    firsts, lasts = sizes_in(starts), sizes_in(ends)
    along = range(len(firsts)) if axes is None else axes_in(axes, x.rank)
    strides = sizes_in(steps) or [1] * len(firsts)
    lengths = []
    for axis, first, last, step in zip(along, firsts, lasts, strides, strict=True):
        size = x.dims[axis]
        if at_most(step, -1) and at_most(first, -1):
            first = maximum(first + size, 0)  # Before the axis, Python would take nothing.
        # onnxruntime reads the largest integer as "to the end" in either direction.
        endless = last in (rules.ENDLESS, LARGEST - 1) and at_most(step, -1)
        length = rules.slice_length(size, first, None if endless else last, step)
        lengths.append(unnamed(size) if length is UNKNOWN else length)
    return changed(x.dims, along, lengths)


@rule("Gather")
def _gather(x: Fact, indices: Fact, *, axis: int = 0) -> Shape:
    axis = checked_axis(axis, x.rank)
    size = x.dims[axis]
    if indices.is_concrete and isinstance(size, int):
        for position, index in np.ndenumerate(indices.array()):
            if not -size <= int(index) < size:
                raise IndexOutOfRange(int(index), position, axis, size)
    return (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])


@rule("GatherElements")
def _gather_elements(x: Fact, indices: Fact, *, axis: int = 0) -> Shape:
    return rules.gather_elements(x.shape, indices.dims, axis)


@rule("ScatterND")
def _scatter_nd(x: Fact, indices: Fact, updates: Fact) -> Shape:
    if indices.shape and updates.shape is not None and isinstance(indices.shape[-1], int):
        wanted = (*indices.shape[:-1], *x.dims[indices.shape[-1] :])
        rules.require_shape(updates.shape, wanted, "the updates")
    return x.dims


@rule("Tile")
def _tile(x: Fact, repeats: Fact) -> Shape:
    counts = repeats.elements()
    if len(counts) != x.rank:
        raise OpError(f"there are {len(counts)} repeats, {format_shape(counts)}, for rank {x.rank}")
    return tuple(size * count for size, count in zip(x.dims, counts))


@rule("Pad")
def _pad(x: Fact, pads: Operand, _value: Operand = None, axes: Operand = None) -> Shape:
    along, amounts = axes_in(axes, x.rank), sizes_in(pads)
    if len(amounts) != 2 * len(along):
        raise OpError(f"there are {len(amounts)} pads, but {len(along)} axes need twice as many")
    ends = zip(along, amounts, amounts[len(along) :])
    return changed(x.dims, along, [x.dims[axis] + low + high for axis, low, high in ends])


@rule("Range")
def _range(start: Fact, limit: Fact, delta: Fact) -> Shape:
    first, last, step = start.scalar(), limit.scalar(), delta.scalar()
    if any(isinstance(number, float) for number in (first, last, step)):
        return (_float_range_length(start, limit, delta),)
    if not isinstance(step, int) or step == 0:
        return (UNKNOWN,)
    return (ceil_divide(maximum(last - first if step > 0 else first - last, 0), abs(step)),)


def _float_range_length(*bounds: Fact) -> Size:
    """The length of a Range of floats, or unknown if float64 and its own dtype disagree on it."""
    if not all(bound.is_concrete for bound in bounds):
        return UNKNOWN
    first, last, step = (bound.array().ravel()[0] for bound in bounds)
    narrow, wide = (last - first) / step, (float(last) - float(first)) / float(step)
    return max(math.ceil(wide), 0) if math.ceil(narrow) == math.ceil(wide) else UNKNOWN


@rule("TopK")
def _top_k(x: Fact, k: Fact | int, *, axis: int = -1) -> Shape:
    size, count = rules.size_at(x.dims, axis), k.scalar() if isinstance(k, Fact) else k
    require_at_most(count, size, lambda: f"k is {count}, but the axis has size {size}")
    return rules.with_size(x.dims, axis, unnamed(size) if count is UNKNOWN else count)


rule("NonZero")(lambda x: (x.rank or UNKNOWN, unnamed(math.prod(x.dims))))


@rule("Compress")
def _compress(x: Fact, condition: Fact, *, axis: int | None = None) -> Shape:
    shape = (math.prod(x.dims),) if axis is None else x.dims
    limit = minimum(rules.size_at(shape, axis or 0), math.prod(condition.dims))
    return rules.with_size(shape, axis or 0, unnamed(limit))


@rule("Unique")
def _unique(x: Fact, *, axis: int | None = None) -> list[Shape]:
    shape = (math.prod(x.dims),) if axis is None else x.dims
    size = rules.size_at(shape, axis or 0)
    count = unnamed(size)
    return [rules.with_size(shape, axis or 0, count), (count,), (size,), (count,)]


@rule("NonMaxSuppression")
def _non_max_suppression(_boxes: Fact, scores: Fact, *_: Fact) -> Shape:
    return unnamed(UNKNOWN if scores.shape is None else math.prod(scores.shape)), 3
