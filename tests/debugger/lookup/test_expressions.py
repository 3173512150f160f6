import contextlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.debugger import GraphdbgError
from graphdbg.debugger.results.summaries import summarise
from support.graphs import X, open_graph

NAMES = """g (float[N, 3] x) => (float[N, 3] y) <float[3] "fc.weight" = {1, 2, 3}> {
    [first] "/a/Mul_output_0" = Mul(x, "fc.weight")
    [second] "/b/Mul_output_0" = Mul("/a/Mul_output_0", x)
    [third] "123" = Neg("/b/Mul_output_0")
    [fourth] max = Abs("123")
    [last] y = Relu(max)
}"""
W = np.array([1, 2, 3], np.float32)


@pytest.fixture(scope="module")
def session():
    session = open_graph(NAMES)
    session.until("last")
    return session


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[0, :2] * 2 + 1", X[0, :2] * 2 + 1),
        ("x[..., ::-1].T", X[..., ::-1].T),
        ("x[x > 0]", X[X > 0]),
        ("x[[1, 0], -1]", X[[1, 0], -1]),
        ("x %3", X % 3),
        ("x @ fc.weight", X @ W),
        ("-2 < x < 4", (X > -2) & (X < 4)),
        ("abs(x).max(axis=1)", np.abs(X).max(1)),
        ("np.isnan(x).any() or x.sum() < 0", np.True_),
        ("max(max)", np.abs(X * X * W).max()),
        ("`/a/Mul_output_0`[1]", X[1] * W),
        ("`b/Mul_output_0`", X * X * W),
        ("/a/Mul_output_0", X * W),
        ("first", X * W),
        ("`123`", -X * X * W),
        ("123", np.int64(123)),
        ("$in0 - $out", np.zeros_like(X)),
        ("x.shape", np.array([2, 3])),
        ("x.shape == [2, 3] and x.shape != (2,) and x.dtype == float32", np.True_),
        ("x.astype('float16') / 2", X.astype(np.float16) / 2),
        ("ones(5000, float16).sum()", np.float32(5000)),
        ("where(x > 0, x, -inf)", np.where(X > 0, X, -np.inf)),
        ("max(x.min(), 0)", np.float64(0)),
        ("min(x, 0)", X.min(0)),
        ("int(x.sum()) + x.astype(int)", X.astype(np.int64) - 3),
        ("np.float16(x)", X.astype(np.float16)),
        ("np.linalg.norm([3, 4]).tolist()", np.float64(5)),
        ("2 ** -1 + 9 ** 9 ** 9", np.float64("inf")),
        ("allclose(x, x + 1e-3, atol=1e-2)", np.True_),
    ],
)
def test_values(session, text, expected):
    np.testing.assert_array_equal(session.evaluate(text), expected, strict=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Mul_output_0", "ambiguous: it may be /a/Mul_output_0, /b/Mul_output_0"),
        ("fc.wieght", "did you mean fc.weight"),
        ("y", "not computed yet"),
        ("$in3", "has no \\$in3"),
        ("$iter", "outside a loop"),
        ("x[5]", "index 5 is out of bounds"),
        ("x.sum", "write x.sum\\(\\)"),
        ("x = 1", "`set`"),
        ("x > 0 and x < 1", "any\\(\\) or all\\(\\)"),
        ("__import__('os')", "no function __import__"),
        ("x.__class__", "no tensor is named"),
        ("x[0].__class__", "has no .__class__"),
        ("x.tofile('out')", "no function tofile"),
        ("[a for a in x]", "cannot hold a ListComp"),
        ("lambda: 1", "cannot hold a Lambda"),
        ("sqrt(x, x)", "takes 1 arguments"),
        ("'a' * 10**12", "strings"),
        ("zeros([10**6, 10**7])", "of memory"),
        ("ones([10**6, 1]) * ones(10**6)", "of memory"),
        ("-" * 500 + "x", "nested"),
        ("(" * 500 + "x" + ")" * 500, "cannot read"),
    ],
)
def test_refusals(session, text, message):
    with pytest.raises(GraphdbgError, match=message):
        session.evaluate(text)


def test_a_value_cannot_be_written_through(session):
    with pytest.raises(ValueError, match="read-only"):
        session.evaluate("max")[0] = 0


TOKENS = [
    *[
        "x",
        "$in0",
        "$out",
        "%0",
        "`123`",
        "1",
        "0.5",
        "-1",
        "'a'",
        "None",
        "...",
        "nan",
        "float16",
        "(",
        ")",
        "[",
        "]",
        ",",
        ":",
        ".",
        "+",
        "*",
        "@",
        "==",
        "<",
    ]
]
TOKENS += ["sum(", "reshape(", "zeros(", "astype(", ".shape", ".T", " not ", " and ", "axis="]


@given(st.lists(st.lists(st.sampled_from(TOKENS), min_size=1, max_size=6), min_size=20))
def test_any_text_gives_a_value_or_a_clean_error(session, texts):
    for tokens in texts:
        with contextlib.suppress(GraphdbgError):
            session.print("".join(tokens))
    np.testing.assert_array_equal(session.evaluate("x"), X)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_summary_covers_the_finite_elements(dtype):
    finite = np.random.default_rng(0).normal(3, 2, 100_000).astype(dtype)
    finite[:7] = 0
    summary = summarise(np.concatenate([finite, np.array([np.nan, np.inf, -np.inf], dtype)])[::-1])
    wide = finite.astype(np.float64)
    assert (summary.nan, summary.inf, summary.zeros) == (1, 2, np.count_nonzero(wide == 0))
    assert (summary.min, summary.max) == (wide.min(), wide.max())
    np.testing.assert_allclose([summary.mean, summary.std], [wide.mean(), wide.std()], rtol=1e-6)


def test_a_summary_at_the_ends_of_the_types():
    assert summarise(np.array([1e308, -1e308])).std == pytest.approx(1e308)
    assert summarise(np.array([-3.4e38, 0], np.float32)).std == pytest.approx(1.7e38)
    assert summarise(np.array([2**63 - 1, 0])).max == 2**63 - 1
    assert summarise(np.array([-8, 7], ml_dtypes.int4)).min == -8
    assert summarise(np.array([3 + 4j])).max == 5
    assert summarise(np.zeros((0, 3))).mean is None


def test_save_takes_one_name_alone(session, tmp_path):
    assert session.save(tmp_path / "one.npz", "fc.weight").tensors == ("fc.weight",)
