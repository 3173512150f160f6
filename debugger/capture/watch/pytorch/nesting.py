"""Finds and replaces the tensors in a call's arguments or results, whatever holds them."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

_DEEPEST = 8


def mapped(function: Callable[[Any], Any], kinds: Any, value: Any, depth: int = 0) -> Any:
    """A copy in which the items of these `kinds` are replaced. The original is left as it is."""
    if isinstance(value, kinds):
        return function(value)
    if depth > _DEEPEST:
        return value
    if isinstance(value, tuple | list):
        items = [mapped(function, kinds, item, depth + 1) for item in value]
        if hasattr(value, "_make"):  # A named tuple.
            return value._make(items)  # pyright: ignore[reportAttributeAccessIssue]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = mapped(function, kinds, item, depth + 1)
        return twin
    if _is_record(value):
        twin = copy.copy(value)
        vars(twin).update(mapped(function, kinds, vars(value), depth + 1))
        return twin
    return value


def _is_record(value: Any) -> bool:
    is_plain = isinstance(value, UserDict | SimpleNamespace) or dataclasses.is_dataclass(value)
    return is_plain and hasattr(value, "__dict__") and not isinstance(value, type | torch.nn.Module)


def items_in(value: Any, kinds: Any = torch.Tensor, depth: int = 0) -> list[Any]:
    """Those that `mapped` would replace, in its order."""
    if isinstance(value, kinds):
        return [value]
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, tuple | list):
        value = [vars(value)] if _is_record(value) else ()
    inner = value if depth <= _DEEPEST else ()
    return [found for item in inner for found in items_in(item, kinds, depth + 1)]
