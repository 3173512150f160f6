"""A tape that puts off large elementwise instructions, then runs them as one compiled loop."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from ..host.memory import ensure_fits
from ..primitives import chains
from ..tracing.tape import Tape
from ..tracing.tensor import Postponed, Primitive, Tensor
from ..values import Array
from .blocks import Deferred, Inspector, Shape

# What an inspector is shown in place of the results inside a loop. A NaN may have hidden an Inf.
_SAMPLES = {chains.HAS_INF: np.array([np.inf]), chains.HAS_NAN: np.array([np.inf, np.nan])}


class _Link(Postponed):
    """The result of a step that has yet to run. Reading it runs all that it depends on."""

    __slots__ = ("instruction", "operation", "registers", "tape")

    def __init__(
        self, tape: "ChainTape", operation: int, instruction: Deferred, shape: Shape, dtype: Any
    ) -> None:
        super().__init__(shape, dtype)
        self.tape, self.operation, self.instruction = tape, operation, instruction
        self.registers: int = 1 + sum(map(_registers, instruction.operands))  # At most.

    def compute(self) -> Array:
        return self.tape.run_links(self, np.empty(self.shape, self.dtype))


def _is_waiting(tensor: Tensor) -> bool:
    return type(tensor) is _Link and not tensor.is_computed


def _registers(tensor: Any) -> int:
    return tensor.registers if _is_waiting(tensor) else 1


class ChainTape(Tape):
    """Takes the place of `BlockTape` where the compiled kernels run."""

    __slots__ = ("_inspector", "_product", "_unrun", "deferred")

    def __init__(self) -> None:
        super().__init__()
        self.deferred: list[Deferred] = []  # Like `timings`, for the caller to take.
        self._unrun: dict[_Link, None] = {}  # The steps that have been in no loop yet.
        self._inspector: Inspector | None = None
        self._product: Tensor | None = None  # A fresh buffer, which nobody else has seen.

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        link = self._link(primitive, operands, params) if primitive.kind == "elementwise" else None
        if link is not None:
            self.deferred.append(link.instruction)
            self._unrun[link] = None
            return [link]
        results = super().apply(primitive, operands, params)
        # Any other instruction might give a view of the product.
        is_fresh = primitive.kind == "library" and results[0].value.flags.carray
        if is_fresh or self._product in operands:
            self._product = results[0] if is_fresh else None
        return results

    def inspect(self, tensor: Tensor, inspector: Inspector) -> None:
        self._inspector = inspector
        if tensor not in self._unrun:
            inspector(tensor.value)

    def finish(self, result: Tensor) -> Array:
        """Runs what is pending, and gives the one result that is wanted."""
        if not isinstance(result, _Link) or result.is_computed:
            self._run_all_but(())
            return result.value
        self._run_all_but(_ordered(result, {}))
        own, self._product = self._product, None
        if own is not None and (own.shape, own.dtype) == (result.shape, result.dtype):
            return self.run_links(result, own.value)
        return result.value

    def _run_all_but(self, spared: Any) -> None:
        """A result that nothing reads must still be inspected."""
        for link in reversed(list(self._unrun)):
            if link in self._unrun and link not in spared:
                link.compute()

    def run_links(self, last: _Link, result: Array) -> Array:
        started = perf_counter()
        order = _ordered(last, {})
        sources = [tensor for tensor, is_step in order.items() if not is_step]
        links: list[Any] = [tensor for tensor, is_step in order.items() if is_step]
        register = {tensor: number for number, tensor in enumerate(sources + links)}
        steps = b""
        for link in links:
            operands = link.instruction.operands
            x, y = register[operands[0]], register[operands[-1]]
            steps += chains.step(link.operation, x, y, link.dtype)
        seen = chains.run_chain(steps, tuple([source.value for source in sources]), result)
        for link in links:
            link.instruction.seconds += (perf_counter() - started) / len(links)
            self._unrun.pop(link, None)
        last.instruction.operands = ()
        if seen and self._inspector:
            self._inspector(_SAMPLES[seen & chains.HAS_NAN or seen])
        return result

    def _link(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> _Link | None:
        """None unless the primitive's own kernel would be a compiled step too."""
        if not chains.are_linkable(operands, params):
            return None
        x, y = operands[0], operands[-1]
        dtype = params.get("dtype", x.dtype)
        operation = chains.OPERATIONS.get(primitive.name)
        if primitive.name == "pow" and y.size == 1:
            operation, operands = chains.power_operation(y.value, x.ndim), [x]
        if operation is None:
            return None
        shape = chains.common_shape(x.shape, y.shape)
        ensure_fits(shape, dtype)
        for operand in operands:
            # A smaller result is computed once, and not for every element that it stretches to.
            joins = _is_waiting(operand) and operand.size == math.prod(shape)
            if joins and _registers(operand) < chains.MAX_REGISTERS // 2:
                continue
            if not chains.is_readable(operand.value):
                return None
        return _Link(self, operation, Deferred(primitive, operands, params, None), shape, dtype)


def _ordered(tensor: Any, order: dict[Tensor, bool]) -> dict[Tensor, bool]:
    """Adds the tensor after all that it waits for, each with whether it is a step."""
    if tensor not in order:
        is_step = _is_waiting(tensor)
        for operand in tensor.instruction.operands if is_step else ():
            _ordered(operand, order)
        order[tensor] = is_step
    return order
