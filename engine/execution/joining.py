"""Puts off large elementwise instructions, then runs them as one compiled loop.

The bits stay the same, since each instruction alone would run in such a loop too.
"""

import math
from collections.abc import Container, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from .. import dtypes, kernel_set
from ..host.memory import ensure_fits
from ..primitives import chains
from ..primitives.halves import cast
from ..tracing.tensor import Postponed, Primitive, Tensor
from ..values import Array
from .learning import Declined, Inspector, Learner, do_nothing

END_OF_NODE = "end of node"  # Among a group's timings.

# What an inspector is shown in place of the results inside a loop. A NaN may have hidden an Inf.
_SAMPLES = {chains.HAS_INF: np.array([np.inf]), chains.HAS_NAN: np.array([np.inf, np.nan])}


class _Link(Postponed):
    """The result of an instruction that has yet to run. Reading it runs all that it depends on."""

    __slots__ = ("number", "operands", "operation", "registers", "tape")

    def __init__(
        self, tape: "Joiner", operation: int, operands: Sequence[Tensor], shape: Any, dtype: Any
    ) -> None:
        super().__init__(shape, dtype)
        self.tape, self.operation, self.operands = tape, operation, operands
        self.number = len(tape.timings)
        self.registers: int = 1 + sum(map(_registers, operands))  # At most.

    def compute(self) -> Array:
        return self.tape.run_loop(self)


def _is_waiting(tensor: Tensor | None) -> bool:
    return type(tensor) is _Link and not tensor.is_computed


def _registers(tensor: Any) -> int:
    return tensor.registers if _is_waiting(tensor) else 1


class Joiner(Learner):
    """A learner whose recipe has those loops. With NumPy's kernels it joins nothing."""

    def __init__(self, input_count: int, inspector: Inspector | None) -> None:
        super().__init__(input_count, inspector)
        self._unrun: dict[_Link, None] = {}  # Those that have been in no loop yet.
        self._spare: Tensor | None = None  # The latest large result, if nothing else shows it.

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        may_join = primitive.kind == "elementwise" and kernel_set.is_compiled
        if may_join and (link := self._link(primitive, operands, params)) is not None:
            self.timings.append((primitive.name, 0.0))
            self.add_step(do_nothing, (), link)
            self._unrun[link] = None
            return [link]
        results = super().apply(primitive, operands, params)
        if primitive.kind == "library" and _is_new(results[0].value, operands):
            self._spare = results[0]
        elif primitive.kind != "reduction" and self._spare in operands:
            self._spare = None  # The result may be a view of it.
        return results

    def widen_matrix(self, halves: Tensor) -> Tensor:
        if _is_waiting(halves):
            return halves.astype(dtypes.FLOAT32)
        return super().widen_matrix(halves)

    def end_node(self, result: Tensor) -> None:
        """For a group. A result that is in a loop is inspected as that runs."""
        shown = [] if result in self._unrun else [self.inspector, result]
        compute = _inspect if shown else do_nothing
        compute(*[tensor.value for tensor in shown])
        self.timings.append((END_OF_NODE, 0.0))
        self.add_step(compute, shown)

    def finish(self, results: Sequence[Tensor | None]) -> None:
        """Runs what is pending. The last loop may write over a buffer that nothing needs now."""
        waiting = [x for x in dict.fromkeys(results) if isinstance(x, _Link) and not x.is_computed]
        for link in waiting[:-1]:
            _ = link.value
        self._run_all_but(_ordered(waiting[-1], {}) if waiting else ())
        if waiting and not (last := waiting[-1]).is_computed:
            spare = self._spare
            fits = spare is not None and (spare.shape, spare.dtype) == (last.shape, last.dtype)
            last.value = self.run_loop(last, spare if fits and spare not in results else None)
        self._spare = None  # It points back here, and would wait for the collector.

    def _run_all_but(self, spared: Container[Tensor]) -> None:
        """A result that nothing reads must still be inspected."""
        for link in reversed(list(self._unrun)):
            if link in self._unrun and link not in spared:
                _ = link.value

    def run_loop(self, last: _Link, spare: Tensor | None = None) -> Array:
        order = _ordered(last, {})
        sources = [tensor for tensor, is_step in order.items() if not is_step]
        links: list[Any] = [tensor for tensor, is_step in order.items() if is_step]
        register = {tensor: number for number, tensor in enumerate(sources + links)}
        steps = b""
        for link in links:
            x, y = register[link.operands[0]], register[link.operands[-1]]
            steps += chains.step(link.operation, x, y, link.dtype)
            self._unrun.pop(link, None)
        compute = partial(_loop, steps, last.shape, last.dtype)
        if all(link.operation == chains.OPERATIONS["convert"] for link in links):
            compute = partial(_conversions, [link.dtype for link in links])
        operands = [self.inspector, Tensor(None) if spare is None else spare, *sources]
        started = perf_counter()
        result = compute(*[operand.value for operand in operands])
        self.loops[len(self.timings)] = [link.number for link in links]
        self.timings.append(("loop", perf_counter() - started))
        self.add_step(compute, operands, last)
        last.operands, self._spare = (), last
        return result

    def _link(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> _Link | None:
        """None unless the primitive's own kernel would be a compiled step too."""
        x, y = operands[0], operands[-1]
        fewest, dtype = chains.FEWEST_ELEMENTS, params.get("dtype", x.dtype)
        if x.dtype != y.dtype or x.dtype not in fewest or dtype not in fewest:
            return None
        if max(x.size, y.size) < fewest[dtypes.FLOAT32]:
            return None
        operation = chains.OPERATIONS.get(primitive.name)
        if primitive.name == "pow" and y.size == 1 and self.is_readable(y):
            operation, operands = chains.power_operation(y.read(), x.ndim), [x]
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
        return _Link(self, operation, operands, shape, dtype)


def _is_new(result: Array, operands: Sequence[Tensor]) -> bool:
    return result.flags.carray and not any(np.may_share_memory(result, x.value) for x in operands)


def _inspect(inspector: Inspector | None, result: Array) -> None:
    if inspector:
        inspector(result)


def _loop(
    steps: bytes,
    shape: tuple[int, ...],
    dtype: dtypes.DType,
    inspector: Inspector | None,
    spare: Array | None,
    *sources: Array,
) -> Array:
    for source in sources:
        if not source.flags.c_contiguous:
            raise Declined("NumPy would lay the result out as this operand is")
    result = np.empty(shape, dtype) if spare is None else spare
    if seen := chains.run_chain(steps, sources, result):
        _inspect(inspector, _SAMPLES[seen & chains.HAS_NAN or seen])
    return result


def _conversions(
    targets: list[dtypes.DType], inspector: Inspector | None, _: Any, x: Array
) -> Array:
    """With no arithmetic among them, a signalling NaN must come through as it is."""
    for dtype in targets:
        _inspect(inspector, x := cast(x, dtype))
    return x


def _ordered(tensor: Any, order: dict[Tensor, bool]) -> dict[Tensor, bool]:
    """Adds the tensor after all that it waits for, each with whether it is a step."""
    if tensor not in order:
        is_step = _is_waiting(tensor)
        for operand in tensor.operands if is_step else ():
            _ordered(operand, order)
        order[tensor] = is_step
    return order
