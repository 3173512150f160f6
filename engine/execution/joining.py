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
from ..tracing.tensor import Postponed, Primitive, Tensor, literal
from ..values import Array
from .centring import BYTES, Centring
from .learning import Declined, Inspector

END_OF_NODE = "end of node"  # Among a group's timings.

# Against one number these have NumPy's bits, so they can join at a size where one alone is NumPy's.
_EXACT = {"convert", "add", "subtract", "multiply", "divide", "round_nearest_even", "clamp"}
_SOONER_IF_EXACT = 4

# What an inspector is shown in place of the results inside a loop. A NaN may have hidden an Inf.
_SAMPLES = {chains.HAS_INF: np.array([np.inf]), chains.HAS_NAN: np.array([np.inf, np.nan])}


class _Link(Postponed):
    """The result of an instruction that has yet to run. Reading it runs all that it depends on."""

    __slots__ = ("is_transposed", "number", "operands", "operation", "parts", "registers", "tape")

    def __init__(
        self,
        tape: "Joiner",
        operation: int,
        operands: Sequence[Tensor],
        shape: Any,
        dtype: Any,
        parts: Sequence["_Link | None"] = (),
    ) -> None:
        super().__init__(shape, dtype)
        self.tape, self.operation, self.operands = tape, operation, operands
        self.parts = [part for part in parts if part is not None]  # Its step does their work too.
        self.number = len(tape.timings)
        self.registers: int = 1 + sum(map(_registers, operands))  # At most.
        self.is_transposed: bool = any(map(_is_transposed, operands))

    def compute(self) -> Array:
        return self.tape.run_loop(self)


def _is_waiting(tensor: Tensor | None) -> bool:
    return type(tensor) is _Link and not tensor.is_computed


def _waiting(tensor: Any, *names: str) -> _Link | None:
    """The tensor, if one of those operations has yet to make it, in float32."""
    is_such = _is_waiting(tensor) and tensor.operation in map(chains.OPERATIONS.get, names)
    return tensor if is_such and tensor.dtype == dtypes.FLOAT32 else None


def _is_transposed(tensor: Any) -> bool:
    """Whether it is, or will be, laid out in another order than by rows."""
    return tensor.is_transposed if _is_waiting(tensor) else not tensor.value.flags.c_contiguous


def _registers(tensor: Any) -> int:
    return tensor.registers if _is_waiting(tensor) else 1


class Joiner(Centring):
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
            self.add_step(None, (), link)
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
        if shown:
            _inspect(self.inspector.value, result.value)
        self.timings.append((END_OF_NODE, 0.0))
        self.add_step(_inspect if shown else None, shown)

    def finish(self, results: Sequence[Tensor | None]) -> None:
        """Runs what is pending. The last loop may write over a buffer that nothing needs now."""
        waiting = [x for x in dict.fromkeys(results) if isinstance(x, _Link) and not x.is_computed]
        for link in waiting[:-1]:
            _ = link.value
        ahead = _ordered(waiting[-1], {}) if waiting else ()
        self._run_all_but({*ahead, *(part for x in ahead for part in getattr(x, "parts", ()))})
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
            steps += chains.step(link.operation, [register[x] for x in link.operands], link.dtype)
        members = [member for link in links for member in (*link.parts, link)]
        for member in members:
            self._unrun.pop(member, None)
        has_bytes = any(link.dtype in BYTES for link in links)
        compute = partial(_loop, steps, last.shape, last.dtype, has_bytes)
        if all(link.operation == chains.OPERATIONS["convert"] for link in links):
            compute = partial(_conversions, [link.dtype for link in links])
        elif last.is_transposed:
            compute = partial(_transposed_loop, steps, last.dtype, has_bytes)
        operands = [self.inspector, Tensor(None) if spare is None else spare, *sources]
        started = perf_counter()
        result = compute(*[operand.value for operand in operands])
        self.loops[len(self.timings)] = [member.number for member in members]
        self.timings.append(("loop", perf_counter() - started))
        self.add_step(compute, operands, last)
        last.operands, self._spare = (), last
        return result

    def _link(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> _Link | None:
        """None unless the step is exact, or the primitive's own kernel would be that step too."""
        name, x, y, floats = primitive.name, operands[0], operands[-1], chains.FEWEST_ELEMENTS
        dtype = params.get("dtype", x.dtype)
        if name == "convert" and dtype in BYTES:
            return self._quantiser(x, dtype)
        *others, size = sorted(operand.size for operand in operands)
        is_exact = name in _EXACT and dtype == dtypes.FLOAT32 and math.prod(others) == 1
        if size < floats[dtypes.FLOAT32] // (_SOONER_IF_EXACT if is_exact else 1):
            return None
        if dtype not in floats or any(operand.dtype != x.dtype for operand in operands):
            return None
        if name == "convert" and x.dtype not in floats:
            name = f"from_{x.dtype.name}" if dtype == dtypes.FLOAT32 else ""
        operation = chains.OPERATIONS.get(name)
        if name == "pow" and y.size == 1 and self.is_readable(y):
            operation, operands = chains.power_operation(y.read(), x.ndim), [x]
        if operation is None:
            return None
        shape = chains.common_shape(*[operand.shape for operand in operands])
        ensure_fits(shape, dtype)
        # Against one number, the layout of an exact step's result is that of its operand.
        is_lone = is_exact and any(operand.shape == shape for operand in operands)
        for operand in operands:
            # A smaller result is computed once, and not for every element that it stretches to.
            joins = _is_waiting(operand) and operand.size == math.prod(shape)
            has_room = _registers(operand) < chains.MAX_REGISTERS // 2
            if joins and has_room and (is_lone or not _is_transposed(operand)):
                continue
            value = operand.value
            if not chains.is_readable(chains.in_memory_order(value) if is_lone else value):
                return None
        link = _Link(self, operation, operands, shape, dtype)
        return self._as_dequantiser(link) if name == "multiply" else link

    def _quantiser(self, clamped: Tensor, dtype: dtypes.DType) -> _Link | None:
        """One step for the instructions from x / scale to a byte."""
        if (clamp := _waiting(clamped, "clamp")) is None:
            return None
        low, steps, high = clamp.operands
        if (low.source, high.source) != (None, None) or (low.size, high.size) != (1, 1):
            return None
        shift = _waiting(steps, "add")
        steps, zero = (steps, literal(0, dtypes.FLOAT32)) if shift is None else shift.operands
        rounding = _waiting(steps, "round_nearest_even")
        quotient = None if rounding is None else _waiting(rounding.operands[0], "divide")
        if quotient is None or (low.value.item(), high.value.item()) != dtypes.finite_range(dtype):
            return None
        operation = chains.OPERATIONS[f"quantize_{dtype.name}"]
        parts = [quotient, rounding, shift, clamp]
        return _Link(self, operation, [*quotient.operands, zero], clamp.shape, dtype, parts)

    def _as_dequantiser(self, product: _Link) -> _Link:
        """One step for the instructions from a byte to (level - zero) * scale, if it is that."""
        steps, scale = product.operands
        shift = _waiting(steps, "subtract")
        steps, zero = (steps, literal(0, dtypes.FLOAT32)) if shift is None else shift.operands
        if (widening := _waiting(steps, "from_uint8", "from_int8")) is None:
            return product
        [levels] = widening.operands
        operation = chains.OPERATIONS[f"dequantize_{levels.dtype.name}"]
        operands, parts = [levels, scale, zero], [widening, shift]
        return _Link(self, operation, operands, product.shape, product.dtype, parts)


def _is_new(result: Array, operands: Sequence[Tensor]) -> bool:
    """Only floats are asked about, since the operands of an integer product may not exist."""
    is_own = result.dtype in dtypes.FLOATS and result.flags.carray
    return is_own and not any(np.may_share_memory(result, x.value) for x in operands)


def _inspect(inspector: Inspector | None, result: Array) -> None:
    if inspector:
        inspector(result)


def _loop(
    steps: bytes,
    shape: tuple[int, ...],
    dtype: dtypes.DType,
    has_bytes: bool,
    inspector: Inspector | None,
    spare: Array | None,
    *sources: Array,
) -> Array:
    for source in sources:
        if not source.flags.c_contiguous:
            raise Declined("NumPy would lay the result out as this operand is")
    result = np.empty(shape, dtype) if spare is None else spare
    if seen := chains.run_chain(steps, sources, result):
        if has_bytes and seen & chains.HAS_NAN:
            raise Declined("what NaN becomes as an integer is NumPy's to say")
        _inspect(inspector, _SAMPLES[seen & chains.HAS_NAN or seen])
    return result


def _transposed_loop(
    steps: bytes,
    dtype: dtypes.DType,
    has_bytes: bool,
    inspector: Inspector | None,
    _: Any,
    *sources: Array,
) -> Array:
    """For sources that are all single numbers but one, whose layout the result takes."""
    result = np.empty_like(max(sources, key=np.size), dtype)
    target, *ordered = map(chains.in_memory_order, (result, *sources))
    _loop(steps, target.shape, dtype, has_bytes, inspector, target, *ordered)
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
