"""The process around the command: its start, its streams and its exit code."""

import gc
import os
import sys
from contextlib import suppress

EXIT_NO_OUTPUT = 2
EXIT_INTERRUPTED = 130


def main() -> None:
    if not (sys.stdout and sys.stderr):  # Closed by whoever started us.
        nowhere = open(os.devnull, "w")  # noqa: SIM115
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # pyright: ignore[reportAttributeAccessIssue]
    try:
        code = _import_and_run()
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
