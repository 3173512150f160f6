"""The one module that imports onnxruntime: its providers, its kernels and its sessions."""

import ctypes
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from .... import dtypes
from ....errors import GraphdbgError, OpError
from ....values import Array, Value
from ..weights import from_stored, stored_size

# Every onnxruntime that we support reads this IR version.
COMMON_IR_VERSION = 10
CPU = "CPUExecutionProvider"
INSTALL = "pip install 'graphdbg[onnxruntime]'"
_ONLY_FATAL = 4
# Shape inference reads small constants, and can do so only inside the model.
_LARGE_CONSTANT = 1024
# The types that onnxruntime cannot exchange as NumPy arrays, as it spells them.
_RAW_OUTPUT = re.compile(r"bfloat16|float[468]e|int[24]\b")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code .*? Status Message: "
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(\n]*onnxruntime::.*?\)(?: const)?(?: \[with .*?\])?|\w+) "
)


@cache
def import_onnxruntime() -> Any:
    """The module, with its telemetry and its log off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise GraphdbgError(f"onnxruntime is not installed: {INSTALL}") from None
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_ONLY_FATAL)
    return onnxruntime


def resolve_provider(name: str | None) -> str:
    """The full name of a working provider, from `cuda` or `CUDAExecutionProvider`."""
    available = import_onnxruntime().get_available_providers()
    wanted = (name or CPU).lower().removesuffix("executionprovider") + "executionprovider"
    provider = next((each for each in available if each.lower() == wanted), None)
    if provider is None:
        raise GraphdbgError(f"onnxruntime has no provider {name} here, only {', '.join(available)}")
    if provider != CPU:
        probe = (
            '<ir_version: 8, opset_import: ["": 13]> probe (float x) => (float y) { y = Neg(x) }'
        )
        KernelSession(onnx.parser.parse_model(probe), provider, {})
    return provider


@cache
def kernels() -> dict[tuple[str, str], list[Any]]:
    """The kernels of every provider, by domain and op."""
    found: dict[tuple[str, str], list[Any]] = {}
    for kernel in import_onnxruntime().capi._pybind_state.get_all_opkernel_def():
        found.setdefault((kernel.domain, kernel.op_name), []).append(kernel)
    return found


@cache
def known_schemas() -> set[tuple[str, str, int]]:
    """Domain, op and first opset of each op revision that onnxruntime knows."""
    schemas = import_onnxruntime().capi._pybind_state.get_all_operator_schema()
    return {(schema.domain, schema.name, schema.since_version) for schema in schemas}


class KernelSession:
    """A model on onnxruntime's unoptimised kernels. Every failure is an OpError."""

    def __init__(
        self, proto: onnx.ModelProto, provider: str, constants: Mapping[str, Array]
    ) -> None:
        """`constants` turns inputs of `proto` into weights, which kernels may pack once."""
        runtime, options = import_onnxruntime(), _options()
        model, self._shared = _with_constants(proto, constants)
        try:
            if self._shared:
                options.add_external_initializers(list(self._shared), list(self._shared.values()))
            # Its fallback to the CPU would print to standard output.
            self._session = runtime.InferenceSession(
                model.SerializeToString(), options, providers=[provider], enable_fallback=0
            )
        except Exception as error:  # Its errors have no common base.
            raise OpError(explained(error)) from None
        if provider not in self._session.get_providers():
            raise OpError(f"onnxruntime cannot start {provider}; are its libraries installed?")
        self._inputs = [each.name for each in self._session.get_inputs()]
        outputs = self._session.get_outputs()
        self._gives_raw = any(_RAW_OUTPUT.search(each.type) for each in outputs)
        types = [each.type for each in (*self._session.get_inputs(), *outputs)]
        for kind in types:
            has_raw = _RAW_OUTPUT.search(kind)
            if (self._gives_raw or has_raw) and not re.fullmatch(r"tensor\((?!string)\w+\)", kind):
                raise OpError(f"onnxruntime cannot exchange {' and '.join(types)} with NumPy")

    def run(self, feeds: Mapping[str, Value]) -> list[Value]:
        given = {name: feeds[name] for name in self._inputs}
        try:
            wrapped = {
                name: _ort_value(value)
                for name, value in given.items()
                if self._gives_raw or (isinstance(value, np.ndarray) and is_raw(value.dtype))
            }
            if self._gives_raw:
                return list(map(_array, self._session.run_with_ort_values(None, wrapped)))
            return self._session.run(None, given | wrapped)
        except Exception as error:
            raise OpError(explained(error)) from None


def _options() -> Any:
    """Hundreds of sessions may be open, so none keeps threads or spare memory."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _ONLY_FATAL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _with_constants(
    proto: onnx.ModelProto, constants: Mapping[str, Array]
) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """A copy that has them as initializers, and the large ones, whose data stays outside it."""
    model, shared = onnx.ModelProto(), {}
    model.CopyFrom(proto)
    del model.graph.input[:]
    model.graph.input.extend(each for each in proto.graph.input if each.name not in constants)
    for name, array in constants.items():
        if array.nbytes < _LARGE_CONSTANT or array.dtype == dtypes.STRING:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        code, external = dtypes.ONNX_CODE[array.dtype], onnx.TensorProto.EXTERNAL
        tensor = model.graph.initializer.add(name=name, data_type=code, data_location=external)
        tensor.dims.extend(array.shape)
        tensor.external_data.add(key="location", value="memory")
        shared[name] = _ort_value(array)
    return model, shared


def is_raw(dtype: dtypes.DType) -> bool:
    """Whether NumPy cannot hand this type to onnxruntime, which then takes its bytes."""
    return dtype != dtypes.FLOAT16 and dtypes.native(dtype) != dtype


def _ort_value(array: Array) -> Any:
    data = np.require(array, requirements=["C", "A"])
    if stored_size(array.dtype, array.shape) < array.nbytes:
        # The packed bytes go at the start of a buffer that has the tensor's shape.
        packed = onnx.numpy_helper.from_array(array).raw_data
        data = np.frombuffer(packed.ljust(array.size, b"\0"), np.uint8).reshape(array.shape)
    elif is_raw(array.dtype):
        data = data.view(f"u{array.itemsize}")
    wrap = import_onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type
    return wrap(data, dtypes.ONNX_CODE[array.dtype])


def _array(value: Any) -> Array:
    dtype, shape = dtypes.BY_ONNX_CODE[value.element_type()], value.shape()
    data = np.empty(stored_size(dtype, shape), np.uint8)
    if data.size:
        ctypes.memmove(data.ctypes.data, value.data_ptr(), data.size)
    return from_stored(data, dtype, shape)


def explained(error: Exception) -> str:
    """onnxruntime's message, less its C++ file names and signatures."""
    return "onnxruntime: " + " ".join(_NOISE.sub("", str(error)).split())
