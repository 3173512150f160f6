"""Shape inference for ONNX graphs."""

import numpy as np
import onnx
import pytest
from onnx import helper

from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.inputs import bind_inputs
from graphdbg.engine.shapes import infer_shapes
from support import core_op_cases, layout_op_cases, network_op_cases
from support.models import minilm_inputs, minilm_path, parse, run_onnxruntime
from support.op_comparison import Draw
from support.shape_checks import assert_agrees, holds, infer_text, substituted

ROWS = [
    row
    for cases in (core_op_cases, layout_op_cases, network_op_cases)
    for row in cases.TABLE.rows()
    if not row.on_reference
]


def name_some_axes(proto, feeds, draw):
    """Gives symbols to about half the axes of the float inputs. Returns their sizes."""
    sizes = {}
    for declared in proto.graph.input:
        value = feeds[declared.name]
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size:
            for dim in declared.type.tensor_type.shape.dim:
                if draw.choice(True, False):
                    name = f"s{len(sizes)}"
                    sizes[name], dim.dim_param = dim.dim_value, name
    return sizes


@pytest.mark.parametrize("op", sorted({row.op for row in ROWS}))
def test_no_wrong_size_and_no_false_problem(op):
    for row in (row for row in ROWS if row.op == op):
        draw = Draw(op, row.opset)
        for call in (row.generate(draw) for _ in range(3)):
            proto = call.model(op, row.opset)
            sizes = name_some_axes(proto, call.feeds, draw)
            integers = {k: v for k, v in call.feeds.items() if getattr(v, "dtype", "") == "int64"}
            report = infer_shapes(model_from_proto(proto), integers, {})
            assert not report.problems, call
            assert all(holds(constraint, sizes) for constraint in report.constraints), call
            for at, real in enumerate(call.formula or call.onnxruntime(op, row.opset)):
                if isinstance(real, np.ndarray):
                    assert_agrees(report.shapes[f"y{at}"], real.shape, sizes)


@pytest.fixture(scope="module")
def minilm():
    return load_model(minilm_path())


def test_minilm_has_every_shape_that_onnxruntime_gives(minilm):
    proto = onnx.load(minilm_path())
    names = [name for node in proto.graph.node for name in node.output]
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    report = infer_shapes(minilm, {}, {})
    for name, real in run_onnxruntime(proto, minilm_inputs(2, 9)).items():
        shape = substituted(report.shapes[name], {"batch_size": 2, "sequence_length": 9})
        assert (shape, report.dtypes[name]) == (real.shape, real.dtype), name

    softmax = [node for node in minilm.nodes if node.op == "Softmax"][-1]
    attention = ("batch_size", 12, "sequence_length", "sequence_length")
    assert report.shapes[softmax.outputs[0]] == attention
    assert [each.text for each in report.constraints] == ["sequence_length <= 512"]
    assert (report.unbound, report.problems) == (("batch_size", "sequence_length"), ())


def test_minilm_fails_at_one_node_past_its_position_table(minilm):
    (problem,) = infer_shapes(minilm, minilm_inputs(1, 600), {}).problems
    assert problem.node == "/embeddings/Add_1"
    assert "sequence_length <= 512: sequence_length = 600" in problem.message


def graph_of(nodes):
    return f"""g (float[n, m, 6] x) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] last = {{-1}},
         int64 i0 = {{0}}, int64 i1 = {{1}}, int64 i2 = {{2}}, bool yes = {{1}}> {{
        s = Shape(x)
        rows = Gather(s, i0)
        {nodes}
    }}"""


LOOP = """last_v, y = Loop(rows, yes, x) <body = b (int64 i, bool go, v) => (bool on, w, row) {{
    on = {} w = Concat<axis = 0>(v, v) row = Relu(x) }}>"""


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        (
            "h = Unsqueeze(rows, zero) t = Concat<axis=0>(h, two, last) y = Reshape(x, t)",
            ("n", 2, "3 * m"),
        ),
        ("t = Concat<axis=0>(zero, last) y = Reshape(x, t)", ("n", "6 * m")),
        ("k = Size(x) y = Range(i0, k, i2)", ("3 * m * n",)),
        ("h = Slice(s, zero, two) t = ReduceProd(h) y = ConstantOfShape(t)", ("m * n",)),
        ("h = Slice(s, one, two) t = Div(h, two) y = Slice(x, zero, t, one)", ("n", "m // 2", 6)),
        ("h = Cast<to=6>(s) t = Cast<to=7>(h) y = Tile(x, t)", ("n * n", "m * m", 36)),
        (
            "h = Concat<axis=0>(s, last) e = Equal(h, last) t = Where(e, one, h) y = Expand(i0, t)",
            ("n", "m", 6, 1),
        ),
        (
            "t = Concat<axis=0>(one, zero) h = Concat<axis=0>(t, one, s) y = Pad(x, h)",
            ("2 * n + 1", "2 * m", 13),
        ),
        ("k=Gather(s, two) f=Cast<to=1>(k) r=Sqrt(f) t=Cast<to=7>(r) y=ConstantOfShape(t)", (2,)),
        ("h, y = Split<axis=1, num_outputs=2>(x)", ("n", "m - (m + 1) // 2", 6)),
        (LOOP.format("Identity(go)"), ("n", "n", "m", 6)),
        (LOOP.format("Less(i, i1)"), (None, "n", "m", 6)),
        (
            "y = Scan<num_scan_inputs=1, scan_output_axes=[1], body=b (r) => (o) {o=Neg(r)}>(x)",
            ("m", "n", 6),
        ),
        (
            """c = Less(rows, i0) y = If(c) <then_branch = t () => (a) {a = Flatten(x)},
                else_branch = e () => (b) {b = Transpose(x)}>""",
            (6, "m", "n"),
        ),
    ],
)
def test_sizes_flow_through_values(nodes, shape):
    report = infer_text(graph_of(nodes))
    assert (report.shapes["y"], report.problems) == (shape, ())
    real = run_onnxruntime(parse(graph_of(nodes)), {"x": np.zeros((3, 5, 6), np.float32)})
    assert_agrees(shape, real["y"].shape, {"n": 3, "m": 5})


@pytest.mark.parametrize(
    ("nodes", "numbers"),
    [
        ("h = Add(x, t)", "axis 0 is 3 in one and 6 in the other"),
        ("h = MatMul(x, t)", "6 and 5"),
        ("h = Concat<axis=0>(x, t)", "[3, 5, 6] and [6, 5, 3]"),
        (
            "k = Concat<axis=0>(two, two, last) h = Reshape(x, k)",
            "90 elements, not a multiple of 4",
        ),
        ("h = Squeeze(x, one)", "axis 1 of size 5"),
        ("h = Gather(s, rows)", "index 3"),
        ("k = Concat<axis=0>(two, two) h, r = Split(x, k)", "add up to 4, but the axis has 3"),
        ("h = Conv<group=2>(x, t)", "5 channels, but the weight takes 10"),
        ("h = MaxPool<kernel_shape=[9]>(x)", "window of 9 does not fit in 6"),
        ("h = Softmax<axis=3>(x)", "axis 3 is out of range for rank 3"),
        ('h = Einsum<equation="abc,cab->a">(x, t)', "3 in one and 5 in the other"),
    ],
)
def test_a_fault_is_one_problem_at_its_node(nodes, numbers):
    text = graph_of(f"t = Transpose(x) {nodes} more = Add(h, t) y = MatMul(more, h)")
    (problem,) = infer_text(text, n=3, m=5).problems
    assert "h" in parse(text).graph.node[problem.index].output
    assert numbers in problem.message


def test_a_backward_slice_starts_no_earlier_than_the_first_element():
    text = graph_of("k = Neg(two) e = Constant<value_ints=[-99]>() y = Slice(x, k, e, zero, last)")
    real = run_onnxruntime(parse(text), {"x": np.zeros((1, 5, 6), np.float32)})["y"]
    assert substituted(infer_text(text).shapes["y"], {"n": 1, "m": 5}) == real.shape == (1, 5, 6)


def test_a_data_dependent_size_has_an_upper_bound():
    report = infer_text(graph_of("k = NonZero(x) y = Concat<axis=1>(k, k) z = Reshape(y, last)"))
    assert (report.shapes["y"], report.upper_bounds["y"]) == ((3, None), (3, "12 * m * n"))
    assert report.upper_bounds["z"] == ("36 * m * n",)
    assert "x" not in report.upper_bounds


def test_a_function_is_inferred_at_each_call():
    text = """
        g (float[2, 3] a, float[5, width] b, float[3, 4] w) => (p, y) {
            p = local.dense(a, w)
            [second] y = local.dense(b, w)
        }
        <domain: "local", opset_import: ["": 18]>
        dense (a, weight) => (out) { [product] out = MatMul(a, weight) }"""
    report = infer_text(text)
    assert [report.shapes[name] for name in ("p", "y", "out")] == [(2, 4), (5, 4), (None, 4)]
    assert report.shapes["a"] == (2, 3)
    (problem,) = infer_text(text, width=7).problems
    assert problem.node == "product"
    assert "7 and 3" in problem.message and "inside second" in problem.message


@pytest.mark.parametrize(
    ("otherwise", "inputs", "count"),
    [
        ("Neg(x)", {}, 0),
        ("Neg(x)", {"c": False}, 0),
        ("Neg(x)", {"c": True}, 1),
        ("Gemm(x, x)", {}, 2),
    ],
)
def test_a_fault_in_a_branch_is_a_problem_only_when_certain(otherwise, inputs, count):
    text = f"""g (bool c, float[2, 3] x) => (y) {{
        y = If(c) <then_branch = t () => (a) {{a = MatMul(x, x)}},
                   else_branch = e () => (b) {{b = {otherwise}}}>
    }}"""
    assert len(infer_text(text, {k: np.array(v) for k, v in inputs.items()}).problems) == count


def test_declarations_fill_gaps_but_prove_no_fault():
    text = """g (float[n, 4] x) => (y) <float[17, 4] h> {
        h = custom.Op(x) r = Relu(h) y = Add(r, x) }"""
    report = infer_text(text, n=23)
    assert (report.shapes["r"], report.problems) == ((17, 4), ())


def test_stale_declarations_are_ignored():
    text = "g (float[n, 4] x) => (float[17, 4] y) <float[17, 4] h> { h = Relu(x) y = custom.Op(h) }"
    report = infer_text(text)
    assert (report.shapes["h"], report.shapes["y"], report.problems) == (("n", 4), None, ())


def test_a_symbol_may_be_any_text():
    text = (
        'g (float["past + 1", "?"] a, float["exit()", "?"] b) => (y) { y = Concat<axis=0>(a, b) }'
    )
    report = infer_text(text)
    assert report.shapes["a"] == ("past + 1", None)
    assert report.shapes["y"] == ("`exit()` + `past + 1`", None)


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Concat<axis="first">(x, x)',
        "y = MaxPool<kernel_shape=[2], strides=[0]>(x)",
        "y = Reshape(x)",
        "y = Loop(rows)",
        'y = Scan<num_scan_inputs=1, body=b (v, r) => (v) {}>("", x)',
        "y = Nonesuch(x)",
    ],
)
def test_an_odd_node_has_an_unknown_shape(nodes):
    report = infer_text(graph_of(nodes), n=2, m=2)
    assert (report.shapes["y"], report.problems) == (None, ())


@pytest.mark.parametrize("op", ["Concat", "Mul", "Add"])
def test_sizes_that_grow_without_end_become_unknown(op):
    proto = parse("g (float[n, 3] x) => (y) { v0 = Shape(x) y = ConstantOfShape(v200) }")
    attrs = {"axis": 0} if op == "Concat" else {}
    steps = [helper.make_node(op, [f"v{i}"] * 2, [f"v{i + 1}"], **attrs) for i in range(200)]
    proto.graph.node.extend(steps)
    assert infer_shapes(model_from_proto(proto), {}, {}).shapes["y"] in (None, (None, None))


def test_an_expression_has_a_size_once_its_symbols_have():
    model = model_from_proto(parse('g (float["past + 1", n] a) => (y) { y = Neg(a) }'))
    decided = bind_inputs(model, dims={"past": 3}).decided
    assert infer_shapes(model, {}, decided).shapes["y"] == (4, "n")
