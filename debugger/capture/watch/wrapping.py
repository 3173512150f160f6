"""Puts the watcher's code around a function of the program's libraries."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

_signature = cache(inspect.signature)


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    setattr(owner, name, wrapped(getattr(owner, name), around))


def wrapped(original: Callable[..., Any], around: Callable[..., Any]) -> Any:
    """A function that calls `around`, with the original before the arguments."""

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wrapper


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """By name and in order, however they were passed. Empty if they do not fit."""
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError:
        return {}
    bound.apply_defaults()
    return bound.arguments
