"""Watches onnxruntime's sessions for a call that fails, or returns NaN or Inf."""

import copy
import hashlib
import itertools
import os
import sys
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .notes import FACTS, Notes, save_tensors, stack_of, unique_name, write_json, write_whole
from .ort_values import Pointer, as_value, float_arrays, memory_of
from .wrapping import arguments_of, wrap

_MOST_ERRORS = 8  # Of these, the latest are kept in case one turns out not to be handled.
_OPTIONS = (
    *("graph_optimization_level", "execution_mode", "execution_order"),
    *("intra_op_num_threads", "inter_op_num_threads", "use_deterministic_compute"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
)


class _Added(NamedTuple):
    """What a SessionOptions was given, and does not list."""

    config: dict[str, str]
    initializers: dict[str, Any]


class _Binding(NamedTuple):
    inputs: dict[str, Any]
    outputs: dict[str, range]  # The memory of each, as far as it is known.


class _Model:
    """A session's model and options. Nothing of it is kept until one of its calls is."""

    def __init__(self, source: Any, session: dict[str, Any], added: _Added, scratch: Path) -> None:
        self._scratch, self._folder = scratch, None
        self._bytes = source if isinstance(source, bytes) else None
        self._link = scratch / f"{os.getpid()}-{id(self)}.link"
        self._initializers = dict(added.initializers)
        self.kinds: dict[str, str] = {}  # The types of its inputs.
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
            digest = hashlib.sha256(identity)
            weights = {name: as_value(value, "") for name, value in self._initializers.items()}
            for weight in weights.values():
                digest.update(weight.tobytes())
            folder = self._scratch / f"model-{digest.hexdigest()[:16]}"
            folder.mkdir(exist_ok=True)
            if self._bytes is not None:
                write_whole(folder / "copy", self._bytes)
            with suppress(OSError):
                os.link(self._link, folder / "copy")
            if weights:
                save_tensors(folder / "initializers.npz", weights)
            write_json(folder / FACTS, self.facts)
            self._folder = folder
        return self._folder


class _Call:
    """One call of a session, or with no `feeds`, the loading of one."""

    def __init__(self, model: _Model, method: str, number: int, feeds: Any) -> None:
        self.model, self.method, self.number, self.feeds = model, method, number, feeds
        self.stack: list[dict[str, Any]] | None = None  # If the result comes on another thread.
        self.file: Path | None = None

    def _values(self) -> dict[str, Any]:
        return {name: as_value(x, self.model.kinds.get(name, "")) for name, x in self.feeds.items()}

    def copy_feeds(self) -> None:
        """They will have been overwritten by the time that the result is known."""
        self.feeds = copy.deepcopy(self._values())

    def save(self) -> list[Path]:
        if self.file is None:
            file = self.model.folder() / unique_name("call", ".npz")
            save_tensors(file, self._values())
            self.file = file
        return [self.file]

    def described(self, kind: str, message: str) -> dict[str, Any]:
        caught = {"kind": kind, "message": message, "method": self.method, "call": self.number}
        caught |= {"model": self.model.folder().name, "stack": self.stack or stack_of()}
        try:
            return caught | {"inputs": None if self.feeds is None else self.save()[0].name}
        except Exception as error:
            return caught | {"inputs": None, "notes": [f"its inputs could not be kept: {error}"]}


class _Watcher:
    """Each public method stands in for one of onnxruntime's, which it is given first."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._numbers = notes, itertools.count(1)
        self._errors: deque[list[Path]] = deque()
        self._models: Any = weakref.WeakKeyDictionary()  # By session.
        self._added: Any = weakref.WeakKeyDictionary()  # By SessionOptions.
        self.bound: Any = weakref.WeakKeyDictionary()  # By IOBinding.

    def added_to(self, options: Any) -> _Added:
        nothing = _Added({}, {})
        is_options = hasattr(options, "add_initializer")
        return self._added.setdefault(options, nothing) if is_options else nothing

    def load(self, original: Callable[..., None], session: Any, *args: Any, **kwargs: Any) -> None:
        given, model = arguments_of(original, session, *args, **kwargs), None
        with self._notes.guard("watching a session"):
            if isinstance(source := given.get("path_or_bytes"), str | bytes | os.PathLike):
                added = self.added_to(given.get("sess_options"))
                model = _Model(source, self._described(given), added, self._notes.scratch)
        try:
            original(session, *args, **kwargs)
        except Exception as error:
            if model and self._judge_error(_Call(model, "InferenceSession", 0, None), str(error)):
                self._notes.stop_unless_keeping()
            raise
        if model:
            model.facts["session"]["providers"] = session.get_providers()
            model.kinds = {port.name: port.type for port in session.get_inputs()}
            self._models[session] = model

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
            "config": dict(self.added_to(options).config),
            "disabled_optimizers": sorted(given["kwargs"].get("disabled_optimizers") or ()),
        }

    def run(self, original: Callable[..., Any], session: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for each of the ways to call a session."""
        notes, method = self._notes, original.__name__
        if notes.has_caught:
            notes.stop_unless_keeping()
        given = arguments_of(original, session, *args, **kwargs)
        call = None
        with notes.guard("watching a call"):
            # Arguments that Python itself refuses are no call.
            call = self._begin(session, method, given) if given else None
        if call is None:
            return original(session, *args, **kwargs)
        if method == "run_async":
            given["callback"] = self._judging_first(call, session, given)
            return original(**given)
        try:
            results = original(session, *args, **kwargs)
        except Exception as error:
            if not _is_cancelled(given) and self._judge_error(call, str(error)):
                notes.stop_unless_keeping()
            raise
        if self._judge_results(call, session, given, results):
            notes.stop_unless_keeping()
        return results

    def _begin(self, session: Any, method: str, given: Mapping[str, Any]) -> _Call | None:
        if (model := self._models.get(session)) is None:
            return None
        self._notes.ending.busy_pid = os.getpid()
        self._notes.tell("checked", "each call of onnxruntime")
        feeds, written = given.get("input_feed", given.get("input_dict_ort_values")), ()
        if method == "run_with_iobinding":
            binding = self.bound[given["iobinding"]]
            feeds, written = binding.inputs, binding.outputs.values()
        elif method == "run_with_ortvaluevector":
            feeds = dict(zip(given["feed_names"], _items(given["feeds"])))
            written = [memory_of(value) for value in _items(given["fetches"])]
        call = _Call(model, method, next(self._numbers), feeds)
        if self._notes.keeps_all:  # It is saved before the call, which may take the process down.
            self._notes.keep(call.save)
        if method == "run_async":
            call.stack = stack_of()
        read = [memory_of(value) for value in call.feeds.values()] if written else ()
        is_shared = any(a.start < b.stop and b.start < a.stop for a in read for b in written)
        if call.file is None and (is_shared or method == "run_async"):
            with self._notes.guard("copying the inputs that a call overwrites"):
                call.copy_feeds()
        return call

    def _judging_first(self, call: _Call, session: Any, given: dict[str, Any]) -> Any:
        """The callback runs on a thread of onnxruntime's, where nothing may be raised."""
        callback = given["callback"]

        def judge(results: Any, user_data: Any, error: str) -> None:
            if not error:
                self._judge_results(call, session, given, results)
            elif not _is_cancelled(given):
                self._judge_error(call, error)
            callback(results, user_data, error)

        return judge

    def _judge_error(self, call: _Call, message: str) -> bool:
        """Whether to stop now. If not, it is the fault only if the program does not handle it."""
        notes, kind = self._notes, "error" if call.number else "load"
        headline = f"call {call.number} failed" if call.number else "a model did not load"
        if "error" in notes.stops_on:
            notes.catch(headline, lambda: call.described(kind, message))
            return True
        with notes.guard("keeping a call that failed"):
            was_kept, note = call.file is not None, notes.scratch / unique_name("error", ".json")
            write_json(note, call.described(kind, message) | {"is_extra": not was_kept})
            self._errors.append([note, call.file] if call.file and not was_kept else [note])
            for file in self._errors.popleft() if len(self._errors) > _MOST_ERRORS else ():
                file.unlink(missing_ok=True)
        return False

    def _judge_results(
        self, call: _Call, session: Any, given: Mapping[str, Any], results: Any
    ) -> bool:
        """Whether to stop."""
        with self._notes.guard("reading the outputs of a call"):
            names = given.get("output_names") or given.get("fetch_names")
            if "iobinding" in given:
                results, names = given["iobinding"].get_outputs(), self.bound[given["iobinding"]][1]
                # The next call writes to the same memory, which may by then be an input's too.
                names |= zip(names, map(memory_of, results))
            elif "fetches" in given:
                results = _items(given["fetches"])
            arrays = [] if self._notes.has_caught else list(map(float_arrays, results))
            if not all(np.isfinite(array).all() for output in arrays for array in output):
                names = names or [port.name for port in session.get_outputs()]
                return self._judge_nonfinite(call, dict(zip(names, arrays)))
        return False

    def _judge_nonfinite(self, call: _Call, outputs: Mapping[str, Sequence[Any]]) -> bool:
        notes = self._notes
        for word, test in (("NaN", np.isnan), ("Inf", _is_plus_inf), ("-Inf", _is_minus_inf)):
            counts = {name: sum(np.sum(test(x)) for x in found) for name, found in outputs.items()}
            name, kind = next(filter(counts.get, counts), None), word.lower().lstrip("-")
            if name and word.lower() in notes.stops_on:
                message = f"the output {name} holds {counts[name]} {word}"
                headline = f"call {call.number} returned {word}"
                notes.catch(headline, lambda: call.described(kind, message))  # noqa: B023
                return True
            if name:
                advice = f"--stop-on {kind} stops there"
                notes.tell("note", f"the output {name} held {word}, which passed; {advice}")
        return False


def _is_plus_inf(array: Any) -> Any:
    return np.isinf(array) & (array != -np.inf)


def _is_minus_inf(array: Any) -> Any:
    return array == -np.inf


def _is_cancelled(given: Mapping[str, Any]) -> bool:
    return getattr(given["run_options"], "terminate", False)


def _items(vector: Any) -> list[Any]:
    """The values in an OrtValueVector, as Python's own class has them."""
    return [sys.modules["onnxruntime"].OrtValue(vector[at]) for at in range(len(vector))]


def watch(module: Any, notes: Notes) -> None:
    """`module` is the one that defines onnxruntime's classes."""
    watcher = _Watcher(notes)
    wrap(module.InferenceSession, "__init__", watcher.load)
    for way in ("", "_async", "_with_ort_values", "_with_iobinding", "_with_ortvaluevector"):
        wrap(module.Session, f"run{way}", watcher.run)
    _follow_bindings(module.IOBinding, watcher)
    _follow_options(module.C.SessionOptions, watcher, notes)


def _follow_bindings(owner: type, watcher: _Watcher) -> None:
    def follow(method: str, note: Callable[..., object]) -> None:
        def noting(original: Callable[..., Any], binding: Any, *args: Any, **kwargs: Any) -> None:
            original(binding, *args, **kwargs)
            given = arguments_of(original, binding, *args, **kwargs).values()
            note(watcher.bound.setdefault(binding, _Binding({}, {})), *list(given)[1:])

        wrap(owner, method, noting)

    def bind_output(bound: _Binding, name: str, first: Any, *rest: Any) -> None:
        bound.outputs[name] = memory_of(Pointer(first, *rest) if rest and rest[-1] else first)

    follow("__init__", lambda bound, *_: None)
    follow("bind_input", lambda bound, name, *where: bound.inputs.update({name: Pointer(*where)}))
    for method in ("bind_cpu_input", "bind_ortvalue_input"):
        follow(method, lambda bound, name, value: bound.inputs.update({name: value}))
    for method in ("bind_output", "bind_ortvalue_output"):
        follow(method, bind_output)
    follow("clear_binding_inputs", lambda bound: bound.inputs.clear())
    follow("clear_binding_outputs", lambda bound: bound.outputs.clear())


def _follow_options(owner: type, watcher: _Watcher, notes: Notes) -> None:
    def follow(method: str, note: Callable[..., object]) -> None:
        def noting(original: Callable[..., Any], options: Any, *args: Any) -> None:
            original(options, *args)
            note(watcher.added_to(options), *args)

        wrap(owner, method, noting)

    follow("add_session_config_entry", lambda added, key, text: added.config.update({key: text}))
    follow("add_initializer", lambda added, name, x: added.initializers.update({name: x}))
    follow("add_external_initializers", lambda added, *both: added.initializers.update(zip(*both)))
    from_memory = "weights that a session gets as files in memory are not kept"
    follow("add_external_initializers_from_files_in_memory", lambda *_: notes.warn(from_memory))
