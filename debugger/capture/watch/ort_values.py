"""Reads what a program hands to onnxruntime and gets back: arrays, OrtValues and addresses."""

import ctypes
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Pointer(NamedTuple):
    """A tensor that is bound by its address, as Optimum does. These are `bind_input`'s names."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Any
    buffer_ptr: int


def _holds_tensor(value: Any) -> bool:
    """Whether it is an OrtValue that does. One may be empty, or hold a sequence."""
    return hasattr(value, "has_value") and value.has_value() and value.is_tensor()


def memory_of(value: Any) -> range:
    """The addresses of its elements. A pointer's are taken at their widest."""
    if isinstance(value, Pointer):
        is_code = isinstance(value.element_type, int)
        width = 8 if is_code else np.dtype(value.element_type).itemsize
        return range(value.buffer_ptr, value.buffer_ptr + width * int(np.prod(value.shape)))
    if isinstance(value, np.ndarray):
        return range(value.ctypes.data, value.ctypes.data + value.nbytes)
    if _holds_tensor(value) and "string" not in value.data_type():
        return range(value.data_ptr(), value.data_ptr() + value.tensor_size_in_bytes())
    return range(0)


def float_arrays(output: Any) -> list[Any]:
    if isinstance(output, list):
        return [array for item in output for array in float_arrays(item)]
    if isinstance(output, dict):  # A classifier's probabilities.
        return float_arrays(np.array(list(output.values())))
    if isinstance(output, np.ndarray):
        return [output] if output.dtype.kind in "fc" else []
    if _holds_tensor(output) and any(word in output.data_type() for word in ("float", "double")):
        return [as_value(output, "")]
    return []


def as_value(given: Any, kind: str) -> Any:
    """What onnxruntime takes for an input of this kind, as graphdbg holds it."""
    if given is None or isinstance(given, dict):
        return given
    if "seq(" in kind:
        return list(map(partial(as_value, kind=""), given))
    if isinstance(given, Pointer):
        return _read_memory(given)
    if _holds_tensor(given):
        try:
            given = given.numpy()
        except RuntimeError:  # NumPy lacks its dtype.
            where = given.element_type(), given.shape(), given.data_ptr()
            return _read_memory(Pointer(given.device_name(), 0, *where))
    array = np.asarray(given)
    if array.dtype.kind == "S":  # LiteRT's strings.
        array = np.char.decode(array, errors="replace")
    return array.astype(str).astype(object) if array.dtype.kind in "OSU" else array


def _read_memory(pointer: Pointer) -> Any:
    from ....engine import dtypes
    from ....engine.formats.onnx import weights

    if pointer.device_type != "cpu":
        raise ValueError(f"one is bound by its address on the device {pointer.device_type}")
    kind, shape = pointer.element_type, list(pointer.shape)
    dtype = dtypes.BY_ONNX_CODE[kind] if isinstance(kind, int) else np.dtype(kind)
    data = np.empty(weights.stored_size(dtype, shape), np.uint8)
    ctypes.memmove(data.ctypes.data, pointer.buffer_ptr, data.size)
    return weights.from_stored(data, dtype, shape)
