"""Shape inference for graph files and programs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.native import NATIVE_OPS
from graphdbg.engine.formats.native.shapes.rules import NATIVE_RULES
from graphdbg.engine.formats.native.shapes.walk import NativeWalker
from graphdbg.engine.shapes import infer_shapes
from support.graph_files import body, constant, graph, load, node, start
from support.shape_checks import assert_agrees, holds

BINARY = "add sub mul div pow maximum minimum eq ne lt le gt ge"
UNARY = "neg abs exp log sqrt sin cos tanh sigmoid relu gelu silu dropout nop"
IMAGES, FILTERS = ["a", 2, "b + 2", "c + 1"], [4, 2, 3, 2]

# The ops, the shapes of their inputs (a tuple is of integers), the outputs' count, the attributes.
CASES = [
    (UNARY, [["a", "b"]], 1, {}),
    (BINARY, [["a", 1, "b"], (3, "c")], 1, {}),
    (BINARY, [("a", 2), ("b",)], 1, {}),
    ("softmax log_softmax", [["a", "b"]], 1, {"dim": 0}),
    ("sum mean max min", [["a", "b", "c"]], 1, {"dims": [0, -1], "keepdim": True}),
    ("sum max exp", [("a", "b")], 1, {}),
    ("matmul batch_matmul", [["a", 1, 2, "b"], [3, "c", 5]], 1, {}),
    ("matmul", [["a"], ["b", "a", "c"]], 1, {}),
    ("matmul linear", [["a", "b"], ["c"]], 1, {}),
    ("linear", [["a", 2, "b"], [3, "b"], ["c"]], 1, {}),
    ("reshape", [["a", "b", 3]], 1, {"shape": [2, -1]}),
    ("reshape", [["a", "b"]], 1, {"shape": [2, 2]}),
    ("transpose", [["a", "b", "c"]], 1, {"dims": [0, -1]}),
    ("transpose", [["a", "b", "c"]], 1, {"dims": [1, 2, 0]}),
    ("squeeze unsqueeze", [["a", 1, "b + 1"]], 1, {"dims": [1, -1]}),
    ("slice", [["a", "b", "c"]], 1, {"ranges": [[1, -1], [None, None, -2], [-3, 4, 2]]}),
    ("slice", [["a", "b", "c"]], 1, {"ranges": [[-4, 0, -1], [3, -4, -2]]}),
    ("concat", [["a", "b"], (2, "c"), ["a", "b"]], 1, {}),
    ("split", [["a", "b"]], 3, {"dim": 1}),
    ("split", [["a", "b"]], 2, {"size": 2}),
    ("split", [["a", "b"]], 2, {"sections": [1, 2]}),
    ("gather", [["a", "b"], ("c", 2)], 1, {}),
    ("scatter", [["a", "b"], ("c", 2), ["a", 3]], 1, {"dim": 1}),
    ("conv2d", [IMAGES, FILTERS, [4]], 1, {"stride": 2, "padding": [1, 0], "dilation": [2, 1]}),
    ("conv2d", [["a", "b", "c"], [4, 1, 3, 2]], 1, {"padding": "same", "groups": 2}),
    ("max_pool2d avg_pool2d", [IMAGES], 1, {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    ("max_pool2d", [IMAGES[1:]], 1, {"kernel_size": 2, "padding": 1, "ceil_mode": True}),
    ("batch_norm batch_norm2d", [IMAGES, ["a"], [2]], 1, {}),
    ("layer_norm", [["a", "b", "c"], [2, "c"]], 1, {}),
    ("cross_entropy", [["a", "b", "c"], ("a", 2), ["b"]], 1, {"reduction": "none"}),
    ("cross_entropy mse_loss bce_loss", [["a", "b"], ["a", "c"]], 1, {"reduction": "none"}),
    ("cross_entropy mse_loss bce_loss", [["a", "b"], ["a", "c"]], 1, {}),
    ("merge", [("a", 1), ["b"], [2, 1, 1]], 1, {"mode": "select"}),
    ("merge", [["a", "b"], ["a", "c"]], 1, {"mode": "stack", "axis": -1}),
    ("merge", [["a", "b"], ["a", "c"]], 1, {"mode": "concat", "axis": -1}),
]
ROWS = [(op, *rest) for ops, *rest in CASES for op in ops.split()]


def declared(name, shape):
    return {
        "name": name,
        "dtype": "int32" if isinstance(shape, tuple) else "float32",
        "shape": shape,
    }


def model_of(*nodes, outputs="y", **shapes):
    inputs = [declared(name, shape) for name, shape in shapes.items()]
    return load(graph(*nodes, outputs=outputs) | {"inputs": inputs})


def infer(*nodes, given=None, **shapes):
    return infer_shapes(model_of(*nodes, **shapes), given or {}, {})


def test_every_op_has_a_rule_and_every_rule_a_case():
    assert {*NATIVE_RULES, *NativeWalker.CONTROL} == set(NATIVE_OPS)
    assert set(NATIVE_RULES) <= {op for op, *_ in ROWS}


@pytest.mark.parametrize(("op", "shapes", "count", "attrs"), ROWS, ids=[row[0] for row in ROWS])
def test_inferred_shapes_are_those_of_a_run(op, shapes, count, attrs):
    inputs = {f"x{at}": shape for at, shape in enumerate(shapes)}
    outputs = " ".join(f"y{at}" for at in range(count))
    model = model_of(node(op, " ".join(inputs), outputs, attrs=attrs), outputs=outputs, **inputs)
    symbolic = infer_shapes(model, {}, {})
    assert not symbolic.problems
    succeeded = []

    @settings(max_examples=25)
    @given(st.fixed_dictionaries(dict.fromkeys("abc", st.sampled_from([2, 1, 3, 4, 7]))))
    def check(sizes):
        values = {
            name: np.zeros([eval(str(d), {}, sizes) for d in shape], declared(name, shape)["dtype"])
            for name, shape in inputs.items()
        }
        concrete = infer_shapes(model, values, {})
        allowed = all(holds(constraint, sizes) for constraint in symbolic.constraints)
        try:
            results = start(model, **values).run()
        except NodeError:
            assert concrete.problems and not allowed
            return
        assert allowed and not concrete.problems
        succeeded.append(sizes)
        for name, value in results.items():
            assert (concrete.shapes[name], symbolic.dtypes[name]) == (value.shape, value.dtype)
            assert None not in symbolic.shapes[name]
            assert_agrees(symbolic.shapes[name], value.shape, sizes)

    check()
    assert succeeded


@pytest.mark.parametrize(
    ("left", "right", "size", "constraints"),
    [
        ("n", 3, 3, ["n is 1 or 3"]),
        ("n", 1, "n", []),
        ("m", "n", "max(m, n)", ["broadcastable(m, n)"]),
        (None, "n", None, []),
        (None, 3, 3, []),
    ],
)
def test_broadcasting(left, right, size, constraints):
    report = infer(node("add", "a b", "y", "both"), a=[left], b=[right])
    assert report.shapes["y"] == (size,)
    assert [(c.text, c.node) for c in report.constraints] == [(t, "both") for t in constraints]


def test_dims_are_substituted_and_the_rest_listed():
    model = model_of(node("matmul", "a b", "y"), a=["m", "k"], b=[4, "a.shape[0] + n"])
    report = infer_shapes(model, {}, {"m": 2})
    assert report.shapes["y"] == (2, "n + 2")
    assert report.unbound == ("k", "n")
    assert [each.text for each in report.constraints] == ["k == 4"]


def test_a_declaration_that_contradicts_inference_is_one_problem():
    first = node("relu", "x", name="act") | {"outputs": [declared("h", ["n", 3])]}
    report = infer(first, node("neg", "h", "y"), x=["n", 2])
    (problem,) = report.problems
    assert problem.node == "act" and "[n, 3], not [n, 2]" in problem.message
    assert report.shapes["y"] == ("n", 2)


GROW = node("concat", "v v", "next")
MISFIT = node("matmul", "x x", "y", "misfit")


def exit_by(op, inputs, condition=None):
    return node(op, inputs, attrs={"condition": condition})


def holding(op, *nodes, gives="next", **attrs):
    return node(op, "x", "y", attrs=attrs, body=body(*nodes, inputs="v", outputs=gives))


def branch(then, otherwise):
    return node("if", "flag", "y", then=body(then), **{"else": body(otherwise)})


@pytest.mark.parametrize(
    ("control", "shape"),
    [
        (holding("for", node("neg", "v", "next"), end=3), (3, 2)),
        (holding("for", GROW, end=3), (None, 2)),
        (holding("for", node("sum", "v", "next"), end=0), (3, 2)),
        (holding("for", GROW, exit_by("continue", "next", "flag"), gives="v", end=2), (None, 2)),
        (holding("while", GROW, exit_by("break", "next")), (6, 2)),
        (holding("block", GROW, exit_by("break", "next", "flag"), gives="v", kind="loop"), (6, 2)),
        (holding("block", GROW, exit_by("return", "v", "flag"), kind="function"), (None, 2)),
        (holding("block", GROW, kind="conditional", condition="flag"), (6, 2)),
        (holding("fused", GROW), (6, 2)),
        (branch(node("neg", "x", "y"), node("concat", "x x", "y")), (None, 2)),
        (branch(node("neg", "x", "y"), node("sum", "x", "y")), None),
    ],
)
def test_shapes_through_control_flow(control, shape):
    model = model_of(control, x=[3, 2], flag=[])
    report = infer_shapes(model, {}, {})
    assert (report.shapes["y"], report.problems) == (shape, ())
    assert_agrees(shape, start(model, x=np.ones((3, 2)), flag=1.0).run()["y"].shape, {})


def test_a_return_from_the_graph_counts_for_its_outputs():
    nodes = exit_by("return", "x", "flag"), node("concat", "x x", "y")
    assert infer(*nodes, x=[3, 2], flag=[]).shapes["y"] == (None, 2)


def test_phi_skips_what_is_none():
    nodes = constant("no", None), node("merge", "no x", "y", attrs={"mode": "phi"})
    assert infer(*nodes, x=["n"]).shapes["y"] == ("n",)


@pytest.mark.parametrize(("flag", "faulty"), [(None, []), (0, []), (1, ["misfit"])])
def test_a_fault_in_a_branch_counts_once_it_is_taken(flag, faulty):
    given = {} if flag is None else {"flag": np.int32(flag)[...]}
    report = infer(branch(MISFIT, node("neg", "x", "y")), given=given, x=[3, 2], flag=())
    assert [problem.node for problem in report.problems] == faulty


def test_a_fault_in_a_loop_is_reported_once():
    loop = holding("for", GROW, MISFIT, end=2) | {"name": "repeat"}
    (problem,) = infer(loop, x=[3, 2]).problems
    assert problem.node == "misfit" and "inside repeat" in problem.message


def test_deeply_nested_loops_end(monkeypatch):
    monkeypatch.setattr("graphdbg.engine.shapes.walk._SPARE_VISITS", 1000)
    inner = GROW
    for _ in range(40):
        reset = node("neg", "x", "fresh")
        looped = body(reset, inner | {"inputs": ["fresh"]}, node("concat", "v v", "grown"))
        inner = node("for", "x", "next", attrs={"end": 2})
        inner["body"] = looped | {"inputs": ["v"], "outputs": ["grown"]}
    report = infer(inner, node("neg", "x", "y"), x=[3, 2])
    assert (report.shapes["y"], report.problems) == ((3, 2), ())


def test_a_program_has_its_declared_shapes(tmp_path):
    path = tmp_path / "double.gir"
    path.write_text("""version 1
        func main($x: float32[n, m]) -> (y: float32[n, m]) {
          %0 = add $x, $x : float32[n, m]
          return %0
        }""")
    report = infer_shapes(load_model(path), {}, {"n": 5})
    assert (report.shapes["%0"], report.dtypes["%0"]) == ((5, "m"), np.float32)
    assert report.unbound == ("m",)
