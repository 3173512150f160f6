"""A model as torch itself can run it, which is what gets recorded."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from ...ir.origin import NodeOrigin


class Label(NamedTuple):
    """What a program already knows of the next call."""

    name: str
    outputs: Sequence[str]
    origin: NodeOrigin


Announce: TypeAlias = Callable[[Label], None]


class Program:
    must_be_recorded = False  # It has no graph until it has run.
    module: torch.nn.Module | None = None
    differentiable_inputs: frozenset[str] = frozenset()

    def weights(self) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def run(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Any]:
        """Returns the outputs. It may write to its inputs and its weights."""
        raise NotImplementedError
