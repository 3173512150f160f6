"""Lets Ctrl-C stop a run without tearing a step apart."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(slots=True)
class Interrupt:
    requested: bool = False
    abortable: bool = False  # True while the work in hand is pure, and may simply be dropped.

    def handle(self, *_: object) -> None:
        self.requested = True
        if self.abortable:
            self.abortable = False
            raise KeyboardInterrupt


@contextmanager
def deferred_interrupt() -> Iterator[Interrupt]:
    interrupt = Interrupt()
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield interrupt
        return
    signal.signal(signal.SIGINT, interrupt.handle)
    try:
        yield interrupt
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
