"""Reads users' text files."""

import io
from pathlib import Path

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


_LFS_HEADER = b"version https://git-lfs"


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_HEADER)) == _LFS_HEADER
