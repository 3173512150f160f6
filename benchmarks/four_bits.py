"""Times a 4-bit decode step: `python benchmarks/four_bits.py MODEL [--against PYTHON]`.

PYTHON is the interpreter of another installation of graphdbg, such as the last release. Exits
with 1 if this one is slower than that.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from measuring import Cost, alternate, timed

_CACHED_TOKENS, _RUNS_PER_TURN = 32, 5


def _inputs(model: str) -> dict[str, Any]:
    """One new token after a cache of zeros, by the names that Optimum gives."""
    values: dict[str, Any] = {
        "input_ids": np.array([[1]]),
        "attention_mask": np.ones((1, _CACHED_TOKENS + 1), np.int64),
        "position_ids": np.array([[_CACHED_TOKENS]]),
    }

    def value_of(info: onnx.ValueInfoProto) -> Any:
        if info.name in values:
            return values[info.name]
        _, heads, _, width = (dim.dim_value for dim in info.type.tensor_type.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        return np.zeros((1, heads, _CACHED_TOKENS, width), dtype)

    graph = onnx.load(model, load_external_data=False).graph
    return {info.name: value_of(info) for info in graph.input}


def _step(model: str, runner: str) -> Callable[[], Any]:
    if runner == "onnxruntime":
        import onnxruntime

        return partial(onnxruntime.InferenceSession(model).run, None, _inputs(model))
    from graphdbg.debugger import Session

    session = Session(model, _inputs(model))
    session.catch("nan")

    def run() -> None:
        session.restart()
        if (stop := session.continue_()).reason != "finished":
            sys.exit(f"the run stopped early: {stop.reason} {stop.message}")

    return run


def _turn(python: str, model: str, runner: str) -> Cost:
    command = [python, __file__, model, "--turn", runner]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return Cost(float(done.stdout), 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns of each contender")
    parser.add_argument("--turn", help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if given.turn:
        run = _step(given.model, given.turn)
        run()
        print(statistics.median(timed(run) for _ in range(_RUNS_PER_TURN)))
        return 0
    turns = {
        who: partial(_turn, sys.executable, given.model, who) for who in ("graphdbg", "onnxruntime")
    }
    if given.against:
        turns["the other graphdbg"] = partial(_turn, given.against, given.model, "graphdbg")
    times = {who: cost.seconds for who, cost in alternate(turns, given.rounds).items()}
    for who, seconds in times.items():
        print(
            f"{who:20}{seconds * 1e3:6.0f} ms  graphdbg / this: {times['graphdbg'] / seconds:.2f}x"
        )
    return int(times["graphdbg"] > times.get("the other graphdbg", times["graphdbg"]))


if __name__ == "__main__":
    sys.exit(main())
