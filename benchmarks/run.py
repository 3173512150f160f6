"""Measures graphdbg against its peers and targets: `python benchmarks/run.py [SECTION...]`.

Needs the packages in requirements.txt, and a quiet machine. Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
import workloads
from measuring import Cost, Worker, alternate, in_new_process, run_command, time_to_prompt

MODELS = ("minilm", "resnet50", "gpt2")
GRAPHDBG, POLYGRAPHY = (Path(sys.executable).with_name(name) for name in ("graphdbg", "polygraphy"))

_BARE_SCRIPT = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""
_POLYGRAPHY_LOADER = """
import numpy
def load_data():
    yield dict(numpy.load({!r}))
"""

Costs = Mapping[str, Mapping[str, Cost]]  # By row, then by contender.


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def misses(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def __str__(self) -> str:
        text = f"{self.what}: {self.value:.2f}{self.unit}"
        if not (limit := self.at_most or self.at_least):
            return text
        bound = "at most" if self.at_most else "at least"
        return f"{text} (target: {bound} {limit}{self.unit}, {'MISSED' if self.misses else 'met'})"


def _print_costs(costs: Costs) -> None:
    print(" " * 16 + "".join(f"{name:>21}" for name in next(iter(costs.values()))))
    for name, row in costs.items():
        cells = (f"{each.seconds * 1e3:9.0f} ms {each.peak / 1e6:5.0f} MB" for each in row.values())
        print(f"{name:16}{''.join(cells)}")


def _ratio(costs: Costs, top: str, bottom: str, **target: float) -> Figure:
    ratios = {name: row[top].seconds / row[bottom].seconds for name, row in costs.items()}
    each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    mean = statistics.geometric_mean(ratios.values())
    return Figure(f"{top} / {bottom} ({each}), geometric mean", mean, "x", **target)


def _inputs_file(folder: Path, name: str, **sizes: int) -> Path:
    np.savez(file := folder / f"{name}.npz", **models.inputs(name, **sizes))
    return file


def _whole_processes(folder: Path, name: str, rounds: int) -> dict[str, Cost]:
    model, inputs, loader = models.path(name), _inputs_file(folder, name), folder / f"{name}.py"
    loader.write_text(_POLYGRAPHY_LOADER.format(str(inputs)))
    check_all = ["--onnxrt", "--onnx-outputs", "mark", "all", "--validate"]
    commands = {
        "graphdbg scan": [GRAPHDBG, "scan", model, "-i", inputs],
        "bare onnxruntime": [sys.executable, "-c", _BARE_SCRIPT, model, inputs],
        "polygraphy": [POLYGRAPHY, "run", model, *check_all, "--data-loader-script", loader],
    }
    return alternate({who: partial(run_command, each) for who, each in commands.items()}, rounds)


def scan(folder: Path, rounds: int) -> Iterator[Figure]:
    """Whole processes, from start to exit"""
    costs = {name: _whole_processes(folder, name, rounds) for name in MODELS}
    _print_costs(costs)
    yield _ratio(costs, "graphdbg scan", "bare onnxruntime", at_most=1.25)
    yield _ratio(costs, "polygraphy", "graphdbg scan", at_least=7)


def _warm_runs(name: str, rounds: int) -> dict[str, Cost]:
    with Worker() as plain, Worker() as fused, Worker() as peer:
        contenders = {
            "graphdbg": partial(plain.call, workloads.warm_graphdbg, name, False),
            "graphdbg --fuse": partial(fused.call, workloads.warm_graphdbg, name, True),
            "onnxruntime": partial(peer.call, workloads.warm_onnxruntime, name),
        }
        return alternate(contenders, rounds)


def warm(folder: Path, rounds: int) -> Iterator[Figure]:
    """A warm `continue` with `catch nan`, against a warm run of optimised onnxruntime"""
    costs = {name: _warm_runs(name, rounds) for name in MODELS}
    _print_costs(costs)
    yield _ratio(costs, "graphdbg", "onnxruntime", at_most=2.5)
    yield _ratio(costs, "graphdbg --fuse", "graphdbg")


def chain(folder: Path, rounds: int) -> Iterator[Figure]:
    """Loading and running a chain of small nodes"""
    files = {length: folder / f"chain{length}.onnx" for length in (10_000, 100_000)}
    for length, file in files.items():
        in_new_process(workloads.write_chain, file, length)

    def both_lengths(breakpoints: int) -> dict[str, Cost]:
        run = partial(in_new_process, workloads.run_chain)
        runs = {f"{n} nodes": partial(run, file, n, breakpoints) for n, file in files.items()}
        return alternate(runs, rounds)

    costs = {f"{count} breakpoints": both_lengths(count) for count in (0, 100)}
    _print_costs(costs)
    for name, row in costs.items():
        short, long = row.values()
        yield Figure(f"long / short with {name}", long.seconds / short.seconds, "x", at_most=12)


def prompt(folder: Path, rounds: int) -> Iterator[Figure]:
    """Waiting times on GPT-2"""
    model, inputs = models.path("gpt2"), _inputs_file(folder, "gpt2")
    command = [GRAPHDBG, model, "-i", inputs]
    _, *starts = (time_to_prompt(command, "(graphdbg)") for _ in range(1 + rounds))
    yield Figure("the first prompt", statistics.median(starts) * 1e3, " ms")
    times = [in_new_process(workloads.command_times, model, inputs) for _ in range(rounds)]
    for name in times[0]:
        yield Figure(name, statistics.median(each[name] for each in times) * 1e3, " ms")


def memory(folder: Path, rounds: int) -> Iterator[Figure]:
    """Bounded history"""
    inputs = _inputs_file(folder, "gpt2", tokens=1024)
    options = ["--history", "256MB", "--batch", "-ex", "continue", "-ex", "print softmax"]
    gpt2 = run_command([GRAPHDBG, models.path("gpt2"), "-i", inputs, *options])
    yield Figure("GPT-2 at 1024 tokens, run and print the first attention", gpt2.seconds, " s")
    yield Figure("its peak", gpt2.peak / 1e9, " GB", at_most=1.6)
    short, long = (in_new_process(workloads.run_loop, folder, n) for n in (100_000, 1_000_000))
    yield Figure("a loop of 1000000 iterations", long.seconds, " s")
    yield Figure("its peak", long.peak / 1e6, " MB")
    yield Figure("its peak / that of 100000 iterations", long.peak / short.peak, "x", at_most=1.05)


SECTIONS: dict[str, Callable[[Path, int], Iterator[Figure]]] = {
    section.__name__: section for section in (scan, warm, chain, prompt, memory)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=5, help="timed turns of each contender")
    given = parser.parse_args()
    if unknown := [name for name in given.sections if name not in SECTIONS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(SECTIONS)}")
    if given.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {given.rounds}")
    # Exporting a model here would add its memory to the peak of every child process.
    for name in MODELS:
        in_new_process(models.path, name)
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        # Every contender runs from cached bytecode, as an installed package does.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        for name in given.sections or SECTIONS:
            print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
            for figure in SECTIONS[name](Path(folder), given.rounds):
                print(figure, flush=True)
                missed |= figure.misses
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
