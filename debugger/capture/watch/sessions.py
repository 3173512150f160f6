"""Watches onnxruntime's sessions for a call that fails, or returns NaN or Inf."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .calls import Call, CallWatcher, Model
from .notes import Notes, stack_of
from .ort_values import Pointer, float_arrays, memory_of
from .wrapping import arguments_of, wrap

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


class _Watcher(CallWatcher):
    """Each public method stands in for one of onnxruntime's, which it is given first."""

    def __init__(self, notes: Notes) -> None:
        super().__init__(notes, "onnxruntime")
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
                weights = self.added_to(given.get("sess_options")).initializers
                model = Model(source, self._notes.scratch, weights, session=self._described(given))
        try:
            original(session, *args, **kwargs)
        except Exception as error:
            if model and self.judge_error(Call(model, "InferenceSession", 0, None), str(error)):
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
            if not _is_cancelled(given) and self.judge_error(call, str(error)):
                notes.stop_unless_keeping()
            raise
        if self._judge_results(call, session, given, results):
            notes.stop_unless_keeping()
        return results

    def _begin(self, session: Any, method: str, given: Mapping[str, Any]) -> Call | None:
        if (model := self._models.get(session)) is None:
            return None
        feeds, written = given.get("input_feed", given.get("input_dict_ort_values")), ()
        if method == "run_with_iobinding":
            binding = self.bound[given["iobinding"]]
            feeds, written = binding.inputs, binding.outputs.values()
        elif method == "run_with_ortvaluevector":
            feeds = dict(zip(given["feed_names"], _items(given["feeds"])))
            written = [memory_of(value) for value in _items(given["fetches"])]
        call = self.new_call(model, method, feeds)
        if method == "run_async":
            call.stack = stack_of()
        read = [memory_of(value) for value in call.feeds.values()] if written else ()
        is_shared = any(a.start < b.stop and b.start < a.stop for a in read for b in written)
        if call.file is None and (is_shared or method == "run_async"):
            with self._notes.guard("copying the inputs that a call overwrites"):
                call.copy_feeds()
        return call

    def _judging_first(self, call: Call, session: Any, given: dict[str, Any]) -> Any:
        """The callback runs on a thread of onnxruntime's, where nothing may be raised."""
        callback = given["callback"]

        def judge(results: Any, user_data: Any, error: str) -> None:
            if not error:
                self._judge_results(call, session, given, results)
            elif not _is_cancelled(given):
                self.judge_error(call, error)
            callback(results, user_data, error)

        return judge

    def _judge_results(
        self, call: Call, session: Any, given: Mapping[str, Any], results: Any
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
                return self.judge_nonfinite(call, dict(zip(names, arrays)))
        return False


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
