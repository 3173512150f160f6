"""Impacts, against models that really have one error at a time."""

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError
from graphdbg.debugger.diagnose.compare import estimates, impacts
from support.model_pairs import compare_texts, compare_variants, open_text, row_of

X = {"x": np.float32([[0.5, -1, 2, 0.25], [1, 0.3, -0.7, 1.5]])}
QDQ = """g (float[2,4] x) => (float[2,4] y)
    <float fine = {0.05}, float huge = {1e36}, int8 z = {0}> {
    [double] a = Add(x, x)  %s  [bend] b = Tanh(ad)  %s  [end] y = Softmax(bd) }"""


def trip(name, scale=None):
    if scale is None:
        return f"{name}d = Identity({name})"
    return f"""[q{name}] {name}q = QuantizeLinear({name}, {scale}, z)
        {name}d = DequantizeLinear({name}q, {scale}, z)"""


def test_the_rounded_tensor_is_blamed_and_removing_its_quantiser_mends_the_output(tmp_path):
    original = QDQ % (trip("a"), trip("b"))
    broken = QDQ % (trip("a", "huge"), trip("b", "fine"))
    result = compare_texts(tmp_path, broken, original, X, sort="impact")
    worst = result.rows[0]
    assert (worst.tensor, worst.node, worst.other_ops) == ("a", "qa", ("Add",))
    assert worst.quantiser.range == pytest.approx((-128e36, 127e36))
    assert row_of(result, "ad").created == row_of(result, "y").created == 0
    mended = compare_texts(tmp_path, QDQ % (trip("a"), trip("b", "fine")), original, X)
    assert mended.error == pytest.approx(row_of(result, "b").impact) and mended.error < 0.02
    right = np.exp(np.tanh(2 * X["x"]))
    right /= right.sum(1, keepdims=True)
    assert worst.impact == pytest.approx(np.linalg.norm(0.25 - right) / np.linalg.norm(right))


def test_codes_meet_floats_as_the_numbers_that_they_stand_for(tmp_path):
    template = """g (float[2,4] x) => (float[2,4] y) <float s = {0.05}, int8 z = {0}> { ??? }"""
    ours = "c = QuantizeLinear(x, s, z) t = Transpose(c) y = DequantizeLinear(c, s, z)"
    result = compare_variants(tmp_path, template, ours, "c = Identity(x) y = Identity(c)", X)
    assert row_of(result, "c").total < 1e-6


@pytest.mark.parametrize("metric", ["l2", "cosine", "kl"])
@pytest.mark.parametrize(
    "rest",
    [
        "s = Softmax(a) t = Transpose<perm = [0, 1, 3, 2]>(a) y = MatMul(s, t)",
        "c = Conv<strides = [2, 1], pads = [1, 0, 1, 1]>(a, k) y = Relu(c)",
        "p = MaxPool<kernel_shape = [2, 2]>(a) y = AveragePool<kernel_shape = [2, 1]>(p)",
        "g = Gather<axis = 3>(a, i) c = Concat<axis = 3>(g, a) y = LayerNormalization(c, one)",
    ],
)
def test_estimates_approach_the_measured_impact(tmp_path, monkeypatch, rest, metric):
    template = f"""g (float[1,2,4,4] x, float[1,2,4,4] e, float[3,2,2,2] k) => (float[N,C,H,W] y)
        <int64[3] i = {{2, 0, 2}}, float[1] one = {{1}}> {{ a = ??? {rest} }}"""
    normal = np.random.default_rng(0).normal
    shapes = {"x": (1, 2, 4, 4), "e": (1, 2, 4, 4), "k": (3, 2, 2, 2)}
    inputs = {name: np.float32(normal(size=shape)) for name, shape in shapes.items()}
    inputs["e"] /= 300

    def row():
        ends = "Add(x, e)", "Identity(x)"
        return compare_variants(tmp_path, template, *ends, inputs, sort="impact", metric=metric)

    measured = row_of(row(), "a")
    monkeypatch.setattr(impacts, "MEASURED_IN_FULL", 0)
    monkeypatch.setattr(impacts, "_DOUBT", 0)
    monkeypatch.setattr(estimates, "PROBES", 4000)
    estimated = row_of(row(), "a")
    assert estimated.estimated and not measured.estimated
    assert estimated.impact == pytest.approx(measured.impact, rel=0.1)


def test_every_tensor_gets_an_impact_and_the_largest_are_measured(tmp_path):
    def model(gain):
        parts = " ".join(
            f"w{at} = Constant<value_float = {1 + gain / (at + 1)}>() "
            f"k{at} = Constant<value_float = {1.2**at}>() "
            f"p{at} = Mul(x, w{at}) q{at} = Mul(p{at}, k{at})"
            for at in range(50)
        )
        terms = ", ".join(f"q{at}" for at in range(50))
        return f"g (float[2,4] x) => (float[2,4] y) {{ {parts} y = Sum({terms}) }}"

    result = compare_texts(tmp_path, model(0.4), model(0.0), X, sort="impact")
    assert [row.tensor for row in result.rows[:10]] == [f"p{at}" for at in range(49, 39, -1)]
    assert [row.estimated for row in result.rows[:10]] == [False] * 10
    assert row_of(result, "p0").estimated and None not in [row.impact for row in result.rows]
    whole = sum(1.2**at for at in range(50))
    assert result.rows[0].impact == pytest.approx(0.4 / 50 * 1.2**49 / whole, rel=1e-3)


def test_an_error_in_a_loop_counts_in_every_iteration(tmp_path):
    template = """g (float[2,4] x) => (float[2,4] y) <int64 n = {3}, float w = {???}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[2,4] v) => (bool d, float[2,4] u) {
            d = Identity(c)  u = Add(v, w) }> }"""
    result = compare_variants(tmp_path, template, "1.5", "1", X, sort="impact")
    expected = 1.5 * np.sqrt(8) / np.linalg.norm(X["x"] + 3)
    assert (result.rows[0].tensor, result.rows[0].impact) == ("u", pytest.approx(expected))


def test_impact_is_on_the_chosen_output(tmp_path):
    template = """g (float[2,4] x) => (float[2,4] y, float[2,4] z) <float w = {???}> {
        y = Neg(x)  z = Mul(x, w) }"""

    def compared(**options):
        return compare_variants(tmp_path, template, "1.5", "1", X, sort="impact", **options)

    assert compared().rows[0].impact == 0
    assert [row.impact for row in compared(output="z", top=1).rows] == [pytest.approx(0.5)]
    assert [(row.tensor, row.folded) for row in compared(by="module").rows] == [("z", 2)]
    with pytest.raises(GraphdbgError, match="no output logits"):
        compared(output="logits")


@pytest.mark.parametrize("code", [10, 16])
def test_a_mask_in_a_narrow_float_is_no_divergence(tmp_path, code):
    template = """g (float[2,4] x) => (float[2,4] y) <float zero = {0}, float low = {%s}> {
        on = Greater(x, zero)  wide = Where(on, x, low)  m = Cast<to = %d>(wide)
        s = Softmax(m)  y = Cast<to = 1>(s) }"""
    ours, theirs = template % (-65504, code), template % (-3.4e38, 1)
    result = compare_texts(tmp_path, ours, theirs, X, sort="impact")
    assert result.first is None and result.rows[0].impact < 0.01


def test_the_overflow_note_passes_over_the_logarithm_of_zero(tmp_path):
    text = """g (float16[2] x) => (float16[2] y, float16[2] z) {
        [log] y = Log(x)  [square] z = Mul(x, x) }"""
    np.savez(tmp_path / "z.npz", z=np.float32([0, 90000]))
    result = open_text(tmp_path, text, {"x": np.float16([0, 300])}).compare(tmp_path / "z.npz")
    assert result.notes[0].startswith("square overflows float16")
