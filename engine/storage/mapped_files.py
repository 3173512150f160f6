"""Reads weights from files that may be rewritten while the model is open, as a new export does.

A small model's weights are copied, and so stay as they were. A large one's are mapped, and then
follow the file: `while_unchanged` refuses to work on those once the file has changed.
"""

import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from ..compiled import map_guard
from ..errors import LoadError
from ..values import Array

MOST_COPIED = 64 << 20  # Bytes of one model's files.

_IN_USE: ContextVar[list["WeightFile"] | None] = ContextVar("mapped files", default=None)


class _Map(mmap.mmap):
    guard: object = None  # It must last as long as the arrays that show the map.


class WeightFile:
    """A file as it was when it was opened. While it is kept open, replacing it changes nothing."""

    def __init__(
        self, path: Path, *, is_mapped: bool, is_kept_open: bool = True, is_private: bool = False
    ) -> None:
        """A private map takes writes, which do not reach the file."""
        self.path, self._whole_path = path, path.absolute()
        self._lock = threading.Lock()
        self._file = self._map = None
        if is_kept_open:
            self._file = path.open("rb")
            weakref.finalize(self, self._file.close)
        status = os.fstat(self._file.fileno()) if self._file else path.stat()
        self.size, self._stamp = status.st_size, _stamp(status)
        if self._file and is_mapped and self.size:
            access = mmap.ACCESS_COPY if is_private else mmap.ACCESS_READ
            self._map = _Map(self._file.fileno(), 0, access=access)
            self._map.guard = map_guard and map_guard.guard(self._map)
            if (in_use := _IN_USE.get()) is not None:
                in_use.append(self)

    def read(self, offset: int, length: int, alignment: int = 1) -> Array:
        """Some of its bytes. A misaligned array is copied, as NumPy would do that at every use."""
        if offset + length > self.size:
            raise LoadError(f"{self.path} is cut short")
        if self._map is not None and offset % alignment == 0:
            self.require_unchanged()
            return np.frombuffer(self._map, np.uint8, length, offset)
        data = np.empty(length, np.uint8)
        try:
            with (
                self._lock,
                nullcontext(self._file) if self._file else self._whole_path.open("rb") as file,
            ):
                file.seek(offset)
                file.readinto(data.data)
                self._require_stamp(os.fstat(file.fileno()))
        except OSError as error:
            raise LoadError(f"{self.path}: {error.strerror}") from None
        return data

    def is_in_place(self) -> bool:
        """Whether another program would find the same content under its name."""
        return os.path.exists(self._whole_path) and _stamp(self._whole_path.stat()) == self._stamp

    def require_unchanged(self) -> None:
        if self._file and self._map is not None:
            self._require_stamp(os.fstat(self._file.fileno()))
            if self._map.guard and map_guard.has_failed(self._map.guard):
                raise LoadError(f"{self.path} could not be read; load the model again")

    def _require_stamp(self, status: os.stat_result) -> None:
        if _stamp(status) != self._stamp:
            raise LoadError(f"{self.path} has changed since it was opened; load the model again")


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@contextmanager
def while_unchanged(files: list[WeightFile]) -> Iterator[None]:
    """Around work on mapped files. If one changes, that error takes the place of any result.

    The files that the work maps are added to the list.
    """
    token = _IN_USE.set(files)
    try:
        require_mapped_files_unchanged()
        try:
            yield
        except Exception:
            require_mapped_files_unchanged()
            raise
        require_mapped_files_unchanged()
    finally:
        _IN_USE.reset(token)


def require_mapped_files_unchanged() -> None:
    """Those of the work in hand."""
    for file in _IN_USE.get() or ():
        file.require_unchanged()
