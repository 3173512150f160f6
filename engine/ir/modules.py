"""What the live module behind a recorded graph tells, and the graph does not."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..values import Array
from .origin import Source


@dataclass(frozen=True, slots=True)
class PartialLoad:
    """A checkpoint was loaded, and left some weights as they were."""

    source: Source | None
    missing: Mapping[str, str]  # For each such weight, the key that the checkpoint lacks.
    unexpected: tuple[str, ...]  # The checkpoint's keys that nothing took.


@dataclass(frozen=True, slots=True)
class ModuleFacts:
    training: frozenset[str]  # The paths of the modules that are in training mode.
    parameters: Mapping[str, bool]  # Whether each is trainable.
    loads: tuple[PartialLoad, ...] | None  # None if the module was built out of sight.
    # While that context lasts, the module has these values for some of its weights.
    replacing: Callable[[Mapping[str, Array]], AbstractContextManager[object]] = nullcontext
    config: Mapping[str, Any] = field(default_factory=dict)  # That of transformers, if it has one.
