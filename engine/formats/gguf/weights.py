"""A GGUF file's weights, read from it as they are needed."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from ... import dtypes
from ...errors import LoadError
from ...ir.graph import ValueType
from ...storage.mapped_files import MOST_COPIED, WeightFile
from ...values import Array, freeze
from .blocks import block_dtype, unpacked
from .contents import Contents
from .llama import DTYPES

# A bfloat16 matrix is read like a quantised one, since no product reads it as it is.
_PLAIN = {name: dtype for name, dtype in DTYPES.items() if name != "BF16"}


class Weights(Mapping[str, Array]):
    """Their numbers. A quantised one is unpacked anew each time, so that none stays in memory."""

    def __init__(self, contents: Contents, filled_in: Mapping[str, Array]) -> None:
        """`filled_in` are the constants that llama.cpp makes itself."""
        self._weights, self._arrays = contents.weights, dict(filled_in)
        self._names = dict.fromkeys([*contents.weights, *filled_in])
        is_large = sum(weight.size for weight in self._weights.values()) > MOST_COPIED
        self._files = {file: WeightFile(file, is_mapped=is_large) for file in contents.files}

    def stored(self, name: str) -> Array:
        """As the file has it."""
        if name not in self._arrays:
            weight = self._weights[name]
            dtype = _PLAIN.get(weight.type) or block_dtype(weight.type)
            if dtype is None:
                raise LoadError(
                    f"{name} has the type {weight.type}, which the gguf package does not know; "
                    "a later one may: pip install --upgrade gguf"
                )
            data = self._files[weight.file].read(weight.offset, weight.size, dtype.alignment)
            self._arrays[name] = freeze(data.view(dtype).reshape(*weight.shape[:-1], -1))
        return self._arrays[name]

    def is_quantised(self, name: str) -> bool:
        return name in self._weights and self._weights[name].type not in _PLAIN

    @cached_property
    def types(self) -> dict[str, ValueType]:
        return {name: ValueType(x.dtype, x.shape) for name, x in self._arrays.items()} | {
            name: ValueType(_PLAIN.get(weight.type, dtypes.FLOAT32), weight.shape)
            for name, weight in self._weights.items()
        }

    def __getitem__(self, name: str) -> Array:
        array = self.stored(name)
        return freeze(unpacked(array)) if self.is_quantised(name) else array

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
