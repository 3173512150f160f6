"""Writes small programs, loads and runs them, and compares values bit for bit."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model


def main(*lines, parameters="$x"):
    """The first of the lines is line 3."""
    return "\n".join(["version 1", f"func main({parameters}) {{", *lines, "}", ""])


def load(text):
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "program.gir")
        path.write_text(text, encoding="utf-8", newline="")
        return load_model(path)


def start(model, inputs, seed=0):
    return Machine(Dispatcher(model), inputs, seed)


def run(text, **inputs):
    """The outputs, as a list."""
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    return list(start(load(text), arrays).run().values())


def bits(value):
    if isinstance(value, dict):
        return [(name, bits(item)) for name, item in value.items()]
    if isinstance(value, list):
        return [bits(item) for item in value]
    if value is None:
        return None
    return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()
