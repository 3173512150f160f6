"""Runs a Python file that the user has named: a model, custom ops, an engine or a loader.

code = UserCode(file)                       # Runs it.
load_data = code.function("load_data", "load_data()")
with code.running():                        # Around each call into it.
    items = load_data()
own_files(file)                             # It, and the user's other files that it imported.
"""

import os
import site
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import GraphdbgError, did_you_mean
from .files import read_text

_TRUSTED: ContextVar[frozenset[Path] | None] = ContextVar("trusted", default=None)
# For each file that has run, the user's own modules that it imported, with their files.
_IMPORTED: defaultdict[Path, dict[str, Path]] = defaultdict(dict)


class UserCodeError(GraphdbgError):
    """The user's code has raised an exception, which is the `__cause__`."""


class UserCode:
    """A file that has run as a module."""

    def __init__(self, file: Path) -> None:
        require_trusted(file)
        source, self.file, self._path = read_text(file), file, file.resolve()
        self._module = module = ModuleType(f"graphdbg_user_{file.stem}")
        module.__file__ = str(self._path)
        sys.modules[module.__name__] = module
        if str(self._path.parent) not in sys.path:  # For what it imports when others call it.
            sys.path.append(str(self._path.parent))
        _forget_stale_imports(self._path)
        with self.running():
            exec(compile(source, self._path, "exec", dont_inherit=True), vars(module))

    def function(self, name: str, signature: str = "") -> Callable[..., Any]:
        """One that the file must define. `signature` describes it, where the name is not theirs."""
        known = {key: value for key, value in vars(self._module).items() if callable(value)}
        if name not in known:
            lack = f"must define {signature}" if signature else f"has no function {name}"
            raise GraphdbgError(f"{self.file.name} {lack}{did_you_mean(name, known)}")
        return known[name]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Like a script, the code may parse its arguments and import the modules beside it.

        What it prints goes to standard error, as standard output may be carrying JSON.
        """
        folder, modules_before = str(self._path.parent), set(sys.modules)
        arguments, sys.argv = sys.argv, [str(self.file)]
        sys.path.insert(0, folder)
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            raise UserCodeError(located(error, str(self._path), str(self.file))) from error
        finally:
            sys.argv = arguments
            with suppress(ValueError):
                sys.path.remove(folder)
            if new := sys.modules.keys() - modules_before:
                _IMPORTED[self._path].update(_users_own(new))


def own_files(*files: Path) -> list[Path]:
    """These files, and the user's other files that they have imported so far. No library's."""
    paths = [file.resolve() for file in files]
    imported = {file for path in paths for file in _IMPORTED[path].values()}
    return [*paths, *sorted(imported.difference(paths))]


@contextmanager
def trusting_only(files: Iterable[Path]) -> Iterator[None]:
    """For commands that the user did not type: no other Python file may run."""
    token = _TRUSTED.set(frozenset(file.resolve() for file in files))
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def require_trusted(file: Path) -> None:
    """Call it before a file is handed to a child process, which does not know whom we trust."""
    if (trusted := _TRUSTED.get()) is not None and file.resolve() not in trusted:
        raise GraphdbgError(
            f"{file.name} is Python code; read it, and if you trust it add --trust {file}"
        )


def located(error: BaseException, filename: str, shown: str = "") -> str:
    """The error's message, led by the last line of the user's file that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines, reason = [frame.lineno for frame in frames if frame.filename == filename], str(error)
    if isinstance(error, SyntaxError) and error.filename == filename:
        lines, reason = [error.lineno], error.msg
    line = f":{lines[-1]}" if lines else ""
    return f"{shown or filename}{line}: {type(error).__name__}: {reason}"


def _users_own(names: Iterable[str]) -> dict[str, Path]:
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    theirs = tuple(os.path.join(folder, "") for folder in libraries)
    files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names}
    return {
        name: Path(file).resolve()
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(theirs)
        if "site-packages" not in file and not name.startswith("graphdbg") and os.path.isfile(file)
    }


def _forget_stale_imports(path: Path) -> None:
    """Python would hand out its earlier `layers`, though that was edited or is another folder's."""
    invalidate_caches()
    for importer, modules in _IMPORTED.items():
        for name in modules:
            has_namesake = PathFinder.find_spec(name.partition(".")[0], [str(path.parent)])
            if importer == path or has_namesake:
                sys.modules.pop(name, None)
    _IMPORTED.pop(path, None)
