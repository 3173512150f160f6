"""Reads users' text files, and writes files whole or not at all."""

import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import GraphdbgError

MAX_TEXT_BYTES = 256 << 20


def read_text(path: Path, most_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as file:
            # A device or a pipe has no size, and may never end.
            content = file.read(most_bytes + 1) if path.stat().st_size <= most_bytes else None
        if content is None or len(content) > most_bytes:
            raise GraphdbgError(f"{path}: a text file may hold at most {most_bytes >> 20} MB")
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except OSError as error:
        raise GraphdbgError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise GraphdbgError(
            f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from None


def refuse_to_replace(path: Path, in_use: Iterable[Path]) -> None:
    if os.path.exists(path) and any(used.exists() and path.samefile(used) for used in in_use):
        raise GraphdbgError(f"{path} is a file that this session uses; choose another")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block has ended well."""
    if os.path.exists(path) and not path.is_file():
        raise GraphdbgError(f"cannot write {path}: it is not a regular file")
    # The name is cut, as the draft's must fit wherever the file's own does.
    draft = path.with_name(f".{path.name[:50]}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise GraphdbgError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode("utf-8", errors="backslashreplace"))


_LFS_HEADER = b"version https://git-lfs"


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_HEADER)) == _LFS_HEADER
