"""Ends a watched process so that its `finally` blocks run, and learns what else has ended it."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .wrapping import wrap

# `exec` sends it to all of the program's processes. One that is not Python's ignores it.
STOP_SIGNAL = getattr(signal, "SIGURG", signal.SIGTERM)
_PATIENCE_SECONDS = 5


class Ending:
    def __init__(self, claim: Path, exec_pid: int) -> None:
        """`claim` exists once any process has caught a fault."""
        self._claim, self._exec_pid = claim, exec_pid
        self._has_begun = False
        self.busy_pid = 0  # This process, if it has run a model. Its parent ends any other.
        # Each is told of an exception that has ended a thread, and of None at a normal exit.
        self.listeners: list[Callable[[BaseException | None], None]] = []
        signal.signal(STOP_SIGNAL, self._on_signal)
        atexit.register(self._at_exit)
        wrap(threading, "excepthook", self._at_end_of_thread)

    def stop(self) -> NoReturn:
        """Waits for the signal, which the main process gets first: it must not see a crash."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A launcher sends it as it ends.
        deadline = time.monotonic() + _PATIENCE_SECONDS * (not (is_main_thread and self._is_first))
        while not self._has_begun and time.monotonic() < deadline:
            time.sleep(0.01)
        self._has_begun |= is_main_thread
        raise SystemExit(1)

    @property
    def _is_first(self) -> bool:
        return os.getppid() == self._exec_pid

    def _on_signal(self, *_: object) -> None:
        is_meant = self._is_first or self.busy_pid == os.getpid()
        if is_meant and not self._has_begun and self._claim.exists():
            self._has_begun = True
            self.stop()

    def tell(self, error: BaseException | None) -> None:
        for listener in self.listeners:
            listener(error)

    def _at_exit(self) -> None:
        self._has_begun = True
        self.tell(getattr(sys, "last_value", None))

    def _at_end_of_thread(self, original: Callable[[Any], None], ended: Any) -> None:
        original(ended)
        self.tell(ended.exc_value)


def causes(error: BaseException | None) -> list[BaseException]:
    """The exception, and those that led to it."""
    found: list[BaseException] = []
    while error is not None and error not in found:
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def watch(module: Any, notes: Any) -> None:
    """`multiprocessing` catches what ends a process of its own, and runs no exit handler."""

    def run(original: Callable[[], None]) -> None:
        try:
            original()
        except BaseException as error:
            notes.ending.tell(error)
            raise
        notes.ending.tell(None)

    def bootstrap(original: Callable[..., int], process: Any, *args: Any, **kwargs: Any) -> int:
        wrap(process, "run", run)
        return original(process, *args, **kwargs)

    wrap(module.BaseProcess, "_bootstrap", bootstrap)
