"""Turns the objects of a running program into what the debugger keeps of them."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ...ir.graph import Node
from ...ir.variables import Held, HeldModule, HeldTensor, HeldTuple, Unrecorded
from ...values import freeze
from .state import are_same

_PLAIN = frozenset({bool, int, float, complex, str, type(None)})
_MOST_ITEMS = 1000  # Of a list or a dict, and of an array that is no tensor of the graph.
_DEEPEST = 6
OF_EVERY_MODULE = frozenset(vars(torch.nn.Module())) - {"training"}


class Holder:
    """A tensor becomes a HeldTensor, which keeps none of its memory alive."""

    def __init__(self, find: Callable[[torch.Tensor], HeldTensor | None]) -> None:
        self._find = find
        self.last_node: Node | None = None
        self._modules: dict[torch.nn.Module, tuple[HeldModule, list[Any]]] = {}
        self._hooks: list[Any] = []

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._modules.clear()

    def hold(self, value: Any, depth: int = 0) -> Held:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            return self._find(value) or Unrecorded("a tensor that no op has used")
        if isinstance(value, torch.nn.Module):
            return self._module(value)
        if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_ITEMS:
            if value.dtype.kind in "biufc":
                return freeze(np.array(value))
        elif isinstance(value, torch.dtype | torch.device):
            return str(value).removeprefix("torch.")
        elif isinstance(value, list | tuple | dict) and depth < _DEEPEST:
            if len(value) > _MOST_ITEMS:
                return Unrecorded(f"a {type(value).__name__} of over {_MOST_ITEMS:,} items")
            return self._container(value, depth + 1)
        elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__") and depth < 2:
            return self.hold(vars(value), depth + 1)
        return Unrecorded(f"a {type(value).__name__}")

    def _container(self, value: Any, depth: int) -> Held:
        if isinstance(value, Mapping):
            items = ((key, item) for key, item in value.items() if type(key) in _PLAIN)
            return {key: self.hold(item, depth) for key, item in items}
        items = [self.hold(item, depth) for item in value]
        if fields := getattr(value, "__match_args__", None):
            (items := HeldTuple(items)).fields = fields
        return items

    def _module(self, module: torch.nn.Module) -> HeldModule:
        if is_new := module not in self._modules:
            self._modules[module] = HeldModule(f"a {type(module).__name__}"), []
        held, before = self._modules[module]
        if is_new and not isinstance(module, torch.jit.ScriptModule):
            self._hooks.append(module.register_forward_hook(partial(self._note_result, held)))
        tables = vars(module), module._parameters, module._buffers, module._modules
        if not are_same(before, now := [value for table in tables for value in table.values()]):
            before[:] = now
            own = (pair for table in tables for pair in table.items())
            attributes = {k: self.hold(v, 1) for k, v in own if k not in OF_EVERY_MODULE}
            held.attributes.append((None if is_new else self.last_node, attributes))
        return held

    def _note_result(self, held: HeldModule, module: Any, arguments: Any, result: Any) -> None:
        held.results.append((self.last_node, self.hold(result)))
