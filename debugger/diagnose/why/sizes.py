"""For each primitive: which operand's size, or which number, set the size of a result's axis."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ....engine.tracing.tape import Instruction
from ....engine.tracing.tensor import PRIMITIVES, Tensor
from .elements import dot_axes, reduced_axes
from .parts import Cause, Read, element, size

# Also given the tensors that the op read on the host. None says that a parameter set the size.
Rule: TypeAlias = Callable[[Instruction, int, Sequence[Tensor]], Cause | None]
RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _length(instruction: Instruction, axis: int) -> int:
    return instruction.results[0].shape[axis]


def _sizes(tensor: Tensor) -> list[Read]:
    return [size(tensor, axis) for axis in range(tensor.ndim)]


def _listed(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    """The entry for the axis in a shape that the op was given."""
    from_end = instruction.results[0].ndim - axis
    entries = [element(x, [x.size - from_end]) for x in host if x.ndim == 1 and x.size >= from_end]
    matches = [entry for entry in entries if entry.number == _length(instruction, axis)]
    return Cause(matches[:1]) if matches else None


def _axes_of(names: str, sources: Callable[[Instruction], Sequence[Read]]) -> None:
    """For primitives whose result takes each of its axes from an operand."""
    _rule(names)(lambda instruction, axis, _: Cause([sources(instruction)[axis]]))


def _transposed(instruction: Instruction) -> list[Read]:
    return [size(instruction.operands[0], axis) for axis in instruction.params["permutation"]]


def _taken(instruction: Instruction) -> list[Read]:
    table, indices = map(_sizes, instruction.operands)
    axis = instruction.params["axis"] % len(table)
    return [*table[:axis], *indices, *table[axis + 1 :]]


def _taken_by_rows(instruction: Instruction) -> list[Read]:
    table, indices = map(_sizes, instruction.operands)
    return [*indices[:-1], *table[instruction.params.get("batch_dims", 0) + indices[-1].number :]]


def _multiplied(instruction: Instruction) -> list[Read]:
    (batch, rows, _), (_, columns, _) = dot_axes(instruction, 0), dot_axes(instruction, 1)
    lhs, rhs = instruction.operands
    return [size(lhs, axis) for axis in batch + rows] + [size(rhs, axis) for axis in columns]


def _multiplied_by_packed(instruction: Instruction) -> list[Read]:
    x, packed, *_ = instruction.operands
    return [*_sizes(x)[:-1], size(packed, 0)]


_axes_of("transpose", _transposed)
_axes_of("take", _taken)
_axes_of("take_nd", _taken_by_rows)
_axes_of("take_along_axis", lambda instruction: _sizes(instruction.operands[1]))
_axes_of("dot_general", _multiplied)
_axes_of("dot_packed", _multiplied_by_packed)
_axes_of(
    "reverse tril triu cumsum cumprod argsort scatter put_nd put_along_axis dynamic_update_slice",
    lambda instruction: _sizes(instruction.operands[0]),
)


@_rule(" ".join(name for name, primitive in PRIMITIVES.items() if primitive.kind == "elementwise"))
def _broadcast(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    from_end = instruction.results[0].ndim - axis
    reads = [
        size(operand, -from_end) for operand in instruction.operands if operand.ndim >= from_end
    ]
    reads = [read for read in reads if read.number == _length(instruction, axis)]
    return Cause(reads) if reads else None


@_rule("bitcast gather extract_diag embed_diag")
def _equal_size(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    """An operand's axis of that size; of several, the nearest."""
    reads = [read for operand in instruction.operands for read in _sizes(operand)]
    reads = [read for read in reads if read.number == _length(instruction, axis)]
    nearest = min(reads, key=lambda read: abs((read.part.axis or 0) - axis), default=None)
    return nearest and Cause([nearest])


@_rule("reduce_sum reduce_prod reduce_max reduce_min argmax argmin")
def _reduced(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause:
    sizes, axes = _sizes(instruction.operands[0]), reduced_axes(instruction)
    if not instruction.params.get("keepdims"):
        return Cause([[read for at, read in enumerate(sizes) if at not in axes][axis]])
    return Cause(text="what a reduction leaves") if axis in axes else Cause([sizes[axis]])


@_rule("reshape")
def _reshaped(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    [operand], shape = instruction.operands, instruction.results[0].shape
    if listed := _listed(
        instruction, axis, [operand for operand in host if operand.size == len(shape)]
    ):
        return listed
    # In row-major order, an axis spans the products of the sizes before it and up to it.
    low, high = math.prod(shape[:axis]), math.prod(shape[: axis + 1])
    spans = [
        (math.prod(operand.shape[:at]), math.prod(operand.shape[: at + 1]), read)
        for at, read in enumerate(_sizes(operand))
    ]
    if same := [read for start, end, read in spans if (start, end) == (low, high)]:
        return Cause(same[:1])
    if shape[axis] == 1:
        return Cause(text="a new axis")
    reads = [read for start, end, read in spans if max(start, low) < min(end, high)]
    sizes = " x ".join(str(read.number) for read in reads)
    return Cause(reads, f"what the other axes leave of {sizes}") if reads else None


@_rule("broadcast_in_dim")
def _repeated(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    rank = instruction.results[0].ndim
    for read, target in zip(_sizes(instruction.operands[0]), instruction.params["dimensions"]):
        if target % rank == axis and read.number == _length(instruction, axis):
            return Cause([read])
    return _listed(instruction, axis, host)


@_rule("concatenate")
def _joined(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause:
    reads = [size(operand, axis) for operand in instruction.operands]
    if axis != instruction.params["axis"] % instruction.results[0].ndim:
        return Cause(reads)
    terms = [str(read.number) for read in reads]
    return Cause(reads, " + ".join(terms if len(terms) <= 8 else [*terms[:7], "..."]))


@_rule("slice dynamic_slice dynamic_truncate pad_to_match")
def _resized(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause | None:
    name, (operand, *others) = instruction.primitive.name, instruction.operands
    read = size(operand, axis)
    if read.number == _length(instruction, axis):
        return Cause([read])
    if name == "dynamic_truncate":
        return Cause([element(others[0], [0] * others[0].ndim)])
    if name == "pad_to_match":
        return Cause([size(others[0], instruction.params["axis"])])
    if name == "dynamic_slice" or host:
        return None
    start, limit = (instruction.params[key][axis] for key in ("start", "limit"))
    return Cause([read] * (limit == read.number), f"the elements {start}:{limit} of {read.number}")


@_rule("pad reduce_window convolution fft")
def _derived(instruction: Instruction, axis: int, host: Sequence[Tensor]) -> Cause:
    name = instruction.primitive.name
    is_channels = (name, axis) == ("convolution", 1)
    read = size(instruction.operands[1], 0) if is_channels else size(instruction.operands[0], axis)
    is_kept = read.number == _length(instruction, axis)
    return Cause([read], "" if is_kept else f"what {name} makes of {read.number}")


_rule("constant iota random_uniform random_normal")(_listed)
_rule("shape")(lambda *_: Cause(text="the rank of its operand"))
_rule("nonzero unique")(lambda *_: Cause(text="it depends on the data"))
