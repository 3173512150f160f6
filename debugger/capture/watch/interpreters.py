"""Watches LiteRT's interpreters for a call that fails, or returns NaN or Inf."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .calls import Call, CallWatcher, Model
from .notes import Notes
from .wrapping import arguments_of, wrap

_KERNELS = {"BUILTIN_REF": "reference", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "builtin"}
_DELEGATED = (
    "the engine litert runs without the program's delegates; `--engine FILE.py` can add them"
)


class _Tensors(Mapping[str, Any]):
    """Some of an interpreter's, by name. Each is copied only when it is read."""

    def __init__(self, interpreter: Any, ports: list[dict[str, Any]]) -> None:
        self._interpreter, self._ports = interpreter, {port["name"]: port for port in ports}

    def __getitem__(self, name: str) -> Any:
        if 0 in (port := self._ports[name])["shape"]:  # It has no buffer to read.
            return np.empty(port["shape"], port["dtype"])
        return self._interpreter.get_tensor(port["index"])

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)


class _Opened:
    """An interpreter's file. Each of its signatures is a model of its own."""

    def __init__(self, given: Mapping[str, Any], library: str, notes: Notes) -> None:
        self._source = given.get("model_content") or given["model_path"]
        self._scratch, self._models = notes.scratch, {}
        resolver = getattr(given.get("experimental_op_resolver_type"), "name", "")
        delegates = given.get("experimental_delegates") or ()
        self._setup = {
            "library": library,
            "version": str(getattr(sys.modules[library], "__version__", "")),
            "kernels": _KERNELS.get(resolver, "xnnpack"),
            "num_threads": given.get("num_threads") or 1,
            "delegates": [str(getattr(getattr(x, "_library", x), "_name", x)) for x in delegates],
        }
        self.first_signature: str | None = None  # The one that `invoke` runs, if it has several.
        self.has_several = False

    def learn_signatures(self, interpreter: Any) -> None:
        """At once, as a relative path and a temporary file do not last."""
        keys = list(interpreter.get_signature_list())
        for key in keys if len(keys) > 1 else ():
            self.has_several = True
            self.model(key)
            if interpreter._interpreter.GetSubgraphIndexFromSignature(key) == 0:
                self.first_signature = key

    def model(self, signature: str | None = None) -> Model:
        key = (signature or self.first_signature) if self.has_several else None
        if key not in self._models:
            notes = [_DELEGATED] * bool(self._setup["delegates"])
            facts = {"interpreter": self._setup, "signature": key, "notes": notes}
            self._models[key] = Model(self._source, self._scratch, **facts)
        return self._models[key]


class _Watcher(CallWatcher):
    """Each public method stands in for one of LiteRT's, which it is given first."""

    def __init__(self, notes: Notes, package: str) -> None:
        super().__init__(notes, "LiteRT")
        self._package = package
        self._opened: Any = weakref.WeakKeyDictionary()  # By interpreter.

    def load(self, original: Callable[..., None], owner: Any, *args: Any, **kwargs: Any) -> None:
        given, opened = arguments_of(original, owner, *args, **kwargs), None
        with self._notes.guard("watching an interpreter"):
            source = given.get("model_content") or given.get("model_path")
            if isinstance(source, str | bytes | os.PathLike):
                opened = _Opened(given, self._package, self._notes)
        call = opened and Call(opened.model(), "Interpreter", 0, None)
        self._judging_error(call, lambda: original(owner, *args, **kwargs))
        if opened:
            with self._notes.guard("watching an interpreter"):
                opened.learn_signatures(owner)
                self._opened[owner] = opened

    def allocate(self, original: Callable[[Any], Any], interpreter: Any) -> Any:
        opened = self._opened.get(interpreter)
        call = opened and Call(opened.model(), "allocate_tensors", 0, None)
        return self._judging_error(call, lambda: original(interpreter))

    def invoke(self, original: Callable[[Any], None], interpreter: Any) -> None:
        def inputs() -> _Tensors:  # LiteRT never writes over them.
            return _Tensors(interpreter, interpreter.get_input_details())

        call = self._begin(interpreter, None, "invoke", inputs)
        self._judging_error(call, lambda: original(interpreter))
        self._judge_results(call, lambda: _Tensors(interpreter, interpreter.get_output_details()))

    def run_signature(self, original: Callable[..., Any], runner: Any, /, **given: Any) -> Any:
        def inputs() -> dict[str, Any]:
            names = {alias: port["name"] for alias, port in runner.get_input_details().items()}
            return {names.get(alias, alias): value for alias, value in given.items()}

        call = self._begin(runner._interpreter, runner._signature_key, "signature", inputs)
        results = self._judging_error(call, lambda: original(runner, **given))
        self._judge_results(call, lambda: results)
        return results

    def _begin(
        self, interpreter: Any, signature: str | None, method: str, inputs: Callable[[], Any]
    ) -> Call | None:
        if self._notes.has_caught:
            self._notes.stop_unless_keeping()
        with self._notes.guard("watching a call"):
            if opened := self._opened.get(interpreter):
                return self.new_call(opened.model(signature), method, inputs())
        return None

    def _judging_error(self, call: Call | None, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            if call and self.judge_error(call, str(error)):
                self._notes.stop_unless_keeping()
            raise

    def _judge_results(self, call: Call | None, results: Callable[[], Mapping[str, Any]]) -> None:
        is_fault = False
        with self._notes.guard("reading the outputs of a call"):
            if call and not self._notes.has_caught:
                floats = {name: [x] for name, x in results().items() if x.dtype.kind in "fc"}
                is_finite = all(np.isfinite(x).all() for (x,) in floats.values())
                is_fault = not is_finite and self.judge_nonfinite(call, floats)
        if is_fault:
            self._notes.stop_unless_keeping()


def watch(module: Any, notes: Notes) -> None:
    """`module` is the one that defines `Interpreter`, in any of the packages that have it."""
    watcher = _Watcher(notes, module.__name__.partition(".")[0])
    wrap(module.Interpreter, "__init__", watcher.load)
    wrap(module.Interpreter, "allocate_tensors", watcher.allocate)
    wrap(module.Interpreter, "invoke", watcher.invoke)
    wrap(module.SignatureRunner, "__call__", watcher.run_signature)
