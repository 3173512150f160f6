"""Runs cases in child processes, so that a crash or a hang costs one row."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.host.child import Child, Crashed, TimedOut
from .examining import examine, open_job
from .work import Case, Fault, Job, Outcome

# For each worker, this many cases are in hand, so that a slow one does not leave the rest idle.
_AHEAD = 4


class Children:
    """The child processes of one job on one machine: one for each thread that calls at once."""

    def __init__(self, job: Job) -> None:
        self._job, self._is_closed = job, threading.Event()
        self._idle: deque[Child] = deque()

    def examine(self, case: Case) -> Outcome:
        """A crash gets further tries, as someone may have killed the process.

        Only the last try is without the screen, in case it is onnxruntime that crashes.
        """
        if case.problem:
            return Outcome((Fault("unreadable", case.problem),))
        for _ in range(2):
            with suppress(Crashed):
                return self._attempt(case, may_screen=True)
        try:
            return self._attempt(case, may_screen=False)
        except Crashed as end:
            return Outcome((Fault("error", f"the worker {end}", commands=("continue",)),))

    def _attempt(self, case: Case, may_screen: bool) -> Outcome:
        child, limits = self._take(), {"seconds": self._job.timeout, "waiting": self._heed}
        try:
            while (outcome := child.call(examine, case, may_screen, **limits)) is None:
                child.call(open_job, self._job, waiting=self._heed)
        except TimedOut as end:
            return Outcome((Fault("error", f"the worker {end}; --timeout allows more"),))
        except Crashed:
            raise
        except RuntimeError as error:  # Such as a lack of memory. Other inputs may fare better.
            outcome = Outcome((Fault("error", str(error).strip().splitlines()[-1]),))
        self._idle.append(child)
        return outcome

    def _take(self) -> Child:
        with suppress(IndexError):
            return self._idle.pop()
        return Child()

    def _heed(self) -> None:
        if self._is_closed.is_set():
            raise GraphdbgError("the sweep has ended")

    def close(self) -> None:
        self._is_closed.set()
        while self._idle:
            self._idle.pop().close()


class Workers:
    """Wherever the cases run, their outcomes come back in order."""

    def count(self) -> int:
        raise NotImplementedError

    def submit(self, case: Case) -> Any:
        raise NotImplementedError

    def result(self, future: Any) -> Outcome | None:
        """Waits a moment. None if the outcome has not come yet."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def outcomes(
        self, cases: Iterable[Case], waiting: Callable[[], None]
    ) -> Iterator[tuple[Case, Outcome]]:
        """Only a few cases are read ahead, so memory does not grow with their number."""
        pending: deque[tuple[Case, Any]] = deque()

        def oldest() -> tuple[Case, Outcome]:
            case, future = pending.popleft()
            while (outcome := case.known or self.result(future)) is None:
                waiting()
            return case, outcome

        for case in cases:
            pending.append((case, None if case.known else self.submit(case)))
            while len(pending) >= _AHEAD * self.count():
                yield oldest()
        while pending:
            yield oldest()


class LocalWorkers(Workers):
    def __init__(self, job: Job, count: int) -> None:
        self._children, self._count, self._threads = Children(job), count, ThreadPoolExecutor(count)

    def count(self) -> int:
        return self._count

    def submit(self, case: Case) -> Any:
        return self._threads.submit(self._children.examine, case)

    def result(self, future: Any) -> Outcome | None:
        with suppress(TimeoutError):
            return future.result(0.2)

    def close(self) -> None:
        self._children.close()
        self._threads.shutdown(cancel_futures=True)
        self._children.close()  # Those that were at work.
