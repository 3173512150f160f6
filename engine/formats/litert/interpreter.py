"""Runs .tflite files on LiteRT. It may crash on a faulty one, so only a child process does."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ... import dtypes
from ...errors import OpError
from ...host.child import Child, ChildEnded
from ...storage.mapped_files import MOST_COPIED
from ...values import Array

# Its sets of kernels, the plainest first, each with its `OpResolverType`.
KERNELS = {
    "reference": "BUILTIN_REF",
    "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "AUTO",
}
LACKS_OP = "unresolved custom op"  # In what it says if the chosen kernels do not have one.
_OPEN_OPS = 64

# One child serves every model, since starting one takes longer than most calls.
child = Child()


def open_interpreter(source: Path | bytes, kernels: str, threads: int = 1) -> Any:
    """Ready to run, or an OpError in LiteRT's words."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model: Any = {"model_content": source} if isinstance(source, bytes) else {"model_path": source}
    resolver = OpResolverType[KERNELS[kernels]]
    try:
        opened = Interpreter(**model, num_threads=threads, experimental_op_resolver_type=resolver)
        opened.allocate_tensors()
    except (RuntimeError, ValueError) as error:
        raise OpError(explained(error)) from None
    return opened


def invoke(interpreter: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs by name. The file's inputs take the sizes of those given."""
    ports = interpreter.get_input_details()
    try:
        for port in ports:
            if tuple(port["shape"]) != (shape := inputs[port["name"]].shape):
                interpreter.resize_tensor_input(port["index"], shape)
        interpreter.allocate_tensors()
        for port in ports:
            interpreter.set_tensor(port["index"], _for_litert(inputs[port["name"]]))
        interpreter.invoke()
        results = interpreter.get_output_details()
        return {port["name"]: _result(interpreter, port) for port in results}
    except (RuntimeError, ValueError) as error:
        raise OpError(explained(error)) from None


def run_alone(content: bytes, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Has the child run a small file, as for an op that graphdbg does not define."""
    return in_child(_run_alone, content, inputs)


def require_kernels(source: Path | bytes) -> None:
    """Raises OpError unless LiteRT loads the file, and prepares each of its ops."""
    in_child(_open_only, source)


def _open_only(source: Path | bytes) -> None:
    is_small = isinstance(source, bytes) and len(source) <= MOST_COPIED
    (_opened if is_small else _opened.__wrapped__)(source)


def in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return child.call(function, *arguments)
    except ChildEnded as end:
        raise OpError(f"LiteRT {end}") from None
    except OpError as error:
        raise OpError(f"LiteRT: {error}") from None


def _run_alone(content: bytes, inputs: Mapping[str, Array]) -> dict[str, Array]:
    interpreter = _opened(content)
    interpreter.reset_all_variables()
    return invoke(interpreter, inputs)


@lru_cache(_OPEN_OPS)
def _opened(content: Path | bytes) -> Any:
    try:
        return open_interpreter(content, "builtin")
    except OpError as error:
        if LACKS_OP not in str(error):
            raise
    return open_interpreter(content, "xnnpack")  # It has some of MediaPipe's own ops.


def _for_litert(value: Array) -> Array:
    if value.dtype == dtypes.STRING:
        return np.char.encode(value.astype(str))
    return np.require(value, requirements=["C", "A"])


def _result(interpreter: Any, port: Mapping[str, Any]) -> Array:
    if 0 in port["shape"]:  # It has no buffer to read.
        return np.empty(port["shape"], port["dtype"])
    value = np.asarray(interpreter.get_tensor(port["index"]))
    if value.dtype.kind in "OS":
        return np.char.decode(value.astype(bytes), errors="replace").astype(dtypes.STRING)
    return value


def explained(error: object) -> str:
    return " ".join(str(error).partition("See instructions")[0].split()).rstrip(".")
