"""llama.cpp as an engine, on the processor.

Its options go by llama.cpp's own names, and have its defaults: `flash_attn`, `type_k` and `type_v`
for the cache, `repack` for the kernels that rearrange the weights, and `threads`.
"""

import shlex
from ast import literal_eval
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import GraphdbgError, LoadError, OpError
from ..execution.dispatch import Dispatcher
from ..execution.kernel_calls import KernelCalls
from ..execution.machine import Machine
from ..formats.gguf import last_words
from ..formats.gguf.llama import Context, started
from ..host.child import ChildEnded
from ..host.threads import thread_count
from ..ir.graph import Model, Node
from ..values import Array, Value
from ._llama_parts import UNREACHABLE, PartRun
from ._options import spelt_options
from .base import Attempt, Engine, Leeway

_FLASH, _REPACK, _THREADS = "flash_attn", "repack", "threads"
_CACHES = ("type_k", "type_v")
_TYPES = ("f16", "f32", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
# The first of each is the default.
_CHOICES = {_FLASH: ("auto", "on", "off"), _REPACK: ("on", "off"), **dict.fromkeys(_CACHES, _TYPES)}
_FLASH_CODES = {"auto": -1, "off": 0, "on": 1}
_FLAGS = {_FLASH: "--flash-attn", "type_k": "--cache-type-k", "type_v": "--cache-type-v"}

# The relative size of a rounding to each float.
_LAST_PLACE = {"F16": 2.0**-11, "BF16": 2.0**-8}
_BLOCKS_OF_32 = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "MXFP4")
_TURN_PER_POSITION = 2.0**-21


class LlamaCpp(Engine):
    name = "llama.cpp"
    format, noun = "gguf", "a GGUF model"

    def __init__(self, options: Mapping[str, str] = {}) -> None:
        super().__init__(options)
        self._threads = thread_count()

    def ready_for(self, ours: Dispatcher) -> Self:
        super().ready_for(ours)
        self.child.start()
        return self.with_options(spelt_options(self.name, self.options, _CHOICES, _THREADS))

    def _option(self, key: str) -> str:
        return self.options.get(key) or _CHOICES[key][0]

    @property
    def title(self) -> str:
        return f"llama.cpp (llama-cpp-python {version('llama-cpp-python')})"

    @property
    def patience(self) -> float:
        return 120

    def leeway(self, model: Model) -> Leeway:
        return _Leeway({name: weight.type for name, weight in model.parsed.weights.items()})

    def run(self, model_path: Path, inputs: Mapping[str, Value], **limits: Any) -> Attempt:
        attempt = super().run(model_path, inputs, **limits)
        if attempt.failure == "crashes":
            return replace(attempt, reason=attempt.reason + last_words(self.child))
        return attempt

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        part = PartRun(Path(model_path), inputs)
        try:
            context = self._open(part)
        except LoadError as error:
            return Attempt(failure="refuses", reason=str(error).partition(": ")[2])
        try:
            with context:
                return Attempt(part.run(context))
        except OpError as error:
            if str(error).endswith(UNREACHABLE):  # That is a limit of the part, and no fault.
                raise
            return Attempt(failure="fails", reason=str(error))

    def _open(self, part: PartRun) -> Context:
        types = {key: f"GGML_TYPE_{self._option(key).upper()}" for key in _CACHES}
        threads = int(self.options.get(_THREADS, self._threads))
        return part.open(
            repacks=self._option(_REPACK) == "on",
            flash_attn_type=_FLASH_CODES[self._option(_FLASH)],
            **{key: getattr(started(), name) for key, name in types.items()},
            **dict.fromkeys(("n_threads", "n_threads_batch"), threads),
        )

    def profile(self, start: Machine, runs: int) -> KernelCalls:
        try:
            return self.child.call(self._time, start.model.files[0].absolute(), start.inputs, runs)
        except ChildEnded as end:
            raise GraphdbgError(f"llama.cpp {end}{last_words(self.child)}") from None

    def _time(self, model_path: Path, inputs: Mapping[str, Value], runs: int) -> KernelCalls:
        with self._open(part := PartRun(model_path, inputs)) as context:
            return part.time(context, runs)

    def exact_options(self) -> Mapping[str, str]:
        return {key: "f16" for key in _CACHES if self._option(key) not in ("f16", "f32")}

    def _optimizers(self) -> list[str]:
        return [key for key in (_FLASH, _REPACK) if self._option(key) != "off"]

    def levels(self) -> Mapping[str, Self]:
        is_plain = not (optimizers := self._optimizers())
        return {} if is_plain else {"disabled": self.without(optimizers), "default": self}

    def without(self, optimizers: Collection[str]) -> Self:
        """Only flash attention reads quantised values."""
        needs_floats = _FLASH in optimizers and "type_v" in self.exact_options()
        floats = {"type_v": "f16"} if needs_floats else {}
        return self.with_options({**dict.fromkeys(sorted(optimizers), "off"), **floats})

    def hidden_optimizers(self, inside: str = "") -> Iterable[Sequence[str]]:
        return [] if inside else [self._optimizers()]

    def switches(self) -> Iterable[Self]:
        return [self.with_options({_FLASH: "on"})] * (self._option(_FLASH) == "off")

    def for_reproducer(self) -> Self:
        """Its graph is then the one that was recorded."""
        return self.with_options({_FLASH: "off", _REPACK: "off"})

    def read_failure(self, text: str) -> tuple[str, bool]:
        return text, text.endswith(UNREACHABLE)

    def opening_code(self, model_code: str) -> str:
        """As a command, since llama-cpp-python has no keyword for repacking."""
        words = ["llama-cli", "--model", literal_eval(model_code)]
        for key, text in self.options.items():
            is_switch = key == _REPACK
            words += ["--no-repack"] * (is_switch and text == "off")
            words += [] if is_switch else [_FLAGS.get(key, "--threads"), text]
        return shlex.join(words)


ENGINE = LlamaCpp


class _Leeway(Leeway):
    """A product first rounds its activations to suit the weights: to float16, or to 8 bits."""

    def __init__(self, weight_types: Mapping[str, str]) -> None:
        self._weight_types = weight_types

    def operands(
        self, node: Node, operands: Sequence[Value], random: np.random.Generator
    ) -> Mapping[int, Array]:
        def shaken(x: Array, size: Any, shape: Sequence[int] | None = None) -> Array:
            return (x + size * random.uniform(-1, 1, shape or x.shape)).astype(x.dtype)

        if node.op.startswith(("GELU", "GEGLU")) and "ERF" not in node.op:  # By a float16 table.
            return {0: shaken(operands[0], 2 * _LAST_PLACE["F16"] * operands[0])}
        if node.op == "ROPE":  # Each angle is the one before it times a float32.
            return {0: shaken(operands[0], _TURN_PER_POSITION * operands[1].max() * operands[0])}
        if not node.op.startswith("MUL_MAT") or (kind := self._type_of(node)) == "F32":
            return {}
        x = operands[1]
        if any(maker.op == "SOFT_MAX" for maker in node.graph.producers.get(node.inputs[1], ())):
            # Flash attention sums the values in float16.
            terms = np.count_nonzero(x, axis=-1, keepdims=True)
            x = shaken(x, _LAST_PLACE["F16"] * np.sqrt(terms) * x, terms.shape)
        if kind in _LAST_PLACE:
            return {1: shaken(x, _LAST_PLACE[kind] * x)}
        length = 32 if kind in _BLOCKS_OF_32 or x.shape[-1] % 256 else 256
        blocks = x.reshape(-1, length)
        return {1: shaken(blocks, np.abs(blocks).max(-1, keepdims=True) / 254).reshape(x.shape)}

    def _type_of(self, node: Node) -> str:
        """Of a product's first operand. Keys and values are float16, if only in flash attention."""
        name = node.inputs[0]
        while (makers := node.graph.producers.get(name)) and makers[0].traits.view:
            name = makers[0].inputs[0]
        return self._weight_types.get(name, "F16")
