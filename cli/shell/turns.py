"""Lets another thread use the shell, which does one thing at a time."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Turns:
    """At the prompt, work is handed to the prompt's thread, which owns the screen and Ctrl-C.

    Anywhere else it runs in the thread that asks, between two commands.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Held during each command.
        self.wake_prompt: Callable[[], None] | None = None
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()

    @property
    def is_wanted(self) -> bool:
        return not self._waiting.empty()

    def take(self, work: Callable[[], T]) -> T:
        """Waits for a turn, and gives the work's result."""
        if self.wake_prompt is None:
            with self.lock:
                return work()
        result: Future[T] = Future()
        self._waiting.put((work, result))
        self.wake_prompt()
        return result.result()

    def give(self) -> None:
        """For the prompt's thread: does the work that waits."""
        while self.is_wanted:
            work, result = self._waiting.get()
            try:
                with self.lock:
                    result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
                raise
