"""With `--all`, keeps the inputs and outputs of each module that the program itself calls.

The graph of a module's first call is recorded only as the program ends, where running the module
again cannot change its results.
"""

import copy
import inspect
import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from ..notes import (
    FACTS,
    GRAPH,
    Notes,
    is_watchers,
    outputs_of,
    save_tensors,
    unique_name,
    write_json,
)
from .events import Modes
from .nesting import mapped

_MOST_MODULES = 16


@dataclass
class _FirstCall:
    module: Module
    folder: Path
    modes: Modes
    is_training: list[tuple[Module, bool]]
    example: Any = None
    outputs: dict[str, Any] | None = None


class Calls:
    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._first: dict[tuple[int, int], _FirstCall] = {}  # By process and module.
        self._threads_inside: set[int] = set()
        notes.ending.listeners.append(self._keep_graphs)

    def keep(self, original: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
        thread = threading.get_ident()
        if thread in self._threads_inside or not _is_model_call(module):
            return original(module, *args, **kwargs)
        self._threads_inside.add(thread)
        try:
            first = self._first_call(module)
            files = first and self._notes.keep(lambda: _save_inputs(first, args, kwargs))
            result = original(module, *args, **kwargs)
            if first and files:
                self._notes.keep(lambda: _save_outputs(first, files[0], result), is_new=False)
            return result
        finally:
            self._threads_inside.discard(thread)

    def _first_call(self, module: Module) -> _FirstCall | None:
        notes, key = self._notes, (os.getpid(), id(module))
        if key not in self._first and len(self._first) < _MOST_MODULES:
            with notes.guard("keeping a call"):
                (folder := notes.scratch / unique_name("model", "")).mkdir()
                write_json(folder / FACTS, {"name": type(module).__name__})
                flags = [(inner, inner.training) for inner in module.modules()]
                self._first[key] = _FirstCall(module, folder, Modes(with_python=True), flags)
                notes.tell("gap", "the calls of PyTorch modules are kept, but not judged")
        elif key not in self._first:
            notes.tell("gap", f"only the calls of the first {_MOST_MODULES} modules were kept")
        return self._first.get(key)

    def _keep_graphs(self, _: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for key in [key for key in self._first if key[0] == os.getpid()]:
            if (first := self._first.pop(key)).outputs is None:
                continue
            self._threads_inside.add(threading.get_ident())
            try:
                with warnings.catch_warnings(action="ignore"):
                    _save_graph(first, self._notes.settings["most_bytes"])
            except Exception as error:
                note = f"only its inputs and outputs are kept: {str(error)[:300]}"
                facts = {"name": type(first.module).__name__, "notes": [note]}
                with self._notes.guard("keeping a graph"):
                    write_json(first.folder / FACTS, facts)


def _is_model_call(module: Module) -> bool:
    """A loss or a transform has no weights, and an exporter's run is not the program's own."""
    is_traced = torch._C._get_tracing_state() or torch._C._len_torch_dispatch_stack()
    is_export = torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export()
    return not (is_traced or is_export) and next(module.parameters(), None) is not None


def _example(module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments, all by position or all by keyword."""
    if not (args and kwargs):
        return kwargs or args
    names = inspect.signature(getattr(module, "_orig_mod", module).forward).parameters
    return dict(zip(names, args)) | kwargs


def _save_inputs(first: _FirstCall, args: Any, kwargs: dict[str, Any]) -> list[Path]:
    from .....engine.formats.pytorch.eager import Eager

    example = _example(first.module, args, kwargs)
    inputs = Eager(first.module, example).examples
    save_tensors(file := first.folder / unique_name("call", ".npz"), _arrays(inputs))
    if first.example is None:
        # A cache that is passed in will have been filled by the time that the graph is recorded.
        first.example = copy.deepcopy(mapped(lambda x: x.detach().cpu(), Tensor, example))
    return [file]


def _save_outputs(first: _FirstCall, call: Path, result: Any) -> list[Path]:
    from .....engine.formats.pytorch.outputs import results_in

    results = enumerate(results_in(result))
    outputs = _arrays({key or f"output_{at}": tensor for at, (key, tensor) in results})
    save_tensors(file := outputs_of(call), outputs)
    if first.outputs is None:
        first.outputs = copy.deepcopy(outputs)
    return [file]


def _arrays(tensors: dict[str, Tensor]) -> dict[str, Any]:
    from .....engine.formats.pytorch.arrays import to_array

    return {
        name: to_array(tensor.detach().to("cpu", copy=True)) for name, tensor in tensors.items()
    }


def _save_graph(first: _FirstCall, most_bytes: int) -> None:
    """It is kept only if it gives what the real call gave."""
    from .....engine.formats import load_model
    from .....engine.formats.ptgraph.writing import write_model

    if sum(weight.nbytes for weight in first.module.parameters()) > most_bytes:
        raise ValueError("its weights are larger than --max-size")
    for inner, is_training in first.is_training:
        inner.training = is_training
    module = first.module.cpu()
    with first.modes.applied():
        model = load_model((module, first.example))
        again = model.run_for_real() if model.run_for_real else {}
    for ours, real in zip(again.values(), (first.outputs or {}).values(), strict=True):
        wide = ours.astype(np.complex128), real.astype(np.complex128)
        scale = np.abs(wide[1][np.isfinite(wide[1])]).max(initial=0)
        if not np.allclose(*wide, 1e-3, 1e-3 * scale, equal_nan=True):
            raise ValueError("the module does not give the same results a second time")
    for node in model.nodes:
        stack = tuple(source for source in node.origin.stack if not is_watchers(source.file))
        node.origin = replace(node.origin, stack=stack)
    write_model(model, first.folder / GRAPH)
