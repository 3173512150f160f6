"""The outcome of one line: its command, and the result or the error."""

from dataclasses import dataclass
from typing import Any

from ...engine.errors import GraphdbgError
from ..language.table import Command
from .json_data import JsonData


class CheckFailed(GraphdbgError):
    """A command that ran as it should and found something wrong. It does not end a script."""


@dataclass(frozen=True, slots=True)
class Reply:
    typed: str
    command: Command | None = None
    result: Any = None
    error: GraphdbgError | None = None

    @property
    def is_bad(self) -> bool:
        """Whether the command could not be carried out. A failed `assert` was carried out."""
        return self.error is not None and not isinstance(self.error, CheckFailed)

    @property
    def is_interrupted(self) -> bool:
        """Whether it is a move that Ctrl-C cut short."""
        return getattr(self.result, "reason", None) == "interrupt"

    def result_data(self, convert: JsonData) -> dict[str, Any]:
        """The result's part of the JSON object."""
        if self.command is None or self.error is not None or self.result is None:
            return {}
        data = convert(self.result)
        return {self.command.key: data} if self.command.key else data
