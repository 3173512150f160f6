"""`diagnose` as a whole: what it gathers from other commands, each format, and its gaps."""

import shlex
import subprocess

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.checks import command
from graphdbg.engine.errors import GraphdbgError, OpError
from graphdbg.sample_graphs import samples
from support import decoders
from support.command_line import GRAPHDBG, batch, graphdbg
from support.conversions import halved, normal, rms_norm
from support.models import parse, save

ROWS = "g (float[batch, 4] x) => (float[batch, 4] y) {{ y = Softmax <axis = {}> (x) }}"


def kinds(diagnosis):
    return [finding.kind for finding in diagnosis.findings]


def replies_to(finding):
    return graphdbg(*shlex.split(finding.next)[1:], "--batch", "--json").replies


@pytest.mark.parametrize("sample", samples())
def test_of_the_samples_in_every_format_only_the_planted_faults_are_found(sample):
    planted = {"baked_shape": ["error"], "planted_nan": ["nonfinite"]}
    assert kinds(Session(sample).diagnose()) == planted.get(sample, [])


def test_a_batch_of_one_is_given_other_rows(tmp_path):
    [finding] = Session(save(parse(ROWS.format(0)), tmp_path)).diagnose().findings
    assert (finding.kind, finding.op) == ("batch", "Softmax")
    assert replies_to(finding)[-1]["diff"]["new"]["shape"] == [3, 4]
    assert not Session(parse(ROWS.format(1))).diagnose().findings


def test_a_leak_is_followed_into_a_branch():
    model = parse("""g (float[batch, 4] x, bool c) => (float[batch, 4] y) {
        h = Tanh(x)
        y = If (c) <
            then_branch = a () => (float[batch, 4] t) { e = Exp(h)  t = Softmax <axis = 0> (e) },
            else_branch = b () => (float[batch, 4] f) { f = Relu(h) }>
    }""")
    [finding] = Session(model, {"x": normal(3, 4), "c": True}).diagnose().findings
    assert (finding.op, [frame.op for frame in finding.frames]) == ("Softmax", ["If"])


def test_a_leak_is_found_in_a_graph_file_and_in_its_program(tmp_path):
    program = tmp_path / "model.gir"
    inputs = {"x": normal(3, 4)}
    Session(parse(ROWS.format(0)), inputs).lower(program)
    assert kinds(Session(program, inputs).diagnose()) == ["batch"]


def test_a_failure_says_where_the_index_comes_from_and_what_was_not_checked(tmp_path):
    model = parse("""g (int64[1, 3] ids) => (float[1, 3] y) <float[4] table = {1, 2, 3, 4}> {
        y = Gather(table, ids)
    }""")
    diagnosis = Session(save(model, tmp_path), "ids=[[0, 9, 1]]").diagnose()
    [finding] = diagnosis.findings
    assert finding.kind == "error" and "ids[0, 1] = 9" in finding.message
    assert replies_to(finding)[-1]["chain"][-1]["node"] == "ids"
    [stopped] = [gap for gap in diagnosis.not_checked if gap.endswith(": the run fails")]
    assert "batch" in stopped and "its engine" in stopped
    assert not any("row" in text or "outputs of" in text for text in diagnosis.checked)


def test_a_size_that_is_baked_in_fails_by_the_printed_command():
    [finding] = Session("baked_shape").diagnose().findings
    [stop] = [reply["stop"] for reply in replies_to(finding) if "stop" in reply]
    assert (stop["reason"], stop["node"]) == ("error", finding.node)


def test_a_size_that_must_be_a_multiple_is_no_fault():
    model = parse("""g (float[1, n] x) => (float[1, m, 4] y) <int64[3] shape = {1, -1, 4}> {
        y = Reshape(x, shape)
    }""")
    assert not Session(model, {"x": normal(1, 12)}).diagnose().findings


def test_the_cure_for_an_overflow_is_a_fix_that_mends_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original, inputs = rms_norm(), {"x": normal(8, 32)}
    save(original, tmp_path, "ORIGINAL")
    save(halved(original), tmp_path, "half.onnx")
    np.savez("inputs.npz", **inputs)
    [finding] = Session("half.onnx", "inputs.npz").diagnose().findings
    assert finding.kind == "nonfinite"
    assert graphdbg(*shlex.split(finding.cure.split("`")[1])[1:]).code == 0
    assert not Session("fixed.onnx", "inputs.npz").diagnose().findings


def test_an_invalid_model_is_one_finding_with_its_cure():
    model = parse("g (float[2, 4] x) => (float[2, 4] y) { y = Gelu(x) }", opset=13)
    [finding] = Session(model).diagnose().findings
    assert finding.kind == "invalid" and "opset 20" in finding.cure


def test_an_optimiser_of_onnxruntime_is_bisected():
    model = parse("""g (float[3, 3] x) => (float[3] y) <float[3] v = {1, 2, 3}> {
        t = Transpose <perm = [1, 0]> (x)
        y = MatMul(t, v)
    }""")
    session = Session(model, {"x": normal(3, 3)})
    if session.bisect().verdict == "agrees":
        pytest.skip("this onnxruntime has mended the fault")
    [finding] = session.diagnose().findings
    assert finding.kind == "runtime" and "MatmulTransposeFusion" in finding.cure


def test_another_model_is_compared_and_a_missing_one_is_refused():
    ours = parse("g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }")
    theirs = parse("g (float[2, 4] x) => (float[2, 4] y) { y = Tanh(x) }")
    assert kinds(Session(ours).diagnose(theirs)) == ["diverge"]
    assert kinds(Session(ours).diagnose(ours)) == []
    with pytest.raises(GraphdbgError, match="no such file"):
        Session(ours).diagnose("missing.onnx")


@pytest.mark.parametrize("generate", [None, 3])
def test_a_decoder_with_a_cache_is_checked_for_the_future_unasked(generate):
    session = Session(decoders.decoder(), {"input_ids": [[3, 5, 7, 2]]}, generate=generate)
    diagnosis = session.diagnose()
    assert not diagnosis.findings
    assert "each position of input_ids against later ones" in diagnosis.checked


def test_a_decoder_with_a_cache_that_sees_the_future_needs_no_flag():
    model = parse("""g (float[1, 6, 4] x, float[1, 0, 4] past)
        => (float[1, 6, 4] y, float[1, 6, 4] present) {
        present = Concat <axis = 1> (past, x)
        y = Softmax <axis = 1> (present)
    }""")
    assert kinds(Session(model).diagnose()) == ["future"]


def test_a_caught_call_that_does_not_fail_here_is_no_all_clear(tmp_path):
    model = save(parse(ROWS.format(1)), tmp_path)
    (tmp_path / "serve.py").write_text(
        "import numpy, onnxruntime\n"
        f"onnxruntime.InferenceSession({str(model)!r}).run(None, {{'x': numpy.ones((2, 4))}})\n"
    )
    watch = [GRAPHDBG, "exec", "--batch", "--out", "capture", "serve.py"]
    assert subprocess.run(watch, cwd=tmp_path, capture_output=True).returncode == 1
    [reply] = graphdbg("diagnose", tmp_path / "capture", "--json").replies
    [finding] = reply["findings"]
    assert reply["caught"]["kind"] == finding["kind"] == "error"
    assert "float64" in finding["message"]


def test_generated_inputs_prove_nothing_about_their_range():
    model = parse("""g (float[8, 4] x) => (uint8[8, 4] y) <float s = {0.001}, uint8 z = {0}> {
        y = QuantizeLinear(x, s, z)
    }""")
    generated = Session(model).diagnose()
    assert not generated.findings and any("generated" in gap for gap in generated.not_checked)
    assert kinds(Session(model, {"x": normal(8, 4, scale=40)}).diagnose()) == ["input"]


def test_inputs_are_held_against_a_modules_own_example(tmp_path):
    pytest.importorskip("torch")
    file = tmp_path / "model.py"
    file.write_text(
        "from support.silent_faults import *\n"
        "def build():\n"
        "    module = net(lambda self, x: self.conv(x), conv=nn.Conv2d(3, 2, 3))\n"
        "    return module, (channels_first(photos(4)),)\n"
    )
    picture = Session(f"{file}:build").evaluate("x[:1]")
    assert not Session(f"{file}:build", {"x": picture}).diagnose().findings
    [finding] = Session(f"{file}:build", {"x": picture * 255}).diagnose().findings
    assert finding.cure == "divide it by 255"


@pytest.mark.parametrize("error", [OpError, MemoryError])
def test_a_check_that_cannot_run_gives_no_all_clear(error, monkeypatch):
    def fail(*_):
        raise error("there is no memory")

    monkeypatch.delenv("GRAPHDBG_TRACEBACK")
    monkeypatch.setattr(command.Case, "values_in", fail)
    diagnosis = Session(parse(ROWS.format(0)), {"x": normal(3, 4)}).diagnose()
    assert not any("row" in text or "sizes" in text for text in diagnosis.checked)
    assert any("batch" in gap and "no memory" in gap for gap in diagnosis.not_checked)


def test_a_pause_gives_what_is_known_and_names_the_rest():
    def progress(activity, share):
        heard.append(activity)
        if activity.startswith("checking mixing"):
            session.pause()

    heard = []
    session = Session("planted_nan", progress=progress)
    diagnosis = session.diagnose()
    assert diagnosis.interrupted and kinds(diagnosis) == ["nonfinite"]
    assert "checking validity" in heard
    assert any("its engine: it was interrupted" in gap for gap in diagnosis.not_checked)


def test_at_the_prompt_it_leaves_the_position_and_says_that_edits_do_not_apply():
    done = batch("mlp", "step", "set $out = nan", "diagnose", "where")
    stepped, _, diagnosis, frames = done.replies
    assert diagnosis["findings"] == [] and "edits" in diagnosis["not_checked"][-1]
    assert frames["frames"][0]["node"] == stepped["stop"]["node"]


def test_the_screen_has_the_cure_the_command_and_what_was_checked():
    done = graphdbg("diagnose", "baked_shape")
    assert done.code == 1
    for words in "1. The run fails", "split_heads", "cure  ", "next  graphdbg", "checked: ":
        assert words in done.out


def test_newcomers_are_pointed_to_it():
    assert "graphdbg diagnose MODEL" in graphdbg("check", "mlp").err
    assert "graphdbg diagnose MODEL" in graphdbg("--help").out.partition("Options")[0]
