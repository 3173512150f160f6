"""The tokens that a decoder might have chosen."""

import json
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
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
