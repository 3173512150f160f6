"""A tape that puts off large elementwise instructions, then runs them all on one block after
another, so that what passes between them never leaves the cache."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from .. import dtypes
from ..memory import ensure_fits
from ..tape import Tape
from ..tensor import Primitive, Tensor
from ..values import Array

BLOCK_ELEMENTS = 1 << 16

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[slice, ...]
# Shown a node's result, whole or block by block. It objects by raising.
Inspector: TypeAlias = Callable[[Array], None]

_ZEROS = bytes(16)


def stand_in(shape: Shape, dtype: dtypes.DType) -> Array:
    """An array that has the type of a value, and takes no memory."""
    return np.ndarray(shape, dtype, _ZEROS, strides=(0,) * len(shape))


@dataclass(slots=True)
class Deferred:
    """An instruction that has yet to run. Until then its result holds a stand-in."""

    primitive: Primitive
    operands: Sequence[Tensor]
    params: dict[str, Any]
    inspector: Inspector | None = None
    seconds: float = 0

    def run(self, operands: Sequence[Array]) -> Array:
        started = perf_counter()
        result = self.primitive.kernel(*operands, **self.params)
        self.seconds += perf_counter() - started
        if self.inspector:
            self.inspector(result)
        return result


class BlockTape(Tape):
    """Right for any op: whatever cannot be put off runs at once, after what it needs."""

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
        if self._pending and shape != self._shape and (shape or self._waits(operands)):
            self._settle()
        if not shape:
            results = super().apply(primitive, operands, params)
            if primitive.kind == "library":
                self._product = results[0]
            return results
        # On empty operands a kernel checks the dtypes, and tells its result's.
        dtype = primitive.kernel(*[np.empty(0, each.dtype) for each in operands], **params).dtype
        ensure_fits(shape, dtype)
        result, instruction = Tensor(stand_in(shape, dtype)), Deferred(primitive, operands, params)
        self._pending[result], self._shape = instruction, shape
        self.deferred.append(instruction)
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
        if result not in self._pending:
            self._settle()
            return result.value
        steps = _with_last_uses(self._pending, result)
        sources = {
            each: each.value if each.size == 1 else np.broadcast_to(each.value, self._shape)
            for instruction in self._pending.values()
            for each in instruction.operands
            if each not in self._pending
        }
        target = self._target(result)
        for index in _blocks(self._shape):
            block = {each: x if x.size == 1 else x[index] for each, x in sources.items()}
            for tensor, instruction, used_up in steps:
                block[tensor] = instruction.run([block[each] for each in instruction.operands])
                for each in used_up:
                    del block[each]
            target[index] = block[result]
        return target

    def _target(self, result: Tensor) -> Array:
        """Each block is written after all that reads it, so the product's buffer will do."""
        product = self._product
        if product is not None and (product.shape, product.dtype) == (result.shape, result.dtype):
            flags = product.value.flags
            if flags.c_contiguous and flags.writeable:
                return product.value
        return np.empty(result.shape, result.dtype)

    def _waits(self, operands: Sequence[Tensor]) -> bool:
        return not self._pending.keys().isdisjoint(operands)

    def _settle(self) -> None:
        """Runs what is pending as the unfused run would."""
        for tensor in list(self._pending):
            instruction = self._pending.pop(tensor)
            tensor.value = instruction.run([each.value for each in instruction.operands])
            instruction.operands = ()

    def _shape_in_blocks(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> Shape | None:
        """The result's shape, if blocks pay and give the bits and layout of the whole."""
        if primitive.kind != "elementwise" or primitive.name == "bitcast":
            return None
        for each in operands:
            if each.value.size > BLOCK_ELEMENTS:
                break
        else:
            return None
        # pow has faster routines for one exponent, which a block of several might fall into.
        if primitive.name == "pow" and operands[1].size != 1:
            return None
        types = [params.get("dtype", dtypes.BOOL), *[each.dtype for each in operands]]
        in_rows = all(each in self._pending or each.value.flags.c_contiguous for each in operands)
        if not in_rows or any(dtype.kind not in "biuf" for dtype in types):
            return None
        shape = np.broadcast_shapes(*[each.shape for each in operands])
        return None if 0 in shape else shape


def _with_last_uses(
    pending: dict[Tensor, Deferred], kept: Tensor
) -> list[tuple[Tensor, Deferred, set[Tensor]]]:
    steps, needed = [], {kept}
    for tensor, instruction in reversed(pending.items()):
        steps.append((tensor, instruction, set(instruction.operands) - needed))
        needed.update(instruction.operands)
    return steps[::-1]


def _blocks(shape: Shape) -> Iterator[Index]:
    """Even, contiguous pieces of at most BLOCK_ELEMENTS."""
    axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= BLOCK_ELEMENTS)
    length = shape[axis]
    count = -(-length // (BLOCK_ELEMENTS // math.prod(shape[axis + 1 :])))
    for outer in np.ndindex(shape[:axis]):
        front = [slice(at, at + 1) for at in outer]
        for piece in range(count):
            yield (*front, slice(length * piece // count, length * (piece + 1) // count))
