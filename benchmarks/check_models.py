"""Checks the benchmark models against onnxruntime: `python benchmarks/check_models.py [NAME...]`.

A model passes if all its nodes run on graphdbg's own instructions and its relative L2 error is
within the limit. Needs the dev extra. Exits with 1 if a model fails.
"""

import sys
from pathlib import Path

import models
import numpy as np

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import relative_l2, run_onnxruntime
from support.node_by_node import outputs_on_equal_inputs

LIMITS = {"minilm": 1e-4, "minilm-quantized": 1e-5, "resnet50": 1e-4, "gpt2": 1e-4, "piper": 1e-3}


def _error_of_outputs(name: str, dispatcher: Dispatcher) -> float:
    expected = run_onnxruntime(models.path(name), models.inputs(name))
    actual = Machine(dispatcher, models.inputs(name)).run()
    return np.max([relative_l2(actual[output], expected[output]) for output in expected])


def _error_of_worst_node(name: str) -> float:
    """Quantising turns a last-bit difference into a whole step, so each node gets equal inputs."""
    errors = [
        relative_l2(actual, expected) if expected.dtype.kind == "f" else np.inf
        for _, actual, expected in outputs_on_equal_inputs(models.path(name), models.inputs(name))
        if not np.array_equal(actual, expected)
    ]
    return np.max(errors, initial=0)


def check(name: str) -> bool:
    model = load_model(models.path(name))
    dispatcher = Dispatcher(model)
    own = sum(dispatcher.definition(node).runs_on == "instructions" for node in model.nodes)
    if name.endswith("quantized"):
        scope, error = "worst node", _error_of_worst_node(name)
    else:
        scope, error = "outputs", _error_of_outputs(name, dispatcher)
    passed = own == len(model.nodes) and error <= LIMITS[name]
    print(
        f"{name:<17} {'ok' if passed else 'FAILED':<7}{own:>5} of {len(model.nodes):>4} nodes on "
        f"instructions   relative L2 {error:.1e} ({scope}; limit {LIMITS[name]:.0e})"
    )
    return passed


if __name__ == "__main__":
    results = [check(name) for name in models.names_from_command_line(__doc__)]
    sys.exit(0 if all(results) else 1)
