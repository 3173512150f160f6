"""Looks inside a node: PyTorch's own decompositions break it up, down to our primitives.

    kernel ------------------------------------------> the node's values
    decompositions -> steps -> translations -> a trial, then the instructions on the tape

A step with no translation is one `opaque` instruction. So is an output for which the trial
disagrees with the kernel, as its instructions would tell a story that did not happen.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ... import dtypes
from ...errors import OpError
from ...ir.graph import Node
from ...primitives.opaque import run_opaque
from ...tracing.tape import RecordingTape
from ...tracing.tensor import Tensor
from ...values import Array, Value, same_values
from .arrays import geometry, numpy_dtype, to_array, to_tensor
from .calls import Call, Computation, abstracted, by_name, leaves
from .kernels import RUNTIME, run_kernel
from .translations import TRANSLATIONS, Untranslatable

Kernel: TypeAlias = Callable[[list[Value]], list[Value]]

# Past this, as in a recurrent layer over a long sequence, a node is one instruction.
MOST_STEPS = 5000
_SOFTMAXES = (torch.ops.aten._softmax, torch.ops.aten._safe_softmax)


@dataclass(eq=False)
class _Step:
    call: Call
    operands: list[torch.Tensor]
    results: list[Any] | None = None  # None if it failed.
    needed: list[int] = field(default_factory=list)  # The results that are read.
    is_opaque: bool = False


class _Decomposer(TorchDispatchMode):
    """Keeps every tensor alive, so that its place in memory names it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self.softmax: torch.Tensor | None = None  # The result of the last one.
        self._open: list[OpOverload] = []  # Some decompositions end in the op that they began with.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if len(self.steps) > MOST_STEPS:
            raise Untranslatable
        operands: list[torch.Tensor] = []
        step = _Step(abstracted(func, by_name(func, args, kwargs), operands), operands)
        if _translation(func) is None and func not in self._open and not step.call.is_random:
            self._open.append(func)
            try:
                with self:
                    returned = decomposition_table.get(func, func.decompose)(*args, **kwargs)
            finally:
                self._open.pop()
            if returned is not NotImplemented:
                if func.overloadpacket in _SOFTMAXES:
                    self.softmax = returned
                return returned
        self.steps.append(step)
        returned = func(*args, **kwargs)
        step.results = [] if returned is None else list(leaves(returned))
        return returned


def _translation(op: OpOverload) -> Callable[..., Any] | None:
    return TRANSLATIONS.get(str(op)) or TRANSLATIONS.get(str(op.overloadpacket))


class _Plan:
    """The steps of one node on its present inputs."""

    def __init__(self, computation: Computation, values: Sequence[Value]) -> None:
        self._inputs = [to_tensor(value) for value in values]
        self._outputs: Sequence[Any] = ()
        decomposer = _Decomposer()
        # Whatever goes wrong, the steps so far may still show why the kernel fails.
        quiet = warnings.catch_warnings(action="ignore")
        # oneDNN would take a whole LSTM layer as one op.
        plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)  # pyright: ignore
        with suppress(Exception), quiet, plain, torch.no_grad(), decomposer:
            self._outputs = computation.run(self._inputs)
        is_attention = isinstance(computation, Call) and "attention" in computation.name
        self._probabilities = decomposer.softmax if is_attention else None
        self._all_steps = self._steps = decomposer.steps
        self.keep(range(len(self._outputs)))

    def keep(self, outputs: Sequence[int]) -> None:
        """Leaves out the steps that these outputs do not need."""
        wanted = {geometry(self._outputs[at]) for at in outputs if self._outputs[at] is not None}
        self._steps = []
        for step in reversed(self._all_steps):
            keys = [geometry(x) if torch.is_tensor(x) else None for x in step.results or ()]
            step.needed = [at for at, key in enumerate(keys) if key in wanted]
            reads_number = any(isinstance(result, int | float) for result in step.results or ())
            if step.needed or reads_number or step.results is None:
                wanted = wanted.difference(keys).union(map(geometry, step.operands))
                self._steps.append(step)
        self._steps.reverse()

    def run(self, *operands: Tensor) -> list[Tensor | None]:
        """On the tape that is active."""
        known = dict(zip(map(geometry, self._inputs), operands))

        def ours(tensor: torch.Tensor) -> Tensor:
            found = known.get(geometry(tensor))
            return Tensor(to_array(tensor)) if found is None else found

        for step in self._steps:
            results = _run_step(step, [ours(tensor) for tensor in step.operands])
            for at in step.needed if step.results else ():
                known[geometry((step.results or ())[at])] = results[at]
        if self._probabilities is not None and geometry(self._probabilities) in known:
            known[geometry(self._probabilities)].labelled("$probs")
        return [None if x is None else known.get(geometry(x)) for x in self._outputs]


def _run_step(step: _Step, operands: list[Tensor]) -> Sequence[Tensor]:
    op = step.call.function
    translation = None if step.is_opaque else _translation(op)
    if translation is not None:
        formals, filled = op._schema.arguments, step.call.filled(operands)
        arguments = [filled.get(formal.name, formal.default_value) for formal in formals]
        try:
            results = list(leaves(translation((step.results or [None])[0], *arguments)))
            if all(_is_like(results[at], (step.results or ())[at]) for at in step.needed):
                return results
        except OpError:
            if step.results is None:
                raise
        except (Untranslatable, LookupError, AttributeError, TypeError, ValueError):
            pass
    # The trial finds this out, so the tape never holds the half of a translation.
    step.is_opaque = True
    name = str(op.overloadpacket)
    return run_opaque(lambda values: run_kernel(step.call, values), operands, name, RUNTIME)


def _is_like(ours: Tensor, theirs: torch.Tensor) -> bool:
    return (ours.shape, ours.dtype) == (tuple(theirs.shape), numpy_dtype(theirs.dtype))


def run_decomposed(node: Node, operands: Sequence[Tensor], kernel: Kernel) -> list[Tensor | None]:
    """Gives the kernel's bits, unless an edit of a slot has changed the result."""
    values = [operand.value for operand in operands]
    plan, trial = _Plan(node.parsed, values), RecordingTape()
    tried: list[Tensor | None] = []
    with suppress(OpError):
        tried = trial.run(plan.run, values, {})
    try:
        exact = kernel(values)
    except OpError:
        last = trial.instructions[-1] if trial.instructions else None
        if last and not last.results and last.primitive.name != "opaque":
            plan.run(*operands)  # It fails at that primitive, which tells `why` what to ask.
        exact = []
    agreeing = [
        at
        for at, (ours, theirs) in enumerate(zip(tried, exact))
        if ours is not None and _agree(ours, theirs, values)
    ]
    results: dict[int, Tensor | None] = {}
    if agreeing:
        plan.keep(agreeing)
        outputs = plan.run(*operands)
        results = {at: outputs[at] for at in agreeing}
        for at in agreeing:
            result, unedited = outputs[at], tried[at]
            assert result is not None and unedited is not None
            if result not in operands and same_values(result.value, unedited.value):
                result.value = exact[at]
    rest = [at for at, value in enumerate(exact) if value is not None and at not in results]
    if rest or not exact:

        def remainder(given: list[Value]) -> list[Value]:
            whole = exact or kernel(given)
            return [whole[at] for at in rest]

        results |= zip(rest, run_opaque(remainder, operands, node.qualified_op, RUNTIME))
    return [results.get(at) for at in range(len(exact))]


def _agree(ours: Tensor, theirs: Array | None, inputs: Sequence[Array]) -> bool:
    """The same NaNs and infinities, and otherwise no more difference than rounding makes."""
    mine = ours.value
    if theirs is None or (mine.shape, mine.dtype) != (theirs.shape, theirs.dtype):
        return False
    if mine.dtype not in dtypes.INEXACT or (ours.source or "").startswith("$in"):
        return same_values(mine, theirs)
    tolerance = 3e-2 if mine.dtype in dtypes.NARROW_FLOATS else 1e-3
    mine, exact = (x.astype(dtypes.native(x.dtype), copy=False) for x in (mine, theirs))
    # Terms that cancel leave only their rounding, which is relative to the inputs.
    scale = max(_magnitude(exact), *(_magnitude(x) * 1e-3 for x in inputs), 0)
    return bool(np.isclose(mine, exact, tolerance, tolerance * scale, equal_nan=True).all())


def _magnitude(array: Array) -> float:
    if array.dtype not in dtypes.INEXACT:
        return 0
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
