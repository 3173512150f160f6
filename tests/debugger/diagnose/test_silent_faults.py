"""`diagnose` on models that run and are wrong, in PyTorch and as ONNX from both exporters."""

import inspect
import linecache
import shlex

import numpy as np
import onnx
import pytest

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.paths import ROOT

torch = pytest.importorskip("torch")

from support.silent_faults import FAULTY, SOUND  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = FAULTY | SOUND
# This exporter takes seconds for each model.
BY_DYNAMO = [
    "lstm_along_the_batch",
    "mean_over_padding",
    "convolution_padded_on_both_sides",
    "dropout_left_on",
    "pixels_up_to_255",
    "target_is_the_column",
]
# A recording cannot be edited to other sizes.
SHOWN_AT_OTHER_SIZES = [
    "softmax_on_one_row",
    "sum_by_the_wrong_size",
    "sum_by_the_padded_length",
    "positions_count_left_padding",
    "declared_padding_is_pooled",
]


def ways(examples):
    return [
        *((name, "torch") for name in examples),
        *((name, "traced") for name, example in examples.items() if example.exports),
        *((name, "dynamo") for name in BY_DYNAMO if name in examples),
    ]


def opened(name, way, folder, *arguments):
    """The command line's words for an example."""
    if way == "torch":
        file = folder / f"model{len(arguments)}.py"
        text = f"from support.silent_faults import {name}\nbuild = lambda: {name}(*{arguments})\n"
        file.write_text(text)
        return [f"{file}:build"]
    torch.manual_seed(0)
    module, inputs = EXAMPLES[name].build(*arguments)
    file, names = folder / "model.onnx", list(inspect.signature(module.forward).parameters)
    as_it_is = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    options = {"dynamo": False, **as_it_is} if way == "traced" else {"verbose": False}
    torch.onnx.export(module, inputs, file, input_names=names, **options)
    kept = {port.name for port in onnx.load(file).graph.input}
    np.savez(folder / "inputs.npz", **{n: x.numpy() for n, x in zip(names, inputs) if n in kept})
    return [file, "-i", folder / "inputs.npz"]


def diagnosed(name, way, folder, *arguments):
    words = opened(name, way, folder, *arguments)
    done = graphdbg("diagnose", *words, *EXAMPLES[name].flags, "--json")
    [reply] = done.replies
    assert done.code == bool(reply["findings"])
    return reply


def followed(finding, *more):
    done = graphdbg(*shlex.split(finding["next"])[1:], *more, "--batch", "--json")
    assert all(reply["ok"] for reply in done.replies), done.out
    return done.replies


@pytest.mark.parametrize(("name", "way"), ways(FAULTY))
def test_a_fault_is_one_finding_at_its_line_and_its_cure_ends_it(name, way, tmp_path):
    example = FAULTY[name]
    [finding] = diagnosed(name, way, tmp_path)["findings"]
    assert finding["kind"] == example.kind
    assert example.words in f"{finding['message']} {finding['cure']}"
    if way != "traced" and finding["node"]:
        assert "# here" in linecache.getline(finding["source"]["file"], finding["source"]["line"])

    replies = followed(finding)
    stops = [reply["stop"]["node"] for reply in replies if "stop" in reply]
    assert stops[-1:] == [finding["node"]] or finding["node"] is None
    differences = [reply["diff"] for reply in replies if "diff" in reply]
    assert not any(difference["equal"] for difference in differences)
    if example.kind in ("batch", "padding", "future"):
        assert differences or name in SHOWN_AT_OTHER_SIZES

    if way != "dynamo":
        assert diagnosed(name, way, tmp_path, False)["findings"] == []


@pytest.mark.parametrize(("name", "way"), ways(SOUND))
def test_a_sound_model_has_no_finding(name, way, tmp_path):
    reply = diagnosed(name, way, tmp_path)
    assert reply["findings"] == []
    if words := SOUND[name].words:
        assert any(words in note["message"] for note in reply["notes"])


@pytest.mark.parametrize("name", [name for name in FAULTY if FAULTY[name].kind == "input"])
def test_the_repair_of_an_input_brings_it_back(name, tmp_path):
    [finding] = diagnosed(name, "torch", tmp_path)["findings"]
    followed(finding, "-ex", f"save {tmp_path / 'mended.npz'} x")
    words = opened(name, "torch", tmp_path)
    assert graphdbg("diagnose", *words, "-i", tmp_path / "mended.npz").code == 0


@pytest.mark.parametrize("name", ["bert", "llama", "t5", "resnet"])
def test_an_architecture_of_transformers_has_no_finding(name):
    pytest.importorskip("transformers")
    model = f"{ROOT}/benchmarks/architectures.py:{name}"
    [reply] = graphdbg("diagnose", model, "--json", *["--causal"] * (name != "resnet")).replies
    assert [finding["kind"] for finding in reply["findings"]] == ["future"] * (name == "bert")
    assert "mixing of the batch's rows" in reply["checked"]


@pytest.mark.parametrize("name", ["mean_over_padding", "dropout_left_on", "batch_norm_left_on"])
def test_an_exported_program_gives_the_same_finding(name, tmp_path):
    torch.export.save(torch.export.export(*FAULTY[name].build()), file := tmp_path / "model.pt2")
    [finding] = graphdbg("diagnose", file, "--json").replies[0]["findings"]
    assert finding["kind"] == FAULTY[name].kind
    assert followed(finding)


def test_the_backward_pass_of_an_exported_program_is_not_tried_at_other_sizes():
    module, inputs = FAULTY["mean_over_padding"].build(False)
    dynamic = [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * 2
    program = torch.export.export(module, inputs, dynamic_shapes=dynamic)
    diagnosis = Session(program, inputs, backward=True).diagnose()
    assert not diagnosis.findings
    assert any(gap.startswith("other sizes") for gap in diagnosis.not_checked)
