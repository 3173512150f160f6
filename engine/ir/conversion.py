"""What `compare` must know of a file that holds only another model's weights and settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..values import Array, Value

if TYPE_CHECKING:
    from .graph import Model, Node


class Storage(NamedTuple):
    type: str  # As the format spells it.
    bits: float  # For each number, with its share of the scales.


class SourceFacts(NamedTuple):
    """What the model that was converted says of itself, and what its run shows."""

    config: Mapping[str, Any]  # As transformers has it. Empty if there is none.
    epsilons: Sequence[tuple[float, Node]]  # Those of its norms.
    frequencies: Sequence[tuple[Array, Node]]  # Of each rotary table, the highest first.


class Setting(NamedTuple):
    """One that the file has otherwise than the other side. None stands for one that is not set."""

    key: str
    value: Any
    right: Any
    their_node: Node | None = None
    default: Any = None  # What holds where it is not set, if that is known.
    shapes_run: bool = True  # If not, as for the token that ends a text, no run can try it.
    harm: str = ""  # What is known, without a trial, to follow from the wrong value.
    cure: str = ""  # If it takes more than to write the right value.


class Conversion:
    """The converter's view of one open file."""

    runner = ""  # The program that runs such files, for messages.
    weights: Mapping[str, Storage]  # Those that come from the source's weights.

    def name_for(self, source_weight: str) -> str | None:
        """What a converter would call it, if its name is a known one."""
        raise NotImplementedError

    def differences(self, other: SourceFacts | Conversion) -> list[tuple[Setting, ...]]:
        """In groups that can only change together."""
        raise NotImplementedError

    def with_settings(self, settings: Sequence[Setting]) -> Model:
        """The model with their right values, and no rounding between its nodes.

        Raises GraphdbgError if they cannot be tried.
        """
        raise NotImplementedError

    def whole_text(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Its one input, for a run that covers a step of a generation with all before it."""
        raise NotImplementedError

    def rotated_heads(self, model: Model) -> dict[str, int]:
        """For each weight whose rows go into a rotary embedding, how many heads they make."""
        raise NotImplementedError

    def more_precise(self, weight: str, original: Conversion) -> Storage | None:
        """How to keep it if its rounding does harm. None if the original has it no better."""
        raise NotImplementedError

    def quantising(self, original: Conversion, kept: Mapping[str, Storage]) -> list[str]:
        """The command that quantises the original as this file is, but for some weights."""
        raise NotImplementedError

    def tokenizer_cure(self, ids: Sequence[int], right: Sequence[int]) -> str:
        """What to change, where its tokenizer gives other ids than the source's."""
        raise NotImplementedError
