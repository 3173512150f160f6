"""Every primitive, through a program, against a value worked out without our kernels."""

import cmath
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.engine.execution import custom
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.tracing.tensor import PRIMITIVES
from support.programs import load, main, run, start

MATRIX = "int32([[1, 2, 3], [4, 5, 6]])"
PAIR = "sequence_construct int32([1]), int32([2, 3]); "
REALS = [0.25, 0.5, 0.875]
IN_MATH = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh sqrt erf"
FUNCTIONS = {name: getattr(math, name) for name in IN_MATH.split()} | {
    "rsqrt": lambda x: x**-0.5,
    "logistic": lambda x: 1 / (1 + math.exp(-x)),
}

# Instructions, the result of each in the next slot from %0, and what the last one gives.
CASES = {f"{name} float64({REALS})": [f(x) for x in REALS] for name, f in FUNCTIONS.items()} | {
    "acosh float64(2)": math.acosh(2),
    "exp complex128(1+2j)": cmath.exp(1 + 2j),
    "add int8([127, 1]), int8(1)": [-128, 2],
    "subtract float32([[1], [2]]), float32([1, 3])": [[0, -2], [1, -1]],
    "multiply complex64(1+2j), complex64(3-1j)": 5 + 5j,
    "divide int32([7, -7]), int32(2)": [3, -3],
    "divide float64(1), float64([1e-9, 0])": [1e9, math.inf],
    "remainder int32([7, -7]), int32([-3, 3])": [1, -1],
    "negate float32([1, -2])": [-1, 2],
    "conj complex64(1+2j)": 1 - 2j,
    "abs complex64(3-4j)": 5,
    "sign float32([-2, 0, 3, nan])": [-1, 0, 1, math.nan],
    "maximum float32([1, nan]), float32(2)": [2, math.nan],
    "minimum float32([3, nan]), float32(2)": [2, math.nan],
    "compare int32([1, 2, 3]), int32(2), direction=GE": [False, True, True],
    "select bool([true, false]), int32([1, 2]), int32([3, 4])": [1, 4],
    "clamp int32(0), int32([-1, 3, 9]), int32(5)": [0, 3, 5],
    "and uint8(12), uint8(10)": 8,
    "or bool([true, false]), bool(false)": [True, False],
    "xor uint8(12), uint8(10)": 6,
    "not uint8(1)": 254,
    "shift_left uint8([1, 129]), uint8(1)": [2, 2],
    "shift_right uint8(129), uint8(7)": 1,
    "pow float64(2), float64([10, -1, 0.5])": [1024, 0.5, math.sqrt(2)],
    "floor float32([1.5, -1.5])": [1, -2],
    "ceil float32([1.5, -1.5])": [2, -1],
    "round_nearest_even float32([0.5, 1.5, 2.5])": [0, 2, 2],
    "convert float32([1.9, -1.9]), dtype=int32": [1, -1],
    "bitcast float32(1), dtype=uint32": 0x3F800000,
    f"transpose {MATRIX}, permutation=[1, 0]": [[1, 4], [2, 5], [3, 6]],
    f"reshape {MATRIX}, shape=[3, 2]": [[1, 2], [3, 4], [5, 6]],
    "broadcast_in_dim int32([1, 2]), shape=[2, 3], dimensions=[0]": [[1, 1, 1], [2, 2, 2]],
    f"slice {MATRIX}, start=[1, 0], limit=[2, 3], strides=[1, 2]": [[4, 6]],
    f"dynamic_slice {MATRIX}, int64(-1), uint8(9), slice_sizes=[1, 2]": [[2, 3]],
    f"dynamic_update_slice {MATRIX}, int32([[0, 9]]), int64(1), int64(2)": [[1, 2, 3], [4, 0, 9]],
    "pad int32([1, 2]), int32(9), low=[1], high=[2], interior=[1]": [9, 1, 9, 2, 9, 9],
    "concatenate int32([1]), int32([2, 3]), int32([4]), axis=-1": [1, 2, 3, 4],
    f"reverse {MATRIX}, axes=[1]": [[3, 2, 1], [6, 5, 4]],
    f"gather {MATRIX}, int32([[1], [7], [-1]]), start_index_map=[0], offset_dims=[1], "
    'collapsed_slice_dims=[0], slice_sizes=[1, "operand.shape[1] - 1"]': [[4, 5], [4, 5], [1, 2]],
    f"gather {MATRIX}, int32([2, 0]), start_index_map=[1], index_vector_dim=1, slice_sizes=[1, 1], "
    "collapsed_slice_dims=[1], operand_batching_dims=[0], start_indices_batching_dims=[0]": [3, 4],
    "scatter int32([1, 2, 3]), int32([[0], [0], [3], [-1]]), int32([10, 20, 30, 40]), "
    "scatter_dims_to_operand_dims=[0], inserted_window_dims=[0], combine=add": [31, 2, 3],
    f"scatter {MATRIX}, int32([1, 2]), int32([8, 9]), scatter_dims_to_operand_dims=[0, 1], "
    "inserted_window_dims=[0], update_window_dims=[0]": [[1, 2, 3], [4, 5, 8]],
    f"tril {MATRIX}": [[1, 0, 0], [4, 5, 0]],
    f"triu {MATRIX}, diagonal=1": [[0, 2, 3], [0, 0, 6]],
    f"extract_diag {MATRIX}, a=0, b=1": [1, 5],
    "embed_diag int32([1, 2]), a=0, b=1": [[1, 0], [0, 2]],
    f"take {MATRIX}, int64([2, 0]), axis=1": [[3, 1], [6, 4]],
    f"take_along_axis {MATRIX}, int64([[2], [0]]), axis=1": [[3], [4]],
    "put_along_axis int32([1, 2]), int64([1]), int32([9]), axis=0": [1, 9],
    f"take_nd {MATRIX}, int64([[1, 2], [0, 0]])": [6, 1],
    f"put_nd {MATRIX}, int64([[1, 2]]), int32([0])": [[1, 2, 3], [4, 5, 0]],
    "nonzero bool([[false, true], [true, false]])": [[0, 1], [1, 0]],
    f"reduce_sum {MATRIX}, axes=[-1], keepdims=true": [[6], [15]],
    f"reduce_prod {MATRIX}, axes=[0, 1]": 720,
    f"reduce_max {MATRIX}, axes=[0]": [4, 5, 6],
    f"reduce_min {MATRIX}, axes=[1]": [1, 4],
    "argmax int32([1, 7, 7]), axis=0": 1,
    "argmin int32([1, 0, 0]), axis=0": 1,
    "cumsum int32([1, 2, 3]), axis=0": [1, 3, 6],
    "cumprod int32([2, 3, 4]), axis=0": [2, 6, 24],
    "argsort int32([5, 1, 3]), axis=0": [1, 2, 0],
    f"dot_general {MATRIX}, {MATRIX}, contracting=[[1], [1]]": [[14, 32], [32, 77]],
    f"dot_general {MATRIX}, {MATRIX}, contracting=[[1], [1]], batch=[[0], [0]]": [14, 77],
    "dot_general complex64([1j]), complex64([2+1j]), contracting=[[0], [0]], "
    "conjugate=[true, false]": 1 - 2j,
    "dot_general complex64([1j]), complex64([2+1j]), contracting=[[0], [0]], "
    "conjugate=[false, true]": 1 + 2j,
    "convolution float32([[[1, 2, 3]]]), float32([[[1, 10]]]), padding=[[1, 0]]": [[[10, 21, 32]]],
    "reduce_window int32([1, 5, 2, 4]), reducer=maximum, window_dimensions=[2]": [5, 5, 4],
    "fft complex128([0, 1, 0, 0]), fft_type=FFT, length=4": [1, -1j, -1, 1j],
    "constant value=float32[2, 1]([1, 2])": [[1], [2]],
    "iota length=3, dtype=int8": [0, 1, 2],
    f"shape {MATRIX}": [2, 3],
    f"shape_of {MATRIX}, axis=-1": 3,
    f"dynamic_truncate {MATRIX}, int64(2), axis=1": [[1, 2], [4, 5]],
    "dynamic_truncate int32([1, 2]), int64(5), axis=0": [1, 2],
    f"pad_to_match int32([[7]]), {MATRIX}, axis=1": [[7, 0, 0]],
    f"pad_to_match {MATRIX}, int32([[7]]), axis=0": [[1, 2, 3], [4, 5, 6]],
    # The byte 0x93 holds 3, then 9: (3 - 8) * 0.5 * 1 + (9 - 8) * 0.5 * 10.
    "dot_packed float32([1, 10]), uint8([[[147]]]), float32([[0.5]]), float32(8), bits=4": [2.5],
    "is_none none()": True,
    PAIR + "sequence_length %0": 2,
    PAIR + "sequence_at %0, int64(-1)": [2, 3],
    PAIR + "sequence_insert %0, int32([9]), int64(1); sequence_at %1, int64(1)": [9],
    PAIR + "sequence_erase %0, int64(0); sequence_at %1, int64(0)": [2, 3],
}
# Those that need a test of their own, below.
OTHERS = {"alloca", "load", "store", "br", "cond_br", "call", "return", "nop", "assert"}
OTHERS |= {"unique", "extension", "opaque", "random_uniform", "random_normal"}


def result(instructions, **inputs):
    lines = [f"%{slot} = {text}" for slot, text in enumerate(instructions.split("; "))]
    parameters = ", ".join(f"${name}" for name in inputs)
    return run(main(*lines, f"return %{len(lines) - 1}", parameters=parameters), **inputs)[0]


def test_the_table_and_the_tests_list_the_same_primitives():
    tested = {text.split()[0] for case in CASES for text in case.split("; ")}
    assert tested | OTHERS == set(PRIMITIVES)


@pytest.mark.parametrize("instructions", CASES)
def test_primitive(instructions):
    actual, expected = result(instructions), np.array(CASES[instructions])
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_memory_and_control():
    text = main(
        *("%0 = alloca : int64", "store int64(0), %0", "nop", "br test", "test:", "%1 = load %0"),
        *("%2 = compare %1, $x, direction=LT", "cond_br %2, more, done", "more:"),
        *("%3 = call plus_three(%1)", "store %3, %0", "br test", "done:", "return %1"),
    )
    text += "func plus_three($n) {\n%0 = add $n, int64(3)\nreturn %0\n}"
    assert [run(text, x=x) for x in (0, 3, 10)] == [[0], [3], [12]]


def test_assert():
    text = main('assert $x, message="x must hold"', "return $x")
    assert run(text, x=True) == [True]
    with pytest.raises(NodeError, match="x must hold"):
        run(text, x=False)


def test_unique():
    first, ranks = run(main("%0, %1 = unique $x, axis=0", "return %0, %1"), x=[7, 3, 7])
    assert (first.tolist(), ranks.tolist()) == ([1, 0], [1, 0, 1])


def test_extension(monkeypatch):
    monkeypatch.setattr(custom, "_FUNCTIONS", {})
    custom.custom_op("Scale", domain="my.ops")(lambda x, factor: x * factor)
    assert result("extension $x, name=my.ops.Scale, factor=3", x=[1, 2]).tolist() == [3, 6]


def test_opaque_cannot_run_in_a_program():
    with pytest.raises(NodeError, match="only as a node of its ONNX model"):
        result("opaque $x, op=Det, runtime=onnxruntime", x=1.0)


@pytest.mark.parametrize(
    ("name", "mean", "variance"), [("random_uniform", 0.5, 1 / 12), ("random_normal", 0, 1)]
)
def test_random_numbers_have_their_moments(name, mean, variance):
    drawn = result(f"{name} shape=[100000], key=1")
    assert drawn.mean() == pytest.approx(mean, abs=0.02)
    assert drawn.var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize(("a", "b"), list(itertools.permutations(range(3), 2)))
def test_diagonals_on_every_pair_of_axes(a, b):
    x = np.arange(24).reshape(2, 3, 4) + 1
    extracted = result(f"extract_diag $x, a={a}, b={b}", x=x)
    shape = [min(x.shape[a], x.shape[b]) if axis == a else x.shape[axis] for axis in range(3)]
    assert list(extracted.shape) == shape[:b] + shape[b + 1 :]
    along = a - (b < a)
    embedded = result(f"embed_diag $x, a={along}, b={b}", x=extracted)
    for at in np.ndindex(embedded.shape):
        assert embedded[at] == (x[at] if at[a] == at[b] else 0)


@given(st.data())
def test_gather_and_scatter_follow_the_formula_of_stablehlo(data):
    x = np.arange(60).reshape(3, 4, 5)
    index_map = data.draw(st.permutations(range(3)))[:2]
    collapsed, batch_axis = data.draw(st.integers(0, 2)), data.draw(st.integers(0, 2))
    sizes = [1 if axis == collapsed else data.draw(st.integers(1, 3)) for axis in range(3)]
    numbers = data.draw(st.lists(st.integers(-2, 6), min_size=8, max_size=8))
    indices = np.reshape(numbers, (2, 4))
    places = [axis for axis in range(3) if axis != batch_axis]
    gathered = result(
        f"gather $x, $i, slice_sizes={sizes}, start_index_map={index_map}, offset_dims={places}, "
        f"collapsed_slice_dims=[{collapsed}], index_vector_dim=0",
        x=x,
        i=indices,
    )
    scattered = result(
        f"scatter $x, $i, $u, scatter_dims_to_operand_dims={index_map}, combine=add, "
        f"update_window_dims={places}, inserted_window_dims=[{collapsed}], index_vector_dim=0",
        x=x,
        i=indices,
        u=gathered,
    )
    expected = x.copy()
    assert gathered.size == 4 * math.prod(sizes)
    for at in np.ndindex(gathered.shape):
        first = np.zeros(3, int)
        first[index_map] = indices[:, at[batch_axis]]
        offset = np.insert([at[place] for place in places], collapsed, 0)
        assert gathered[at] == x[tuple(first.clip(0, np.subtract(x.shape, sizes)) + offset)]
        if all(0 <= where < size for where, size in zip(first + offset, x.shape)):
            expected[tuple(first + offset)] += gathered[at]
    assert scattered.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "reshape $x, shape=[6]",
        "transpose $x, permutation=[1, 0]",
        "slice $x, start=[0, 1], limit=[2, 2]",
        "broadcast_in_dim $x, shape=[4, 2, 3], dimensions=[1, 2]",
    ],
)
def test_views(text):
    x = np.ones((2, 3))
    model = load(main(f"%0 = {text}", "return %0"))
    assert np.shares_memory(start(model, {"x": x}).run()["out0"], x)


ROWS = "int32([[0]]), start_index_map=[0], offset_dims=[1], collapsed_slice_dims=[0]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"gather $x, {ROWS}, slice_sizes=[1, 4]", r"\[1, 4\] does not fit in float64\[2, 3\]"),
        (f"gather $x, {ROWS}, slice_sizes=[2, 3]", "slice size must be 1, not 2"),
        (f'gather $x, {ROWS}, slice_sizes=[1, "exit()"]', "is not allowed"),
        (f'gather $x, {ROWS}, slice_sizes=[1, "n"]', "n is neither"),
        ("dynamic_slice $x, int32(0), slice_sizes=[1, 1]", "needs 2 starts"),
        ("dynamic_truncate $x, float32(1), axis=0", "must be a single integer"),
        ("extract_diag $x, a=0, b=-2", "name one axis twice"),
    ],
)
def test_misuse_names_the_conflict(text, message):
    with pytest.raises(NodeError, match=message):
        result(text, x=np.ones((2, 3)))
