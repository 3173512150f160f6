"""The names that one graph declares, with their types and the values of its parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ... import dtypes
from ...errors import LoadError
from ...ir.graph import ValueType
from ...shapes.constraints import validate
from ...values import Array, Dim
from .literals import dtype_named
from .validation import inside
from .weights import Trainable


@dataclass(slots=True)
class Declarations:
    inputs: dict[str, None] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    types: dict[str, ValueType] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.inputs or name in self.constants

    def add_input(self, name: str) -> None:
        self._require_new(name)
        self.inputs[name] = None

    def add_parameter(self, name: str, value: Array, trainable: bool) -> None:
        self._require_new(name)
        self.constants[name] = value
        self.types[name] = (Trainable if trainable else ValueType)(value.dtype, value.shape)

    def _require_new(self, name: str) -> None:
        if name in self:
            raise LoadError(f"{name} is declared twice")

    def add_type(self, name: str, fields: Mapping[str, Any]) -> None:
        """Notes a value's declared type. It may be declared in several places, if they agree."""
        dtype, shape = fields.get("dtype"), fields.get("shape")
        if dtype is None and shape is None:
            return
        new = ValueType(
            None if dtype is None else dtype_named(dtype),
            None if shape is None else tuple(map(_dimension, shape)),
        )
        old = self.types.get(name, ValueType())
        merged = type(old)(
            new.dtype if old.dtype is None else old.dtype,
            new.shape if old.shape is None else old.shape,
        )
        if (dtype and new.dtype != merged.dtype) or new.shape not in (None, merged.shape):
            raise LoadError(f"{name} is declared as {old} and as {new}")
        self.types[name] = merged

    def default_input_dtypes(self) -> None:
        for name in self.inputs:
            declared = self.types.get(name, ValueType())
            if declared.dtype is None:
                self.types[name] = ValueType(dtypes.FLOAT32, declared.shape)


def _dimension(written: float | str | None) -> Dim:
    if not isinstance(written, str):
        return None if written in (None, -1) else int(written)
    text = written.strip()
    with inside("shape"):
        validate(text, condition=False)
    return int(text) if text.isdecimal() else text
