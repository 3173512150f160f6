"""A user's FILE.py as an engine. Its `run(model_path, inputs)` gets the options as keywords."""

import inspect
import runpy
import shlex
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError
from ..execution.custom import located
from ..formats import python_files
from ..values import Value
from .base import Attempt, Engine


class Script(Engine):
    def __init__(self, file: Path, options: Mapping[str, str] = {}) -> None:
        super().__init__(options)
        if not file.is_file():
            raise GraphdbgError(f"{file}: there is no such file")
        if (trusted := python_files._TRUSTED.get()) is not None and file.resolve() not in trusted:
            raise GraphdbgError(f"{file} is Python code; if you trust it add --trust {file}")
        self.name, self.file = file.name, file.absolute()

    @property
    def argument(self) -> str:
        return shlex.quote(str(self.file))

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        run = _function_in(self.file)
        arguments = str(model_path), {name: _writable(value) for name, value in inputs.items()}
        try:
            inspect.signature(run).bind(*arguments, **self.options)
        except TypeError as error:
            wanted = ", ".join(["model_path", "inputs", *self.options])
            raise GraphdbgError(f"{self.name} must define run({wanted}): {error}") from None
        try:
            outputs = run(*arguments, **self.options)
        except (Exception, SystemExit) as error:
            return Attempt(failure="raises", reason=located(error, str(self.file)))
        if not isinstance(outputs, Mapping):
            wanted = "run must return a dict of outputs by name"
            raise GraphdbgError(f"{self.name}: {wanted}, not a {type(outputs).__name__}")
        return Attempt({str(name): self._as_value(value) for name, value in outputs.items()})

    def running_code(self) -> str:
        return (
            "import runpy\n"
            f"sys.path.append({str(self.file.parent)!a})\n"
            f"engine = runpy.run_path({str(self.file)!a})\n"
            f"return engine['run'](model_path, inputs, **{self.options!a})"
        )

    def _as_value(self, result: Any) -> Value:
        """Engines return their own kinds of tensor, which need not survive pickling."""
        if isinstance(result, list) and not any(map(np.isscalar, result)):
            return list(map(self._as_value, result))
        if result is None or isinstance(result, dict):
            return result
        try:
            array = np.asarray(result)
        except (TypeError, ValueError, RuntimeError) as error:
            raise GraphdbgError(f"{self.name}: an output is no array: {error}") from None
        return array.astype(str).astype(dtypes.STRING) if array.dtype.kind in "OSU" else array


@cache
def _function_in(file: Path) -> Callable[..., Any]:
    sys.path.append(str(file.parent))  # Like a script, it may import the modules beside it.
    try:
        run = runpy.run_path(str(file)).get("run")
    except (Exception, SystemExit) as error:
        raise GraphdbgError(located(error, str(file))) from None
    if not callable(run):
        raise GraphdbgError(
            f"{file.name} must define run(model_path, inputs) to be an engine; "
            f"a PyTorch model is named as {file.name}:NAME"
        )
    return run


def _writable(value: Value) -> Value:
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value
