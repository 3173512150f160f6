import itertools
import shlex

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.sample_graphs import samples
from support import decoders
from support.command_line import batch, graphdbg
from support.models import run_onnxruntime, save
from support.pages import MARKUP, data_in, layered, marked_up, model_of
from support.paths import FIXTURES


@pytest.mark.parametrize(
    ("sample", "code", "verdict"),
    [("mlp", 0, "No fault"), ("planted_nan", 1, "narrow (Cast) creates Inf")],
)
def test_the_subcommand_writes_the_file_and_exits_by_the_finding(tmp_path, sample, code, verdict):
    done = graphdbg("report", sample, "-o", tmp_path / "a b.html", "--json")
    (reply,) = done.replies
    assert (done.code, reply["file"]) == (code, str(tmp_path / "a b.html"))
    assert reply["verdict"].startswith(verdict)
    assert data_in(tmp_path / "a b.html")["survey"]["headline"] == reply["verdict"]


def test_a_failure_leads_and_is_explained(tmp_path):
    failing = helper.make_node("Reshape", ["x", "sizes"], ["y"], "flatten")
    model = model_of([failing], {"sizes": np.array([3, 3])})
    assert (
        Session(model).report(tmp_path / "r.html").verdict == "The run fails at flatten (Reshape)"
    )
    data = data_in(tmp_path / "r.html")
    assert data["survey"]["why"]["links"]
    assert data["nodes"]["0"]["note"].startswith("It fails")


def test_at_the_prompt_it_holds_the_session_until_an_edit(tmp_path):
    first, second = tmp_path / "first.html", tmp_path / "second.html"
    commands = "break @3", "continue", "compare onnxruntime", "why $in0[0, 0]", f"report {first}"
    assert batch("mlp", *commands, "set $in0 = 0", f"report -o {second}").code == 0
    data = data_in(first)
    assert (data["standing"]["current"], data["standing"]["breakpoints"]) == (3, [3])
    assert data["survey"]["errors"] and data["survey"]["why"]["is_asked"]
    assert not data_in(second)["survey"]["errors"] and not data_in(second)["survey"]["why"]


def test_it_never_replaces_a_model(tmp_path):
    ours, other = save(layered(), tmp_path), save(layered(), tmp_path, "other.onnx")
    for path in (ours, other):
        assert graphdbg("report", ours, "--against", other, "-o", path).code == 2
        assert path.read_bytes() == layered().SerializeToString()
    with pytest.raises((GraphdbgError, OSError)):
        Session(ours).report(tmp_path)


def test_the_statistics_are_those_of_the_tensors(tmp_path):
    model, x = layered((2, 3)), np.arange(-3, 5, 0.25, dtype=np.float16).reshape(8, 4)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = 8
    session = Session(model, {"x": x})
    (result,) = session.page().node(9)["outputs"]
    expected = run_onnxruntime(model, {"x": x})["Add1"]
    mean = expected.mean(dtype=float)
    assert (result["min"], result["max"], result["mean"]) == (0, expected.max(), mean)
    assert result["histogram"]["counts"] == np.histogram(expected, 32)[0].tolist()
    session.report(tmp_path / "r.html")
    (shared,) = data_in(tmp_path / "r.html")["nodes"]["9"]["outputs"]
    assert (expected.max(), shared["max"], shared["mean"]) == (114, 110, round(mean))


def test_it_holds_no_weight_in_any_form(tmp_path):
    secret = np.full((4, 4), 0.7319, np.float32)
    secret[0, 0] = 5  # The largest magnitude is told.
    nodes = [
        helper.make_node("Transpose", ["w"], ["flipped"]),
        helper.make_node("Constant", [], ["held"], value=numpy_helper.from_array(secret)),
        helper.make_node("Constant", [], ["listed"], value_floats=secret[1]),
        helper.make_node("Constant", [], ["lone"], value_float=0.7319),
        helper.make_node("Sum", ["flipped", "held", "listed", "lone"], ["all"]),
        helper.make_node("MatMul", ["x", "all"], ["y"]),
    ]
    Session(model_of(nodes, {"w": secret})).report(tmp_path / "r.html")
    data = data_in(tmp_path / "r.html")
    assert "0.7319" not in str(data) and "0.7318" not in str(data)
    told = [t["name"] for node in data["nodes"].values() for t in node["outputs"] if "mean" in t]
    assert told == ["y"]


def test_a_mask_is_not_near_the_limit():
    mask = np.array([0, 0, 0, np.finfo(np.float32).min], np.float32)
    model = model_of([helper.make_node("Add", ["x", "mask"], ["y"])], {"mask": mask})
    (reading,) = Session(model, {"x": np.full((2, 4), -7.0)}).page().survey()["readings"]
    assert reading[3] == 7


@pytest.mark.parametrize("sample", samples())
def test_every_node_of_every_sample_has_one_box_that_overlaps_none(sample, tmp_path):
    session = Session(sample, fuse=True)
    session.report(tmp_path / "r.html")
    assert session.position.clock == 0
    outline = data_in(tmp_path / "r.html")["outline"]
    held = sorted(child for inside in outline["insides"].values() for child in inside["children"])
    count = session.info_graph().nodes
    assert held == [at for at in range(count + len(outline["sets"])) if at != count]
    for inside in outline["insides"].values():
        places = sorted(zip(inside["rows"], inside["xs"]))
        assert all(a[0] < b[0] or b[1] - a[1] >= 190 for a, b in itertools.pairwise(places))


def test_a_report_spells_no_markup_of_the_model(tmp_path):
    Session(marked_up()).report(tmp_path / "r.html")
    assert MARKUP not in (tmp_path / "r.html").read_text()
    assert data_in(tmp_path / "r.html")["outline"]["nodes"][2][0] == MARKUP


def test_a_converter_s_casts_go_into_the_modules_that_they_serve():
    model = layered((1, 1))
    model.graph.node[0].input[0] = "cast"
    model.graph.node.insert(0, helper.make_node("Cast", ["x"], ["cast"], to=10))
    outline = Session(model).page().outline
    (holder,) = (at for at, inside in outline["insides"].items() if 0 in inside["children"])
    assert outline["sets"][holder - len(outline["nodes"])][:2] == ["module", "layers.0.mlp"]


def test_the_other_model_may_be_the_module_that_was_exported(tmp_path):
    session = Session(model_of([helper.make_node("Tanh", ["x"], ["y"])], {}))
    assert not session.report(tmp_path / "r.html", torch.nn.Tanh()).has_finding
    assert session.report(tmp_path / "r.html", torch.nn.Sigmoid()).has_finding


def test_a_generation_is_reported_against_its_uncached_run(tmp_path):
    options = "--generate", 2, "--against", "uncached", "-o", tmp_path / "r.html"
    assert graphdbg("report", decoders.saved(tmp_path), *options).code == 0


def test_the_other_side_may_be_a_capture(tmp_path):
    step, file = FIXTURES / "capture_v2", tmp_path / "r.html"
    assert graphdbg("report", step, "--against", step, "-o", file).code == 1
    assert data_in(file)["survey"]["errors"]


def test_a_capture_s_command_runs_beside_its_folder(tmp_path, monkeypatch):
    graphdbg("report", FIXTURES / "capture_v2", "-o", tmp_path / "r.html")
    line = data_in(tmp_path / "r.html")["survey"]["findings"][0]["next"]
    monkeypatch.chdir(FIXTURES)
    opened = graphdbg(*shlex.split(line)[1:], "--batch")
    assert line.startswith("graphdbg capture_v2") and "→" in opened.out and not opened.err


def test_a_report_replaces_only_a_report(tmp_path):
    foreign, page = tmp_path / "index.html", tmp_path / "r.html"
    foreign.write_text(text := "<!doctype html><title>graphdbg</title>My notes on it")
    codes = [graphdbg("report", "mlp", "-o", file).code for file in (foreign, page, page)]
    assert codes == [2, 0, 0] and foreign.read_text() == text
