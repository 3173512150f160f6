"""Times commands and functions, each in a process of its own, and takes their peak memory."""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Self, TypeVar

import pexpect

# After their last job, OpenBLAS's and onnxruntime's threads spin for about a tenth of a second.
_SETTLING_SECONDS = 0.3
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024

Key = TypeVar("Key")


class Cost(NamedTuple):
    seconds: float
    peak: int  # The largest resident set of the process, in bytes.


def peak_memory(whose: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(whose).ru_maxrss * _RSS_UNIT


def timed(
    function: Callable[..., Any], *arguments: Any, clock: Callable[[], float] = time.perf_counter
) -> float:
    started = clock()
    function(*arguments)
    return clock() - started


def run_command(command: Sequence[Any], *, prints_its_time: bool = False) -> Cost:
    """From start to exit, unless it times itself. A command that fails ends the benchmark."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()[-2000:]}")
        if prints_its_time:
            seconds = float(output.read().split()[-1])
    return Cost(seconds, usage.ru_maxrss * _RSS_UNIT)


@contextmanager
def busy_machine() -> Iterator[None]:
    """Keeps every core busy with another process."""
    command = [sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass"]
    rivals = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(os.cpu_count() or 1)]
    try:
        for rival in rivals:
            assert rival.stdout and rival.stdout.readline()
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.communicate()


def time_to_prompt(command: Sequence[Any], prompt: str) -> float:
    """From the start until the prompt shows on a terminal."""
    program, *arguments = map(str, command)
    started = time.perf_counter()
    with pexpect.spawn(program, arguments, env=os.environ | {"TERM": "xterm"}) as terminal:
        terminal.expect_exact(prompt)
        return time.perf_counter() - started


class Worker:
    """A fresh process that stays alive between calls, and so stays warm."""

    def __enter__(self) -> Self:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with Worker() as worker:
        return worker.call(function, *arguments)


def alternate(contenders: Mapping[Key, Callable[[], Cost]], rounds: int) -> dict[Key, Cost]:
    """The median time and highest peak of each. They take turns, so drift hits all alike.

    A first round, which fills the caches of files and bytecode, does not count.
    """
    costs: dict[Key, list[Cost]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, measure in contenders.items():
            time.sleep(_SETTLING_SECONDS)
            costs[name].append(measure())
    return {name: _typical(taken[1:]) for name, taken in costs.items()}


def _typical(costs: Sequence[Cost]) -> Cost:
    seconds, peaks = zip(*costs)
    return Cost(statistics.median(seconds), max(peaks))
