"""What `compare` measures, against what, and when that is past tolerance."""

import json
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import save_file

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.tensors.distances import distance
from graphdbg.debugger.tensors.tolerance import Tolerance
from graphdbg.engine.execution.machine import Machine
from support.model_pairs import (
    TIGHT,
    compare_texts,
    compare_variants,
    model_file,
    open_text,
    row_of,
)
from support.models import relative_l2

NAN, INF, LOWEST = np.nan, np.inf, np.finfo(np.float32).min
CHAIN = "g (float[N] x) => (float[N] y) { [one] a = Neg(x) [two] b = Exp(a) [end] y = Sqrt(b) }"
X = {"x": np.float32([0.5, 1, 2])}


def is_past(ours, theirs, **tolerance):
    return Tolerance(**tolerance).judge(ours, theirs)[1]


def test_the_measures_follow_their_formulas():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 300, 400))
    apart = distance(ours.T, theirs.T)
    assert apart.relative_l2 == pytest.approx(relative_l2(ours, theirs))
    assert apart.max_abs == np.abs(ours - theirs).max()
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    assert apart.cosine == pytest.approx((ours * theirs).sum() / norms)


VECTORS = arrays(
    np.float64, 3, elements=st.sampled_from([0, 1, 1.001, -1e9, 1e300, NAN, INF, -INF])
)


@given(VECTORS, VECTORS, st.sampled_from([0, 1e-4, 1e-2]), st.sampled_from([0, 1e-2, 2]))
def test_a_given_tolerance_is_that_of_allclose(ours, theirs, rtol, atol):
    is_close = np.allclose(ours, theirs, rtol, atol, equal_nan=True)
    assert is_past(ours, theirs, rtol=rtol, atol=atol) != is_close


@pytest.mark.parametrize("tolerance", [{}, TIGHT])
@pytest.mark.parametrize("others", [1, 1e6, LOWEST, -1e9, -1e4, -INF, NAN])
def test_one_wrong_element_is_not_hidden_by_the_others(others, tolerance):
    theirs = np.full(100_000, others, np.float32)
    theirs[-1] = max(1, others)
    ours = theirs.copy()
    assert not is_past(ours, theirs, **tolerance)
    ours[-1] *= 1.001
    assert is_past(ours, theirs, **tolerance)


@pytest.mark.parametrize(
    ("ours", "theirs", "total"),
    [
        (np.float32([LOWEST, 3]), np.float32([LOWEST, 2]), 0.5),
        (np.float32([-LOWEST]), np.float32([LOWEST]), 2),
        (np.float64([3e200]), np.float64([2e200]), 0.5),
        (np.float64([3e-200]), np.float64([2e-200]), 0.5),
        (np.float32([NAN, INF, 3]), np.float16([NAN, INF, 2]), 0.5),
        (np.float32([NAN]), np.float32([1]), INF),
        (np.float32([INF]), np.float32([-INF]), INF),
        (np.float32([3, 4]), np.float32([0, 0]), 5),
        (np.complex64([1 + 1j]), np.complex64([1]), 1),
        (np.uint8([0]), np.int16([200]), 1),
        (np.int64([2**62 + 1]), np.int64([2**62]), 2.0**-62),
        (np.array([True, True]), np.array([True, False]), 1),
        (np.array(list("abcd"), object), np.array(list("abcx"), object), 0.5),
        (np.array(["1"], object), np.float32([1]), INF),
        (np.zeros(3), np.zeros((3, 1)), INF),
        ([np.ones(3), np.float64([2])], [np.ones(3), np.float64([1])], 0.5),
        ([np.ones(3)], [], INF),
        ([{"a": 3.0}], [{"a": 2.0}], 0.5),
        (None, np.ones(1), INF),
    ],
)
def test_awkward_values(ours, theirs, total):
    assert distance(ours, theirs).relative_l2 == pytest.approx(total, abs=0)
    assert is_past(ours, theirs)
    assert not is_past(ours, ours)


def test_integers_get_no_rtol_but_an_atol():
    assert is_past(np.int64([100_001]), np.int64([100_000]), rtol=1e-2, atol=0.5)
    assert not is_past(np.uint8([4]), np.uint8([5]), atol=1)


def test_float16_rounding_is_no_alarm_even_when_widened_again(tmp_path):
    ours = """g (float[N] x) => (float[N] y) {
        h = Cast<to=10>(x) a = Neg(h) b = Exp(a) r = Sqrt(b) y = Cast<to=1>(r) }"""
    result = compare_texts(tmp_path, ours, CHAIN, X)
    assert (result.first, result.matched) == (None, 3)
    assert 1e-5 < row_of(result, "y").total < 1e-3


def test_a_sum_that_cancels_is_no_alarm_but_a_tiny_tensor_is_checked(tmp_path):
    template = "g (float[N] x) => (float[N] y) <float c = {0.3}> { ??? }"
    cancelling = "s = Add(x, c) t = Sub(s, c) y = Sub(t, x)", "y = Sub(x, x)"
    result = compare_variants(tmp_path, template, *cancelling, X)
    assert result.first is None and row_of(result, "y").total > 0
    assert compare_variants(tmp_path, template, "y = Neg(x)", "y = Abs(x)", {"x": [1e-9]}).first


def test_the_other_model_gets_the_inputs_in_its_own_dtypes(tmp_path):
    result = compare_texts(tmp_path, CHAIN, CHAIN.replace("float", "double"), X)
    assert result.first is None and 0 < row_of(result, "y").total < 1e-7


def test_the_three_errors_rank_different_tensors_first(tmp_path):
    template = """g (float[N] x) => (float[N] y)
        <float p = {%s}, float q = {%s}, float faint = {1e-6}> {
        a = Mul(x, p)  square = Mul(a, a)  quiet = Mul(square, faint)
        b = Mul(x, q)  y = Add(quiet, b) }"""
    ours, theirs = template % (1.5, 1.01), template % (1, 1)
    total, created, impact = (
        compare_texts(tmp_path, ours, theirs, X, sort=sort).rows[0]
        for sort in ("total", "created", "impact")
    )
    assert total.tensor in ("square", "quiet") and total.total == pytest.approx(1.25)
    assert (created.tensor, created.created) == ("a", pytest.approx(0.5))
    assert (impact.tensor, impact.impact) == ("b", pytest.approx(0.01, rel=1e-3))


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_expected_tensors_from_a_file(tmp_path, suffix):
    b = 4 * np.exp(-X["x"].astype(np.float64))
    expected, path = {"b": b, "y": np.sqrt(b), "unrelated": b}, tmp_path / f"expected{suffix}"
    np.savez(path, **expected) if suffix == ".npz" else save_file(expected, path)
    result = open_text(tmp_path, CHAIN, X).compare(path, sort="impact")
    assert (result.matched, result.first.node) == (2, "two")
    assert (result.first.created, result.first.impact) == pytest.approx((0.75, 0.5))
    assert row_of(result, "y").created < 1e-6


def test_a_file_lends_its_random_numbers(tmp_path):
    text = "g (float[3] x) => (float[3] y) { r = RandomUniformLike(x) y = Add(r, x) }"
    np.savez(tmp_path / "all.npz", r=X["x"], y=2 * X["x"])
    np.savez(tmp_path / "last.npz", y=2 * X["x"])
    session = open_text(tmp_path, text, X)
    assert not session.compare(tmp_path / "all.npz").has_finding
    assert "lacks the random numbers" in session.compare(tmp_path / "last.npz").notes[0]


def test_other_formats_on_either_side(tmp_path):
    nodes = [
        {"name": "one", "op": "neg", "inputs": ["x"], "outputs": ["a"]},
        {"name": "wrong", "op": "abs", "inputs": ["a"], "outputs": ["b"]},
        {"name": "end", "op": "sqrt", "inputs": ["b"], "outputs": ["y"]},
    ]
    inputs = [{"name": "x", "dtype": "float32", "shape": [3]}]
    native, program = tmp_path / "native.json", tmp_path / "lowered.gir"
    native.write_text(
        json.dumps({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]})
    )
    session = open_text(tmp_path, CHAIN, X)
    session.lower(program)
    assert session.compare(native).first.node == "two"
    assert Session(native, X).compare(tmp_path / "model.onnx").first.node == "wrong"
    assert [(row.tensor, row.total) for row in session.compare(program).rows] == [("y", 0)]
    assert Session(program, X).compare(native).first.tensor == "y"


@pytest.mark.parametrize("sample", ["loop_break", "branch", "factorial"])
def test_jumps_and_early_exits_stay_in_step(sample):
    result = Session(sample).compare(sample, rtol=0, atol=0)
    assert result.matched and not result.has_finding


@pytest.mark.parametrize(("backend", "other"), [("numpy", "onnxruntime"), ("onnxruntime", "numpy")])
def test_the_other_backend(tmp_path, backend, other):
    result = open_text(tmp_path, CHAIN, X, backend=backend).compare("onnxruntime")
    assert (result.other, result.matched, result.first, result.notes) == (other, 3, None, ())


def test_an_overflow_that_onnxruntime_may_hide_is_named(tmp_path):
    text = "g (float16[1] x) => (float16[1] y) { [square] s = Mul(x, x) y = Sqrt(s) }"
    (note,) = open_text(tmp_path, text, {"x": [300]}).compare("onnxruntime").notes
    assert "square overflows float16" in note and "skips the float16 rounding" in note


@pytest.mark.parametrize("edit", ["$out[0] = 5", "$in0[0] = 5"])
def test_edits_are_on_our_side_and_the_position_stays(tmp_path, edit):
    session = open_text(tmp_path, CHAIN, X)
    session.step()
    session.set(edit)
    position = session.position
    result = session.compare(tmp_path / "model.onnx", sort="created")
    assert result.first.node == result.rows[0].node == "two"
    assert session.position == position


@pytest.mark.parametrize("side", ["ours", "other"])
def test_a_failure_is_a_finding_and_keeps_the_rows_before_it(tmp_path, side):
    broken = CHAIN.replace("b = Exp(a)", "b = Transpose<perm=[1, 0]>(a)")
    result = compare_texts(tmp_path, *[broken, CHAIN][:: 1 if side == "ours" else -1], X)
    assert [(each.side, each.node) for each in result.failures] == [(side, "two")]
    assert [row.tensor for row in result.rows] == ["a"]
    assert result.has_finding


@pytest.mark.parametrize(
    "shape", [(2, 3), (2, 3, 3), (6, 4), (2, 4, 3, 5), (3, 2, 4), (2, 4, 3, 3)]
)
def test_a_mask_leaves_out_the_padding(tmp_path, shape):
    padding = {
        (6, 4): [np.s_[5]],
        (2, 4, 3, 5): [np.s_[1, :, 2]],
        (3, 2, 4): [np.s_[2, 1]],
        (2, 4, 3, 3): [np.s_[1, :, 2], np.s_[1, :, :, 2]],
    }.get(shape, [np.s_[1, 2]])
    x = np.ones(shape, np.float32)
    for index in padding:
        x[index] = -1
    template = f"g (float{list(shape)} x, int64[2,3] m) => (float{list(shape)} y) {{ y = ???(x) }}"
    inputs = {"x": x, "m": [[1, 1, 1], [1, 1, 0]]}
    assert not compare_variants(tmp_path, template, "Abs", "Relu", inputs, mask="m").first
    assert compare_variants(tmp_path, template, "Abs", "Relu", inputs, mask="m == 0").first


@pytest.mark.parametrize(
    ("theirs", "options", "message"),
    [
        ("g (float[N] k, float[N] x) => (float[N] y) { y = Add(k, x) }", {}, "needs the input k"),
        (CHAIN.replace("N]", "2]"), {}, "reference.onnx: input x"),
        (CHAIN, {"mask": "x > 9"}, "false everywhere"),
        (CHAIN, {"mask": "x[:2]"}, r"\[2\] fits no"),
        (CHAIN, {"sort": "name"}, "cannot sort by name"),
        (CHAIN, {"rtol": INF}, "rtol must be finite"),
    ],
)
def test_refusals(tmp_path, theirs, options, message):
    with pytest.raises(GraphdbgError, match=message):
        compare_texts(tmp_path, CHAIN, theirs, X, **options)


def test_inputs_and_outputs_with_other_names_pair_by_position(tmp_path):
    renamed = "g (float[N] k) => (float[N] z) { p = Neg(k) q = Exp(p) z = ???(q) }"
    assert not compare_texts(tmp_path, CHAIN, renamed.replace("???", "Sqrt"), X).has_finding
    assert compare_texts(tmp_path, CHAIN, renamed.replace("???", "Log"), X).first.node == "end"


def most_live_results(folder, depth, monkeypatch):
    """The other side computes all of its side branches first, and ours as it needs them."""
    sides = [f"s{at} = Cos(t0)" for at in range(depth)]
    sums = [f"t{at + 1} = Add(t{at}, s{at})" for at in range(depth)]
    head = f"g (float[4] t0) => (float[4] t{depth})"
    other = model_file(folder, f"{head} {{ {' '.join(sides + sums)} }}", "reference.onnx")
    session = open_text(folder, f"{head} {{ {' '.join(map(' '.join, zip(sides, sums)))} }}")
    live, counts, evaluate = weakref.WeakValueDictionary(), [], Machine.evaluate

    def counting(machine):
        evaluation = evaluate(machine)
        live.update({id(value): value for value in evaluation.outcome})
        counts.append(len(live))
        return evaluation

    with monkeypatch.context() as patch:
        patch.setattr(Machine, "evaluate", counting)
        assert session.compare(other).matched == 2 * depth
    return max(counts)


def test_memory_does_not_grow_with_depth(tmp_path, monkeypatch):
    shallow, deep = (most_live_results(tmp_path, depth, monkeypatch) for depth in (10, 200))
    assert 0 < deep == shallow
