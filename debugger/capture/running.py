"""Runs a Python program as it is, with the watcher on its path."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..results.capture import Watched
from .collecting import CAUGHT, capture_output, collect

MOST_CALLS = 100_000
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 3


def watch_program(arguments: Sequence[str], out: Path, keeps_all: bool, most_bytes: int) -> Watched:
    """`arguments` are Python's. Unless all calls are kept, the first fault ends the program."""
    capture_output(out)  # It refuses before the program starts.
    with TemporaryDirectory(prefix="graphdbg-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        settings = {"scratch": name, "prefix": sys.prefix, "keeps_all": keeps_all}
        settings |= {"most_bytes": most_bytes, "most_calls": MOST_CALLS}
        paths = [str(Path(__file__).with_name("watch")), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "GRAPHDBG_WATCH": json.dumps(settings),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        program = subprocess.Popen([sys.executable, *arguments], env=environment, close_fds=False)
        with _signals_left_to(program):
            while not _ends_within(program, _POLL_SECONDS):
                if not keeps_all and (scratch / CAUGHT).exists():
                    _end(program)
        captures = collect(scratch, out)
        return Watched(program.returncode, tuple(captures), (scratch / "incomplete").exists())


def _ends_within(program: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        program.wait(seconds)
    return program.returncode is not None


def _end(program: subprocess.Popen[bytes]) -> None:
    """The caught thread exits by itself. A server's other threads and processes would go on."""
    for force in (program.terminate, program.kill):
        if not _ends_within(program, _GRACE_SECONDS):
            force()


@contextmanager
def _signals_left_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """Whatever ends the program, its calls are still collected. Ctrl-C reaches it by itself."""
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    terminate = signal.signal(signal.SIGTERM, lambda *_: program.terminate())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
