"""Each command in the README's tables does its job, on tiny files of the names that it uses."""

import contextlib
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from graphdbg.cli.subcommands import SUBCOMMANDS
from support import conversions, decoders
from support.command_line import graphdbg, spawn
from support.gguf_files import needs_llama
from support.model_files import WRITERS
from support.paths import ROOT, SAMPLES

README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = list(dict.fromkeys(re.findall(r"\| `graphdbg (.*)` \|$", README, re.M)))
# The files that have a fault planted, and the words that show it found. The rest are healthy.
FOUND = {
    "scan half.onnx": "creates 3 NaN",
    "exec train.py": "training stopped",
    "exec app.py": "NaN",
    "compare int8.onnx model.onnx --sort impact": "impact",
}
TRAIN = """\
import torch
model = torch.nn.Linear(2, 1)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
for step in range(3):
    model(torch.ones(1, 2) * (1 - step)).mul(1 - step).abs().sqrt().sum().backward()
    optimiser.step()
"""
APP = """\
import numpy, onnxruntime
onnxruntime.InferenceSession("model.onnx").run(None, {"x": numpy.full((2, 4), numpy.nan, "f")})
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readme")
    with contextlib.chdir(folder):
        for kind in ("module", "pt2", "graph", "program", "tflite", "gguf"):
            WRITERS[kind]()
        module, x = runpy.run_path("model.py")["build"]()
        torch.onnx.export(module, (x,), "model.onnx", input_names=["x"], external_data=False)
        model = onnx.load("model.onnx")
        del model.graph.value_info[:]
        narrow = {"x": x.numpy() / 4}  # Calibrated on too small a range.
        onnx.save(conversions.quantised(model, folder, narrow), "int8.onnx")
        onnx.save(
            onnx.parser.parse_model((SAMPLES / "planted_nan.onnxtxt").read_text()), "half.onnx"
        )
        decoders.saved(folder, "llm.onnx")
        decoders.write_tokenizer(folder / "tokenizer.json")
        Path("data").mkdir()
        for name in ("inputs", "data/0", "data/1"):
            np.savez(name, x=x.numpy())
        Path("train.py").write_text(TRAIN)
        Path("app.py").write_text(APP)
    return folder


def test_the_tables_are_read():
    assert len(COMMANDS) > 20
    assert set(FOUND) <= set(COMMANDS)


@pytest.mark.parametrize(
    "command", [pytest.param(c, marks=[needs_llama] * (".gguf" in c)) for c in COMMANDS]
)
def test_it_does_its_job(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    words = shlex.split(command)
    if words[0] == "exec":
        done = spawn(*words)
    elif words[0] in SUBCOMMANDS:
        done = graphdbg(*words)
    else:
        done = graphdbg(*words, "--batch", "-ex", "continue")
        assert "finished" in done.out
    assert done.code == (command in FOUND), done.out + done.err
    assert FOUND.get(command, "") in done.out + done.err
