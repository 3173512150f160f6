"""The process around the command: its start, its streams and its exit code."""

import gc
import os
import sys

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
        # The reader has had enough. Python would complain when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    gc.freeze()  # The collector need not take a large graph apart at exit.
    sys.exit(code)


def _import_and_run() -> int:
    """The imports are here so that Ctrl-C during them shows no traceback."""
    # What they make stays to the end, so the collector need not walk it.
    gc.disable()
    from .main import run

    gc.freeze()
    gc.enable()
    return run(sys.argv[1:])
