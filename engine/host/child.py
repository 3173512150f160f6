"""Calls functions in a child process, so that a crash or a hang there is only an exception here.

    with Child() as child:
        try:
            result = child.call(function, argument, seconds=10)
        except ChildEnded as end:
            print(f"it {end}")  # it crashed with SIGSEGV (Segmentation fault)

The child is a new interpreter that imports only the function's module. So, unlike with
`multiprocessing`, the caller's script needs no `__main__` guard. It stays for later calls, and is
started again after it has ended.
"""

import faulthandler
import os
import pickle
import pkgutil
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from ..errors import GraphdbgError
from .allocation import reuse_freed_buffers

Result = TypeVar("Result")

_STARTUP = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve()"
_PARENT_POLL_SECONDS = 0.2
_WAITING_MILLISECONDS = 100
# How long after its time limit a child ends itself, should its parent be gone.
_GRACE_SECONDS = 5
_MOST_LOG_BYTES = 16 << 20


class ChildEnded(GraphdbgError):
    """The child gave no answer. The text completes a sentence: "onnxruntime crashed with ..."."""


class Crashed(ChildEnded):
    """A signal ended the child, or the code in it exited."""


class TimedOut(ChildEnded):
    """The call took longer than its limit, and the child was ended."""


class Child:
    """One child process. Calls from several threads take turns.

    `warm_up` names a function as `module:name`, which the child calls as soon as it has started.
    """

    def __init__(self, warm_up: str = "") -> None:
        self._warm_up = warm_up
        self._process: _Process | None = None
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        """A process cannot be sent along, so a copy starts its own."""
        return type(self), (self._warm_up,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Lets the child start while the caller does other work. `call` does so if need be."""
        with self._lock:
            if self._process is None or not self._process.is_usable():
                self._process = _Process(self._warm_up)

    def call(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        seconds: float | None = None,
        waiting: Callable[[], None] | None = None,
    ) -> Result:
        """Returns what a module-level function returns there, or raises its GraphdbgError.

        The arguments and the result are pickled; a contiguous array goes straight from its memory
        into the pipe. Ctrl-C ends the child and is raised as usual. `waiting` is called some times
        a second until the answer comes; an exception from it ends the child too.
        """
        with self._lock:
            self.start()
            assert self._process is not None
            result, error = self._process.exchange((function, arguments, seconds), seconds, waiting)
        if error is not None:
            raise error
        return result

    def log(self) -> str:
        """What the last call printed, on either stream. None of it reaches the terminal."""
        return self._process.read_log() if self._process else ""

    def close(self) -> None:
        if self._process is not None:
            self._process.end()


def run_script(
    child: Child, script: Path, *arguments: str, seconds: float | None = None
) -> str | None:
    """Runs a Python file in the child as `python` would. Returns why it failed, if it did."""
    try:
        return child.call(run_as_main, [str(script.absolute()), *arguments], seconds=seconds)
    except ChildEnded as end:
        return f"it {end}"


def run_as_main(argv: list[str]) -> str | None:
    """The same in this process."""
    sys.argv = argv
    try:
        runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as end:
        return str(end.code) if end.code else None
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


class _Process:
    """The parent's side of a running child."""

    def __init__(self, warm_up: str) -> None:
        self._owner = os.getpid()
        self._is_late = False
        try:
            self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
            # In a session of its own, it does not get the terminal's Ctrl-C, and whatever it
            # starts can be ended with it.
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _STARTUP, str(self._owner), warm_up, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,
            )
        except OSError as error:
            raise GraphdbgError(f"cannot start a child process: {error.strerror}") from None
        weakref.finalize(self, self._log.close)
        self.end = weakref.finalize(self, _end, self._popen, self._owner)

    def is_usable(self) -> bool:
        """After a fork, the child still belongs to the process that started it."""
        is_ours = self._owner == os.getpid()
        return is_ours and self.end.alive and not self._is_late and self._popen.poll() is None

    def exchange(
        self, request: Any, seconds: float | None, waiting: Callable[[], None] | None
    ) -> Any:
        requests, replies = self._popen.stdin, self._popen.stdout
        assert requests and replies
        self._log.truncate(0)
        timer = threading.Timer(seconds, self._expire) if seconds else None
        try:
            if timer:
                timer.start()
            _send(request, requests)
            if waiting and sys.platform != "win32":  # There, a pipe cannot be polled.
                poll = select.poll()
                poll.register(replies, select.POLLIN)
                while not poll.poll(_WAITING_MILLISECONDS):
                    waiting()
            return pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                self._popen.wait(_GRACE_SECONDS)  # Its pipes close a moment before it has ended.
            self.end()
            if self._is_late:
                raise TimedOut(f"gave no answer in {seconds:g} s") from None
            raise Crashed(_cause_of_death(self._popen.returncode)) from None
        except BaseException:
            self.end()  # Its answer would otherwise be taken for that of the next call.
            raise
        finally:
            if timer:
                timer.cancel()

    def _expire(self) -> None:
        self._is_late = True
        _kill(self._popen.pid)

    def read_log(self) -> str:
        self._log.seek(0)
        return self._log.read(_MOST_LOG_BYTES).decode(errors="replace")


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"ended its process with exit code {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"crashed with {name} ({signal.strsignal(-code)})"


def _end(popen: subprocess.Popen[bytes], owner: int) -> None:
    if owner != os.getpid():
        return
    _kill(popen.pid)
    with suppress(OSError), popen:  # Closes the pipes and waits.
        pass


def _kill(leader: int) -> None:
    """Ends a child, with the processes that it has started."""
    with suppress(OSError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def _send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def serve() -> None:
    """The child's side: answers calls until the parent has gone."""
    # The pipes move aside, so that the called code can neither read nor spoil them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, args=[int(sys.argv[1])], daemon=True).start()
    reuse_freed_buffers()
    if warm_up := sys.argv[2]:
        with suppress(GraphdbgError):  # The first call will meet it again, and can answer.
            pkgutil.resolve_name(warm_up)()
    with suppress(EOFError, BrokenPipeError):
        while True:
            _send(_answer(*pickle.load(requests)), replies)
    _kill(os.getpid())


def _answer(
    function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float | None
) -> tuple[Any, Exception | None]:
    if seconds:
        # Unlike `_end_with_parent`, this works while native code holds the interpreter's lock.
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=2)
    try:
        return function(*arguments), None
    except GraphdbgError as error:
        return None, error
    except Exception:  # A fault of ours. The exception itself might not survive pickling.
        return None, RuntimeError(f"in the child process:\n{traceback.format_exc()}")
    finally:
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()


def _end_with_parent(parent: int) -> None:
    """A parent that is killed outright cannot end its child."""
    # On Windows, the id of the parent stays the same, and may be that of a launcher.
    while sys.platform == "win32" or os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    _kill(os.getpid())
