"""Frozen dataclasses that cost nothing to import.

`dataclass` compiles six methods for each class, and a command uses few of the hundred results.
"""

import threading
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)

_unfinished: set[type] = set()
_finishing = threading.Lock()


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: _Class) -> _Class:
    """Acts as `dataclass(frozen=True)`, but only once the first instance is made.

    Until then the class has no fields to inherit, so a subclass that adds some is a record too.
    """
    _unfinished.add(cls)
    cls.__new__ = staticmethod(_new)  # pyright: ignore[reportAttributeAccessIssue]
    return cls


def _new(cls: type, /, *args: Any, **kwargs: Any) -> Any:
    if cls in _unfinished:
        with _finishing:
            for base in filter(_unfinished.__contains__, reversed(cls.__mro__)):
                dataclass(base, frozen=True)
                _unfinished.remove(base)
    return object.__new__(cls)
