"""The tokens that a decoder might have chosen, and where two generations part."""

import json

from ...engine.records import record


@record
class Candidate:
    id: int
    text: str | None  # None without a tokenizer.
    logit: float
    probability: float

    @property
    def label(self) -> str:
        return str(self.id) if self.text is None else json.dumps(self.text, ensure_ascii=False)

    def __str__(self) -> str:
        return f"{self.label} {self.probability:.1%}"


@record
class Parting:
    """The first token on which two sides disagree."""

    row: int  # In the batch.
    after: tuple[int, ...]  # The new tokens before it.
    text: str | None  # Those, as text.
    ours: tuple[Candidate, ...]
    other: tuple[Candidate, ...]


@record
class ComparedSteps:
    """Two generations, step by step. Steps count from 0, as `$iter` does."""

    errors: tuple[float, ...]  # Each step's relative L2 error: of the logits, or the worst output.
    differing: tuple[int, ...]  # The steps at which the other side prefers another token.
    first_past: int | None  # The first with an output past the tolerance, or with a failure.
    inspected: int  # The step whose tensors the comparison's rows are.
    parting: Parting | None
    has_tokens: bool
