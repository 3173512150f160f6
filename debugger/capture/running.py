"""Runs a Python program as it is, with the watchers on its path."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil

from ...engine.errors import GraphdbgError
from ..results.capture import Watched
from .collecting import capture_output, collect
from .files import caught_from
from .judging import fault_in, judged, settled_fault
from .watch.ending import STOP_SIGNAL
from .watch.notes import CLAIM

MOST_CALLS = 100_000
_POLL_SECONDS = 0.1
# For the program's `finally` blocks. Those of a training script may save a checkpoint.
_GRACE_SECONDS, _TRAINING_GRACE_SECONDS, _LAST_SECONDS = 3, 60, 3
_PR_SET_PDEATHSIG = 1
_PASSED_ON = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Watching(NamedTuple):
    """What the watchers are to do."""

    keeps_all: bool  # Every call is kept, and no fault ends the program.
    most_bytes: int
    stops_on: Sequence[str]  # Of `nan`, `inf`, `-inf` and `error`, which is a handled one too.
    when: str | None
    copies_weights: bool

    def settings(self, scratch: Path) -> dict[str, Any]:
        own = {"scratch": str(scratch), "prefix": sys.prefix, "pid": os.getpid()}
        return self._asdict() | own | {"most_calls": MOST_CALLS}


def watch_program(arguments: Sequence[str], out: Path, watching: Watching) -> Watched:
    """`arguments` are Python's."""
    capture_output(out)  # It refuses before the program starts.
    with TemporaryDirectory(prefix="graphdbg-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        program = _start(arguments, scratch, watching)
        with _signals_left_to(program):
            while not _ends_within(program, _POLL_SECONDS):
                if not watching.keeps_all and (fault := fault_in(scratch)) is not None:
                    (scratch / CLAIM).mkdir(exist_ok=True)
                    _end(program, _TRAINING_GRACE_SECONDS if "phase" in fault else _GRACE_SECONDS)
            return outcome(scratch, out, watching, program.returncode)


def _start(arguments: Sequence[str], scratch: Path, watching: Watching) -> subprocess.Popen[bytes]:
    paths = [str(Path(__file__).with_name("watch")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "GRAPHDBG_WATCH": json.dumps(watching.settings(scratch)),
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
    }
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=environment,
        close_fds=False,
        # It is not to run on if graphdbg is killed.
        preexec_fn=prctl and (lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)),
    )


def outcome(scratch: Path, out: Path, watching: Watching, exit_code: int) -> Watched:
    """Makes the captures and the verdict, once the program has ended."""
    fault, gaps = settled_fault(scratch), []
    try:
        captures, remarks = collect(scratch, out, fault)
    except GraphdbgError as error:
        if not fault:
            raise
        captures, remarks, gaps = [], [], [f"the fault could not be saved: {error}"]
    unsaved = caught_from(fault | {"inputs": None}, out) if fault else None
    caught = captures[0].caught if captures else unsaved
    judgement = judged(scratch, caught, remarks, gaps, bool(watching.when))
    return Watched(exit_code, caught, tuple(captures), judgement=judgement)


def _ends_within(program: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        program.wait(seconds)
    return program.returncode is not None


def _end(program: subprocess.Popen[bytes], grace: float) -> None:
    """Asks all of its processes to exit, the main one first. It is left to end its own helpers."""
    family: list[psutil.Process] = []
    with suppress(psutil.Error):
        family += psutil.Process(program.pid).children(recursive=True)
    for stop, seconds in ((STOP_SIGNAL, grace), (signal.SIGTERM, _LAST_SECONDS), (None, 0)):
        for process in (program, *family):
            with suppress(psutil.Error):
                process.send_signal(stop) if stop else process.kill()
        has_ended = _ends_within(program, seconds)
        is_last_chance = has_ended and stop == signal.SIGTERM
        family = [process for process in family if _is_alive(process)]
        family = psutil.wait_procs(family, seconds if is_last_chance else _POLL_SECONDS)[1]
        if has_ended and not family:
            return


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def _signals_left_to(program: subprocess.Popen[bytes]) -> Iterator[None]:
    """Whatever ends the program, its calls are still collected. Ctrl-C reaches it by itself."""

    def on_signal(number: int, _: object) -> None:
        if number != signal.SIGINT:
            program.send_signal(number)

    with ExitStack() as stack:
        for number in (signal.SIGINT, *_PASSED_ON):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        yield
