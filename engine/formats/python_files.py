"""Models that are named as `FILE.py:NAME`, which is the one kind that runs the user's code."""

import re
from pathlib import Path

from ..storage.user_code import UserCode

_ENTRY = re.compile(r"(.+\.py(?=:\w*$)|.+\.tflite):(.*)", re.IGNORECASE)


def split_entry(path: Path) -> tuple[Path, str]:
    """The file and the NAME of `FILE.py:NAME` or `FILE.tflite:NAME`. Any other has no name."""
    match = _ENTRY.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match else (path, "")


def call_in_file(file: Path, name: str) -> object:
    """Runs the file as a module, and returns what its function `name` returns."""
    code = UserCode(file)
    build = code.function(name)
    with code.running():
        return build()
