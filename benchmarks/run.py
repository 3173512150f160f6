"""Measures graphdbg against its peers and targets: `python benchmarks/run.py [SECTION...]`.

Needs the packages in requirements.txt, and a quiet machine. Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
import workloads
from measuring import (
    Cost,
    Worker,
    alternate,
    busy_machine,
    in_new_process,
    run_command,
    time_to_prompt,
)

MODELS = ("minilm", "resnet50", "gpt2")
QUANTISED = ("minilm-quantized", "minilm-qdq", "sst2-dynamic", "vit-qdq")
DECODERS = {"smol": 2.0, "smol-float16": 1.7, "smol-4bit": 2.0}  # Each with its target.
HALVES = "minilm-float16"
GRAPHDBG, POLYGRAPHY = (Path(sys.executable).with_name(name) for name in ("graphdbg", "polygraphy"))

_BARE_SCRIPT = """
import sys, numpy, onnxruntime
onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""
# It runs on another installation too, so it uses nothing of this folder.
_SESSION_SCRIPT = """
import sys, time, numpy
from graphdbg.debugger import Session
count, model, *inputs = sys.argv[1:]
session, times = Session(model, dict(numpy.load(*inputs)) if inputs else ()), []
session.catch("nan")
for _ in range(int(count)):
    session.restart()
    started = time.perf_counter()
    assert session.continue_().reason == "finished"
    times.append(time.perf_counter() - started)
print(min(times))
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
    print(" " * 16 + "".join(f"{name:>18}" for name in next(iter(costs.values()))))
    for name, row in costs.items():
        cells = (f"{cost.seconds * 1e3:7.1f} ms {cost.peak / 1e6:4.0f} MB" for cost in row.values())
        print(f"{name:16}{''.join(cells)}", flush=True)


def _listed(ratios: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


def _ratio(what: str, costs: Costs, top: str, bottom: str, **target: float) -> Figure:
    ratios = {name: row[top].seconds / row[bottom].seconds for name, row in costs.items()}
    if len(ratios) > 1:
        what = f"{what} ({_listed(ratios)}), geometric mean"
    return Figure(what, statistics.geometric_mean(ratios.values()), "x", **target)


def _worst(what: str, ratios: Mapping[str, float], at_most: float) -> Figure:
    return Figure(f"{what} ({_listed(ratios)}), the worst", max(ratios.values()), "x", at_most)


def _inputs_file(folder: Path, name: str, **sizes: int) -> Path:
    np.savez(file := folder / f"{name}.npz", **models.inputs(name, **sizes))
    return file


def _scans(folder: Path, name: str, rounds: int, peer: str) -> dict[str, Cost]:
    model, inputs, loader = models.path(name), _inputs_file(folder, name), folder / f"{name}.py"
    loader.write_text(_POLYGRAPHY_LOADER.format(str(inputs)))
    check_all = ["--onnxrt", "--onnx-outputs", "mark", "all", "--validate"]
    commands = {
        "graphdbg scan": [GRAPHDBG, "scan", model, "-i", inputs],
        "bare onnxruntime": [sys.executable, "-c", _BARE_SCRIPT, model, inputs],
        "polygraphy": [POLYGRAPHY, "run", model, *check_all, "--data-loader-script", loader],
    }
    turns = {who: partial(run_command, commands[who]) for who in ("graphdbg scan", peer)}
    return alternate(turns, rounds)


def _when_busy(run: Callable[[], Cost]) -> Cost:
    with busy_machine():
        return run()


def _warm_runs(name: str, rounds: int) -> dict[str, Cost]:
    with Worker() as plain, Worker() as peer, Worker() as fused:
        contenders = {
            "graphdbg": partial(plain.call, workloads.warm_graphdbg, name, False),
            "onnxruntime": partial(peer.call, workloads.warm_onnxruntime, name),
        }
        if name not in DECODERS:
            contenders["--fuse"] = partial(fused.call, workloads.warm_graphdbg, name, True)
        return alternate(contenders, rounds)


def _hindered_runs(name: str, rounds: int) -> dict[str, Cost]:
    with Worker() as plain, Worker() as halves:
        run = partial(plain.call, workloads.warm_graphdbg, name, False)
        contenders = {"graphdbg": run, "when busy": partial(_when_busy, run)}
        if name == "minilm":
            contenders["in float16"] = partial(halves.call, workloads.warm_graphdbg, HALVES, False)
        return alternate(contenders, rounds)


def _both_installations(folder: Path, rounds: int, other: Path) -> Iterator[Figure]:
    pythons = {"graphdbg": sys.executable, "the other": other.with_name("python")}

    def runs(count: int, *files: Path) -> dict[str, Callable[[], Cost]]:
        arguments = ["-P", "-c", _SESSION_SCRIPT, str(count), *files]
        return {
            who: partial(run_command, [python, *arguments], prints_its_time=True)
            for who, python in pythons.items()
        }

    in_new_process(workloads.write_chain, file := folder / "tiny.onnx", 5000)
    costs = {"5000 tiny steps": alternate(runs(5, file), rounds)}
    yield _ratio("A tiny step / the other graphdbg", costs, *pythons, at_most=1)
    peaks = {}
    for name in (*MODELS, *QUANTISED, "smol-4bit"):
        turns = runs(2, models.path(name), _inputs_file(folder, name))
        costs[name] = {who: run() for who, run in turns.items()}
        peaks[name] = costs[name]["graphdbg"].peak / costs[name]["the other"].peak
    _print_costs(costs)
    yield _worst("Peak memory / the other graphdbg", peaks, at_most=1)


def speed(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
    """Warm runs with `catch nan`, beside optimised onnxruntime"""
    names = (*MODELS, *QUANTISED, "piper", *DECODERS)
    for name in names:
        in_new_process(models.path, name)
    print(f"Kernels: {in_new_process(workloads.kernels)}")
    _print_costs(costs := {name: _warm_runs(name, given.rounds) for name in names})
    for name in (*QUANTISED, "piper", *DECODERS):
        what, row = f"{name} / onnxruntime", {name: costs[name]}
        yield _ratio(what, row, "graphdbg", "onnxruntime", at_most=DECODERS.get(name, 2))
    floats, quantised = ({name: costs[name] for name in kind} for kind in (MODELS, QUANTISED))
    yield _ratio("In float32 / onnxruntime", floats, "graphdbg", "onnxruntime", at_most=1.15)
    yield _ratio("--fuse / plain in float32", floats, "--fuse", "graphdbg", at_most=0.9)
    yield _ratio("--fuse / plain when quantised", quantised, "--fuse", "graphdbg")


def overheads(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
    """float16, a busy machine, `scan` as a process, and another installation"""
    for name in (HALVES, *QUANTISED, *DECODERS):
        in_new_process(models.path, name)
    _print_costs(
        runs := {name: _hindered_runs(name, given.rounds) for name in (*MODELS, *DECODERS)}
    )
    scans = {name: _scans(folder, name, given.rounds, "bare onnxruntime") for name in MODELS}
    _print_costs(scans)
    minilm = {"minilm": runs["minilm"]}
    yield _ratio("MiniLM in float16 / float32", minilm, "in float16", "graphdbg", at_most=1.3)
    yield _ratio("scan / a bare script", scans, "graphdbg scan", "bare onnxruntime", at_most=0.75)
    slowdowns = {name: x["when busy"].seconds / x["graphdbg"].seconds for name, x in runs.items()}
    yield _worst("A busy machine / a quiet one", slowdowns, at_most=3)
    if given.against:
        yield from _both_installations(folder, given.rounds, given.against)
    else:
        print("A tiny step and peak memory are measured only with --against.")


def polygraphy(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
    """Looking for NaN in every tensor, from start to exit"""
    costs = {name: _scans(folder, name, given.rounds, "polygraphy") for name in MODELS}
    _print_costs(costs)
    yield _ratio("Polygraphy / scan", costs, "polygraphy", "graphdbg scan", at_least=7)


def chain(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
    """Loading and running a chain of small nodes"""
    files = {length: folder / f"chain{length}.onnx" for length in (10_000, 100_000)}
    for length, file in files.items():
        in_new_process(workloads.write_chain, file, length)

    def both_lengths(breakpoints: int) -> dict[str, Cost]:
        run = partial(in_new_process, workloads.run_chain)
        runs = {f"{n} nodes": partial(run, file, n, breakpoints) for n, file in files.items()}
        return alternate(runs, given.rounds)

    costs = {f"{count} breakpoints": both_lengths(count) for count in (0, 100)}
    _print_costs(costs)
    for name, row in costs.items():
        short, long = row.values()
        yield Figure(f"long / short with {name}", long.seconds / short.seconds, "x", at_most=12)


def prompt(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
    """Waiting times on GPT-2"""
    model, inputs = models.path("gpt2"), _inputs_file(folder, "gpt2")
    command = [GRAPHDBG, model, "-i", inputs]
    _, *starts = (time_to_prompt(command, "(graphdbg)") for _ in range(1 + given.rounds))
    yield Figure("the first prompt", statistics.median(starts) * 1e3, " ms")
    times = [in_new_process(workloads.command_times, model, inputs) for _ in range(given.rounds)]
    for name in times[0]:
        yield Figure(name, statistics.median(each[name] for each in times) * 1e3, " ms")


def memory(given: argparse.Namespace, folder: Path) -> Iterator[Figure]:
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


SECTIONS: dict[str, Callable[[argparse.Namespace, Path], Iterable[Figure]]] = {
    section.__name__: section for section in (speed, overheads, polygraphy, chain, prompt, memory)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=5, help="timed turns of each contender")
    parser.add_argument(
        "--against", type=Path, metavar="GRAPHDBG", help="the command of another installation"
    )
    given = parser.parse_args()
    if given.against and not given.against.with_name("python").exists():
        parser.error(f"there is no `python` beside {given.against}")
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
            for figure in SECTIONS[name](given, Path(folder)):
                print(figure, flush=True)
                missed |= figure.misses
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
