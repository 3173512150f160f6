"""`compare` blames the node of our model that has the fault."""

import numpy as np
import pytest

from support.model_pairs import TIGHT, compare_texts, compare_variants, row_of

X = {"x": np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)}

AROUND = """
g (float[3,3] x) => (float[?,?] y)
<float[3] gain = {1, 2, 3}, float[3,3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}, float half = {0.5},
 float one = {1}, float two = {2}, float root2 = {1.4142135}, float big = {1000}> {
    [before] a = Tanh(x)
    ???
    [after] c = Sin(b)
    [last] y = Add(c, half)
}"""

FAULTS = {
    "epsilon": (
        "[fault] b = LayerNormalization<epsilon=1e-3>(a, gain)",
        "b = LayerNormalization<epsilon=1e-6>(a, gain)",
    ),
    "axis": ("[fault] b = Softmax<axis=0>(a)", "b = Softmax<axis=1>(a)"),
    "transposed": ("[fault] b = Gemm<transB=1>(a, w)", "b = Gemm(a, w)"),
    "rounding": ("[fault] b = Floor(a)", "b = Round(a)"),
    "approximate gelu": ('[fault] b = Gelu<approximate="tanh">(a)', "b = Gelu(a)"),
    "shape": ("[fault] b = ReduceMax(a)", "b = Identity(a)"),
    "nan": ("[fault] b = Sqrt(a)", "t = Abs(a) b = Sqrt(t)"),
    "lossy cast": (
        "[fault] h = Cast<to=16>(a) b = Cast<to=1>(h)",
        "h = Cast<to=1>(a) b = Cast<to=1>(h)",
    ),
    "wrapping cast": (
        "m = Mul(a, big) i = Cast<to=6>(m) [fault] h = Cast<to=3>(i) b = Cast<to=1>(h)",
        "m = Mul(a, big) i = Cast<to=6>(m) h = Cast<to=5>(i) b = Cast<to=1>(h)",
    ),
    "one node against five": (
        '[fault] b = Gelu<approximate="tanh">(a)',
        "d = Div(a, root2) e = Erf(d) f = Add(e, one) m = Mul(a, f) b = Mul(m, half)",
    ),
    "five nodes against one": (
        "d = Div(a, root2) e = Erf(d) f = Add(e, one) m = Mul(a, f) [fault] b = Mul(m, two)",
        "b = Gelu(a)",
    ),
    "after a region that is only written differently": (
        "s = Sigmoid(a) m = Mul(a, s) [fault] b = Elu<alpha=2.0>(m)",
        "n = Neg(a) e = Exp(n) d = Add(e, one) m = Div(a, d) b = Elu(m)",
    ),
    "absorbed": (
        "[fault] m = Mul(a, two) b = Sign(m)",
        "m = Mul(a, one) b = Sign(m)",
    ),
    "amid other names": (
        "e = Exp(a) [fault] s = ReduceSum(e) d = Div(e, s) b = Mul(d, gain)",
        "e2 = Exp(a) s2 = ReduceMax(e2) d2 = Div(e2, s2) b = Mul(d2, gain)",
    ),
    "after swapped operands with other names": (
        "p = Exp(a) q = Cos(a) s = Add(p, q) [fault] m = Mul(s, two) b = Neg(m)",
        "p2 = Exp(a) q2 = Cos(a) s2 = Add(q2, p2) m2 = Mul(s2, half) b = Neg(m2)",
    ),
    "after a factor that has moved": (
        "h = Mul(a, half) m = Mul(h, two) [fault] e = Exp(m) b = Neg(e)",
        "h2 = Mul(a, two) m2 = Mul(h2, half) e2 = Cos(m2) b = Neg(e2)",
    ),
    "inserted": ("[fault] r = Relu(a) b = MatMul(r, w)", "b = MatMul(a, w)"),
    "inserted round trip": (
        "[fault] h = Cast<to=6>(a) f = Cast<to=1>(h) b = MatMul(f, w)",
        "b = MatMul(a, w)",
    ),
    "in another order": (
        "p = Exp(a) [fault] q = Cos(a) b = Add(p, q)",
        "b = Add(p, q) q = Cosh(a) p = Exp(a)",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_faulty_node_is_first_and_creates_the_most(tmp_path, fault):
    result = compare_variants(tmp_path, AROUND, *FAULTS[fault], X, sort="created", **TIGHT)
    assert (result.first.node, result.first.frames) == ("fault", ())
    assert result.rows[0].node == "fault" or result.rows[1].node == "fault"
    assert row_of(result, "a").total == row_of(result, "c").created == 0
    assert result.has_finding


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"lossy cast"}))
def test_the_default_tolerance_finds_it_too(tmp_path, fault):
    assert compare_variants(tmp_path, AROUND, *FAULTS[fault], X).first.node == "fault"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_model_agrees_with_itself(tmp_path, fault):
    wrong, _ = FAULTS[fault]
    result = compare_variants(tmp_path, AROUND, wrong, wrong, X, rtol=0, atol=0)
    assert not result.has_finding
    assert {(row.total, row.created) for row in result.rows} == {(0, 0)}


@pytest.mark.parametrize(
    "weight",
    ["<float[3] w = {1, 2, ???}> {", "{ w = Constant<value_floats=[1.0, 2.0, ???]>()"],
)
def test_a_weight_that_differs_is_blamed_on_its_first_user(tmp_path, weight):
    template = f"g (float[3,3] x) => (float[3,3] y) {weight} [use] T = Mul(x, w) y = Add(T, w) }}"
    ours = template.replace("???", "4.0").replace("T", "scaled")
    theirs = template.replace("???", "3.0").replace("T", "product")
    result = compare_texts(tmp_path, ours, theirs, X, **TIGHT)
    assert (result.first.node, result.first.tensor, result.weights) == ("use", "scaled", ("w",))
    assert "is [1, 2, 4] here and [1, 2, 3] there" in result.causes[0]


QUANTISED = """
g (float[3] x) => (float[3] y) <float scale = {0.5}, ???> {
    [quantise] q = QuantizeLinear(x, scale, zero)
    t = Transpose(q)
    y = DequantizeLinear(t, scale, zero)
}"""


def test_saturation_is_blamed_on_the_narrower_quantiser(tmp_path):
    zeros = "uint8 zero = {0}", "uint16 zero = {0}"
    result = compare_variants(tmp_path, QUANTISED, *zeros, {"x": [1, 2, 200]}, **TIGHT)
    assert (result.first.node, result.first.max_abs) == ("quantise", 200 - 255 * 0.5)


def test_signed_and_unsigned_codes_of_the_same_numbers_agree(tmp_path):
    zeros = "int8 zero = {0}", "uint8 zero = {128}"
    result = compare_variants(tmp_path, QUANTISED, *zeros, {"x": [-3, 2, 20]}, **TIGHT)
    assert (result.first, row_of(result, "q").total, result.namesakes) == (None, 0, ("t",))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("t = Neg(a) b = Sub(one, t)", "t = Identity(a) b = Add(t, one)"),
        ("t = Shape(a) b = Reshape(a, t)", "t = Neg(a) b = Neg(t)"),
        ("t = Flatten<axis=0>(a) s = Shape(a) b = Reshape(t, s)", "t = Neg(a) b = Neg(t)"),
    ],
)
def test_a_name_that_means_something_else_is_set_aside(tmp_path, ours, theirs):
    result = compare_variants(tmp_path, AROUND, ours, theirs, X, **TIGHT)
    assert (result.first, result.namesakes) == (None, ("t",))
    assert row_of(result, "b").created == 0


def test_a_fault_is_found_after_a_name_that_means_something_else(tmp_path):
    ours = "t = Neg(a) u = Sub(one, t) [fault] b = Floor(u)"
    theirs = "t = Identity(a) u = Add(t, one) b = Ceil(u)"
    assert compare_variants(tmp_path, AROUND, ours, theirs, X, **TIGHT).first.node == "fault"


def frames_of(row):
    return [(caller.node, caller.iteration) for caller in row.frames]


LOOP = """
g (float x) => (float y) <int64 n = {6}, float one = {1}, float low = {0}, float cap = {???}> {
    [loop] z = Loop(n, "", x) <body = b (int64 i, bool go, float s) => (bool on, float out) {
        on = Identity(go)
        more = Add(s, one)
        [fault] out = Clip(more, low, cap)
    }>
    y = Neg(z)
}"""


def test_a_fault_in_a_loop_has_its_first_iteration_and_one_row(tmp_path):
    result = compare_variants(tmp_path, LOOP, "3", "100", {"x": 0}, **TIGHT)
    assert (result.first.node, frames_of(result.first)) == ("fault", [("loop", 3)])
    assert (result.first.passes, result.first.total, result.weights) == (6, 0.5, ("cap",))
    assert row_of(result, "z").created == row_of(result, "more").created == 0


@pytest.mark.parametrize("counts", [("4", "6"), ("6", "4")])
def test_loops_of_different_lengths_part_at_the_loop(tmp_path, counts):
    template = LOOP.replace("???", "100").replace("{6}", "{???}")
    result = compare_variants(tmp_path, template, *counts, {"x": 0}, **TIGHT)
    assert (result.first.node, result.weights, row_of(result, "out").passes) == ("loop", ("n",), 4)


def test_a_fault_in_a_scan(tmp_path):
    template = """g (float[3] x) => (float y, float[3] all) <float zero = {0}> {
        [scan] y, all = Scan<num_scan_inputs=1, body = b (float s, float e) => (float t, float u) {
            [fault] r = ???(e)  t = Add(s, r)  u = Identity(t)
        }>(zero, x)
    }"""
    result = compare_variants(tmp_path, template, "Relu", "Abs", {"x": [1, 2, -3]}, **TIGHT)
    assert (result.first.node, frames_of(result.first)) == ("fault", [("scan", 2)])


def test_a_scan_in_the_wrong_direction_is_blamed_and_not_its_body(tmp_path):
    template = """g (float[3] x) => (float[3] y) {
        [scan] y = Scan<num_scan_inputs=1, scan_input_directions=[???],
                        body = b (float e) => (float r) { r = Neg(e) }>(x)
    }"""
    first = compare_variants(tmp_path, template, "1", "0", {"x": [1, 2, 3]}, **TIGHT).first
    assert (first.node, first.frames) == ("scan", ())


def test_swapped_arguments_are_blamed_on_the_call(tmp_path):
    template = """g (float[3,3] x) => (float[3,3] y) { e = Exp(x) [call] y = local.Less(???) }
        <domain: "local", opset_import: ["": 18]> Less (p, q) => (r) { r = Sub(p, q) }"""
    first = compare_variants(tmp_path, template, "x, e", "e, x", X, **TIGHT).first
    assert (first.node, first.frames) == ("call", ())


BRANCH = """
g (float x) => (float y) <float zero = {0}> {
    [test] c = TEST(x, zero)
    [if] y = If(c) <then_branch = t () => (float a) { [fault] a = THEN(x) },
                    else_branch = e () => (float b) { b = Neg(x) }>
}"""


def test_outer_values_swapped_in_a_branch_are_blamed_there(tmp_path):
    template = BRANCH.replace("TEST", "Greater").replace("THEN(x)", "Sub(???)")
    first = compare_variants(tmp_path, template, "zero, x", "x, zero", {"x": 2}, **TIGHT).first
    assert (first.node, frames_of(first)) == ("fault", [("if", None)])


def test_a_fault_in_a_branch(tmp_path):
    template = BRANCH.replace("TEST", "Greater").replace("THEN", "???")
    result = compare_variants(tmp_path, template, "Exp", "Log", {"x": 2}, **TIGHT)
    assert (result.first.node, frames_of(result.first)) == ("fault", [("if", None)])


def test_different_branches_are_blamed_on_the_condition(tmp_path):
    template = BRANCH.replace("TEST", "???").replace("THEN", "Exp")
    result = compare_variants(tmp_path, template, "Greater", "Less", {"x": 2}, **TIGHT)
    assert (result.first.node, row_of(result, "y").created) == ("test", 0)


FUNCTION = """
<domain: "local", opset_import: ["": 21]>
Act <slope> (p) => (r) { q = Tanh(p) [fault] r = LeakyRelu<alpha: float = @slope>(q) }"""


def test_a_fault_in_the_second_call_of_a_function(tmp_path):
    main = """g (float[3,3] x) => (float[3,3] y) {
        [one] a = local.Act<slope=0.5>(x)  [two] y = local.Act<slope=???>(a) }"""
    result = compare_variants(tmp_path, main + FUNCTION, "0.1", "0.5", X, **TIGHT)
    assert (result.first.node, frames_of(result.first)) == ("fault", [("two", None)])


def test_calls_in_another_order_are_still_entered(tmp_path):
    one, two = "[one] a = local.Act<slope=???>(x)", "[two] b = local.Act<slope=0.5>(x)"
    main = "g (float[3,3] x) => (float[3,3] y) {{ {} {} y = Add(a, b) }}"
    ours = main.format(two, one.replace("???", "0.1")) + FUNCTION
    theirs = main.format(one.replace("???", "0.5"), two) + FUNCTION
    first = compare_texts(tmp_path, ours, theirs, X, **TIGHT).first
    assert (first.node, frames_of(first)) == ("fault", [("one", None)])


def test_a_function_against_inlined_nodes_is_blamed_as_a_whole(tmp_path):
    ours = "g (float[3,3] x) => (float[3,3] y) { [call] y = local.Act<slope=0.1>(x) }" + FUNCTION
    theirs = "g (float[3,3] x) => (float[3,3] y) { t = Tanh(x) y = Relu(t) }"
    first = compare_texts(tmp_path, ours, theirs, X, **TIGHT).first
    assert (first.node, first.frames) == ("call", ())


def test_random_ops_draw_the_same_numbers_wherever_they_stand(tmp_path):
    theirs = "p = Neg(a) q = Neg(p) r = RandomNormalLike(q) b = Add(r, q)"
    ours = "[draw] r = RandomNormalLike<scale=???>(a) b = Add(r, a)"
    same, wider = (ours.replace("???", scale) for scale in ("1.0", "2.0"))
    assert compare_variants(tmp_path, AROUND, same, theirs, X, **TIGHT).first is None
    assert compare_variants(tmp_path, AROUND, wider, theirs, X, **TIGHT).first.node == "draw"
