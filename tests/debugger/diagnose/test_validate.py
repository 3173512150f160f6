"""`validate` is held to onnxruntime: what it blames is refused, and what it advises then loads."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution import custom
from graphdbg.engine.formats.onnx.runners import runtime
from support.graph_files import graph, node
from support.invalid_models import INVALID, RELU, STALE_CAST, in_branch
from support.load_agreement import disagreement, dtype_grid, node_cases, refusal
from support.models import parse, run_onnxruntime, save


def blamed(defects):
    return [defect.node for defect in defects]


@pytest.mark.parametrize("name", INVALID)
def test_the_fault_is_placed_and_the_advice_mends_it(name):
    case = INVALID[name]
    assert refusal(case.model())
    result = Session(case.model()).validate()
    assert (result.loads, result.has_finding, blamed(result.problems)) == (False, True, [case.node])
    assert case.advice in result.problems[0].message
    assert refusal(case.model(cured=True)) is None
    assert Session(case.model(cured=True)).validate().problems == ()


@pytest.mark.parametrize("name", ["future IR version", "future opset"])
def test_the_advised_version_is_the_highest_that_loads(name):
    model = INVALID[name].model()
    (problem,) = Session(model).validate().problems
    advised = int(re.search(r"set \w+ to (\d+)", problem.message)[1])
    for version in (advised, advised + 1):
        if "IR" in name:
            model.ir_version = version
        else:
            model.opset_import[0].version = version
        assert (refusal(model) is None) == (version == advised)


def test_all_problems_are_listed_at_once_in_graph_order():
    model = parse(
        """g (bool c, float[3] x, double[1,1,3] d) => (float[3] y, double[1,1,1] z, int32[3] n) {
            [pick] p = If (c) <
                then_branch = t () => (float[3] a) { [new] a = Gelu (x) },
                else_branch = e () => (float[3] b) { b = Neg (x) }>
            [leak] y = LeakyRelu <slope = 0.1> (p)
            [conv] z = Conv (d, d)
            n = Cast <to = 7> (y)
        }"""
    )
    model.ir_version = 99
    problems = Session(model).validate().problems
    assert blamed(problems) == [None, "new", "leak", "conv", "@3"]
    assert [caller.node for caller in problems[1].frames] == ["pick"]


def test_only_the_call_with_the_wrong_dtype_matters():
    text = """g (float[3] x, int32[3] n) => (float[3] y, int32[3] z) {
        y = local.F (x)
        z = local.F (n)
    } <domain: "local", opset_import: ["": 18]> F (a) => (b) { [root] b = Sqrt (a) }"""
    (problem,) = Session(parse(text, local=1)).validate().problems
    assert problem.node == "root" and "a is int32" in problem.message


def test_a_refusal_that_no_rule_knows_comes_in_onnxruntimes_words():
    model = parse(in_branch("a = Transpose <perm = [0, 0]> (x)"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(False), "c"))
    del model.graph.input[0]
    result = Session(model).validate()
    assert refusal(model) and result.problems[0].message.startswith("onnxruntime refuses it: ")
    assert result.problems[0].node is not None


def test_a_problem_has_its_module_and_source():
    model = INVALID["no kernel"].model()
    model.graph.node[0].name = "/stem/Conv"
    model.graph.node[0].doc_string = 'File "net.py", line 7, in forward'
    (problem,) = Session(model).validate().problems
    assert (problem.module, problem.source.file, problem.source.line) == ("stem", "net.py", 7)


def test_what_shapes_predicts_is_a_problem_though_the_model_loads():
    model = parse("g (float[n] x) => (float[?] y) <int64[1] s = {6}> { [fix] y = Reshape (x, s) }")
    assert Session(model).validate().problems == ()
    result = Session(model, dims={"n": 4}).validate()
    assert (result.loads, blamed(result.problems)) == (True, ["fix"])
    with pytest.raises(Exception, match="cannot be reshaped"):
        run_onnxruntime(model, {"x": np.ones(4, np.float32)})


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_not_needed(tmp_path, external):
    model = parse("g (float[1,128] x) => (float[1,?] y) { [mul] y = MatMul (x, w) }")
    for rows, problems in ((128, []), (100, ["mul"])):
        del model.graph.initializer[:]
        weight = onnx.numpy_helper.from_array(np.ones((rows, 64), np.float32), "w")
        model.graph.initializer.append(weight)
        onnx.save(model, file := tmp_path / f"{rows}.onnx", save_as_external_data=external)
        result = Session(file).validate()
        assert (result.loads, blamed(result.problems)) == (refusal(file) is None, problems)


def test_ops_that_only_onnxruntime_has_raise_no_alarm():
    text = "g (float[2,3] x, float[3] w) => (float[2,3] y) { y = LayerNormalization (x, w) }"
    session = Session(parse(text, opset=14))
    assert session.glance() == () and session.validate().problems == ()


WARNED = {
    "y is declared [4], but will be [3]": (RELU.replace("[3] y", "[4] y"), ("[4]", "[3]")),
    "c is declared float16, but Constant gives float32": (
        """g (float x) => (float y) <float16 c> {
            c = Constant <value = float {1}> () y = Add (x, c) }""",
        ("float16", "float"),
    ),
    "Dropout is in training mode": (
        """g (float[3] x) => (float[3] y) <float r = {0.5}, bool t = {1}> {
            y = Dropout (x, r, t) }""",
        ("t = {1}", "t = {0}"),
    ),
    "BatchNormalization is in training mode": (
        """g (float[2,1] x, float[1] s) => (float[2,1] y) {
            y, m, v = BatchNormalization <training_mode = 1> (x, s, s, s, s) }""",
        ("y, m, v = BatchNormalization <training_mode = 1>", "y = BatchNormalization"),
    ),
    "the quantisation scale s is 1e+36": (
        """g (float[3] x) => (float[3] y) <float s = {1e36}> {
            q = QuantizeLinear (x, s) y = DequantizeLinear (q, s) }""",
        ("1e36", "0.1"),
    ),
    "the output y depends on no input": (
        "g (float[1] x) => (float[1] y) <float[1] w = {2}> { y = Neg (w) }",
        ("Neg (w)", "Neg (x)"),
    ),
    "ignores the model's function com.microsoft.Gelu": (
        """g (float[3] x) => (float[3] y) { y = com.microsoft.Gelu (x) }
        <domain: "com.microsoft", opset_import: ["": 18]> Gelu (a) => (b) { b = Neg (a) }""",
        ("Gelu", "Flip"),
    ),
}


@pytest.mark.parametrize("words", WARNED)
def test_a_warning_is_no_finding_and_goes_with_its_cause(words):
    text, cure = WARNED[words]
    result = Session(model := parse(text, com_microsoft=1)).validate()
    (warning,) = result.warnings
    assert words in warning.message and not result.has_finding and refusal(model) is None
    assert Session(parse(text.replace(*cure), com_microsoft=1)).validate().warnings == ()


def test_onnxruntime_does_ignore_a_function_with_a_kernels_name():
    text, cure = WARNED["ignores the model's function com.microsoft.Gelu"]
    x = np.ones(3, np.float32)
    assert (run_onnxruntime(parse(text, com_microsoft=1), {"x": x})["y"] > 0).all()
    assert (run_onnxruntime(parse(text.replace(*cure), com_microsoft=1), {"x": x})["y"] == -1).all()


def test_a_node_that_the_provider_leaves_to_the_cpu_is_a_warning(monkeypatch):
    provider, kernels = "AzureExecutionProvider", runtime.kernels()
    relu = SimpleNamespace(provider=provider, version_range=(14, 99))
    monkeypatch.setattr(runtime, "kernels", lambda: kernels | {("", "Relu"): [relu]})
    model = parse("g (float[3] x) => (float[3] y) { r = Relu (x) [flip] y = Neg (r) }")
    result = Session(model).validate("azure")
    assert (result.problems, blamed(result.warnings)) == ((), ["flip"])


def test_it_agrees_with_onnxruntime_on_a_sample_of_the_node_cases_and_the_grid():
    models = [*list(node_cases().items())[::20], *list(dtype_grid())[::37]]
    assert len(models) > 200
    assert {name: found for name, model in models if (found := disagreement(model))} == {}


def test_a_graph_file_is_checked_for_shapes(tmp_path):
    document = graph(node("matmul", "x x", "y", name="square"))
    (file := tmp_path / "g.json").write_text(json.dumps(document))
    assert Session(file, {"x": np.ones((2, 2), np.float32)}).validate().problems == ()
    result = Session(file, {"x": np.ones((2, 3), np.float32)}).validate()
    assert (blamed(result.problems), result.runtime) == (["square"], None)


def test_a_program_has_no_problems_once_it_opens():
    result = Session("factorial").validate()
    assert (result.problems, result.has_finding, result.loads) == ((), False, None)


def test_a_program_needs_its_custom_ops(tmp_path, monkeypatch):
    monkeypatch.setattr(custom, "_FUNCTIONS", {})
    text = "version 1\nfunc main($x: float32[2]) {\n%0 = extension $x, name=Twice\nreturn %0\n}"
    (file := tmp_path / "p.gir").write_text(text)
    (problem,) = Session(file).validate().problems
    assert problem.index == 0 and "--ops" in problem.message
    custom.custom_op("Twice")(lambda x: 2 * x)
    session = Session(file)
    assert session.validate().problems == () and session.continue_().reason == "finished"


def test_without_onnxruntime_the_standard_is_checked(tmp_path):
    script = """
import sys
sys.modules["onnxruntime"] = None
from graphdbg.debugger import Session
for file in sys.argv[1:]:
    result = Session(file).validate()
    print([found.node for found in result.problems], len(result.warnings), result.loads)
print(result.note)
"""
    names = ["stale cast", "future IR version", "new op in a function", "no kernel", "private op"]
    files = [save(INVALID[name].model(), tmp_path, f"{name}.onnx") for name in names]
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True)
    *answers, note = done.stdout.splitlines()
    assert answers == [
        "['cast'] 0 None",
        "[None] 0 None",
        "['act'] 0 None",
        "[] 0 None",
        "[] 1 None",
    ]
    assert "onnxruntime is not installed" in note and "graphdbg[onnxruntime]" in note


@pytest.mark.parametrize("last", ["cast", "finish"])
def test_a_reproducer_keeps_the_declared_type_that_is_refused(tmp_path, last):
    result = Session(parse(STALE_CAST)).repro(tmp_path / "bug", "cast", last)
    assert result.reproduced and "Type Error" in refusal(tmp_path / "bug/model.onnx")
    assert blamed(Session(tmp_path / "bug/model.onnx").validate().problems) == ["cast"]


def test_a_failure_for_all_sizes_is_a_problem_but_not_one_for_the_generated_size():
    text = "g (float[n,3] x, float[n,{}] z) => (y) <int64[1] s = {{{}}}> {{ {} }}"
    always = "c = Concat <axis = 0> (x, x) [fit] y = Add (c, z)"
    assert blamed(Session(parse(text.format(5, 1, always))).validate().problems) == ["fit"]
    assert Session(parse(text.format(5, 21, "y = Reshape (x, s)"))).validate().problems == ()
