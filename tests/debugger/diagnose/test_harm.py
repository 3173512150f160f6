"""Whether an absorbed NaN or Inf matters, and `widen` as its cure. onnxruntime gives the truth."""

import json

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.diagnose.scan.grouping import module_pattern
from support.command_line import graphdbg
from support.models import parse, relative_l2, run_onnxruntime, save


def norm(name, x, y):
    return f"""
        ["/{name}/square"] {y}2 = Mul({x}, {x})
        ["/{name}/mean"] {y}m = ReduceMean({y}2)
        ["/{name}/root"] {y}r = Sqrt({y}m)
        ["/{name}/divide"] {y} = Div({x}, {y}r)
    """


def model(nodes, dtype="float"):
    """Computes in `dtype`, between an input and an output of float32."""
    to = {"float": 1, "float16": 10, "bfloat16": 16}[dtype]
    return parse(
        f"""g (float[4] given) => (float[4] out) {{
            x = Cast<to={to}>(given)
            hundreds = Constant<value_float=400.0>()
            big = CastLike(hundreds, x)
            {nodes}
            out = Cast<to=1>(y)
        }}"""
    )


X = {"given": np.float32([300, -2, 0, 1])}
TWO_NORMS = f"{norm('a.layer_norm', 'x', 'h')} s = Add(h, big) {norm('final_layer_norm', 's', 'y')}"


def harm_by_node(nodes, dtype="float"):
    findings = Session(model(nodes, dtype), X).scan().findings
    return {finding.node: finding.harmful for finding in findings}


def test_an_overflow_is_harmful_even_if_a_later_one_ruins_the_output_anyway():
    scan = Session(model(TWO_NORMS, "float16"), X).scan(fail_on="harm")
    (group,) = scan.groups
    assert (group.count, group.op, group.module, group.harmful) == (2, "Mul", "*layer_norm", True)
    assert [finding.module for finding in scan.findings] == ["a.layer_norm", "final_layer_norm"]
    assert scan.has_finding


def test_of_two_like_findings_only_the_one_that_matters_is_harmful():
    nodes = f"{norm('dead', 'x', 'd')} z = Sub(d, d) {norm('live', 'x', 'h')} y = Add(h, z)"
    assert harm_by_node(nodes, "float16") == {"/dead/square": False, "/live/square": True}


@pytest.mark.parametrize(
    ("nodes", "dtype", "harmful"),
    [
        ("[at] p = Mul(x, big) y = Tanh(p)", "float16", False),
        ("[at] p = Mul(x, big) y = Div(x, p2) p2 = Add(p, big)", "float16", True),
        ("[at] p = Exp(x) y = Min(p, big)", "float", False),
        ("a = Abs(x) [at] l = Log(a) k = Greater(x, big) y = Where(k, l, x)", "float", False),
        ("[at] r = Sqrt(x) k = Greater(x, big) y = Where(k, r, x)", "float", False),
        ("[at] r = Sqrt(x) k = Greater(r, big) y = Where(k, big, x)", "float", True),
        ("[at] r = Sqrt(x) k = IsNaN(r) y = Where(k, x, r)", "float", False),
        ("[at] y = Sqrt(x)", "float", True),
    ],
)
def test_harm_is_whether_the_outputs_depend_on_it(nodes, dtype, harmful):
    assert harm_by_node(nodes, dtype)["at"] is harmful


def test_an_overflow_in_a_late_iteration_is_harmful():
    nodes = """
        trips = Constant<value = int64 {3}>()
        y = Loop(trips, "", x) <body = body (int64 i, bool c, a) => (bool d, b) {
            d = Identity(c)
            n = CastLike(i, a)
            m = Mul(x, n)
            [at] p = Mul(m, m)
            q = Add(p, big)
            r = Div(m, q)
            t = Mul(r, big)
            b = Add(a, t)
        }>"""
    assert harm_by_node(nodes, "float16") == {"at": True}


def test_fail_on_harm_passes_what_the_default_fails(tmp_path):
    path = save(model("[at] p = Mul(x, big) y = Tanh(p)", "float16"), tmp_path)
    arguments = "scan", str(path), "-i", "given=[300,1,2,3]"
    assert graphdbg(*arguments).code == 1
    passed = graphdbg(*arguments, "--fail-on", "harm", "--json")
    assert passed.code == 0
    assert json.loads(passed.out)["groups"][0]["nodes"] == ["at"]


@pytest.mark.parametrize(
    ("modules", "pattern"),
    [
        (["a.0.norm", "a.0.norm"], "a.0.norm"),
        (["a.0.layer_norm", "final_layer_norm"], "*layer_norm"),
        (["model.0.layernorm", "model.norm"], "*norm"),
        (["block.0.q", "block.1.k"], "block.*"),
        (["a", ""], ""),
    ],
)
def test_a_group_is_named_for_what_its_modules_share(modules, pattern):
    assert module_pattern(modules) == pattern


def test_why_follows_a_zero_to_the_overflow_and_leaves_other_zeros_alone():
    session = Session(model(norm("n", "x", "y"), "float16"), X)
    session.continue_()
    assert session.why("out[1]").chain[-1].node == "/n/square"
    healthy = Session(model(norm("n", "x", "y")), X)
    healthy.continue_()
    assert healthy.why("out[2]").chain[-1].node == "/n/divide"


@pytest.mark.parametrize(
    "options", [{}, {"fuse": True}, {"history": 0}, {"backend": "onnxruntime"}]
)
def test_widening_the_group_that_scan_blames_mends_the_output(options):
    expected = run_onnxruntime(model(TWO_NORMS), X)["out"]
    session = Session(model(TWO_NORMS, "float16"), X, **options)
    session.continue_()
    assert not session.evaluate("out").any()
    edit = session.widen(f"* in {session.scan().groups[0].module}")
    assert (edit.widened, session.stop.reason) == (8, "finished")
    assert relative_l2(session.evaluate("out"), expected) < 1e-3
    assert [session.evaluate(name).dtype for name in ("h2", "h")] == [np.float32, np.float16]
    assert not session.scan().findings
    assert not session.diff("out").equal
    session.undo()
    assert not session.evaluate("out").any()


def test_a_narrow_reader_of_a_wide_value_rounds_it_in_plain_sight():
    nodes = "[up] p = Mul(x, big) [down] d = Div(p, big) [narrow] n = Tanh(p) y = Add(d, n)"
    session = Session(model(nodes, "float16"), X)
    session.widen("up")
    assert [finding.node for finding in session.scan().findings] == ["up"]
    session.widen("down")
    session.until("narrow")
    assert session.disasm().instructions[0].primitive == "convert"
    session.continue_()
    assert session.evaluate("out").tolist() == [301, -3, 0, 2]


def test_a_widened_cast_and_a_widened_branch_do_not_round():
    nodes = """
        k = Constant<value = bool {1}>()
        [branch] y = If(k) <
            then_branch = t () => (a) { p = Mul(x, big) a = Div(p, big) },
            else_branch = e () => (b) { b = Neg(x) }>"""
    session = Session(model(nodes, "float16"), {"given": np.float32([300, 1e5, 0, 1])})
    session.widen("branch")
    session.continue_()
    assert session.evaluate("out").tolist() == [300, np.inf, 0, 1]
    session.widen("*")
    assert session.evaluate("out").tolist() == [300, 1e5, 0, 1]


def test_a_widened_quantiser_passes_its_value_on():
    nodes = "[q] c = QuantizeLinear(x, big) [dq] y = DequantizeLinear(c, big)"
    session = Session(model(nodes), X)
    session.continue_()
    assert session.evaluate("out").tolist() == [400, 0, 0, 0]
    assert session.widen("dq").widened == 2
    assert session.evaluate("out").tolist() == X["given"].tolist()


def test_a_program_cannot_be_widened():
    with pytest.raises(GraphdbgError, match="a program states"):
        Session("factorial").widen("*")
