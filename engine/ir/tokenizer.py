"""A tokenizer that is part of a model's own file."""

from collections.abc import Sequence
from typing import Protocol


class Tokenizer(Protocol):
    vocabulary_size: int
    end_tokens: tuple[int, ...]
    context_length: int  # The most tokens that its model was trained on, or 0.

    def encode(self, text: str, *, with_special_tokens: bool = True) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str:
        """An id that it lacks shows as `<123>`."""
        ...
