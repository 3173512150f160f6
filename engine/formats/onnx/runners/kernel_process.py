"""Keeps onnxruntime's sessions for single nodes in the child process.

A `KernelSession` is the handle on this side. If the child has ended, by a crash or by Ctrl-C, each
session opens again when it is next run.
"""

import itertools
import weakref
from collections.abc import Mapping
from typing import Any

import onnx

from .... import dtypes
from ....values import Array, Value
from . import runtime

# Shape inference reads small constants, and can do so only inside the model.
_LARGE_CONSTANT = 1024

_keys = itertools.count()
_unused_keys: list[int] = []  # Of collected handles. Their sessions close when the next one opens.
# In the child: each session, with the weights whose memory it borrows.
_sessions: dict[int, tuple[Any, dict[str, Any]]] = {}


class KernelSession:
    """A model on onnxruntime's unoptimised kernels. Every failure is an OpError."""

    def __init__(
        self, proto: onnx.ModelProto, provider: str, constants: Mapping[str, Array]
    ) -> None:
        """`constants` turns inputs of `proto` into weights, which kernels may pack once."""
        model, self._large_constants = _with_constants(proto, constants)
        self._inputs = [port.name for port in model.graph.input]
        self._model, self._provider, self._key = model.SerializeToString(), provider, next(_keys)
        weakref.finalize(self, _unused_keys.append, self._key)
        self._open()

    def run(self, feeds: Mapping[str, Value]) -> list[Value]:
        given = {name: feeds[name] for name in self._inputs}
        while (outputs := runtime.call_in_child(_run_in_child, self._key, given)) is None:
            self._open()
        return outputs

    def _open(self) -> None:
        unused = [_unused_keys.pop() for _ in range(len(_unused_keys))]
        self.is_left_to_cpu = runtime.call_in_child(
            _open_in_child, self._key, self._model, self._provider, self._large_constants, unused
        )


def _with_constants(
    proto: onnx.ModelProto, constants: Mapping[str, Array]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A copy that has them as initializers, and the large ones, whose data stays outside it."""
    model, large = onnx.ModelProto(), {}
    model.CopyFrom(proto)
    del model.graph.input[:]
    model.graph.input.extend(port for port in proto.graph.input if port.name not in constants)
    for name, array in constants.items():
        if array.nbytes < _LARGE_CONSTANT or array.dtype == dtypes.STRING:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
            continue
        code, external = dtypes.ONNX_CODE[array.dtype], onnx.TensorProto.EXTERNAL
        tensor = model.graph.initializer.add(name=name, data_type=code, data_location=external)
        tensor.dims.extend(array.shape)
        tensor.external_data.add(key="location", value="memory")
        large[name] = array
    return model, large


def _open_in_child(
    key: int, model: bytes, provider: str, constants: Mapping[str, Array], unused: list[int]
) -> bool:
    for old_key in unused:
        _sessions.pop(old_key, None)
    options = _lean_options()
    borrowed = {name: runtime.ort_value(array) for name, array in constants.items()}
    if borrowed:
        options.add_external_initializers(list(borrowed), list(borrowed.values()))
    session = runtime.open_session(model, options, provider)
    runtime.require_exchangeable(session)
    _sessions[key] = session, borrowed
    return bool(runtime.fallbacks(session, provider))


def _run_in_child(key: int, feeds: Mapping[str, Value]) -> list[Value] | None:
    """None if the session was opened in an earlier child."""
    return runtime.run_session(_sessions[key][0], feeds) if key in _sessions else None


def _lean_options() -> Any:
    """Hundreds of sessions may be open, so none keeps threads or spare memory."""
    onnxruntime = runtime.import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = runtime.ONLY_FATAL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
