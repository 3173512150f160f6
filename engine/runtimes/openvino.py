"""OpenVINO as an engine.

Its options are `device`, and that device's properties under OpenVINO's own names.
"""

import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx

from .. import dtypes
from ..errors import GraphdbgError, OpError, did_you_mean
from ..execution.dispatch import Dispatcher
from ..formats.onnx.runners.runtime import is_raw
from ..host.threads import thread_count
from ..values import Value
from .base import Attempt, Engine

_DEVICE, _HINT = "device", "INFERENCE_PRECISION_HINT"
# The CPU's passes that a property turns off.
_PASSES = {
    "Snippets": ("SNIPPETS_MODE", "DISABLE"),
    "LowPrecisionTransformations": ("LP_TRANSFORMS_MODE", "NO"),
}
_NOT_KERNELS = ("Const", "Input", "Output", "Reorder")
_PLACE_IN_ITS_SOURCE = re.compile(r"Exception from \S+:\d+:| at src/\S+:\d+")


class _Device(NamedTuple):
    """What a device does under some options."""

    version: str = ""
    precision: str = ""  # Of a float32 product.
    properties: Collection[str] = ()  # Those that can be set.


class OpenVino(Engine):
    name = "openvino"
    _facts = _Device()  # Until it is ready.

    def ready_for(self, ours: Dispatcher) -> Self:
        ready = super().ready_for(ours).with_options({})
        ready.options = dict(_spelt(key, text) for key, text in self.options.items())
        ready._facts = self.child.call(_ask_device, ready._device, *ready._properties.items())
        hint, used = ready.options.get(_HINT), ready._facts.precision
        if hint not in (None, "dynamic", used):
            raise GraphdbgError(
                f"this {ready._device} cannot compute in {hint}: OpenVINO would ignore "
                f"{_HINT}={hint} and use {used}, which says nothing of {hint}"
            )
        return ready

    @property
    def _device(self) -> str:
        return self.options.get(_DEVICE, "CPU")

    @property
    def _properties(self) -> dict[str, str]:
        return {key: text for key, text in self.options.items() if key != _DEVICE}

    @property
    def title(self) -> str:
        return f"OpenVINO {self._facts.version} on {self._device} in {self._facts.precision}"

    @property
    def patience(self) -> float:
        return 120 if self._device == "CPU" else super().patience

    @property
    def float16_caveat(self) -> str:
        habit = f"here OpenVINO computes float16 nodes in {self._facts.precision}"
        return f"{habit}, which hides overflows" if self._facts.precision != "f16" else ""

    def gaps(self) -> list[str]:
        is_chosen = _HINT in self.options or self.options.get("EXECUTION_MODE_HINT") == "ACCURACY"
        if is_chosen or self._device != "CPU" or self._facts.precision != "f32":
            return []
        return ["bfloat16, which OpenVINO uses by default on CPUs that have it; this one has not"]

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        core, properties = _core(), self._properties
        if self._device == "CPU":
            properties.setdefault("INFERENCE_NUM_THREADS", str(thread_count()))
        given = {name: _tensor(name, value) for name, value in inputs.items()}
        try:
            compiled = core.compile_model(core.read_model(model_path), self._device, properties)
        except Exception as error:  # Its errors share no narrower class.
            return Attempt(failure="refuses", reason=_reason(error))
        ports = {name: port for port in compiled.inputs for name in port.names if name in given}
        spare = [name for name in given if name not in ports]
        _require_taken(model_path, spare)
        # An input that is passed straight on has lost its name to the output.
        ports |= zip(spare, (port for port in compiled.inputs if port.names.isdisjoint(given)))
        try:
            request = compiled.create_infer_request()
            for name, port in ports.items():
                request.set_tensor(port, given[name])
            request.infer()
        except Exception as error:
            return Attempt(failure="fails", reason=_reason(error))
        outputs = {
            name: _array(name, request.get_output_tensor(at))
            for at, port in enumerate(compiled.outputs)
            for name in port.names
        }
        return Attempt(outputs, precisions=_precisions(compiled))

    def exact_options(self) -> Mapping[str, str]:
        exact = {
            _HINT: "f32",
            "EXECUTION_MODE_HINT": "ACCURACY",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        }
        return {key: text for key, text in exact.items() if key in self._facts.properties}

    def levels(self) -> Mapping[str, Self]:
        plain = self.without(_PASSES)
        return {"fewest passes": plain, "all passes": self} if plain else {}

    def without(self, optimizers: Collection[str]) -> Self | None:
        off = dict(_PASSES[name] for name in sorted(optimizers))
        return self.with_options(off) if self._device == "CPU" else None

    def hidden_optimizers(self, inside: str = "") -> Iterable[Sequence[str]]:
        return [] if inside else [list(_PASSES)]

    def switches(self) -> Iterable[Self]:
        if self._device != "CPU":
            on_cpu = self.with_options({})
            on_cpu.options = {_DEVICE: "CPU", _HINT: "f32"}  # Another device's may not suit it.
            yield on_cpu

    def opening_code(self, model_code: str) -> str:
        properties = f", {self._properties!a}" if self._properties else ""
        arguments = f"core.read_model({model_code}), {self._device!a}{properties}"
        return f"core = openvino.Core(); compiled = core.compile_model({arguments})"

    def running_code(self) -> str:
        lines = [
            "sys.modules['openvino_telemetry'] = None",
            "import openvino",
            *self.opening_code("model_path").split("; ", 1),
            "names = {name for port in compiled.inputs for name in port.names}",
            "results = compiled({name: inputs[name] for name in names & set(inputs)})",
            "return {name: value for port, value in results.items() for name in port.names}",
        ]
        return "\n".join(lines)


ENGINE = OpenVino


def import_openvino() -> Any:
    """The module. It sends telemetry as it is imported, unless that package seems to be missing."""
    sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
    try:
        import openvino
    except ImportError:
        raise GraphdbgError("OpenVINO is not installed: pip install 'graphdbg[openvino]'") from None
    return openvino


@cache
def _core() -> Any:
    return import_openvino().Core()


def _spelt(key: str, text: str) -> tuple[str, str]:
    """An option in the letter case that OpenVINO wants."""
    key = _DEVICE if key.lower() == _DEVICE else key.upper()
    if key.endswith("PRECISION") or key == _HINT:
        return key, text.lower()
    return key, text.upper() if key == _DEVICE or key.endswith(("_HINT", "_MODE")) else text


@cache
def _ask_device(device: str, *options: tuple[str, str]) -> _Device:
    """Compiles one product, since a device takes a hint that it cannot follow without a word."""
    openvino, core = import_openvino(), _core()
    try:
        supported = core.get_property(device.partition(":")[0], "SUPPORTED_PROPERTIES")
    except RuntimeError:
        known = ", ".join(core.available_devices)
        raise GraphdbgError(f"OpenVINO has no device {device} here, only {known}") from None
    settable = [key for key, access in supported.items() if access != "RO"]
    x = openvino.opset13.parameter([64, 64], np.float32)
    weight = np.random.default_rng(0).random((64, 64), np.float32)
    product = openvino.Model([openvino.opset13.matmul(x, weight, False, False)], [x])
    try:
        compiled = core.compile_model(product, device, dict(options))
    except RuntimeError as error:
        hints = (
            did_you_mean(key, [_DEVICE, *settable]) for key, _ in options if key not in supported
        )
        raise GraphdbgError(f"OpenVINO: {_reason(error)}{next(hints, '')}") from None
    try:
        precision = compiled.get_property(_HINT).get_type_name()
    except RuntimeError:  # AUTO and its kin leave it to the device that they choose.
        precision = "dynamic"
    if precision == "dynamic":
        precision = min(_precisions(compiled), default="an unknown precision")
    return _Device(openvino.__version__.partition("-")[0], precision, settable)


def _precisions(compiled: Any) -> dict[str, tuple[str, ...]]:
    """The kernels of each precision, named after the nodes that they stand for."""
    try:
        kernels = compiled.get_runtime_model().get_ordered_ops()
    except RuntimeError:  # Not every device tells.
        return {}
    found: dict[str, list[str]] = {}
    for kernel in kernels:
        facts = {key: fact.astype(str) for key, fact in kernel.get_rt_info().items()}
        if "runtimePrecision" in facts and facts.get("layerType") not in _NOT_KERNELS:
            nodes = "+".join(filter(None, facts.get("originalLayersNames", "").split(",")))
            found.setdefault(facts["runtimePrecision"], []).append(nodes or kernel.friendly_name)
    return {precision: tuple(names) for precision, names in found.items()}


def _require_taken(model_path: Path, ignored: Collection[str]) -> None:
    """An input that nothing reads may be left out, but one with a default has become a constant."""
    weights = onnx.load(model_path, load_external_data=False).graph.initializer if ignored else ()
    for weight in weights:
        if weight.name in ignored:
            raise OpError(f"OpenVINO cannot be given {weight.name}: it keeps an input's default")


def _tensor(name: str, value: Value) -> Any:
    openvino = import_openvino()
    if not isinstance(value, np.ndarray):
        raise OpError(f"OpenVINO cannot be given {name}: it takes only tensors")
    if value.dtype == dtypes.BFLOAT16:
        tensor = openvino.Tensor(openvino.Type.bf16, value.shape)
        tensor.data.view(dtypes.BFLOAT16)[...] = value
        return tensor
    if value.dtype == dtypes.STRING:
        return openvino.Tensor(np.array(value.tolist(), str))
    if is_raw(value.dtype) or value.dtype.kind == "c":
        raise OpError(f"OpenVINO cannot be given {name}: from Python it takes no {value.dtype}")
    return openvino.Tensor(np.array(value, order="C"))


def _array(name: str, tensor: Any) -> Value:
    kind = tensor.element_type
    if kind.get_type_name() == "string":
        return tensor.str_data.astype(dtypes.STRING)
    if kind.get_type_name() == "bf16":
        return tensor.data.view(dtypes.BFLOAT16).copy()
    if kind.bitwidth < 8 or (kind.is_real() and kind.bitwidth == 8):
        raise OpError(f"OpenVINO cannot hand {name} to Python, as it is {kind.get_type_name()}")
    return tensor.data.copy()


def _reason(error: Exception) -> str:
    return " ".join(_PLACE_IN_ITS_SOURCE.sub("", str(error)).split()).rstrip(".")
