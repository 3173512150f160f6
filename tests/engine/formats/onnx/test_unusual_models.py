"""Valid models off the common path: old bodies, idle loops, maps, sparse strings, empty tensors."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphdbg.debugger import Session
from graphdbg.engine.errors import LoadError
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats.onnx import model_from_proto
from support.models import parse, run_onnxruntime
from support.running import floats, machine_for

BILLION = 10**9


def run(model, backend="numpy", **inputs):
    return machine_for(model_from_proto(model), inputs, backend).run()["y"]


def assert_as_onnxruntime(model, **inputs):
    expected = run_onnxruntime(model, inputs)["y"]
    np.testing.assert_array_equal(run(model, **inputs), expected, strict=True)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("opset", "x_type", "scale_type", "attribute"),
    [
        (21, "float16", "float16", ""),
        (23, "float16", "float16", ""),
        (25, "float16", "float16", ""),
        (23, "float32", "float16", ""),
        (23, "float16", "float32", ""),
        (23, "float16", "float16", "<precision = 1>"),
    ],
)
def test_quantize_divides_in_the_precision_of_its_opset(opset, x_type, scale_type, attribute):
    types = f"{x_type}[N] x, {scale_type} s, int8 z".replace("float32", "float")
    model = parse(f"g ({types}) => (y) {{ y = QuantizeLinear {attribute} (x, s, z) }}", opset)
    x = np.random.default_rng(0).standard_normal(2000).astype(x_type)
    assert_as_onnxruntime(model, x=x, s=np.array(0.03, scale_type), z=np.array(1, np.int8))


@pytest.mark.parametrize(
    "node",
    [
        """Loop (n, "", x) <body = b (int64 i, bool c, float[2] v, float[2] w) => (bool d, u)
            <float[2] w = {1, 2}> { u = Add(v, w) d = Identity(c) }>""",
        """Scan (rows) <num_scan_inputs = 1, body = b (float[2] v, float[2] w) => (float[2] u)
            <float[2] w = {1, 2}> { u = Add(v, w) }>""",
        """If (flag) <
            then_branch = t (float[2] w) => (float[2] u) <float[2] w = {1, 2}> { u = Add(x, w) },
            else_branch = e () => (float[2] u) { u = Neg(x) }>""",
    ],
    ids=["Loop", "Scan", "If"],
)
def test_an_old_body_lists_its_weights_among_its_inputs(node):
    inputs = "int64 n, bool flag, float[2] x, float[3, 2] rows"
    model = parse(f"g ({inputs}) => (y) {{ y = {node} }}", opset=9)
    model.ir_version = 3
    assert_as_onnxruntime(
        model, n=np.array(2), flag=np.array(True), x=floats(5, 6), rows=zeros(3, 2)
    )


def idle_loop(row, x_shape="3", count="n"):
    return parse(f"""g (int64 n, int64[{x_shape}] x) => (y) <int64 zero = {{0}}> {{
        y = Loop ({count}, "") <body = b (int64 i, bool c) => (bool d, {row}) {{
            d = Identity(c)
            row = Add(x, i)
        }}>
    }}""")


@pytest.mark.parametrize("count", ["n", "zero"])
@pytest.mark.parametrize("x_shape", ["3", "N"])
@pytest.mark.parametrize("row", ["row", "int64[] row", "int64[M] row", "int64[3] row"])
def test_a_loop_without_trips_gives_the_type_of_its_rows(row, x_shape, count):
    assert_as_onnxruntime(idle_loop(row, x_shape, count), n=np.array(0), x=np.arange(3))


def test_a_scan_of_nothing_gives_the_type_of_its_rows():
    model = parse("""g (float[N, 3] x) => (y) {
        y = Scan (x) <num_scan_inputs = 1, body = b (item) => (row) { row = Cast <to = 7> (item) }>
    }""")
    y = run(model, x=zeros(0, 3))
    assert (y.dtype, y.shape) == (np.int64, (0, 3))


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize(
    ("declared", "categories", "x", "message"),
    [
        (
            "string",
            'cats_strings = ["a", "b"]',
            np.array(["a", "c", "c"], object),
            "'c', in 2 of 3",
        ),
        ("int64", "cats_int64s = [1, 2]", np.array([1, 2, 7]), r"7, .* at \[2\]; .* knows 1, 2"),
        ("float", "cats_int64s = [1, 2]", floats(1.5, 3, 2), r"3.0, in 1 of 3 .* at \[1\]"),
    ],
)
def test_an_unknown_category_is_named(declared, categories, x, message, backend):
    node = f"ai.onnx.ml.OneHotEncoder <{categories}, zeros = 0> (x)"
    model = parse(f"g ({declared}[N] x) => (y) {{ y = {node} }}", ai_onnx_ml=1)
    with pytest.raises(NodeError, match=f"unknown category: {message}"):
        run(model, backend, x=x)
    assert_as_onnxruntime(model, x=x[:1])


def vectoriser(keys, values):
    words = 'string_vocabulary = ["a", "b"]' if keys == "string" else "int64_vocabulary = [1, 2]"
    node = f"ai.onnx.ml.DictVectorizer <{words}> (x)"
    return parse(f"g (map({keys}, {values}) x) => (y) {{ y = {node} }}", ai_onnx_ml=1)


@pytest.mark.parametrize(
    ("keys", "values", "x", "expected"),
    [
        ("string", "int64", {"b": 2**53 + 1, "c": 5}, np.array([[0, 2**53 + 1]])),
        ("string", "double", {"a": 0.1}, np.array([[0.1, 0]])),
        ("int64", "string", {2: "x"}, np.array([["", "x"]], object)),
        ("string", "float", {"a": 2}, np.float32([[2, 0]])),
        ("int64", "float", {}, zeros(1, 2)),
    ],
)
def test_a_map_becomes_a_vector_of_the_type_that_it_holds(keys, values, x, expected):
    np.testing.assert_array_equal(run(vectoriser(keys, values), x=x), expected, strict=True)


@pytest.mark.parametrize(("values", "one"), [("int64", 1), ("float", 1.0), ("string", "1")])
def test_a_generated_map_holds_the_declared_type(values, one):
    keys = "int64" if values == "string" else "string"
    generated = Session(vectoriser(keys, values)).evaluate("x")
    assert {type(value) for value in generated.values()} == {type(one)}


@pytest.mark.parametrize(
    ("x", "message"), [({"a": 1.5}, "holds int64, but has 1.5"), ({1: 1}, "has the key 1")]
)
def test_a_map_that_does_not_fit_its_type_is_refused(x, message):
    with pytest.raises(NodeError, match=message):
        run(vectoriser("string", "int64"), x=x)


def sparse_strings(index, size=3):
    values = numpy_helper.from_array(np.array(["a"], object), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([index])), [size])


def model_with_sparse(tensor, as_weight=True):
    model = parse("g () => (y) { y = Identity(w) }")
    if as_weight:
        model.graph.sparse_initializer.append(tensor)
    else:
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], ["w"], sparse_value=tensor)
        )
    return model


@pytest.mark.parametrize("as_weight", [True, False])
def test_the_gaps_of_sparse_strings_are_empty_strings(as_weight):
    assert run(model_with_sparse(sparse_strings(1), as_weight)).tolist() == ["", "a", ""]


@pytest.mark.parametrize(
    ("index", "size", "message"), [(-1, 3, "the index -1"), (0, 10**13, "of memory")]
)
def test_an_impossible_sparse_tensor_is_refused(index, size, message):
    with pytest.raises(LoadError, match=message):
        model_from_proto(model_with_sparse(sparse_strings(index, size)))


def test_trilu_blanks_strings_with_empty_ones():
    model = parse("g (string[2, 2] x) => (y) { y = Trilu(x) }")
    assert run(model, x=np.array([["a", "b"], ["c", "d"]], object)).tolist() == [
        ["a", "b"],
        ["", "d"],
    ]


def run_op(op, *operands):
    inputs = {f"x{at}": operand for at, operand in enumerate(operands)}
    names = ", ".join(inputs)
    return run(parse(f"g ({names}) => (y) {{ y = {op} ({names}) }}"), **inputs)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("SplitToSequence", [zeros(BILLION, 0)], "1,000,000,000 parts; the limit"),
        ("SplitToSequence", [zeros(BILLION, 0), np.array(2)], "500,000,000 parts; the limit"),
        (f"Split <num_outputs = {BILLION}>", [zeros(4)], "the node has 1 outputs"),
        ("RNN", [zeros(BILLION, 0, 1), zeros(1, 1, 1), zeros(1, 1, 1)], "time steps; the limit"),
    ],
)
def test_endless_work_is_refused(op, operands, message):
    with pytest.raises(NodeError, match=message):
        run_op(op, *operands)


@pytest.mark.parametrize(
    ("op", "operands", "shape"),
    [
        ("MaxPool <kernel_shape = [100000001]>", [zeros(0, 1, BILLION)], (0, 1, 900_000_000)),
        ("MatMul", [zeros(BILLION, 0, 2), zeros(BILLION, 2, 0)], (BILLION, 0, 0)),
        ("Unique <axis = 1>", [zeros(BILLION, 0)], (BILLION, 0)),
    ],
)
def test_a_long_axis_of_an_empty_tensor_costs_nothing(op, operands, shape):
    assert run_op(op, *operands).shape == shape
