"""Where a node came from in the code that made the model."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Source:
    file: str
    line: int
    code: str

    def __str__(self) -> str:
        return f"{self.file.rpartition('/')[2]}:{self.line}"
