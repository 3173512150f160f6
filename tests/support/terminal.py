"""Runs graphdbg in a pseudo-terminal, and reads its screen as a user would."""

import os
import re
import time

import pexpect
import pyte

from .command_line import GRAPHDBG

PROMPT = "(graphdbg)"
UP, RIGHT, ESCAPE, CTRL_C, CTRL_D = "\x1b[A", "\x1b[C", "\x1b", "\x03", "\x04"

_PATIENCE = 120
_STEERING = ("NO_COLOR", "FORCE_COLOR", "COLORTERM", "COLUMNS", "LINES", "PAGER", "LESS")


class Terminal:
    def __init__(self, *arguments, home, columns=80, rows=24, **environment):
        inherited = {name: value for name, value in os.environ.items() if name not in _STEERING}
        own = {"TERM": "xterm-256color", "XDG_CONFIG_HOME": str(home), "PYTHONUTF8": "1"}
        self.process = pexpect.spawn(
            GRAPHDBG,
            [*map(str, arguments)],
            env=inherited | own | environment,
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None
        self.screen = pyte.Screen(columns, rows)
        # The prompt asks where the cursor is before it draws the status bar.
        self.screen.write_process_input = self.process.send
        self.stream = pyte.Stream(self.screen)
        self.received = ""

    @property
    def text(self):
        return "\n".join(row.rstrip() for row in self.screen.display)

    @property
    def typed(self):
        """The cursor's line, up to the cursor."""
        return self.screen.display[self.screen.cursor.y][: self.screen.cursor.x]

    def send(self, keys):
        self.process.send(keys)

    def _read(self):
        try:
            data = self.process.read_nonblocking(1 << 16, timeout=0.1)
        except pexpect.TIMEOUT:
            return
        self.received += data
        self.stream.feed(data)

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"the screen stays at:\n{self.text}"
            self._read()

    def wait_for(self, pattern):
        self.wait_until(lambda: re.search(pattern, self.text, re.MULTILINE))

    def wait_for_line(self, text):
        self.wait_until(lambda: self.typed.strip() == f"{PROMPT} {text}".strip())

    def enter(self, keys=""):
        """Types a line, and waits for the next prompt."""
        # Each prompt starts by turning bracketed paste on.
        prompts = self.received.count("\x1b[?2004h")
        self.send(keys + "\r")
        self.wait_until(lambda: self.received.count("\x1b[?2004h") > prompts)
        self.wait_for_line("")

    def style_of(self, text):
        """The first character of the last place that shows the text."""
        y = max(at for at, row in enumerate(self.screen.display) if text in row)
        return self.screen.buffer[y][self.screen.display[y].index(text)]

    def exit_code(self):
        try:
            self.wait_until(lambda: False)
        except pexpect.EOF:
            return self.process.wait()
