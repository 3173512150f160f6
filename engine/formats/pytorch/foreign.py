"""Notices when NumPy or a compiled extension writes to a tensor, of which no op tells."""

import ctypes
import zlib
from dataclasses import dataclass

import torch

from ...ir.origin import NodeOrigin
from .building import Builder, Variable
from .calls import Written
from .packing import is_packed

# What such code is given to fill, and the last op of `Tensor.numpy()` and of `tolist()`.
_BLANKS = frozenset({"empty", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros"})
HANDS_OVER = "resolve_neg"


@dataclass(slots=True)
class _Exposed:
    variable: Variable
    tensor: torch.Tensor
    origin: NodeOrigin
    checksum: int


class ForeignWrites:
    """Keeps a checksum of each tensor whose memory other code may hold."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._exposed: dict[Variable, list[_Exposed]] = {}  # By the owners of their memory.

    def note_result(
        self, op: str, variable: Variable, tensor: torch.Tensor, origin: NodeOrigin
    ) -> None:
        if op in _BLANKS or op in (HANDS_OVER, "lift_fresh"):
            self.watch(variable, tensor, origin)

    def watch(self, variable: Variable, tensor: torch.Tensor, origin: NodeOrigin) -> None:
        if is_packed(tensor) or not tensor.numel() or type(tensor) is not torch.Tensor:
            return
        watched = self._exposed.setdefault(variable.root, [])
        if not any(one.tensor.is_set_to(tensor) for one in watched):
            watched.append(_Exposed(variable, tensor, origin, _checksum(tensor)))

    def catch_up(self, variable: Variable, *, is_used: bool) -> None:
        """Before the variable is read. It `is_used` unless only a view of it is taken."""
        if not (watched := self._exposed.get(variable.root)):
            return
        for one in watched:
            if (checksum := _checksum(one.tensor)) != one.checksum:
                one.checksum = checksum
                with torch._C._DisableTorchDispatch():
                    values = one.tensor.detach().clone()
                self._builder.overwrite(one.variable, Written(values), one.origin)
        # Memory that NumPy shares can no longer be resized.
        if is_used and watched[0].tensor.untyped_storage().resizable():
            del self._exposed[variable.root]

    def note_write(self, variable: Variable) -> None:
        """After an op has written to it."""
        for one in self._exposed.get(variable.root, ()):
            one.checksum = _checksum(one.tensor)


def _checksum(tensor: torch.Tensor) -> int:
    """Of the memory from its first element to its last."""
    span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return zlib.crc32(
        (ctypes.c_char * (span * tensor.element_size())).from_address(tensor.data_ptr())
    )
