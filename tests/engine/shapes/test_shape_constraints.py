"""Dimension expressions and declared constraints."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.engine.errors import InputError, LoadError
from graphdbg.engine.shapes import infer_shapes
from graphdbg.engine.shapes.binding import evaluate_dim
from graphdbg.engine.shapes.constraints import check_inputs, choose_dims, validate
from support.graph_files import constant, graph, load, node
from support.shape_checks import assert_agrees


def model_of(*constraints, nodes=(), **shapes):
    document = graph(*nodes, outputs=next(iter(shapes)), constraints=list(constraints))
    return load(document | {"inputs": [{"name": k, "shape": v} for k, v in shapes.items()]})


def zeros(**shapes):
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("__import__('os').getcwd()", "not allowed"),
        ("n.real", "not allowed"),
        ("9 ** 9 ** 9", "not allowed"),
        ("n / 2", "not allowed"),
        ("1.5 * n", "not allowed"),
        ("True + n", "not allowed"),
        ("min(n)", "not allowed"),
        ("(a < b) + 1", "not allowed"),
        ("a in b", "not allowed"),
        ("x.shape[n]", "not allowed"),
        ("n % 0 == 0", "division by zero"),
        ("batch = 2", "not a valid expression"),
        ("", "not a valid expression"),
        ("a\0", "not a valid expression"),
        ("-" * 100 + "n", "nested more than 40"),
        ("n + " * 200 + "n", "the limit is 500"),
    ],
)
def test_malformed_text_is_refused(text, reason):
    with pytest.raises(LoadError, match=reason):
        validate(text)


def test_sizes_and_conditions_are_told_apart():
    with pytest.raises(LoadError, match="is a size"):
        validate("batch", condition=True)
    with pytest.raises(LoadError, match="is a condition"):
        validate("batch < 2", condition=False)


@given(st.text("ab12 +-*/%<=>!(),.[]\n'\\", max_size=12))
def test_any_text_is_valid_or_cleanly_refused(text):
    try:
        validate(text)
    except LoadError as error:
        assert text in str(error)
        assert evaluate_dim(text, {"a": 2}) is None


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("max(n // 2, 1, x.shape[ 1 ]) - n % 4", 6),
        (" 2*n\n+ 1", 15),
        ("in", 3),
        ("batch size", 5),
        ("n + missing", None),
        ("n // (n - 7)", None),
    ],
)
def test_evaluates_dimensions(text, size):
    assert evaluate_dim(text, {"n": 7, "x.shape[1]": 9, "in": 3, "batch size": 5}) == size


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "1", "2", "5"]),
    lambda parts: st.builds(
        str.format,
        st.sampled_from(
            [
                *("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})"),
                *("({} // 2)", "({} // -3)", "({} % 4)", "({} // b)", "({} // (a + 1))"),
            ]
        ),
        parts,
        parts,
    ),
    max_leaves=8,
)


@given(st.lists(EXPRESSIONS, min_size=6, max_size=6))
def test_a_simplified_formula_keeps_its_value(texts):
    shape = infer_shapes(model_of(x=texts), {}, {}).shapes["x"]
    for sizes in ({"a": a, "b": b} for a in (1, 2, 3, 8) for b in (1, 2, 7)):
        assert_agrees(shape, [eval(text, {}, sizes) for text in texts], sizes)


@pytest.mark.parametrize(
    ("constraints", "bound", "chosen"),
    [
        (["a % 2 == 0", "a <= 64"], {}, {"a": 2, "b": 8}),
        (["a >= 5000", "a % 64 == 0"], {}, {"a": 5056, "b": 8}),
        (["2 < b < 6", "b != 5"], {}, {"a": 1, "b": 4}),
        (["a == 64 * b"], {}, {"a": 64, "b": 1}),
        (["a == 64 * b"], {"b": 1000}, {"a": 64000}),
        (["broadcastable(b, 3)"], {}, {"a": 1, "b": 3}),
        (["x.shape[-1] == a + 10"], {}, {"a": 1, "b": 11}),
    ],
)
def test_chooses_the_nearest_sizes_that_fit(constraints, bound, chosen):
    assert choose_dims(model_of(*constraints, x=["a", "b"]), bound, {"a": 1, "b": 8}) == chosen


def test_impossible_constraints_are_named():
    with pytest.raises(InputError, match="no size for a that meets a > 5 and a < b with b = 3"):
        choose_dims(model_of("a > 5", "a < b", x=["a", "b"]), {"b": 3}, {"a": 1})


@pytest.mark.parametrize(
    ("constraint", "values"),
    [
        ("batch % 2 == 0", "batch = 3 (axis 0 of input x)"),
        ("4 <= batch <= 64", "batch = 3 (axis 0 of input x)"),
        ("broadcastable(batch, n)", "batch = 3 (axis 0 of input x), n = 5 (axis 1 of input w)"),
        ("x.shape[1] != w.shape[0]", "x.shape[1] = 2, w.shape[0] = 2"),
        ("h.shape[-1] < 5", "h.shape[-1] = 5"),
    ],
)
def test_inputs_that_break_a_constraint_are_refused(constraint, values):
    model = model_of(constraint, nodes=[node("matmul", "x w", "h")], x=["batch", 2], w=[2, "n"])
    with pytest.raises(InputError) as refusal:
        check_inputs(model, zeros(x=(3, 2), w=(2, 5)))
    assert str(refusal.value) == f"the constraint {constraint} does not hold: {values}"


def test_an_input_must_have_the_size_of_its_expression():
    model = model_of(x=["2 * n + 1"], z=["n"])
    assert check_inputs(model, zeros(x=7, z=3)) == []
    with pytest.raises(InputError, match=r"input x has size 8.* is 7 with n = 3 .*input z"):
        check_inputs(model, zeros(x=8, z=3))


def test_a_symbol_is_solved_from_an_expression():
    with pytest.raises(InputError, match=r"n = 4 \(axis 0 of input x\)"):
        check_inputs(model_of("n <= 3", x=["2 * n + 1"]), zeros(x=9))


def test_a_recorded_constraint_only_warns():
    model = model_of(nodes=[constant("c", [1, 2, 3]), node("add", "x c", "h", "shift")], x=["n"])
    assert check_inputs(model, zeros(x=1)) == []
    (warning,) = check_inputs(model, zeros(x=4))
    assert warning.startswith("warning: shift (add)")
    assert warning.endswith("it breaks the constraint n is 1 or 3: n = 4 (axis 0 of input x)")


def test_a_constraint_on_a_misspelt_symbol_is_not_silently_skipped():
    (warning,) = check_inputs(model_of("bacth <= 2", x=["batch"]), zeros(x=4))
    assert "bacth <= 2 is not checked" in warning


def test_checking_good_inputs_does_not_import_sympy(tmp_path):
    document = graph(node("relu", "x", "y"), constraints=["n % 2 == 0"])
    load(document | {"inputs": [{"name": "x", "shape": ["n", "n + 1"]}]}, tmp_path)
    script = """
import pathlib, sys, numpy
from graphdbg.engine.formats import load_model
from graphdbg.engine.shapes.constraints import check_inputs
print(check_inputs(load_model(pathlib.Path("graph.json")), {"x": numpy.zeros((2, 3))}))
print("sympy" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["[]", "False"]


@pytest.mark.parametrize(
    ("op", "constraints", "bound", "chosen"),
    [
        ("matmul", (), {}, {"n": 3}),
        ("add", (), {}, {"n": 3}),
        ("add", ("n < 3",), {}, {"n": 1}),
        ("matmul", ("n > 3",), {}, {"n": 16}),
        ("matmul", (), {"n": 5}, {}),
    ],
)
def test_generated_sizes_suit_the_nodes_where_they_can(op, constraints, bound, chosen):
    model = model_of(*constraints, nodes=[node(op, "x w", "z")], x=["n"], w=[3])
    assert choose_dims(model, bound, {"n": 16}) == chosen
