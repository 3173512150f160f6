"""Wraps onnxruntime's sessions inside the watched program, and leaves notes of their calls.

In the scratch folder, each model has a folder of its own, with `session.json` and a file of inputs
for each call that is kept. The first fault, in any thread or process, writes `caught.json`.
"""

import ctypes
import hashlib
import inspect
import itertools
import json
import os
import sys
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_MOST_FRAMES = 100
_OPTIONS = (
    *("graph_optimization_level", "execution_mode", "execution_order"),
    *("intra_op_num_threads", "inter_op_num_threads", "use_deterministic_compute"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
)


class _Pointer(NamedTuple):
    """An input that is bound by its address, as Optimum does. These are `bind_input`'s names."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Any
    buffer_ptr: int


class _Watcher:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._scratch, self._keeps_all = Path(settings["scratch"]), settings["keeps_all"]
        self._bytes_left, self._calls_left = settings["most_bytes"], settings["most_calls"]
        self._numbers = itertools.count(1)
        self._has_caught = False
        self._lock = threading.RLock()
        self.models: Any = weakref.WeakKeyDictionary()  # By session.
        self.entries: Any = weakref.WeakKeyDictionary()  # By SessionOptions, which lists none.
        self.bound: Any = weakref.WeakKeyDictionary()  # The inputs, by IOBinding.

    def load(self, original: Callable[..., None], session: Any, *args: Any, **kwargs: Any) -> None:
        given = _arguments(original, session, *args, **kwargs)
        if not isinstance(source := given.get("path_or_bytes"), str | bytes | os.PathLike):
            return original(session, *args, **kwargs)
        model = _Model(source, self._described(given), self._scratch)
        try:
            original(session, *args, **kwargs)
        except Exception as error:
            self._catch("load", str(error), "InferenceSession", model, 0, None)
            raise
        model.facts["session"]["providers"] = session.get_providers()
        self.models[session] = model
        return None

    def _described(self, given: Mapping[str, Any]) -> dict[str, Any]:
        options = given.get("sess_options")
        values = {name: getattr(options, name) for name in _OPTIONS if hasattr(options, name)}
        providers = given.get("providers") or ()
        pairs = [item if isinstance(item, tuple) else (item, {}) for item in providers]
        by_provider = dict(zip((name for name, _ in pairs), given.get("provider_options") or ()))
        return {
            "onnxruntime": sys.modules["onnxruntime"].__version__,
            "providers": [name for name, _ in pairs],
            "provider_options": {name: own for name, own in pairs if own} | by_provider,
            "options": {name: getattr(value, "name", value) for name, value in values.items()},
            "config": dict(self.entries.get(options, {})) if values else {},
            "disabled_optimizers": sorted(given["kwargs"].get("disabled_optimizers") or ()),
        }

    def run(self, original: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
        if self._has_caught and not self._keeps_all:
            raise SystemExit(1)
        if (model := self.models.get(session)) is None:
            return original(session, *args, **kwargs)
        number, method = next(self._numbers), original.__name__

        def given() -> list[Any]:
            return list(_arguments(original, session, *args, **kwargs).values())[1:]

        is_bound = method == "run_with_iobinding"
        # It is saved before the call, which may take the process down.
        file = self._keep(model, session, given(), is_bound) if self._keeps_all else None

        def catch(kind: str, message: str) -> None:
            def inputs() -> Path:
                return file or self._save(model, session, given(), is_bound)

            self._catch(kind, message, method, model, number, inputs)

        try:
            results = original(session, *args, **kwargs)
        except Exception as error:
            # Arguments that Python itself refuses are no call, and a cancelled call is no fault.
            if given() and not getattr(given()[-1], "terminate", False):
                catch("error", str(error))
            raise
        if not self._has_caught:
            outputs = (args[0] if args else given()[0]).get_outputs() if is_bound else results
            if not all(map(_is_finite, outputs)):
                names = self.bound[given()[0]].outputs if is_bound else given()[0]
                catch(*_nonfinite(outputs, names or [port.name for port in session.get_outputs()]))
        return results

    def _keep(self, model: "_Model", session: Any, given: list[Any], is_bound: bool) -> Path | None:
        """Saves a call's inputs while there is room. The program goes on whatever happens."""
        with self._lock:
            if self._bytes_left > 0 and self._calls_left > 0:
                with suppress(Exception):
                    file = self._save(model, session, given, is_bound)
                    self._bytes_left -= file.stat().st_size
                    self._calls_left -= 1
                    return file
            with suppress(OSError):
                (self._scratch / "incomplete").touch()
        return None

    def _save(self, model: "_Model", session: Any, given: list[Any], is_bound: bool) -> Path:
        feeds = self.bound[given[0]].inputs if is_bound else given[1]
        kinds = {port.name: port.type for port in session.get_inputs()}
        values = {name: _as_value(value, kinds.get(name, "")) for name, value in feeds.items()}
        file = model.folder() / f"{time.monotonic_ns():020}-{os.getpid()}.npz"
        _engine("storage.tensor_files").write_tensors(file, values)
        return file

    def _catch(
        self,
        kind: str,
        message: str,
        method: str,
        model: "_Model",
        number: int,
        inputs: Callable[[], Path] | None,
    ) -> None:
        with self._lock, suppress(OSError):  # Another thread or process may have been first.
            self._has_caught = True
            (self._scratch / "claimed").mkdir()
            caught = {"kind": kind, "message": message, "method": method, "call": number}
            caught |= {"model": model.folder().name, "stack": _stack(), "inputs": None}
            try:
                caught["inputs"] = inputs and inputs().name
            except Exception as error:
                caught["message"] = f"{message} (its inputs could not be kept: {error})"
            _write_json(self._scratch / "caught.json", caught)
        if not self._keeps_all:
            raise SystemExit(1)  # Unlike a signal, this lets the program close its files.


class _Model:
    """A session's model and options. Nothing of it is kept until one of its calls is."""

    def __init__(self, source: Any, session: dict[str, Any], scratch: Path) -> None:
        self._scratch, self._folder = scratch, None
        self._bytes = source if isinstance(source, bytes) else None
        self._link = scratch / f"{os.getpid()}-{id(self)}.link"
        self.facts: dict[str, Any] = {"path": None, "stamp": None, "session": session}
        if self._bytes is None:
            self.facts["path"] = path = os.path.abspath(os.fsdecode(source))
            with suppress(OSError):
                status = os.stat(path)
                self.facts["stamp"] = [status.st_size, status.st_mtime_ns]
                # A temporary file may be gone by the time that it is needed.
                if path.startswith(tempfile.gettempdir()):
                    os.link(os.path.realpath(path), self._link)
                    weakref.finalize(self, self._link.unlink, missing_ok=True)

    def folder(self) -> Path:
        """All sessions of one model share it, in whichever process they are."""
        if self._folder is None:
            identity = self._bytes or ascii([self.facts["path"], self.facts["stamp"]]).encode()
            folder = self._scratch / f"model-{hashlib.sha256(identity).hexdigest()[:16]}"
            folder.mkdir(exist_ok=True)
            if self._bytes is not None:
                _write(folder / "copy", self._bytes)
            with suppress(OSError):
                os.link(self._link, folder / "copy")
            self._folder = folder
            _write_json(folder / "session.json", self.facts)
        return self._folder


class _Binding(NamedTuple):
    inputs: dict[str, Any]
    outputs: dict[str, None]


def watch(module: Any, settings: Mapping[str, Any]) -> None:
    """`module` is the one that defines onnxruntime's classes."""
    watcher = _Watcher(settings)
    _wrap(module.InferenceSession, "__init__", watcher.load)
    for name in ("run", "run_with_ort_values", "run_with_iobinding"):
        _wrap(module.Session, name, watcher.run)

    def follow(method: str, note: Callable[..., object]) -> None:
        def noting(original: Callable[..., Any], binding: Any, *args: Any, **kwargs: Any) -> None:
            original(binding, *args, **kwargs)
            given = (
                _arguments(original, binding, *args, **kwargs).values() if kwargs else (0, *args)
            )
            note(watcher.bound.setdefault(binding, _Binding({}, {})), *list(given)[1:])

        _wrap(module.IOBinding, method, noting)

    follow("__init__", lambda bound, *_: None)
    follow("bind_input", lambda bound, name, *where: bound.inputs.update({name: _Pointer(*where)}))
    for method in ("bind_cpu_input", "bind_ortvalue_input"):
        follow(method, lambda bound, name, value: bound.inputs.update({name: value}))
    for method in ("bind_output", "bind_ortvalue_output"):
        follow(method, lambda bound, name, *_: bound.outputs.setdefault(name))
    follow("clear_binding_inputs", lambda bound: bound.inputs.clear())
    follow("clear_binding_outputs", lambda bound: bound.outputs.clear())

    def add_entry(original: Callable[..., None], options: Any, key: str, value: str) -> None:
        original(options, key, value)
        watcher.entries.setdefault(options, {})[key] = value

    _wrap(module.C.SessionOptions, "add_session_config_entry", add_entry)


def _wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def _arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """By name and in order, however they were passed. Empty if they do not fit."""
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return {}
    bound.apply_defaults()
    return bound.arguments


def _is_finite(output: Any) -> bool:
    return all(np.isfinite(array).all() for array in _float_arrays(output))


def _float_arrays(output: Any) -> list[Any]:
    if isinstance(output, list):
        return [array for item in output for array in _float_arrays(item)]
    if isinstance(output, dict):  # A classifier's probabilities.
        return _float_arrays(np.array(list(output.values())))
    if isinstance(output, np.ndarray):
        return [output] if output.dtype.kind in "fc" else []
    with suppress(Exception):  # An OrtValue may be empty, or hold what cannot be read from here.
        if output.is_tensor() and any(word in output.data_type() for word in ("float", "double")):
            return [_as_value(output, "")]
    return []


def _nonfinite(outputs: Any, names: Any) -> tuple[str, str]:
    """The kind of fault, and a sentence about it. A NaN goes before an infinity."""
    for kind, word, test in (("nan", "NaN", np.isnan), ("inf", "Inf", np.isinf)):
        for name, output in zip(names, outputs):
            if count := sum(np.count_nonzero(test(array)) for array in _float_arrays(output)):
                return kind, f"the output {name} holds {count} {word}"
    return "nan", "an output held a NaN or an Inf, and was then overwritten"


def _as_value(given: Any, kind: str) -> Any:
    """What onnxruntime takes for an input of this kind, as graphdbg holds it."""
    if given is None or isinstance(given, dict):
        return given
    if "seq(" in kind:
        return list(map(partial(_as_value, kind=""), given))
    if isinstance(given, _Pointer):
        return _read_memory(given)
    if hasattr(given, "is_tensor") and hasattr(given, "element_type"):  # An OrtValue.
        try:
            given = given.numpy()
        except RuntimeError:  # NumPy lacks its dtype.
            where = given.element_type(), given.shape(), given.data_ptr()
            return _read_memory(_Pointer(given.device_name(), 0, *where))
    array = np.asarray(given)
    return array.astype(str).astype(object) if array.dtype.kind in "OSU" else array


def _read_memory(pointer: _Pointer) -> Any:
    dtypes, weights = _engine("dtypes"), _engine("formats.onnx.weights")
    if pointer.device_type != "cpu":
        raise ValueError(f"one is bound by its address on the device {pointer.device_type}")
    kind, shape = pointer.element_type, list(pointer.shape)
    dtype = dtypes.BY_ONNX_CODE[kind] if isinstance(kind, int) else np.dtype(kind)
    data = np.empty(weights.stored_size(dtype, shape), np.uint8)
    ctypes.memmove(data.ctypes.data, pointer.buffer_ptr, data.size)
    return weights.from_stored(data, dtype, shape)


def _engine(module: str) -> Any:
    """It is imported only once a call is saved, so that a healthy program does not wait for it."""
    return import_module(f"graphdbg.engine.{module}")


def _stack() -> list[dict[str, Any]]:
    """The caller's frames, outermost first, less Python's own way into a module."""
    here = _stack.__code__.co_filename
    frames = [
        {"file": file, "line": line or 0, "function": function, "text": text or ""}
        for file, line, function, text in traceback.extract_stack()
        if file != here and not file.startswith("<frozen")
    ]
    return frames[-_MOST_FRAMES:]


def _write_json(path: Path, content: object) -> None:
    _write(path, json.dumps(content, default=str).encode())


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)
