"""Writes small graph files, and loads and runs them."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model


def node(op, inputs="", outputs="", name=None, **fields):
    """Inputs and outputs are names with spaces between; `-` is an omitted input."""
    names = [None if each == "-" else each for each in inputs.split()]
    return {"name": name, "op": op, "inputs": names, "outputs": outputs.split(), **fields}


def constant(output, value, **attrs):
    return node("constant", "", output, attrs={"value": value, **attrs})


def body(*nodes, **names):
    return {"nodes": list(nodes)} | {key: text.split() for key, text in names.items()}


def graph(*nodes, inputs="x", outputs="y", **fields):
    return {"version": 1, **body(*nodes, inputs=inputs, outputs=outputs), **fields}


def load(document, folder=None):
    """`document` is text, or an object to write as JSON."""
    with TemporaryDirectory() as scratch:
        path = Path(folder or scratch, "graph.json")
        text = document if isinstance(document, str) else json.dumps(document)
        path.write_text(text, encoding="utf-8", newline="")
        return load_model(path)


def start(model, seed=0, **inputs):
    return Machine(Dispatcher(model), {k: np.asarray(v) for k, v in inputs.items()}, seed)


def run(document, seed=0, **inputs):
    return start(load(document), seed, **inputs).run()
