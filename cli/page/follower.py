"""Follows a shell for the page, and runs the page's commands in it."""

import threading
from collections.abc import Callable
from typing import Any

from ...debugger.page.document import document
from ...debugger.page.page import Data
from ...debugger.results.short_names import shortened
from ...engine.errors import GraphdbgError
from ..shell.shell import Shell, guarded

# All that the page can run. The second kind is about a node or a breakpoint, given by its number.
_MOVES = (
    *("step", "next", "finish", "continue", "restart"),
    *("reverse-step", "reverse-next", "reverse-continue"),
)
_NUMBERED = ("break", "goto", "delete")
_LONGEST_WAIT = 20  # Seconds, after which the page asks again.
_LONGEST_COMMAND = 60  # As the page is told it.


class Follower:
    """Its public methods are for the server's threads. `model` is the one that the page shows."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._session, self._page = shell.session, shell.session.page()
        self._changed = threading.Condition()
        self._shown: list[object] = []
        self._pauses = 0
        self._standing: Data = {"version": 0, "model": 0, "survey": 0}
        self._publish(None)
        shell.on_command = self._publish

    def _publish(self, running: str | None) -> None:
        """The page fetches anew when the number of the `model` or of the `survey` goes up."""
        shell, standing = self._shell, dict(self._standing)
        if shell.session is not self._session:
            self._session, self._page = shell.session, shell.session.page()
            standing["model"] += 1
        shown = [shell.findings, *shell.findings.values()]
        if [*map(id, shown)] != [*map(id, self._shown)]:
            self._shown = shown
            standing["survey"] += 1
        standing["version"] += 1
        standing["running"] = running and running[:_LONGEST_COMMAND]
        if not running:
            standing |= self._page.standing() | {"points": self._page.breakpoints()}
        with self._changed:
            self._standing = standing
            self._changed.notify_all()

    def standing_after(self, version: int) -> Data:
        with self._changed:
            self._changed.wait_for(lambda: self._standing["version"] != version, _LONGEST_WAIT)
            return self._standing

    def document(self) -> str:
        """It needs no turn, since the graph never changes. So it opens during a long run too."""
        standing = self._standing  # First: if a `load` comes between, the page loads again.
        data = {"live": True, "outline": self._page.outline, "standing": standing}
        return document(shortened(data, self._session.short_names))

    def survey(self, model: str | None) -> Data:
        shell = self._shell
        return self._in_turn(
            lambda: self._page.survey([*shell.findings.values(), shell.capture]), model
        )

    def node(self, index: int, model: str | None) -> Data:
        return self._in_turn(lambda: self._page.node(self._checked(index)), model)

    def why(self, index: int, model: str | None) -> Data:
        return self._in_turn(lambda: self._page.why(self._checked(index)), model)

    def do(self, action: str, number: int | None, model: str | None) -> Data | None:
        """None for anything that is not an action. A pause drops those that wait for a turn."""
        if (action, number) == ("pause", None):
            self._pauses += 1
            return {"paused": self._session.pause()}
        if action not in (_MOVES if number is None else _NUMBERED):
            return None
        pauses = self._pauses

        def execute() -> Data:
            line = action if number is None else self._line_for(action, number)
            return self._execute(line) if line and pauses == self._pauses else {}

        return self._in_turn(execute, model)

    def _line_for(self, action: str, number: int) -> str | None:
        """None if it is done already."""
        if action == "delete":
            is_set = any(point["id"] == number for point in self._page.breakpoints())
            return f"delete {number}" if is_set else None
        *_, tensor = self._page.outline["nodes"][self._checked(number)]
        if action == "break":
            plain = (point["nodes"] for point in self._page.breakpoints() if point["is_plain"])
            return None if [number] in plain else f"break @{number}"
        when = self._page.moment(number).when
        if when == "again" or (when == "ahead" and not tensor):  # `goto` leads to its last run.
            return f"until @{number}"
        is_there = when in ("now", "inside")
        return None if is_there else f"goto {self._session.vocabulary.quoted(tensor)}"

    def _execute(self, line: str) -> Data:
        if not self._shell.echoes:
            self._shell.output.echo(line)
        reply = self._shell.execute(line, aliases=False)
        if reply.error:
            return {"error": str(reply.error)}
        return {"paused": True} if reply.is_interrupted else {}

    def _checked(self, index: int) -> int:
        if index >= len(self._page.outline["nodes"]):
            raise GraphdbgError(f"there is no node @{index}")
        return index

    def _in_turn(self, work: Callable[[], Data], model: str | None) -> Data:
        def attempt() -> tuple[Any, GraphdbgError | None]:
            if model not in (None, str(self._standing["model"])):
                return None, GraphdbgError("another model has been opened since")
            try:
                return guarded(lambda: shortened(work(), self._session.short_names))
            finally:
                self._shell.output.end_progress()

        answer, error = self._shell.turns.take(attempt)
        if error:
            raise error
        return answer
