"""Holds `validate` to onnxruntime's own load: `python benchmarks/check_validate.py [SECTION...]`.

`cost` times both on the benchmark models, where there must be no problem. `cases` and `grid`
compare their verdicts. Needs the dev extra. Exits with 1 on a disagreement or a missed target.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import models
from measuring import Cost, Worker, alternate, in_new_process, peak_memory, run_command, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))

GRAPHDBG = Path(sys.executable).with_name("graphdbg")
_LOAD = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


@cache
def _session(path: Path) -> Any:
    from graphdbg.debugger import Session

    return Session(path)


def _validate(path: Path) -> Cost:
    return Cost(timed(_session(path).validate), peak_memory())


def _load(path: Path) -> Cost:
    import onnxruntime

    return Cost(timed(onnxruntime.InferenceSession, path), peak_memory())


def cost(rounds: int) -> bool:
    """As calls in processes that are up, and as whole processes from start to exit."""
    calls, processes = [], []
    for name in models.MODELS:
        path = in_new_process(models.path, name)
        with Worker() as ours, Worker() as theirs:
            contenders = {
                "call": partial(ours.call, _validate, path),
                "load": partial(theirs.call, _load, path),
                "process": partial(run_command, [GRAPHDBG, "validate", path]),  # Fails on an alarm.
                "script": partial(run_command, [sys.executable, "-c", _LOAD, path]),
            }
            costs = alternate(contenders, rounds)
        call, load, process, script = (taken.seconds for taken in costs.values())
        calls.append(call / load)
        processes.append(process / script)
        print(f"{name:17} call {calls[-1]:.2f}x, whole process {processes[-1]:.2f}x", flush=True)
    call, process = map(statistics.geometric_mean, (calls, processes))
    print(f"geometric means: call {call:.2f}x (target: at most 1x), whole process {process:.2f}x")
    return call <= 1


def agreement(title: str, named: Iterable[tuple[str, Any]]) -> bool:
    from support.load_agreement import disagreement, refusal

    count = refused = wrong = 0
    for name, model in named:
        count, refused = count + 1, refused + (refusal(model) is not None)
        if found := disagreement(model):
            wrong += 1
            print(f"{name}: {found}")
    print(f"{title}: {count - wrong} of {count} agree; onnxruntime refuses {refused}", flush=True)
    return not wrong


def main() -> int:
    sections = ["cost", "cases", "grid"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--rounds", type=int, default=5, help="timed turns of each contender")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(sections):
        parser.error(f"{min(unknown)} is not one of {', '.join(sections)}")
    chosen, results = given.sections or sections, []
    if "cost" in chosen:
        with tempfile.TemporaryDirectory() as folder:
            # Both run from cached bytecode, as an installed package does.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PYTHONPYCACHEPREFIX"] = folder
            results.append(cost(given.rounds))
            del os.environ["PYTHONPYCACHEPREFIX"]
    from support.load_agreement import dtype_grid, node_cases

    if "cases" in chosen:
        results.append(agreement("node cases", node_cases().items()))
    if "grid" in chosen:
        results.append(agreement("dtype-by-op grid", dtype_grid()))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
