"""A model is rewritten while it is open. That never gives other numbers in silence."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine import compiled
from graphdbg.engine.storage import mapped_files
from support.models import parse

ONES = {"x": np.ones((1, 64), np.float32)}


class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x)


def export_program(width, value):
    net = Net(64, width, bias=False)
    torch.nn.init.constant_(net.weight, value)
    torch.export.save(torch.export.export(net, (torch.ones(1, 64),)), "model.pt2")
    return "model.pt2"


def export_onnx(width, value, is_external=True):
    model = parse("g (float[1, 64] x) => (y) { y = MatMul(x, w) }")
    weight = np.full((64, width), value, np.float32)
    model.graph.initializer.append(tensor := onnx.numpy_helper.from_array(weight, "w"))
    if is_external:
        weight.tofile("model.data")
        onnx.external_data_helper.set_external_data(tensor, "model.data")
        tensor.ClearField("raw_data")
        model.graph.initializer[0].CopyFrom(tensor)
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(model):
    for file in Path().iterdir():
        os.utime(file, (0, 0))  # A test is quicker than the file system's clock.
    session = Session(model, ONES)
    assert result(session) == 64
    return session


def result(session):
    session.run()
    [output] = session.outputs().values()
    return output[0, 0]


@pytest.mark.parametrize("export", [export_program, export_onnx])
@pytest.mark.parametrize("width", [2, 2000])
def test_a_small_model_stays_as_it_was(export, width):
    session = opened(export(2000, 1))
    export(width, 5)
    assert result(session) == 64


@pytest.mark.parametrize("export", [export_program, export_onnx])
@pytest.mark.parametrize("width", [2, 2000])
def test_a_mapped_model_says_that_it_has_changed(export, width, monkeypatch):
    monkeypatch.setattr(mapped_files, "MOST_COPIED", 0)
    session = opened(model := export(2000, 1))
    export(width, 5)
    for command in (session.run, session.scan, lambda: session.save("out.npz", "x")):
        with pytest.raises(GraphdbgError, match="has changed since it was opened"):
            command()
    assert result(Session(model, ONES)) == 320


def test_a_mapped_file_that_is_replaced_by_another_changes_nothing(monkeypatch):
    monkeypatch.setattr(mapped_files, "MOST_COPIED", 0)
    session = opened(export_onnx(2000, 1))
    Path("model.data").unlink()
    export_onnx(2000, 5)
    assert result(session) == 64
    assert not session.compare("onnxruntime").has_finding


def test_onnxruntime_gets_the_model_that_is_open_or_none():
    session = opened(export_onnx(2000, 1, is_external=False))
    export_onnx(2000, 5, is_external=False)
    try:
        assert not session.compare("onnxruntime").has_finding
    except GraphdbgError as error:
        assert "has changed" in str(error)


CUT_IN_MID_RUN = """
import os
from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine import custom_op
from graphdbg.engine.storage import mapped_files

@custom_op("MatMul")
def cut_and_multiply(x, w):
    os.truncate("model.data", 0)
    return x @ w

mapped_files.MOST_COPIED = 0
try:
    Session("model.onnx").continue_()
except GraphdbgError as error:
    print(error)
"""


@pytest.mark.skipif(
    not (compiled.map_guard or os.getenv("GRAPHDBG_CI")), reason="the guard is not built"
)
def test_a_file_that_is_cut_short_in_mid_run_does_not_kill_the_process():
    export_onnx(2000, 1)
    done = subprocess.run([sys.executable, "-c", CUT_IN_MID_RUN], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "model.data has changed" in done.stdout
