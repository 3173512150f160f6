"""A tiny healthy model in each format."""

import runpy
import shutil
from typing import NamedTuple

import numpy as np
import onnx
import pytest

from support.gguf_files import needs_llama, write_gguf
from support.litert_files import Out, Subgraph, write_tflite
from support.paths import SAMPLES

MODULE = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 5), torch.nn.Linear(5, 3)

    def forward(self, x):
        hidden = self.first(x).relu()
        return self.last(hidden).softmax(-1)


def build():
    torch.manual_seed(0)
    return Net().eval(), torch.randn(2, 4)
"""


class Written(NamedTuple):
    model: str  # As it is typed.
    op: str  # One that computes floats, and that the output depends on.
    output: str
    title: str  # What a refusal calls the format.
    options: tuple[str, ...] = ()


def _onnx():
    onnx.save(onnx.parser.parse_model((SAMPLES / "mlp.onnxtxt").read_text()), "model.onnx")
    return Written("model.onnx", "Gemm", "probs", "ONNX")


def _graph():
    shutil.copy(SAMPLES / "dynamic_batch.json", "graph.json")
    return Written("graph.json", "linear", "probs", "graph")


def _program():
    shutil.copy(SAMPLES / "complex_contraction.gir", "program.gir")
    return Written("program.gir", "dot_general", "overlaps", "program")


def _module():
    with open("model.py", "w") as file:
        file.write(MODULE)
    return Written("model.py:build", "linear_1", "softmax", "PyTorch")


def _pt2():
    import torch

    _module()
    module, example = runpy.run_path("model.py")["build"]()
    torch.export.save(torch.export.export(module, (example,)), "model.pt2")
    return Written("model.pt2", "linear_1", "softmax", "PyTorch")


def _tflite():
    net, weight = Subgraph(), np.random.default_rng(0).standard_normal((3, 4), np.float32)
    x = net.input("x", (2, 4))
    scores = net.op("FULLY_CONNECTED", [x, weight, None], Out("scores", (2, 3)))
    write_tflite(
        "model.tflite", net.returning(net.op("SOFTMAX", [scores], Out("y", (2, 3)), beta=1))
    )
    return Written("model.tflite", "FULLY_CONNECTED", "y", "LiteRT")


def _int8_tflite():
    net, codes = Subgraph(), np.random.default_rng(0).integers(-127, 128, (3, 4), np.int8)
    operands = [net.input("x", (2, 4), "int8", 0.04), net.weight(codes, scale=0.01), None]
    scores = net.op("FULLY_CONNECTED", operands, Out("scores", (2, 3), "int8", 0.08))
    y = net.op("SOFTMAX", [scores], Out("y", (2, 3), "int8", 1 / 256, -128), beta=1)
    write_tflite("int8.tflite", net.returning(y))
    return Written("int8.tflite", "FULLY_CONNECTED", "y", "LiteRT")


def _gguf():
    write_gguf("model.gguf")
    return Written("model.gguf", "MUL_MAT", "logits", "GGUF", ("--prompt", "the old cat"))


# Each writes its file into the current folder.
WRITERS = {
    "onnx": _onnx,
    "graph": _graph,
    "program": _program,
    "module": _module,
    "pt2": _pt2,
    "tflite": _tflite,
    "int8 tflite": _int8_tflite,
    "gguf": _gguf,
}
FORMATS = [pytest.param(name, marks=[needs_llama] * (name == "gguf")) for name in WRITERS]
