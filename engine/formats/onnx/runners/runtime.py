"""The one module that imports onnxruntime: its providers, its kernels and its sessions.

onnxruntime may crash or hang on a faulty model, so a user's model is opened and run only in a
child process, through `call_in_child`.
"""

import ctypes
import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from .... import dtypes
from ....errors import GraphdbgError, OpError
from ....host.child import Child, ChildEnded
from ....ir.graph import Model
from ....values import Array, Value
from .. import TEXT_SUFFIXES
from ..weights import WeightStore, from_stored, stored_size

Result = TypeVar("Result")

# Every onnxruntime that we support reads this IR version.
COMMON_IR_VERSION = 10
CPU = "CPUExecutionProvider"
INSTALL = "pip install 'graphdbg[onnxruntime]'"
ONLY_FATAL = 4  # A level of its log.
# The types that onnxruntime cannot exchange as NumPy arrays, as it spells them.
_RAW_TYPE = re.compile(r"bfloat16|float[468]e|int[24]\b")
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code .*? Status Message: "
    r"|Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(\n]*onnxruntime::.*?\)(?: const)?(?: \[with .*?\])?|\w+) "
)

# One child serves every model, since starting one takes longer than most calls.
child = Child(warm_up=f"{__name__}:import_onnxruntime")


class RuntimeCrash(OpError):
    """onnxruntime took its process down. That fails a node: no other runner is tried."""


def call_in_child(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls a function that uses onnxruntime, with no time limit. Ctrl-C gets out of it."""
    try:
        return child.call(function, *arguments)
    except ChildEnded as end:
        raise RuntimeCrash(f"onnxruntime {end}") from None


@cache
def import_onnxruntime() -> Any:
    """The module, with its telemetry and its log off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise GraphdbgError(f"onnxruntime is not installed: {INSTALL}") from None
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(ONLY_FATAL)
    return onnxruntime


def resolve_provider(name: str | None) -> str:
    """The full name of a working provider, from `cuda` or `CUDAExecutionProvider`."""
    child.start()  # It starts up while this process imports onnxruntime.
    available = import_onnxruntime().get_available_providers()
    wanted = (name or CPU).lower().removesuffix("executionprovider") + "executionprovider"
    provider = next((known for known in available if known.lower() == wanted), None)
    if provider is None:
        raise GraphdbgError(f"onnxruntime has no provider {name} here, only {', '.join(available)}")
    if provider != CPU:  # It is listed even if its libraries are missing.
        call_in_child(_try_provider, provider)
    return provider


def _try_provider(provider: str) -> None:
    probe = '<ir_version: 8, opset_import: ["": 13]> probe (float x) => (float y) { y = Neg(x) }'
    open_session(onnx.parser.parse_model(probe).SerializeToString(), None, provider)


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


def binary_file(model: Model) -> Path | None:
    """The file that a runtime can load as it is.

    A model from text or from memory has none, nor has one whose file has since been rewritten.
    """
    is_binary = model.files and model.files[0].suffix.lower() not in TEXT_SUFFIXES
    return model.files[0] if is_binary and WeightStore.of(model).is_in_place() else None


def open_session(source: str | bytes, options: Any, provider: str, **keywords: Any) -> Any:
    """An InferenceSession on a path or a serialised model, or an OpError in onnxruntime's words."""
    if provider != CPU and options is not None:  # For `fallbacks`.
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        # Its fallback to the CPU would hide the failure of a provider.
        session = import_onnxruntime().InferenceSession(
            source, options, [provider], enable_fallback=0, **keywords
        )
    except Exception as error:  # Its errors have no common base.
        raise OpError(explained(error)) from None
    if provider not in session.get_providers():
        raise OpError(f"onnxruntime cannot start {provider}; are its libraries installed?")
    return session


def fallbacks(session: Any, provider: str) -> tuple[str, ...]:
    """A sentence on the ops that run on the CPU though another provider was chosen, if any do."""
    shares = () if provider == CPU else session.get_provider_graph_assignment_info()
    ops = {node.op_type for share in shares if share.ep_name == CPU for node in share.get_nodes()}
    name = provider.removesuffix("ExecutionProvider")
    return (f"{', '.join(sorted(ops))} on {name}, which leaves them to the CPU",) * bool(ops)


def require_exchangeable(session: Any) -> None:
    """Types that NumPy lacks travel as bytes, which works only among tensors of numbers."""
    gives_raw = _gives_raw(session)
    types = [port.type for port in (*session.get_inputs(), *session.get_outputs())]
    for kind in types:
        is_plain_tensor = re.fullmatch(r"tensor\((?!string)\w+\)", kind)
        if (gives_raw or _RAW_TYPE.search(kind)) and not is_plain_tensor:
            raise OpError(f"onnxruntime cannot exchange {' and '.join(types)} with NumPy")


def run_session(session: Any, feeds: Mapping[str, Value]) -> list[Value]:
    """The outputs in order, whatever their dtypes, or an OpError in onnxruntime's words."""
    gives_raw = _gives_raw(session)
    try:
        wrapped = {
            name: ort_value(value)
            for name, value in feeds.items()
            if gives_raw or (isinstance(value, np.ndarray) and is_raw(value.dtype))
        }
        if gives_raw:
            return list(map(_array, session.run_with_ort_values(None, wrapped)))
        return session.run(None, {**feeds, **wrapped})
    except Exception as error:
        raise OpError(explained(error)) from None


def _gives_raw(session: Any) -> bool:
    return any(_RAW_TYPE.search(port.type) for port in session.get_outputs())


def is_raw(dtype: dtypes.DType) -> bool:
    """Whether NumPy cannot hand this type to onnxruntime, which then takes its bytes."""
    return dtype != dtypes.FLOAT16 and dtypes.native(dtype) != dtype


def ort_value(array: Array) -> Any:
    """The array as onnxruntime's own kind of value, which shares its memory where it can."""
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
