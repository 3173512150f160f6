"""LiteRT as an engine.

Its options are `kernels`, which is xnnpack, builtin or reference, and `num_threads`.
"""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Self

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..execution.dispatch import Dispatcher
from ..execution.kernel_calls import KernelCalls
from ..execution.machine import Machine
from ..formats.litert import interpreter
from ..formats.litert.interpreter import KERNELS
from ..host.threads import thread_count
from ..ir.graph import Model, Node
from ..values import Array, Value
from ._litert_timing import time_ops
from ._options import spelt_options
from .base import Attempt, Engine, Leeway

_KERNELS, _THREADS = "kernels", "num_threads"
_TITLES = {
    "xnnpack": "XNNPACK",
    "builtin": "its builtin kernels",
    "reference": "its reference kernels",
}
_CODES_MOVED = 1 / 8  # The share of a result's codes that rounding moves by one.
_WIDE_STEP = 16  # For 16-bit codes, its kernels interpolate in tables.


class LiteRt(Engine):
    name = "litert"
    format, noun = "litert", "a LiteRT model"

    def __init__(self, options: Mapping[str, str] = {}) -> None:
        super().__init__(options)
        self.child, self._threads = interpreter.child, thread_count()

    def close(self) -> None:
        """The child stays, since every session shares it."""

    def ready_for(self, ours: Dispatcher) -> Self:
        super().ready_for(ours)
        options = spelt_options("LiteRT", self.options, {_KERNELS: KERNELS}, _THREADS)
        self.child.start()
        return self.with_options({_KERNELS: self._kernels} | options)

    @property
    def _kernels(self) -> str:
        return self.options.get(_KERNELS, "xnnpack").lower()

    @property
    def title(self) -> str:
        return f"LiteRT {version('ai-edge-litert')} with {_TITLES[self._kernels]}"

    @property
    def patience(self) -> float:
        return 120  # The reference kernels are slow.

    def leeway(self, model: Model) -> Leeway | None:
        types = (kind for graph in model.graphs for kind in graph.types.values())
        return _Leeway() if any(kind.quantisation for kind in types) else None

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        threads = int(self.options.get(_THREADS, self._threads))
        try:
            opened = interpreter.open_interpreter(model_path, self._kernels, threads)
        except OpError as error:
            return Attempt(failure="refuses", reason=str(error))
        try:
            return Attempt(interpreter.invoke(opened, inputs))
        except OpError as error:
            return Attempt(failure="fails", reason=str(error))

    def profile(self, start: Machine, runs: int) -> KernelCalls:
        return time_ops(start, runs, self._threads)

    def levels(self) -> Mapping[str, Self]:
        names = list(KERNELS)
        plainer = names[: names.index(self._kernels) + 1]
        return {name: self.with_options({_KERNELS: name}) for name in plainer}

    def switches(self) -> Iterable[Self]:
        others = (name for name in reversed(KERNELS) if name != self._kernels)
        return [self.with_options({_KERNELS: name}) for name in others]

    def read_failure(self, text: str) -> tuple[str, bool]:
        return interpreter.explained(text), interpreter.LACKS_OP in text

    def opening_code(self, model_code: str) -> str:
        arguments = [model_code]
        if threads := self.options.get(_THREADS):
            arguments.append(f"{_THREADS}={threads}")
        if self._kernels != "xnnpack":
            arguments.append(
                f"experimental_op_resolver_type=OpResolverType.{KERNELS[self._kernels]}"
            )
        return (
            "from ai_edge_litert.interpreter import Interpreter, OpResolverType; "
            f"interpreter = Interpreter({', '.join(arguments)})"
        )

    def running_code(self) -> str:
        lines = [
            *self.opening_code("model_path").split("; ", 1),
            "ports = {port['name']: port['index'] for port in interpreter.get_input_details()}",
            "for name, index in ports.items():",
            "    interpreter.resize_tensor_input(index, inputs[name].shape)",
            "interpreter.allocate_tensors()",
            "for name, index in ports.items():",
            "    interpreter.set_tensor(index, inputs[name])",
            "interpreter.invoke()",
            "results = interpreter.get_output_details()",
            "return {port['name']: interpreter.get_tensor(port['index']) for port in results}",
        ]
        return "\n".join(lines)


ENGINE = LiteRt


class _Leeway(Leeway):
    """Each set of kernels rounds codes in its own way, and so too the floats that meet codes."""

    def operands(
        self, node: Node, operands: Sequence[Value], random: np.random.Generator
    ) -> Mapping[int, Array]:
        """A product of floats and quantised weights makes 8-bit codes of the floats."""
        x = operands[0] if len(operands) > 1 else None
        if x is None or x.dtype != dtypes.FLOAT32 or not _is_quantised(node, node.inputs[1]):
            return {}
        # A convolution has one scale for each picture, and any other product one for each row.
        axes = (1, 2, 3) if "CONV" in node.op else -1
        step = np.abs(x).max(axes, keepdims=True, initial=0) / 127
        return {0: x + step * (random.random(x.shape, np.float32) - 0.5)}

    def results(
        self, node: Node, results: tuple[Value, ...], random: np.random.Generator
    ) -> tuple[Value, ...]:
        if node.traits.moves == "first":
            return results
        pairs = zip(node.outputs, results)
        return tuple(_moved(x, random) if _is_quantised(node, name) else x for name, x in pairs)


def _is_quantised(node: Node, name: str) -> bool:
    return node.graph.quantisation_of(name) is not None


def _moved(codes: Array, random: np.random.Generator) -> Array:
    """Saturated ones stay, as every kernel clamps alike. The first always moves."""
    low, high = dtypes.finite_range(codes.dtype)
    step = _WIDE_STEP if codes.itemsize > 1 else 1
    draws = random.random(codes.shape, np.float32)
    signs = (draws < _CODES_MOVED / 2).astype(int) - (draws > 1 - _CODES_MOVED / 2)
    signs = np.where((low < codes) & (codes < high), signs, 0)
    signs.flat[:1] = np.where(codes.flat[:1] < high - step, 1, -1)
    return np.asarray(np.clip(codes + step * signs, low, high), codes.dtype)
