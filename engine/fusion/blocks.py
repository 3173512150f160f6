"""A tape that puts off large elementwise instructions, then runs them all on one block after
another, so that what passes between them stays in the cache."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from .. import dtypes
from ..execution.learning import Inspector
from ..host.memory import ensure_fits
from ..tracing.tape import Tape
from ..tracing.tensor import Primitive, Tensor
from ..values import Array

# In elements. Up to the first, putting an instruction off costs more than it saves.
SMALL = 1 << 17
BLOCK = 1 << 19

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]

_ZEROS = bytes(16)
_ALL = slice(None)
_REAL_KINDS = "biuf"  # Complex products may round differently at the end of a block.
_HARDWARE_FLOATS = (dtypes.FLOAT32, dtypes.FLOAT64)
_UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}


@lru_cache(maxsize=256)
def stand_in(shape: Shape, dtype: dtypes.DType) -> Array:
    """An array that has the type of a value, and takes no memory."""
    return np.ndarray(shape, dtype, _ZEROS, strides=(0,) * len(shape))


@dataclass(slots=True)
class Deferred:
    """An instruction that has yet to run. Until then its result holds a stand-in."""

    primitive: Primitive
    operands: Sequence[Tensor]
    params: dict[str, Any]
    into: Callable[..., Array] | None  # Gives the kernel's bits in `out`.
    inspector: Inspector | None = None
    seconds: float = 0

    def run(self, operands: Sequence[Array], spare: Array | None = None) -> Array:
        started = perf_counter()
        if self.into and spare is not None:
            result = self.into(*operands, out=spare)
        else:
            result = self.primitive.kernel(*operands, **self.params)
        self.seconds += perf_counter() - started
        if self.inspector:
            self.inspector(result)
        return result


class BlockTape(Tape):
    """A tape that puts off elementwise instructions.

    Any other runs at once, after those pending.
    """

    __slots__ = ("_pending", "_product", "_shape", "deferred")

    def __init__(self) -> None:
        super().__init__()
        self.deferred: list[Deferred] = []  # Like `timings`, for the caller to take.
        self._pending: dict[Tensor, Deferred] = {}  # By result, in order.
        self._shape: Shape = ()  # That of every pending result.
        self._product: Tensor | None = None  # A fresh buffer, which nobody else has seen.

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        shape = self._shape_in_blocks(primitive, operands, params)
        if self._pending and shape != self._shape and (shape or self._waits_for(operands)):
            self._settle()
        if not shape:
            results = super().apply(primitive, operands, params)
            if primitive.kind == "library" and results[0].value.flags.carray:
                self._product = results[0]
            return results
        into, dtype = _with_out(primitive, operands), operands[0].dtype
        if not into:  # On empty operands a kernel checks the dtypes, and tells its result's.
            dtype = primitive.kernel(*[np.empty(0, x.dtype) for x in operands], **params).dtype
        ensure_fits(shape, dtype)
        result = Tensor(stand_in(shape, dtype))
        self._pending[result], self._shape = Deferred(primitive, operands, params, into), shape
        self.deferred.append(self._pending[result])
        return [result]

    def note_read(self, tensor: Tensor) -> None:
        if tensor in self._pending:
            self._settle()

    def inspect(self, tensor: Tensor, inspector: Inspector) -> None:
        if tensor in self._pending:
            self._pending[tensor].inspector = inspector
        else:
            inspector(tensor.value)

    def finish(self, result: Tensor) -> Array:
        """Runs what is pending, and gives the one result that is wanted."""
        if result is not next(reversed(self._pending), None):
            self._settle()
            return result.value
        own = self._product
        fits = own is not None and (own.shape, own.dtype) == (result.shape, result.dtype)
        return _run_in_blocks(self._pending, result, own if fits else None)

    def _waits_for(self, operands: Sequence[Tensor]) -> bool:
        return not self._pending.keys().isdisjoint(operands)

    def _settle(self) -> None:
        """Runs the pending instructions on whole tensors, as an unfused run would."""
        for tensor in list(self._pending):
            instruction = self._pending.pop(tensor)
            tensor.value = instruction.run([operand.value for operand in instruction.operands])
            instruction.operands = ()

    def _shape_in_blocks(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> Shape | None:
        """The result's shape, or None if blocks are no faster or change its bits or layout."""
        for operand in operands:
            if operand.value.size > SMALL:
                break
        else:
            return None
        if primitive.kind != "elementwise" or primitive.name in ("bitcast", "conj"):  # Views.
            return None
        # pow has faster routines for one exponent, which a block of several might fall into.
        if primitive.name == "pow" and operands[1].size != 1:
            return None
        if params.get("dtype", dtypes.BOOL).kind not in _REAL_KINDS:
            return None
        for operand in operands:
            is_in_order = operand in self._pending or operand.value.flags.c_contiguous
            if not (is_in_order and operand.size and operand.dtype.kind in _REAL_KINDS):
                return None
        return np.broadcast(*[operand.value for operand in operands]).shape


def _with_out(primitive: Primitive, operands: Sequence[Tensor]) -> Callable[..., Array] | None:
    """The NumPy function that the kernel would call, if it calls just one, to be given `out=`."""
    x, y = operands[0].value, operands[-1].value
    if x.dtype != y.dtype or x.dtype not in _HARDWARE_FLOATS:
        return None
    if primitive.name == "maximum" and not y.ndim:
        return lambda x, y, out: x.clip(y, np.inf, out=out)
    return _UFUNCS.get(primitive.name)


def _run_in_blocks(pending: dict[Tensor, Deferred], result: Tensor, own: Tensor | None) -> Array:
    """Runs the pending instructions block by block, and gives the value of `result`.

    `own` is an operand whose buffer may be overwritten, and then holds that value.
    """
    target = np.empty(result.shape, result.dtype) if own is None else own.value
    steps, needed = [], set()
    for tensor, instruction in reversed(pending.items()):
        used_up = {x for x in instruction.operands if x in pending or x is own} - needed
        steps.insert(0, (tensor, instruction, used_up))
        needed.update(instruction.operands)
    sources = needed.difference(pending)
    for index in _blocks(target.shape):
        block = {source: _cut(source.value, index, target.ndim) for source in sources}
        goal = target[index]
        for tensor, instruction, used_up in steps:
            operands, spare = [block[operand] for operand in instruction.operands], None
            for operand in used_up:
                spare = block.pop(operand)
            block[tensor] = instruction.run(operands, goal if tensor is result else spare)
        if block[result] is not goal:
            goal[...] = block[result]
    return target


def _blocks(shape: Shape) -> list[Index]:
    """Cuts a shape into contiguous pieces of about equal size, and at most BLOCK elements."""
    cuts: list[list[slice]] = []
    for axis, length in enumerate(shape):
        row = math.prod(shape[axis + 1 :])
        count = -(-length // max(BLOCK // row, 1))
        cuts.append(
            [slice(length * at // count, length * (at + 1) // count) for at in range(count)]
        )
        if row <= BLOCK:
            break
    return list(product(*cuts))


def _cut(array: Array, index: Index, rank: int) -> Array:
    """The part of an operand that broadcasts to a block."""
    cuts = zip(index[rank - array.ndim :], array.shape)
    return array[*[cut if size > 1 else _ALL for cut, size in cuts], ...]
