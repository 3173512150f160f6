"""The types, scales and stored values of a subgraph's tensors."""

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ... import dtypes
from ...errors import LoadError
from ...host.memory import ensure_fits
from ...ir.graph import ValueType
from ...ir.quantisation import Quantisation
from ...values import Array, freeze
from .reading import File, damage_explained, integers, names_of, text_of

# A resource or a variant has no dtype.
DTYPES = {
    code: dtypes.BY_NAME.get(name.lower()) for code, name in names_of(schema.TensorType).items()
}


def unique_names(tensors: list[Any]) -> list[str]:
    """The file's names. One that is empty or repeated gets the tensor's number."""
    given = [text_of(tensor.name) for tensor in tensors]
    names, taken, seen = [], set(given), {""}
    for number, name in enumerate(given):
        if name in seen:
            name = f"{name or 'tensor'}_{number}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        names.append(name)
    return names


def is_stored(file: File, tensor: Any) -> bool:
    """A variable tensor, such as an LSTM's state, is zero as a run starts."""
    if getattr(tensor, "externalBuffer", 0):
        raise LoadError(f"the weight {text_of(tensor.name)} is in another file, which is not read")
    return bool(tensor.isVariable or (tensor.buffer and file.data_of(tensor.buffer).size))


def type_of(file: File, tensor: Any, siblings: list[Any]) -> ValueType:
    """`siblings` are the tensors of its subgraph, among which are the scales of blocks."""
    dtype, shape = DTYPES.get(tensor.type), integers(tensor.shape)
    if min(shape, default=0) < 0:
        raise LoadError(f"the tensor {text_of(tensor.name)} has the shape {list(shape)}")
    is_coded = dtype in dtypes.INTEGERS and tensor.quantization is not None
    quantisation = _quantisation(file, tensor, siblings) if is_coded else None
    sizes = integers(tensor.shapeSignature) or shape
    return ValueType(dtype, tuple(None if n < 0 else n for n in sizes), quantisation=quantisation)


def _quantisation(file: File, tensor: Any, siblings: list[Any]) -> Quantisation | None:
    given, shape, dtype = tensor.quantization, integers(tensor.shape), DTYPES[tensor.type]
    if isinstance(blocks := given.details, schema.BlockwiseQuantizationT):
        layout = (*shape[:-1], -(-shape[-1] // max(blocks.blockSize, 1)))
        scale = _values(file, siblings[blocks.scales]).astype(dtypes.FLOAT32).reshape(layout)
        zeros = 0 if blocks.zeroPoints < 0 else _values(file, siblings[blocks.zeroPoints]).ravel()
        zero_point = np.broadcast_to(np.asarray(zeros).astype(dtype), scale.size).reshape(layout)
        return Quantisation(freeze(scale), zero_point, len(shape) - 1, blocks.blockSize)
    if given.details is not None:
        kind = type(given.details).__name__.removesuffix("T")
        raise LoadError(f"the tensor {text_of(tensor.name)} has a {kind}, which is not read")
    if given.scale is None or not np.any(given.scale):
        return None
    count, axis = len(given.scale), given.quantizedDimension if len(shape) > 1 else 0
    zeros = np.array(integers(given.zeroPoint) or (0,))
    if len(zeros) not in (1, count) or (count > 1 and shape[axis : axis + 1] != (count,)):
        raise LoadError(
            f"the tensor {text_of(tensor.name)} of shape {list(shape)} has {count} scales and "
            f"{len(zeros)} zero points for axis {axis}"
        )
    layout = (count,) if count > 1 else ()
    scale = np.array(given.scale, dtypes.FLOAT32).reshape(layout)
    return Quantisation(freeze(scale), freeze(np.resize(zeros, layout).astype(dtype)), axis)


class Weights(Mapping[str, Array]):
    """A subgraph's constants. They view the file; packed and sparse ones are spread when read."""

    def __init__(self, file: File, tensors: dict[str, Any]) -> None:
        self._file, self._tensors = file, tensors
        self._read: dict[str, Array] = {}
        for name, tensor in tensors.items():
            dtype = DTYPES.get(tensor.type)
            if dtype is None:
                raise LoadError(f"the weight {name} has a type, {tensor.type}, that is not read")
            if not (tensor.isVariable or tensor.sparsity or dtype == dtypes.STRING):
                needed = dtypes.stored_size(dtype, integers(tensor.shape))
                if (size := file.data_of(tensor.buffer).size) < needed:
                    raise LoadError(f"the weight {name} needs {needed} bytes, but has {size}")

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            tensor = self._tensors[name]
            with damage_explained(f"the weight {name} is damaged"):
                self._read[name] = freeze(_values(self._file, tensor))
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


def _values(file: File, tensor: Any) -> Array:
    dtype, shape = np.dtype(DTYPES[tensor.type]), integers(tensor.shape)
    if tensor.isVariable or tensor.sparsity:
        ensure_fits(shape, dtype)
    if tensor.isVariable:
        zeros = integers(tensor.quantization and tensor.quantization.zeroPoint)
        return np.full(shape, zeros[0] if zeros else 0, dtype)
    elements = _elements(file.data_of(tensor.buffer), dtype)
    if tensor.sparsity:
        return _densified(elements, shape, tensor.sparsity)
    return elements[: math.prod(shape)].reshape(shape)


def _elements(data: Array, dtype: dtypes.DType) -> Array:
    if dtype == dtypes.STRING:
        [count] = data[:4].view(dtypes.INT32)
        ends = data[4 : 4 * count + 8].view(dtypes.INT32)
        return np.array([text_of(data[a:b].tobytes()) for a, b in pairwise(ends)], dtype)
    if bits := dtypes.PACKED_BITS.get(dtype.name):
        parts = [(data >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
        return np.stack(parts, axis=1).view(dtype).ravel()
    # NumPy would copy a misaligned array at every use.
    return np.require(data[: data.size - data.size % dtype.itemsize].view(dtype), requirements="A")


def _densified(elements: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Each level of the format is dense or compressed. The last ones run inside the blocks."""
    order, blocked = integers(sparsity.traversalOrder), integers(sparsity.blockMap)
    coordinates: dict[int, Array] = {}  # Of each entry of the current level, by axis.
    count, sizes = 1, {}
    for axis, level in zip(order, sparsity.dimMetadata, strict=True):
        if level.format == schema.DimensionType.DENSE:
            sizes[axis] = level.denseSize
            ensure_fits((count, level.denseSize), dtypes.INT64)
            children, own = level.denseSize, np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, dtypes.INT64))
            own = np.asarray(integers(level.arrayIndices.values), dtypes.INT64)
        coordinates = {outer: at.repeat(children) for outer, at in coordinates.items()}
        coordinates[axis], count = own, len(own)
    for inner, axis in enumerate(blocked, len(shape)):
        coordinates[axis] = coordinates[axis] * sizes[inner] + coordinates[inner]
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(coordinates[axis] for axis in range(len(shape)))] = elements[:count]
    return dense
