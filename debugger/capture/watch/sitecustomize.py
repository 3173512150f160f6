"""Python imports this as it starts. It waits for the program to import an engine or torch itself.

An early import of one, or of NumPy, would miss settings such as OMP_NUM_THREADS, which a
program makes before its own imports.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

_HERE = os.path.dirname(__file__)
_PACKAGE = "graphdbg.debugger.capture.watch"
# For each of the program's modules, ours that has a `watch(module, notes)` for it.
_WATCHERS = {
    "onnxruntime.capi.onnxruntime_inference_collection": "sessions",
    "ai_edge_litert.interpreter": "interpreters",
    "tflite_runtime.interpreter": "interpreters",
    "tensorflow.lite.python.interpreter": "interpreters",
    "multiprocessing.process": "ending",
    "torch": "pytorch.hooks",
}


class _Finder:
    """Finds a module as usual, and has it watched once it has run."""

    def __init__(self, on_import: Callable[[Any], None]) -> None:
        self._on_import = on_import

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in _WATCHERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (finder.find_spec(name, path) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                self._on_import(module)

            spec.loader.exec_module = execute_and_watch
        return spec


def _watch(settings: dict[str, Any]) -> None:
    # Entered by hand, as its parents would bring in NumPy and all of the debugger.
    spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(_HERE, "__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    notes = import_module(f"{_PACKAGE}.notes").Notes(settings)

    def on_import(module: Any) -> None:
        with notes.guard(f"watching {module.__name__.partition('.')[0]}"):
            import_module(f"{_PACKAGE}.{_WATCHERS[module.__name__]}").watch(module, notes)

    sys.meta_path.insert(0, _Finder(on_import))


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    settings = json.loads(os.environ.get("GRAPHDBG_WATCH", "{}"))
    if settings.get("prefix") == sys.prefix:  # Any other Python that it starts has no graphdbg.
        _watch(settings)
    # This file hides the installation's own, if there is one.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start()
