"""What `compare` costs, and what each fault adds: `python benchmarks/compare_faults.py [OTHER]`.

MiniLM is compared with itself, with a copy in which every name is another, and with copies that
have faults. OTHER is another installation's `graphdbg`, to time the healthy pair beside.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from measuring import Cost, alternate, run_command, timed
from models import CACHE, path
from onnx import numpy_helper

from graphdbg.debugger import Session

MODEL, INPUTS = CACHE / "minilm.onnx", CACHE / "minilm.inputs.npz"
MOST_RUNS, LEAST_PAIRED = 5, 200


def renamed(model: onnx.ModelProto) -> onnx.ModelProto:
    graph, names = model.graph, {"": ""}
    names |= {port.name: port.name for port in (*graph.input, *graph.output)}
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for ports in node.input, node.output:
            ports[:] = [names.setdefault(name, f"t{len(names)}") for name in ports]
    for weight in graph.initializer:
        weight.name = names.get(weight.name, weight.name)
    del graph.value_info[:]
    return model


def spoilt(count: int) -> onnx.ModelProto:
    """With faults of different kinds, in square weights from all over the model."""
    model = onnx.load(MODEL)
    square = [x for x in model.graph.initializer if len(x.dims) == 2 and x.dims[0] == x.dims[1]]
    for weight, spoil in zip(
        square[2::5], [np.transpose, np.flipud, np.negative, np.square][:count]
    ):
        weight.CopyFrom(numpy_helper.from_array(spoil(numpy_helper.to_array(weight)), weight.name))
    return model


def healthy(commands: dict[str, Path]) -> bool:
    arguments = "compare", MODEL, MODEL, "-i", INPUTS
    turns = {name: partial(run_command, [x, *arguments]) for name, x in commands.items()}
    costs = alternate(turns, 5)
    for name, cost in costs.items():
        print(f"healthy, {name}: {cost.seconds:.2f} s, {cost.peak >> 20} MB")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(renamed(onnx.load(MODEL)), copy := Path(folder, "renamed.onnx"))
        command = [commands["this"], "compare", MODEL, copy, "-i", INPUTS, "--json"]
        paired = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[
            "matched"
        ]
    print(f"with other names: {paired} tensors paired")
    return paired > LEAST_PAIRED and costs["this"].seconds <= min(x.seconds for x in costs.values())


def faulty() -> bool:
    sessions = {count: Session(spoilt(count), inputs=INPUTS) for count in (0, 1, 2, 4)}

    def one_run() -> Cost:
        sessions[0].restart()
        return Cost(timed(sessions[0].continue_), 0)

    def compared(count: int) -> Cost:
        started = time.perf_counter()
        found = sessions[count].compare(MODEL).faults
        if len(found) != count:
            sys.exit(f"{count} faults were planted, and {len(found)} found")
        return Cost(time.perf_counter() - started, 0)

    turns = {count: partial(compared, count) for count in sessions}
    seconds = {key: x.seconds for key, x in alternate({**turns, "run": one_run}, 3).items()}
    added = {x: (seconds[x] - seconds[0]) / x / seconds["run"] for x in sessions if x}
    print(f"a run takes {seconds['run']:.2f} s, and a healthy comparison {seconds[0]:.2f} s")
    for count, runs in added.items():
        print(f"with {count} faults, each adds {runs:.1f} runs")
    return max(added.values()) <= MOST_RUNS


if __name__ == "__main__":
    path("minilm")
    commands = {"this": Path(sys.executable).with_name("graphdbg")}
    commands |= {given: Path(given) for given in sys.argv[1:]}
    sys.exit(not all([healthy(commands), faulty()]))
