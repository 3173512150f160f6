"""The process around the command: its start, its streams and its exit code."""

import atexit
import gc
import os
import signal
import sys
from contextlib import suppress

EXIT_NO_OUTPUT = 2
EXIT_INTERRUPTED = 130

_SECONDS_TO_CLEAN_UP = 10


class _Ended(BaseException):
    """Unwinds the stack after a signal, so that drafts are removed and child processes ended."""


def main() -> None:
    if not (sys.stdout and sys.stderr):  # Closed by whoever started us.
        nowhere = open(os.devnull, "w")  # noqa: SIM115
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    try:
        _clean_up_on_signals()
        code = _import_and_run()
    except _Ended:
        code = EXIT_INTERRUPTED
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_output()  # The reader has had enough.
        code = 0
    except OSError as error:
        with suppress(OSError):
            print(f"error: cannot write the output: {error.strerror}", file=sys.stderr, flush=True)
        _discard_output()
        code = EXIT_NO_OUTPUT
    gc.freeze()  # The collector need not take a large graph apart at exit.
    sys.exit(code)


def _clean_up_on_signals() -> None:
    """After SIGTERM or SIGHUP the process still dies of that signal, but only once it is tidy."""
    if sys.platform == "win32":
        return
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # A terminal that closes may send two.
            signal.alarm(_SECONDS_TO_CLEAN_UP)
            raise _Ended

    @atexit.register  # The first to be registered runs last.
    def die() -> None:
        if received:
            signal.signal(received[0], signal.SIG_DFL)
            signal.raise_signal(received[0])

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has it ignored.
            signal.signal(number, unwind)


def _discard_output() -> None:
    """Otherwise Python tries the unwritten text again at exit, and complains."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _import_and_run() -> int:
    """The imports are here so that Ctrl-C during them shows no traceback."""
    # What they make stays to the end, so the collector need not walk it.
    gc.disable()
    from .main import run

    gc.freeze()
    gc.enable()
    return run(sys.argv[1:])
