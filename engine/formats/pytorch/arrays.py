"""Between torch's tensors and NumPy's arrays, without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ... import dtypes
from ...errors import OpError
from ...ir.graph import ValueType
from ...values import Array
from .packing import is_packed, is_sparse, shows_stored_values, stored_values, unpacked

# torch has int4 and the like as names only.
NUMPY_DTYPES: dict[torch.dtype, dtypes.DType] = {
    getattr(torch, name): dtype
    for name, dtype in dtypes.BY_NAME.items()
    if hasattr(torch, name) and dtype not in dtypes.SUB_BYTE_INTEGERS
}
_TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}
# The two libraries exchange bfloat16 and the float8 types as integers of the same width.
_CARRIERS = {
    dtype: np.dtype(f"i{dtype.itemsize}") for dtype in dtypes.NARROW_FLOATS - {dtypes.FLOAT16}
}


class _Memory:
    """Shows NumPy an array's elements as belonging to `base`, which it keeps alive."""

    def __init__(self, array: Array, base: Array, *, writeable: bool) -> None:
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], not writeable)}
        self.base = base


def numpy_dtype(dtype: torch.dtype) -> dtypes.DType:
    if dtype not in NUMPY_DTYPES:
        raise OpError(f"graphdbg has no dtype for {dtype}")
    return NUMPY_DTYPES[dtype]


def type_of(tensor: torch.Tensor) -> ValueType:
    """Of the array that shows it. Raises OpError if none can."""
    if tensor.device.type != "cpu":
        raise OpError(f"a tensor is on the device {tensor.device}; move the model to the CPU")
    if tensor.is_nested or tensor.is_mkldnn:
        raise OpError("a tensor is nested or in oneDNN's layout, and graphdbg cannot show it")
    dtype = torch.float32 if tensor.is_quantized else tensor.dtype
    shown = stored_values(tensor) if shows_stored_values(tensor) else tensor
    return ValueType(numpy_dtype(dtype), tuple(shown.shape))


def to_tensor(array: Array) -> torch.Tensor:
    """It shares the array's memory even if that is read-only, so nothing may write to it."""
    if array.dtype not in _TORCH_DTYPES:
        raise OpError(f"PyTorch has no dtype for {dtypes.name_of(array.dtype)}")
    dtype = _TORCH_DTYPES[array.dtype]
    if min(array.strides, default=0) < 0 or not array.flags.aligned:
        array = array.copy()
    plain = array.view(_CARRIERS[array.dtype]) if array.dtype in _CARRIERS else array
    if not plain.size:
        return torch.empty(array.shape, dtype=dtype)
    if not plain.flags.writeable:
        plain = np.asarray(_Memory(plain, array, writeable=True))
    tensor = torch.from_numpy(plain)
    return tensor if tensor.dtype == dtype else tensor.view(dtype)


def to_array(tensor: torch.Tensor, sources: Sequence[tuple[torch.Tensor, Array]] = ()) -> Array:
    """A view of one of the `sources` becomes a view of its array, so the history counts it once."""
    dtype = type_of(tensor).dtype
    assert dtype is not None
    plain = unpacked(tensor).detach().resolve_conj().resolve_neg()
    array = (plain.view(_TORCH_DTYPES[_CARRIERS[dtype]]) if dtype in _CARRIERS else plain).numpy()
    start = plain.untyped_storage().data_ptr()
    for source, owner in sources if array.size else ():
        if start == source.untyped_storage().data_ptr() and np.may_share_memory(array, owner):
            array = np.asarray(_Memory(array, owner, writeable=owner.flags.writeable))
            break
    return array.view(dtype) if dtype in _CARRIERS else array


def as_tensor(result: Any) -> torch.Tensor | None:
    """An op's result. A Python number becomes a tensor of no axes that holds all of it."""
    if isinstance(result, bool | int | float | complex):
        return torch.from_numpy(np.array(result, dtypes.INT64 if type(result) is int else None))
    return result if isinstance(result, torch.Tensor) else None


def geometry(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for two live tensors that show the same memory in the same way."""
    if is_sparse(tensor):
        return *geometry(stored_values(tensor)), tensor.layout, tensor.shape
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj()


def shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    if is_packed(first) or is_packed(second):
        return False
    return first.untyped_storage() is second.untyped_storage()


def may_overlap(view: torch.Tensor) -> bool:
    """Whether two of its elements may be one in memory, as after `expand` or `unfold`."""
    reach = 1
    for step, size in sorted(zip(view.stride(), view.shape)):
        if size > 1 and step < reach:
            return True
        reach += (size - 1) * step
    return False
