"""A model as torch itself can run it, which is what gets recorded."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import torch

from ...ir.origin import NodeOrigin
from .module_facts import Load
from .outputs import Result


class Label(NamedTuple):
    """What a program already knows of the next call."""

    name: str
    outputs: Sequence[str]
    origin: NodeOrigin


Announce: TypeAlias = Callable[[Label], None]


class Program:
    must_be_recorded = False  # It has no graph until it has run.
    module: torch.nn.Module | None = None
    is_compiled = False  # It was given inside torch.compile.
    entry = ""  # The NAME of `FILE.py:NAME`, by which another process can build it.
    generator_state: torch.Tensor | None = None  # As `build()` left it.
    loads: list[Load] | None = None  # The checkpoints that `build()` put into the module.
    differentiable_inputs: frozenset[str] = frozenset()

    def weights(self) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def state(self) -> list[object]:
        """The objects that a run may change."""
        return [*self.weights().values()]

    def run(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Result]:
        """It may write to its inputs and its weights."""
        raise NotImplementedError

    def run_compiled(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Result]:
        return self.run(inputs, announce)
