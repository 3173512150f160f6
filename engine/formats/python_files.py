"""Models that are named as `FILE.py:NAME`, which is the one kind that runs the user's code."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

from ..errors import LoadError, did_you_mean
from ..execution.custom import located
from ..storage.files import read_text

_ENTRY = re.compile(r"(.+\.py):(\w*)", re.IGNORECASE)
_TRUSTED: ContextVar[frozenset[Path] | None] = ContextVar("trusted", default=None)


def split_entry(path: Path) -> tuple[Path, str]:
    """The file and the NAME of `FILE.py:NAME`. Any other path has the empty name."""
    match = _ENTRY.fullmatch(path.name)
    return (path.with_name(match[1]), match[2]) if match else (path, "")


@contextmanager
def trusting_only(files: Iterable[Path]) -> Iterator[None]:
    """For commands that the user did not type: no other Python file may run as a model."""
    token = _TRUSTED.set(frozenset(split_entry(file)[0].resolve() for file in files))
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def call_in_file(file: Path, name: str) -> object:
    """Runs the file as a module, and returns what its function `name` returns."""
    path, trusted = file.resolve(), _TRUSTED.get()
    if trusted is not None and path not in trusted:
        raise LoadError(f"it is Python code; read it, and if you trust it add --trust {file}")
    source = read_text(file)
    module = ModuleType(f"graphdbg_model_{file.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Like a script, it may import the modules beside it, and it may parse its arguments.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    arguments, sys.argv = sys.argv, [str(file)]
    try:
        # Standard output may be carrying JSON.
        with redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            if callable(function := vars(module).get(name)):
                return function()
    except (Exception, SystemExit) as error:
        raise LoadError(located(error, str(path))) from None
    finally:
        sys.argv = arguments
    known = [key for key, value in vars(module).items() if callable(value)]
    raise LoadError(f"the file has no function {name}{did_you_mean(name, known)}")
