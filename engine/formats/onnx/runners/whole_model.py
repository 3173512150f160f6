"""Runs a whole model file in a child process, on onnxruntime or on a user's runner.

Whatever happens there comes back as an `Attempt`: the outputs, or the way in which it failed.
"""

import re
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from .... import dtypes
from ....errors import GraphdbgError, OpError
from ....host.child import Child, Crashed, TimedOut
from ....host.threads import thread_count
from ....values import Value
from . import runtime

# It would not load the model, it failed while running, it took its process down, or it never ended.
FailureKind: TypeAlias = Literal["refuses", "fails", "crashes", "hangs"]

_INFO = 1  # The level of the log at which each optimiser says whether it changed the graph.
_LOGGED_OPTIMIZER = re.compile(r"GraphTransformer (\S+) modified: (\d)(?: with status: (\w+))?")
_WORD_IN_LIBRARY = re.compile(rb"N11onnxruntime\d+([A-Z]\w+)E\0|\0([A-Z][a-z]\w{4,50})(?=\0)")


@dataclass(frozen=True, slots=True)
class Attempt:
    outputs: Mapping[str, Value] = field(default_factory=dict)
    failure: FailureKind | None = None
    reason: str = ""  # For the failure, in the words of whoever failed.
    # The optimisers that ran, in order, and whether each changed the graph.
    optimizers: Mapping[str, bool] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class RuntimeSetup:
    """onnxruntime with some options. The defaults are its own."""

    provider: str = runtime.CPU
    level: str = "ORT_ENABLE_ALL"
    disabled: frozenset[str] = frozenset()
    save_optimized_as: Path | None = None

    def run(self, child: Child, path: Path, feeds: Mapping[str, Value], **limits: Any) -> Attempt:
        """`limits` are the keywords of `Child.call`."""
        attempt = _attempt(child, _run_on_runtime, self, path, feeds, thread_count(), **limits)
        optimizers: dict[str, bool] = {}
        for name, modified, status in _LOGGED_OPTIMIZER.findall(child.log()):
            optimizers[name] = optimizers.get(name) or modified == "1" or status not in ("", "OK")
        return replace(attempt, optimizers=optimizers)


@dataclass(frozen=True, slots=True)
class UserRunner:
    """A Python file that defines `run(model_path, inputs)`, which returns the outputs by name."""

    file: Path

    def run(self, child: Child, path: Path, feeds: Mapping[str, Value], **limits: Any) -> Attempt:
        return _attempt(child, _run_on_runner, self.file.absolute(), path, feeds, **limits)


def optimization_levels() -> list[str]:
    """The members of GraphOptimizationLevel, from ORT_DISABLE_ALL up."""
    levels = runtime.import_onnxruntime().GraphOptimizationLevel.__members__
    return sorted(levels, key=lambda name: int(levels[name]))


@cache
def words_in_library() -> list[str]:
    """The class names and capitalised words in onnxruntime's native library.

    It has no list of its rewrite rules and does not log them, but their names are among these.
    Disabling a name that it does not know does nothing.
    """
    session_class = runtime.import_onnxruntime().capi._pybind_state.InferenceSession
    library = Path(sys.modules[session_class.__module__].__file__ or "")
    matches = _WORD_IN_LIBRARY.findall(library.read_bytes())
    return sorted({(class_name or word).decode() for class_name, word in matches})


def _attempt(child: Child, run: Callable[..., Attempt], *arguments: Any, **limits: Any) -> Attempt:
    try:
        return child.call(run, *arguments, **limits)
    except Crashed as end:
        return Attempt(failure="crashes", reason=f"it {end}")
    except TimedOut as end:
        return Attempt(failure="hangs", reason=f"it {end}")


# The rest runs in the child.


def _run_on_runtime(
    setup: RuntimeSetup, path: Path, feeds: Mapping[str, Value], threads: int
) -> Attempt:
    onnxruntime = runtime.import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, setup.level)
    options.log_severity_level, options.intra_op_num_threads = _INFO, threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if setup.save_optimized_as:
        options.optimized_model_filepath = str(setup.save_optimized_as)
        entry = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(entry, f"{setup.save_optimized_as.name}.data")
    try:
        disabled = list(setup.disabled)
        session = runtime.open_session(
            str(path), options, setup.provider, disabled_optimizers=disabled
        )
    except OpError as error:
        return _failed("refuses", error)
    runtime.require_exchangeable(session)  # That is a limit of ours, and no verdict on the model.
    taken = (*session.get_inputs(), *session.get_overridable_initializers())
    try:
        given = {port.name: feeds[port.name] for port in taken if port.name in feeds}
        outputs = runtime.run_session(session, given)
    except OpError as error:
        return _failed("fails", error)
    return Attempt({port.name: value for port, value in zip(session.get_outputs(), outputs)})


def _failed(kind: FailureKind, error: OpError) -> Attempt:
    return Attempt(failure=kind, reason=str(error).removeprefix("onnxruntime: "))


def _run_on_runner(file: Path, path: Path, feeds: Mapping[str, Value]) -> Attempt:
    run = _load_runner(file)
    inputs = {name: _writable(value) for name, value in feeds.items()}
    try:
        outputs = run(str(path), inputs)
    except (Exception, SystemExit) as error:
        return Attempt(failure="fails", reason=_located(error, file))
    if not isinstance(outputs, Mapping):
        kind = type(outputs).__name__
        raise GraphdbgError(f"{file.name}: run must return a dict of outputs by name, not a {kind}")
    return Attempt({str(name): _as_value(value, file) for name, value in outputs.items()})


@cache
def _load_runner(file: Path) -> Callable[..., Any]:
    sys.path.append(str(file.parent))  # Like a script, it may import the modules beside it.
    try:
        run = runpy.run_path(str(file)).get("run")
    except (Exception, SystemExit) as error:
        raise GraphdbgError(_located(error, file)) from None
    if not callable(run):
        raise GraphdbgError(f"{file.name} must define run(model_path, inputs)")
    return run


def _located(error: BaseException, file: Path) -> str:
    """The error, after the last line of the user's file that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
    return f"{file.name}{''.join(lines[-1:])}: {type(error).__name__}: {error}"


def _writable(value: Value) -> Value:
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value


def _as_value(result: Any, file: Path) -> Value:
    """Runners return their own kinds of tensor, which need not survive pickling."""
    if isinstance(result, list) and not any(map(np.isscalar, result)):
        return [_as_value(item, file) for item in result]
    if result is None or isinstance(result, dict):
        return result
    try:
        array = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GraphdbgError(f"{file.name}: an output is no array: {error}") from None
    if array.dtype.kind in "OSU":
        return array.astype(str).astype(dtypes.STRING)
    return array
