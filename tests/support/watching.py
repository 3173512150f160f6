"""Writes a program into the working folder, and runs it under `exec`."""

import json
import subprocess
import textwrap
from pathlib import Path

import numpy as np

from .command_line import GRAPHDBG, Done, batch

START = """
import sys
import numpy as np
import onnxruntime as ort
ort.set_default_logger_severity(4)
"""
CALLER = """
session = ort.InferenceSession("model.onnx")
def embed(ids):
    return session.run(None, {"ids": np.array(ids)})
"""
CAPTURE = Path("graphdbg-capture")


def write_app(*parts):
    Path("app.py").write_text("\n".join(map(textwrap.dedent, (START, *parts))))


def watch(*parts, options=()):
    write_app(*parts)
    return execute(*options, "app.py")


def execute(*arguments):
    """The program may show a traceback of its own."""
    command = [GRAPHDBG, "exec", "--batch", *map(str, arguments)]
    done = subprocess.run(command, input="", capture_output=True, text=True, timeout=300)
    assert "fault in graphdbg" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stderr)


def manifest(folder=CAPTURE):
    return json.loads((folder / "capture.json").read_text())


def kept_ids(folder=CAPTURE):
    return [np.load(file)["ids"].tolist() for file in sorted(folder.glob("*.npz"))]


def opens_at(folder=CAPTURE):
    return batch(folder, "info node").replies[0]["node"]
