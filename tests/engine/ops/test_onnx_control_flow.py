"""If, Loop, Scan, SequenceMap and local functions give what onnxruntime gives."""

import numpy as np
import pytest

from graphdbg.engine import onnx_backend
from graphdbg.engine.execution.failures import NodeError
from support.models import parse, run_onnxruntime
from support.op_comparison import assert_same, revisions

X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4


def run(model, **inputs):
    return list(onnx_backend.prepare(model).run(inputs))


def assert_matches(model, **inputs):
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    assert_same(run(model, **inputs), list(run_onnxruntime(model, inputs).values()), 1e-6, 0)


@pytest.mark.parametrize("opset", revisions("If"))
@pytest.mark.parametrize("taken", [True, False])
def test_if_reads_outer_values(opset, taken):
    text = """g (bool c, float[2, 3] x) => (float[2, 3] y) {
        doubled = Add(x, x)
        y = If(c) <then_branch = t () => (float[2, 3] a) { a = Mul(doubled, x) },
                   else_branch = e () => (float[2, 3] b) { b = Neg(doubled) }>
    }"""
    assert_matches(parse(text, opset), c=taken, x=X)


LOOP = """g (int64 n, bool go, float[2, 3] x, float limit) => (float[2, 3] y, float[?, 2, 3] all) {{
    y, all = Loop({}, x) <body = b (int64 i, bool c, float[2, 3] v)
                                => (bool more, float[2, 3] next, float[2, 3] seen) {{
        next = Add(v, x)
        seen = Neg(v)
        peak = ReduceMax<keepdims = 0>(next)
        more = Less(peak, limit)
    }}>
}}"""


@pytest.mark.parametrize("opset", revisions("Loop"))
@pytest.mark.parametrize("controls", ["n, go", 'n, ""', '"", go'])
def test_loop_ends_by_count_or_condition(opset, controls):
    model = parse(LOOP.format(controls), opset)
    for count, go, limit in [
        (3, True, 99),
        (9, True, 4),
        (0, True, 9),
        (-1, True, 9),
        (3, False, 9),
    ]:
        assert_matches(model, n=count, go=go, x=X, limit=np.float32(limit))


def test_nested_bodies_capture_from_every_level():
    text = """g (int64 n, float[2, 3] x) => (float[2, 3] y) {
        y = Loop(n, "", x) <body = outer (int64 i, bool c, v) => (bool d, w) {
            d = Identity(c)
            w = Loop(i, "", v) <body = inner (int64 j, bool e, u) => (bool f, s) {
                f = Identity(e)
                first = Less(j, n)
                s = If(first) <then_branch = t () => (float[2, 3] a) { a = Sum(u, v, x) },
                               else_branch = o () => (float[2, 3] b) { b = Identity(x) }>
            }>
        }>
    }"""
    assert_matches(parse(text), n=4, x=X)


def test_loop_carries_a_sequence():
    text = """g (int64 n, float[2, 3] x) => (float[?, 3] y) {
        none = SequenceEmpty()
        rows = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[3]) s)
                                    => (bool d, seq(float[3]) t) {
            d = Identity(c)
            row = Gather(x, i)
            t = SequenceInsert(s, row)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
    }"""
    assert_matches(parse(text), n=2, x=X)


SCAN = """g (float[?] start, float[?, ?] a, float[?, ?] b) => (float[?] end, float[?, ?] all) {{
    end, all = Scan(start, a, b) <num_scan_inputs = 2, {}
            body = s (float[?] v, float[?] p, float[?] q) => (float[?] next, float[?] seen) {{
        product = Mul(v, p)
        next = Add(product, q)
        seen = Neg(next)
    }}>
}}"""


@pytest.mark.parametrize("opset", revisions("Scan"))
@pytest.mark.parametrize(
    ("attributes", "b"),
    [
        ("", X + 1),
        ("scan_input_directions = [1, 0],", X + 1),
        ("scan_input_axes = [0, 1], scan_output_axes = [1],", X.T + 1),
        ("scan_output_directions = [1], scan_output_axes = [-1],", X + 1),
    ],
)
def test_scan_axes_and_directions(opset, attributes, b):
    assert_matches(parse(SCAN.format(attributes), opset), start=X[1], a=X, b=b)


def test_scan_of_nothing_keeps_its_state():
    end, collected = run(parse(SCAN.format("")), start=X[1], a=X[:0], b=X[:0])
    assert end.tolist() == X[1].tolist()
    assert len(collected) == 0


def test_scan_inputs_of_unequal_length_fail():
    with pytest.raises(NodeError, match="differ in length: 2 and 1"):
        run(parse(SCAN.format("")), start=X[1], a=X, b=X[:1])


SEQUENCE_MAP = """g (float[?, 3] x, float[?, 3] z) => (seq(float[3]) y, seq(float[3]) w) {
    xs = SplitToSequence<keepdims = 0>(x)
    zs = SplitToSequence<keepdims = 0>(z)
    k = Constant<value_float = 3.0>()
    y, w = SequenceMap(xs, k, zs) <body = m (float[3] a, float f, float[3] b)
                                       => (float[3] p, float[3] q) {
        p = Mul(a, f)
        q = Sub(a, b)
    }>
}"""


@pytest.mark.parametrize("opset", revisions("SequenceMap"))
@pytest.mark.parametrize("length", [0, 2])
def test_sequence_map_takes_sequences_and_tensors(opset, length):
    assert_matches(parse(SEQUENCE_MAP, opset), x=X[:length], z=X[:length] ** 2)


def test_sequence_map_of_unequal_lengths_fails():
    with pytest.raises(NodeError, match="differ in length: 2 and 1"):
        run(parse(SEQUENCE_MAP), x=X, z=X[:1])


def test_functions_pass_attributes_on_and_have_defaults():
    text = """g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) {
        y = local.outer<slope = 0.5>(x)
        z = local.inner(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    outer <slope> (a) => (b) { b = local.inner<leak: float = @slope>(a) }
    <domain: "local", opset_import: ["": 18]>
    inner <leak: float = 0.25> (a) => (b) {
        yes = Constant<value = bool {1}>()
        b = If(yes) <then_branch = t () => (p) { p = LeakyRelu<alpha: float = @leak>(a) },
                     else_branch = e () => (q) { q = Identity(a) }>
    }"""
    assert_matches(parse(text, local=1), x=X - 1)


def test_an_empty_optional_takes_the_other_branch():
    text = """g (float[2, 3] x) => (float[2, 3] y) {
        nothing = Optional<type = float[2, 3]>()
        has = OptionalHasElement(nothing)
        y = If(has) <then_branch = t () => (float[2, 3] a) { a = OptionalGetElement(nothing) },
                     else_branch = e () => (float[2, 3] b) { b = Neg(x) }>
    }"""
    assert_matches(parse(text), x=X)
