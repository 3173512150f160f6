"""A user's FILE.py as an engine. Its `run(model_path, inputs)` gets the options as keywords."""

import inspect
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError
from ..execution.dispatch import Dispatcher
from ..storage.user_code import UserCode, UserCodeError, own_files, require_trusted
from ..values import Value
from .base import Attempt, Engine

_WIDER = {
    **dict.fromkeys(("bf16", "f16"), "f32"),
    **dict.fromkeys(("fp16", "tf32"), "fp32"),
    **dict.fromkeys(("bfloat16", "float16", "half"), "float32"),
}


class Script(Engine):
    noun = "an ONNX, LiteRT or GGUF model"

    def __init__(self, file: Path, options: Mapping[str, str] = {}) -> None:
        super().__init__(options)
        if not file.is_file():
            raise GraphdbgError(f"{file}: there is no such file")
        require_trusted(file)
        self.name, self.file = file.name, file.absolute()

    @property
    def argument(self) -> str:
        return shlex.quote(str(self.file))

    def ready_for(self, ours: Dispatcher) -> Self:
        """It may run any file that some engine does."""
        return self if ours.model.format.engine else super().ready_for(ours)

    def files(self) -> list[Path]:
        return self.child.call(_files_of, self.file)

    def exact_options(self) -> Mapping[str, str]:
        """Any keyword that names a narrow float, as it is given or by default."""
        options = {**self.child.call(_defaults_of, self.file), **self.options}
        return {key: _WIDER[text] for key, text in options.items() if text in _WIDER}

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        code = _loaded(self.file)
        advice = f"to be an engine; a PyTorch model is named as {self.name}:NAME"
        run = code.function("run", f"run(model_path, inputs) {advice}")
        arguments = str(model_path), {name: _writable(value) for name, value in inputs.items()}
        try:
            inspect.signature(run).bind(*arguments, **self.options)
        except TypeError as error:
            wanted = ", ".join(["model_path", "inputs", *self.options])
            raise GraphdbgError(f"{self.name} must define run({wanted}): {error}") from None
        try:
            with code.running():
                outputs = run(*arguments, **self.options)
        except UserCodeError as error:
            return Attempt(failure="raises", reason=str(error).replace(str(self.file), self.name))
        if not isinstance(outputs, Mapping):
            wanted = "run must return a dict of outputs by name"
            raise GraphdbgError(f"{self.name}: {wanted}, not a {type(outputs).__name__}")
        return Attempt({str(name): self._as_value(value) for name, value in outputs.items()})

    def opening_code(self, model_code: str) -> str:
        keywords = "".join(f", {key}={text!a}" for key, text in self.options.items())
        return f"run({model_code}, inputs{keywords})"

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
def _loaded(file: Path) -> UserCode:
    return UserCode(file)


def _files_of(file: Path) -> list[Path]:
    return own_files(_loaded(file).file)


def _defaults_of(file: Path) -> dict[str, str]:
    keywords = inspect.signature(_loaded(file).function("run")).parameters.values()
    return {one.name: one.default for one in keywords if isinstance(one.default, str)}


def _writable(value: Value) -> Value:
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value
