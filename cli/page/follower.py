"""Follows a shell for the page, and runs the page's commands in it."""

import threading
from collections.abc import Callable
from typing import Any

from ...debugger.diagnose.trends import training_of
from ...debugger.page.document import document
from ...debugger.page.page import Data, Page
from ...engine.errors import GraphdbgError
from ..shell.shell import Shell, guarded

_MOVES = (
    *("step", "next", "finish", "continue", "restart"),
    *("reverse-step", "reverse-next", "reverse-continue"),
)
# All that the page can run. The second kind is about a node, which it names by number.
ACTIONS = {move: move for move in _MOVES}
NODE_ACTIONS = {
    "break": "break @{index}",
    "clear": "clear @{index}",
    "goto": "goto {tensor}",
    "why": "why {tensor}",
}
_LONGEST_WAIT = 20  # Seconds, after which the page asks again.


class Follower:
    """Its public methods are for the server's threads."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._session, self._page = shell.session, shell.session.page()
        self._changed = threading.Condition()
        self._shown: list[object] = []
        self._standing: Data = {"version": 0, "model": 0, "survey": 0}
        self._publish()
        shell.after_command = self._publish

    def _publish(self) -> None:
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
        with self._changed:
            self._standing = standing | self._page.standing()
            self._changed.notify_all()

    def standing_after(self, version: int) -> Data:
        with self._changed:
            self._changed.wait_for(lambda: self._standing["version"] != version, _LONGEST_WAIT)
            return self._standing

    def document(self) -> str:
        """It needs no turn, since the graph never changes. So it opens during a long run too."""
        return document({"live": True, "outline": self._page.outline, "standing": self._standing})

    def survey(self) -> Data:
        history = self._shell.capture and self._shell.capture.history
        results = [*self._shell.findings.values(), *([training_of(history)] if history else [])]
        return self._read(lambda page: page.survey(results))

    def node(self, index: int) -> Data:
        return self._read(lambda page: page.node(self._checked(index)))

    def do(self, action: str, index: int | None) -> Data | None:
        """None for anything that is not an action."""
        if (action, index) == ("pause", None):
            return {"paused": self._session.pause()}
        if index is None:
            line = ACTIONS.get(action)
        elif line := NODE_ACTIONS.get(action):
            *_, tensor = self._page.outline["nodes"][self._checked(index)]
            line = line.format(index=index, tensor=self._session.vocabulary.quoted(tensor))
        if line is None:
            return None
        return self._shell.turns.take(lambda: self._execute(line))

    def _execute(self, line: str) -> Data:
        if not self._shell.echoes:
            self._shell.output.echo(line)
        reply = self._shell.execute(line, aliases=False)
        return {"error": str(reply.error)} if reply.error else {}

    def _checked(self, index: int) -> int:
        if index >= len(self._page.outline["nodes"]):
            raise GraphdbgError(f"there is no node @{index}")
        return index

    def _read(self, question: Callable[[Page], Data]) -> Data:
        def ask() -> tuple[Any, GraphdbgError | None]:
            try:
                return guarded(lambda: question(self._page))
            finally:
                self._shell.output.end_progress()

        answer, error = self._shell.turns.take(ask)
        if error:
            raise error
        return answer
