"""Holds `exec` and `sweep` to their targets: `python benchmarks/real_inputs.py [SECTION...]`.

`exec` and `sweep` set each beside a bare onnxruntime loop of MiniLM calls, and `memory` sweeps
1,000 and 10,000 inputs. Needs the dev extra. Exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import models
import numpy as np
import psutil
from measuring import timed

GRAPHDBG = Path(sys.executable).with_name("graphdbg")
_ROUNDS = 3
_LOOP = """
import pathlib, sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
for file in sorted(pathlib.Path(sys.argv[2]).iterdir()):
    session.run(None, dict(numpy.load(file)))
"""
# Watched and bare calls take turns in one process, so that drift hits both alike.
_IN_TURNS = """
import statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, feeds = onnxruntime.InferenceSession(sys.argv[1], options), dict(numpy.load(sys.argv[2]))
watched = type(session).run
seconds = {watched: [], watched.__wrapped__: []}
for _ in range(300):
    for run, taken in seconds.items():
        started = time.process_time()
        run(session, None, feeds)
        taken.append(time.process_time() - started)
print(*map(statistics.median, seconds.values()))
"""


def write_sentences(folder: Path, count: int, fewest: int, most: int) -> Path:
    folder.mkdir()
    for number, tokens in enumerate(np.random.default_rng(0).integers(fewest, most + 1, count)):
        np.savez(folder / f"{number:05}.npz", **models.inputs("minilm", batch=1, tokens=tokens))
    return folder


def script(folder: Path, text: str) -> Path:
    (folder / "script.py").write_text(text)
    return folder / "script.py"


def run(*command: Any) -> str:
    return subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout


def seconds_of(command: list[Any]) -> tuple[float, float]:
    """From start to exit, on the clock and on the processors."""
    before = sum(os.times()[2:4])
    return timed(run, *command), sum(os.times()[2:4]) - before


def median_seconds(*commands: list[Any]) -> np.ndarray:
    """A row for each command. They take turns."""
    return np.median([[*map(seconds_of, commands)] for _ in range(_ROUNDS)], axis=0)


def check_exec(folder: Path) -> bool:
    model, data = models.path("minilm"), write_sentences(folder / "data", 1, 16, 16)
    printed = run(GRAPHDBG, "exec", script(folder, _IN_TURNS), model, data / "00000.npz")
    watched, bare = map(float, printed.split())
    print(f"a call of 16 tokens: {bare * 1e3:.2f} ms, watched {watched / bare - 1:+.1%}")
    empty = script(folder, "import onnxruntime")
    plain, under = median_seconds([sys.executable, empty], [GRAPHDBG, "exec", empty])
    print(f"the start: {(under - plain)[1]:+.2f} s of CPU time, once")
    return watched <= 1.05 * bare


def check_sweep(folder: Path) -> bool:
    model, data = models.path("minilm"), write_sentences(folder / "data", 300, 8, 128)
    loop, ratios = [sys.executable, script(folder, _LOOP), model, data], []
    for label, threads, jobs in (("one core", 1, ["--jobs=1"]), ("all cores", 0, [])):
        bare, swept = median_seconds([*loop, threads], [GRAPHDBG, "sweep", model, data, *jobs])
        clock, cpu = swept / bare
        ratios.append(clock)
        print(f"300 inputs on {label}: {bare[0]:.1f} s bare, swept {clock:.2f}x, CPU {cpu:.2f}x")
    return max(ratios) <= 3


def peak_of_all_processes(*command: Any) -> int:
    """The resident sets of a command and its children together, sampled ten times a second."""
    peak = 0
    with psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{command} failed")
    return peak


def check_memory(folder: Path) -> bool:
    peaks = []
    for count in (1000, 10_000):
        data = write_sentences(folder / str(count), count, 4, 12)
        peaks.append(peak_of_all_processes(GRAPHDBG, "sweep", models.path("minilm"), data))
        print(f"{count:,} inputs: {peaks[-1] >> 20} MB")
    return peaks[1] <= 1.02 * peaks[0]  # The list of names takes a little.


SECTIONS = {"exec": check_exec, "sweep": check_sweep, "memory": check_memory}


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    names = parser.parse_args().sections or [*SECTIONS]
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}")
    missed = []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            missed += [] if SECTIONS[name](Path(folder)) else [name]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
