"""Python imports this as it starts. It waits for the program to import onnxruntime itself.

An early import of onnxruntime or NumPy would miss settings such as OMP_NUM_THREADS, which a
program makes before its own imports.
"""

import importlib.machinery
import importlib.util
import json
import os
import runpy
import sys
from typing import Any

_HERE = os.path.dirname(__file__)
_SESSIONS_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"


class _Finder:
    """Finds the module of onnxruntime's sessions as usual, and has it watched once it has run."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        is_wanted = name == _SESSIONS_MODULE
        spec = importlib.machinery.PathFinder.find_spec(name, path) if is_wanted else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                runpy.run_path(os.path.join(_HERE, "watcher.py"))["watch"](module, self._settings)

            spec.loader.exec_module = execute_and_watch
        return spec


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    settings = json.loads(os.environ.get("GRAPHDBG_WATCH", "{}"))
    if settings.get("prefix") == sys.prefix:  # Any other Python that it starts has no graphdbg.
        sys.meta_path.insert(0, _Finder(settings))
    # This file hides the installation's own, if there is one.
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _start()
