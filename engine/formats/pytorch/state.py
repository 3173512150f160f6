"""Puts a module back as it was, whatever a run has done to it."""

import operator
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from .packing import is_sparse

_LARGEST_COPIED = 1 << 20  # Bytes.
_LONGEST_SEARCHED = 10_000  # Items of one container.
_DEEPEST_OBJECT = 3  # Such as a cache, its layer, and that layer's settings.
_CONTAINERS = (dict, list, set, deque, tuple)
_NEVER_CHANGED = (str, int, float, type(None), type, FunctionType, ModuleType)


def is_cheap_to_copy(tensor: torch.Tensor) -> bool:
    """True of small buffers, which are what runs write to and resize."""
    is_learned = isinstance(tensor, torch.nn.Parameter) and tensor.numel()
    return not is_learned and not is_sparse(tensor) and tensor.nbytes <= _LARGEST_COPIED


class Snapshot:
    """The attributes, containers, tensors and generators that can be reached from some objects.

    Of a parameter or a large tensor it keeps which memory that shows, and keeps the elements only
    if it is among those `written`.
    """

    def __init__(self, objects: Iterable[object], written: Iterable[torch.Tensor] = ()) -> None:
        self._written = {id(tensor) for tensor in written}
        self._steps: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
        ]
        self._containers: list[tuple[Any, Any]] = []
        self._empty: list[Any] = []
        seen: set[int] = set()
        pending = deque((one, 0) for one in objects)
        while pending:
            found, depth = pending.popleft()
            if id(found) not in seen:
                seen.add(id(found))
                pending += self._keep(found, depth)

    def _keep(self, found: Any, depth: int) -> Iterable[tuple[Any, int]]:
        """Gives what is inside it."""
        if isinstance(found, _CONTAINERS):
            if not isinstance(found, tuple):
                self._containers.append((found, _contents(found)))
            if len(found) > _LONGEST_SEARCHED:
                return ()
            inside = []
            for item in found.values() if isinstance(found, dict) else found:
                if type(item) in (OrderedDict, dict, set) and not item:  # A module has 15 of them.
                    self._empty.append(item)
                elif not isinstance(item, _NEVER_CHANGED):
                    inside.append((item, depth))
            return inside
        if isinstance(found, torch.nn.Module):
            return [(vars(found), 0)]
        if isinstance(found, torch.Tensor):
            if torch.nn.parameter.is_lazy(found) or found.is_nested or found.is_mkldnn:
                return ()
            is_copied = id(found) in self._written or is_cheap_to_copy(found)
            memory = found.data
            elements = memory.clone() if is_copied and not is_sparse(found) else None
            grad = found.grad if found.is_leaf else None
            self._steps.append(
                partial(_put_back, found, memory, elements, found.requires_grad, grad)
            )
        elif isinstance(found, torch.Generator | np.random.RandomState):
            self._steps.append(partial(found.set_state, found.get_state()))
        elif isinstance(found, np.random.Generator):
            bits = found.bit_generator
            self._steps.append(partial(setattr, bits, "state", bits.state))
        elif isinstance(found, random.Random) and not isinstance(found, random.SystemRandom):
            self._steps.append(partial(found.setstate, found.getstate()))
        elif depth < _DEEPEST_OBJECT and _is_passive(found):
            return [(vars(found), depth + 1)]
        return ()

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, contents in self._containers:
            if not are_same(_contents(container), contents):
                container.clear()
                if isinstance(container, dict):
                    for key, value in zip(contents, contents[len(contents) // 2 :]):
                        container[key] = value
                else:
                    (container.update if isinstance(container, set) else container.extend)(contents)
        for step in self._steps:
            step()


def _is_passive(found: object) -> bool:
    """An object of the standard library, such as a logger or a queue, may serve other threads."""
    package = type(found).__module__.partition(".")[0]
    is_shared = package in sys.stdlib_module_names and package not in ("types", "argparse")
    return hasattr(found, "__dict__") and not is_shared and not isinstance(found, _NEVER_CHANGED)


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [*container, *container.values()]
    return list(container)


def are_same(now: list[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and all(map(operator.is_, now, then))


def _put_back(
    tensor: torch.Tensor,
    memory: torch.Tensor,
    elements: torch.Tensor | None,
    requires_grad: bool,
    grad: torch.Tensor | None,
) -> None:
    if is_sparse(tensor) or tensor.is_inference():
        return
    if tensor.data_ptr() != memory.data_ptr() or tensor.shape != memory.shape:
        tensor.data = memory
    # It may be read-only, or expanded, if nothing has written to it.
    if elements is not None and not _has_same_bits(memory, elements):
        memory.copy_(elements)
    if tensor.is_leaf and (tensor.requires_grad != requires_grad or tensor.grad is not grad):
        tensor.requires_grad_(requires_grad).grad = grad


def _has_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.is_quantized or first.is_meta:
        return first.is_meta or torch.equal(first, second)
    first, second = (x.resolve_conj().reshape(-1).contiguous() for x in (first, second))
    return not first.numel() or torch.equal(first.view(torch.uint8), second.view(torch.uint8))
