"""`compare` and `repro` as commands: their JSON, exit codes and screens."""

import pytest

from graphdbg.cli.render.comparison import show_comparison
from graphdbg.cli.render.lines import View, plain
from graphdbg.debugger import Session
from support.command_line import batch, graphdbg
from support.model_pairs import compare_texts, model_file
from support.models import minilm_inputs, minilm_path

MODEL = "g (float[2,3] x) => (float[2,3] y) { [act] a = ???(x) [end] y = Neg(a) }"


@pytest.fixture
def pair(tmp_path):
    sides = {"model.onnx": "Relu", "the reference.onnx": "Abs"}
    return [model_file(tmp_path, MODEL.replace("???", op), name) for name, op in sides.items()]


def screen(result):
    lines = [plain(line) for line in show_comparison(result, View(width=80))]
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    return "\n".join(lines)


def test_the_subcommand_exits_by_what_it_finds(pair):
    model, reference = pair
    given = "-i", "x=[[1, 2, -3], [4, 5, 6]]"
    done = graphdbg("compare", model, reference, *given, "--json", "--sort", "impact")
    (reply,) = done.replies
    assert (done.code, reply["first"]["node"], reply["first"]["frames"]) == (1, "act", [])
    assert [(row["tensor"], row["impact"] > 0) for row in reply["rows"]] == [("a", 1), ("y", 0)]
    assert graphdbg("compare", model, reference, *given, "--atol", "3").code == 0
    assert graphdbg("compare", model, reference, *given, "--mask", "x > 0").code == 0
    assert graphdbg("compare", model, "onnxruntime").code == 0
    assert graphdbg("compare", model, model.with_name("missing.onnx")).code == 2


@pytest.mark.parametrize(
    "command", ["compare", "compare onnxruntime --rtol -1", "repro", "repro bug a b c"]
)
def test_bad_usage(pair, command):
    done = batch(pair[0], command)
    assert done.code == 2 and "fault in graphdbg" not in done.replies[0]["error"]


def test_repro_gives_its_verdict(pair, tmp_path):
    done = batch(pair[0], f'repro "{tmp_path}/a bug" act end', as_json=False)
    assert "wrote 2 nodes from act" in done.out and "no fault to reproduce" in done.out


def test_quantised_minilm_fits_one_screen_with_the_position_embeddings_near_the_top():
    session = Session(minilm_path("model_quantized.onnx"), minilm_inputs())
    result = session.compare(minilm_path(), sort="created", mask="attention_mask")
    assert any("position_embeddings" in row.tensor for row in result.rows[:3])
    assert "491 tensors compared" in screen(result) and "position_embeddings" in screen(result)


def test_healthy_minilm_agrees_with_onnxruntime():
    result = Session(minilm_path(), minilm_inputs()).compare("onnxruntime")
    assert (result.matched, result.has_finding) == (491, False)


def test_long_names_many_outputs_and_failures_fit_one_screen(tmp_path):
    names = [f"{'long' * 30}{at}" for at in range(30)]
    ports = ", ".join(f"float[3] {name}" for name in names)
    nodes = " ".join(f"[{name}] {name} = ???(x)" for name in names)
    text = f"g (float[3] x) => ({ports}) {{ {nodes} z = local.Unknown(x) }}"
    shown = screen(compare_texts(tmp_path, text.replace("???", "Exp"), text.replace("???", "Neg")))
    assert "this model fails" in shown and "reference.onnx fails" in shown
    assert "the worst 3 of 30" in shown
