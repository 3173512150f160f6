"""For each primitive: which operand elements made one element of its result."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ....engine import dtypes
from ....engine.primitives.packed import unpacked_column
from ....engine.primitives.windows import per_axis, sweeps
from ....engine.tracing.tape import Instruction
from ....engine.tracing.tensor import PRIMITIVES, Tensor
from ....engine.values import Array
from ...tensors.nonfinite import first_position
from .parts import Cause, Index, Read, element, is_same, kind_of, severity, size, spell

Rule: TypeAlias = Callable[[Instruction, Index], Cause]
RULES: dict[str, Rule] = {}

_SIGNS = {"add": "+", "subtract": "-", "multiply": "x", "divide": "/", "remainder": "%", "pow": "^"}
_SIGNS |= {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _aligned(operand: Tensor, index: Index) -> Read:
    """The element that broadcasting puts at an index."""
    pairs = zip(index[len(index) - operand.ndim :], operand.shape)
    return element(operand, [at if length > 1 else 0 for at, length in pairs])


def _result(instruction: Instruction, index: Index) -> Any:
    return instruction.results[0].value.item(index)


# Element by element.


@_rule(" ".join(name for name, primitive in PRIMITIVES.items() if primitive.kind == "elementwise"))
def _arithmetic(instruction: Instruction, index: Index) -> Cause:
    name = instruction.params.get("direction", instruction.primitive.name)
    reads = [_aligned(operand, index) for operand in instruction.operands]
    numbers = [spell(read.number) for read in reads]
    if name in _SIGNS:
        return Cause(reads, f" {_SIGNS[name]} ".join(numbers))
    return Cause(reads, f"{name}({', '.join(numbers)})")


@_rule("maximum minimum clamp")
def _winner(instruction: Instruction, index: Index) -> Cause:
    reads, text, _ = _arithmetic(instruction, index)
    result = _result(instruction, index)
    return Cause(sorted(reads, key=lambda read: not is_same(read.number, result)), text)


@_rule("select")
def _select(instruction: Instruction, index: Index) -> Cause:
    condition, on_true, on_false = (_aligned(operand, index) for operand in instruction.operands)
    return Cause([on_true if condition.number else on_false, condition])


@_rule("convert")
def _convert(instruction: Instruction, index: Index) -> Cause:
    read = element(instruction.operands[0], index)
    if is_same(read.number, _result(instruction, index)):
        return Cause([read])
    return Cause([read], f"{spell(read.number)} as {dtypes.name_of(instruction.params['dtype'])}")


@_rule("bitcast")
def _bitcast(instruction: Instruction, index: Index) -> Cause:
    [operand] = instruction.operands
    # Of several narrow elements that make a wide one, the worst.
    index += first_position(severity(operand.value[(*index[: operand.ndim], ...)]))
    read = element(operand, index[: operand.ndim])
    return Cause([read], f"the bits of {spell(read.number)}")


# Data movement: the kernel itself says where an element goes, when it runs on their numbers.

_DATA_OPERANDS = {
    "concatenate": slice(None),
    "pad": slice(2),
    "dynamic_update_slice": slice(2),
    **dict.fromkeys(("scatter", "put_nd", "put_along_axis"), slice(0, 3, 2)),
}


def _numbered(tensor: Tensor, first: int) -> Array:
    return np.arange(first, first + tensor.size).reshape(tensor.shape)


@_rule("""
    reshape transpose broadcast_in_dim slice pad concatenate reverse tril triu extract_diag
    embed_diag gather take_along_axis take_nd dynamic_slice dynamic_update_slice dynamic_truncate
    pad_to_match
""")
def _moved(instruction: Instruction, index: Index) -> Cause:
    primitive, operands = instruction.primitive, instruction.operands
    values, firsts, count = [operand.value for operand in operands], {}, 1
    for at in range(len(operands))[_DATA_OPERANDS.get(primitive.name, slice(1))]:
        values[at], firsts[at] = _numbered(operands[at], count), count
        count += operands[at].size
    number = np.asarray(primitive.kernel(*values, **instruction.params)).item(index)
    for at, first in reversed(firsts.items()):
        if number >= first:
            source = operands[at]
            return Cause([element(source, np.unravel_index(number - first, source.shape))])
    return Cause(text=f"the zero that {primitive.name} fills in")


@_rule("take")
def _take(instruction: Instruction, index: Index) -> Cause:
    """Numbering every element of an embedding table would be slow."""
    table, indices = instruction.operands
    axis = instruction.params["axis"] % table.ndim
    chooser = element(indices, index[axis : axis + indices.ndim])
    row = chooser.number % table.shape[axis]
    return Cause([element(table, (*index[:axis], row, *index[axis + indices.ndim :])), chooser])


@_rule("scatter put_nd put_along_axis")
def _scattered(instruction: Instruction, index: Index) -> Cause:
    combine = instruction.params.get("combine", "replace")
    if combine == "replace":
        return _moved(instruction, index)
    target, indices, updates = instruction.operands
    # Of the updates that land here, the worst gets the highest number.
    ranks = _numbered(updates, 1) + severity(updates.value).astype(np.int64) * updates.size
    params = instruction.params | {"combine": "maximum"}
    none = np.zeros(target.shape, ranks.dtype)
    rank = instruction.primitive.kernel(none, indices.value, ranks, **params).item(index)
    old = element(target, index)
    if not rank:
        return Cause([old])
    update = element(updates, np.unravel_index((rank - 1) % updates.size, updates.shape))
    text = f"{combine} of {spell(old.number)} and its updates, such as {spell(update.number)}"
    return Cause([old, update], text)


# Many elements into one.


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype in dtypes.COMPLEX else np.float64)


def _fold(instruction: Instruction, index: Index, region: Sequence[slice]) -> Cause:
    name, operand = instruction.primitive.name, instruction.operands[0]
    values = operand.value[(*region, ...)]
    if not values.size or values.dtype.hasobject:
        return Cause(text=f"{name} of {values.size} elements")

    def read_at(marks: Array) -> Read:
        spans = map(range.__getitem__, map(range, operand.shape), region)
        return element(operand, map(range.__getitem__, spans, first_position(marks)))

    fold = instruction.params.get("reducer", name)
    is_choice = fold.startswith(("reduce_m", "m"))
    chosen = values == _result(instruction, index) if is_choice else np.array(False)
    if name in ("argmax", "argmin"):
        chosen = (np.arange(values.size) == _result(instruction, index)).reshape(values.shape)
    # Of magnitudes, argmax finds the first NaN, else the first infinity, else the largest.
    reads = [read_at(chosen if chosen.any() else np.abs(_widened(values)))]
    if reads[0].number in (math.inf, -math.inf) and (opposite := values == -reads[0].number).any():
        reads.append(read_at(opposite))
    numbers = " and ".join(spell(read.number) for read in reads)
    return Cause(reads, f"{name} of {values.size} elements, among them {numbers}")


def reduced_axes(instruction: Instruction) -> list[int]:
    params, rank = instruction.params, instruction.operands[0].ndim
    return [axis % rank for axis in params.get("axes", [params.get("axis", -1)])]


@_rule("reduce_sum reduce_prod reduce_max reduce_min argmax argmin argsort fft")
def _reduced(instruction: Instruction, index: Index) -> Cause:
    axes, rank = reduced_axes(instruction), instruction.operands[0].ndim
    kept = [axis for axis in range(rank) if axis not in axes]
    fixed = dict(zip(range(rank) if len(index) == rank else kept, index))
    region = [slice(None) if a in axes else slice(fixed[a], fixed[a] + 1) for a in range(rank)]
    return _fold(instruction, index, region)


@_rule("cumsum cumprod")
def _accumulated(instruction: Instruction, index: Index) -> Cause:
    axes = reduced_axes(instruction)
    region = [slice(0 if axis in axes else at, at + 1) for axis, at in enumerate(index)]
    return _fold(instruction, index, region)


@_rule("reduce_window")
def _window(instruction: Instruction, index: Index) -> Cause:
    geometry = ("window_dimensions", "window_strides", "window_dilations", "padding")
    window, strides, dilations, padding = map(instruction.params.get, geometry)
    axes = sweeps(instruction.operands[0].shape, window or (), strides, dilations, padding)
    return _fold(instruction, index, [sweep.covered(at) for sweep, at in zip(axes, index)])


# Sums of products.


def _sum_of_products(
    result: Any, left: Array, right: Array, reads_at: Callable[[Index], list[Read]]
) -> Cause:
    """Names the worst term; a NaN that was there comes before one that a product makes."""
    if not left.size:
        return Cause(text="a sum of no products")
    products = _widened(left) * _widened(right)
    held = np.isnan(left) | np.isnan(right)
    terms = [first_position(held if held.any() else np.abs(products))]
    if kind_of(result) == "nan" and not np.isnan(worst := products[terms[0]]):
        terms.append(first_position(np.real(products) * -np.sign(np.real(worst))))
    text = " and ".join(f"{spell(left.item(at))} x {spell(right.item(at))}" for at in terms)
    text = f"a sum of {left.size} products, among them {text}" if left.size > 1 else text
    return Cause([read for at in terms for read in reads_at(at)], text)


def dot_axes(instruction: Instruction, side: int) -> tuple[list[int], list[int], list[int]]:
    """An operand's batch axes, free axes and summed axes."""
    rank, params = instruction.operands[side].ndim, instruction.params
    batch = [axis % rank for axis in params.get("batch", ((), ()))[side]]
    summed = [axis % rank for axis in params["contracting"][side]]
    return batch, [axis for axis in range(rank) if axis not in batch + summed], summed


@_rule("dot_general")
def _dot(instruction: Instruction, index: Index) -> Cause:
    (batch, rows, _), _ = axes = dot_axes(instruction, 0), dot_axes(instruction, 1)
    leading = index[: len(batch) + len(rows)], index[: len(batch)] + index[len(batch + rows) :]
    orders = [[axis for group in groups for axis in group] for groups in axes]
    sides = list(zip(instruction.operands, orders, leading))
    factors = [factor.value.transpose(order)[(*at, ...)] for factor, order, at in sides]
    conjugated = instruction.params.get("conjugate", (False, False))
    left, right = (factor.conj() if flag else factor for factor, flag in zip(factors, conjugated))

    def reads_at(term: Index) -> list[Read]:
        return [
            element(factor, np.array(at + term)[np.argsort(order)]) for factor, order, at in sides
        ]

    return _sum_of_products(_result(instruction, index), left, right, reads_at)


@_rule("dot_packed")
def _packed_dot(instruction: Instruction, index: Index) -> Cause:
    (x, packed, scales, zeros), (*row, column) = instruction.operands, index
    bits = instruction.params["bits"]
    weights = unpacked_column(packed.value, scales.value, zeros.value, bits, column)

    def reads_at(term: Index) -> list[Read]:
        block = column, term[0] * bits // 8 // packed.shape[2]
        return [element(x, (*row, *term)), element(scales, block), _aligned(zeros, block)]

    factors = x.value[tuple(row)], weights[: x.shape[-1]]
    return _sum_of_products(_result(instruction, index), *factors, reads_at)


@_rule("convolution")
def _convolution(instruction: Instruction, index: Index) -> Cause:
    (x, w), params, (image, channel, *position) = instruction.operands, instruction.params, index
    if not x.size or not w.size:
        return Cause(text="a sum of no products")
    spread = per_axis("lhs_dilation", params.get("lhs_dilation"), len(position))
    geometry = map(params.get, ("strides", "rhs_dilation", "padding"))
    group = channel // (w.shape[0] // params.get("feature_group_count", 1))
    sources, inside = [np.arange(w.shape[1]) + group * w.shape[1]], np.ones(w.shape[1], bool)
    for sweep, at, step in zip(sweeps(x.shape[2:], w.shape[2:], *geometry), position, spread):
        taps = at * sweep.stride - sweep.low + np.arange(sweep.taps) * sweep.dilation
        sources.append(np.clip(taps // step, 0, sweep.size - 1))
        inside = inside[..., None] & (sources[-1] * step == taps)
    patch = np.where(inside, x.value[image][np.ix_(*sources)], np.zeros((), x.dtype))

    def reads_at(term: Index) -> list[Read]:
        pixel = element(x, (image, *[along[at] for along, at in zip(sources, term)]))
        weight = element(w, (channel, *term))
        return [pixel, weight] if inside[term] else [weight]

    return _sum_of_products(_result(instruction, index), patch, w.value[channel], reads_at)


# Elements that are sizes, and those that no element made.


@_rule("shape shape_of")
def _shape(instruction: Instruction, index: Index) -> Cause:
    return Cause([size(instruction.operands[0], index[0] if index else instruction.params["axis"])])


@_rule("iota")
def _iota(instruction: Instruction, index: Index) -> Cause:
    [result] = instruction.results
    return Cause([size(result, 0)], f"a count from 0 to {result.size - 1}")


_ENDS = {
    "constant": "a constant",
    "random_uniform": "a random number",
    "random_normal": "a random number",
    "nonzero": "the position of a true element",
    "unique": "a position among the distinct values",
    "sequence_length": "the length of a sequence",
    "is_none": "whether an optional value is empty",
}
_rule(" ".join(_ENDS))(lambda instruction, _: Cause(text=_ENDS[instruction.primitive.name]))
