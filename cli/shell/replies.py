"""What came of one line."""

from dataclasses import dataclass
from typing import Any

from ...engine.errors import GraphdbgError
from ..output.json_data import JsonData
from .table import Command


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
        return self.error is not None and not isinstance(self.error, CheckFailed)

    def keys(self, convert: JsonData) -> dict[str, Any]:
        """The result's part of the JSON object."""
        if self.command is None or self.error is not None or self.result is None:
            return {}
        data = convert(self.result)
        return {self.command.key: data} if self.command.key else data
