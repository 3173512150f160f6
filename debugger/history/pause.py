"""Lets Ctrl-C, or another thread, stop a run without tearing a step apart."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Pause:
    """A request to stop, which the working thread heeds between two steps."""

    def __init__(self) -> None:
        self.requested = False
        self.abortable = True  # The work in hand changes nothing, and may simply be dropped.
        self._is_working = False
        self._lock = threading.Lock()

    def request(self) -> bool:
        """For any thread. False if nothing is running, and then the request is forgotten."""
        with self._lock:
            self.requested = self._is_working
            return self.requested

    def check(self) -> None:
        """Drops the work in hand, as Ctrl-C would, if that is asked for and safe."""
        if self.requested and self.abortable:
            self.abortable = False
            raise KeyboardInterrupt

    @contextmanager
    def working(self) -> Iterator[None]:
        """Requests are heard only in here. One command may run another."""
        if self._is_working:
            yield
            return
        self._is_working = True
        try:
            yield
        finally:
            with self._lock:
                self._is_working, self.requested, self.abortable = False, False, True

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """In here Ctrl-C only makes a request, except while `abortable` is set."""
        is_main = threading.current_thread() is threading.main_thread()
        is_ours = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        self.abortable = False
        if is_ours:
            signal.signal(signal.SIGINT, self._on_signal)
        try:
            yield
        finally:
            self.requested, self.abortable = False, True
            if is_ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_signal(self, *_: object) -> None:
        self.requested = True
        self.check()
