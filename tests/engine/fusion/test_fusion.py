"""The fused plan finds its groups, and each gives the bits of its single steps."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model
from graphdbg.engine.fusion.plan import MAX_SPAN, Plan
from graphdbg.engine.fusion.running import evaluate_group
from support import graph_files as native
from support.graphs import model_file
from support.kernels import BOTH_SETS, fusing_small_tensors, needs_compiled
from support.models import parse, run_onnxruntime


def onnx_model(body, inputs="float[N] x", outputs="float[N] y"):
    return load_model(model_file(f"g ({inputs}) => ({outputs}) {{ {body} }}"))


def groups_of(model, backend="numpy"):
    return ["+".join(group.ops) for group in Plan(Dispatcher(model, backend)).groups]


def run_fused(plan, inputs):
    """Unlike the debugger, it does not fall back to single steps."""
    machine = Machine(plan.dispatcher, inputs)
    assert plan.groups
    while machine.node is not None:
        if group := plan.starting_at.get(machine.node):
            for evaluation in evaluate_group(machine, group):
                machine.assume(evaluation)
                machine.step()
        else:
            machine.step()
    return machine.outputs()


def assert_same_bits(model, inputs):
    before = {name: value.tobytes() for name, value in inputs.items()}
    plan, single = Plan(Dispatcher(model)), Machine(Dispatcher(model), inputs).run()
    for _ in ("learning the recipes", "following them"):
        fused = run_fused(plan, inputs)
        for name, expected in single.items():
            actual = fused[name]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert actual.flags.c_contiguous == expected.flags.c_contiguous
            # Which NaN an operation on two of them gives is left open by IEEE 754.
            assert np.array_equal(actual != actual, expected != expected)
            assert actual[actual == actual].tobytes() == expected[expected == expected].tobytes()
    assert before == {name: value.tobytes() for name, value in inputs.items()}
    return fused


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


@pytest.fixture(params=BOTH_SETS)
def both_kernel_sets(request):
    with fusing_small_tensors(request.param, small=8):
        yield


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(x, x) y = Relu(a)", ["Add+Relu"]),
        ("a = MatMul(x, x) y = Add(a, x)", ["MatMul+Add"]),
        ("a = Conv(x, x) b = BatchNormalization(a, x, x, x, x) y = Relu(b)", None),
        ("a = Conv(x, x) b = Conv(x, x) c = Add(a, b) y = Relu(c)", ["Conv+Add+Relu"]),
        ("a = Neg(x) c = Constant<value = float {1}>() y = Add(a, c)", ["Neg+Add"]),
        ("a = Neg(x) b = Erf(a) y = Mul(a, b)", ["Neg+Erf+Mul"]),
        ("a = Neg(x) b = Exp(a) c = Softmax(b) y = Add(a, c)", []),
        ("a = Neg(x) b = Exp(a) c = Abs(b) d = Softmax(c) y = Add(b, d)", ["Neg+Exp"]),
        ("y = Neg(x) unused = Exp(y)", []),
        ("unused = Neg(x) y = Exp(x)", []),
        ("a = Relu(x) y = MatMul(a, x)", []),
        ("a = Neg(x) y = other.Relu(a)", []),
    ],
)
def test_groups(body, expected):
    expected = ["Conv+BatchNormalization+Relu"] if expected is None else expected
    assert groups_of(onnx_model(body.replace("other.", "local."))) == expected


def test_a_value_that_a_body_captures_is_not_fused_away():
    branch = "b{0} () => (float[N] r{0}) {{ t{0} = Abs(a) r{0} = Neg(t{0}) }}"
    body = f"""a = Neg(x) c = IsNaN(a)
        y = If(c) <then_branch = {branch.format(1)}, else_branch = {branch.format(2)}>"""
    assert groups_of(onnx_model(body)) == ["Abs+Neg", "Abs+Neg"]


def test_a_long_chain_is_cut_into_groups():
    links = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(2 * MAX_SPAN + 2))
    model = onnx_model(links, "float[N] v0", f"float[N] v{2 * MAX_SPAN + 2}")
    assert [each.count("Neg") for each in groups_of(model)] == [MAX_SPAN, MAX_SPAN, 2]


def test_onnxruntime_kernels_are_not_fused():
    assert groups_of(onnx_model("a = Add(x, x) y = Relu(a)"), "onnxruntime") == []


UNARY = "Relu Neg Abs Exp Log Sqrt Erf Tanh Sin Sigmoid Softplus LeakyRelu HardSwish Elu Floor"
BINARY = "Add Sub Mul Div Pow Max Min PRelu Sum Mod"
SPECIAL = [0.0, -0.0, 2, 3, 0.5, -1, np.inf, -np.inf, np.nan, 1e30, 1e-42]
TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16}


@st.composite
def chains(draw):
    """Elementwise nodes with fan-out, on operands that broadcast, maybe after a product."""
    shape = tuple(draw(st.lists(st.integers(1, 13), min_size=2, max_size=4)))
    kind = draw(st.sampled_from(list(TYPES)))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    inputs = {}

    def operand(sizes):
        values = np.asarray(random.standard_normal(sizes))
        values = np.where(random.random(sizes) < 0.2, random.choice(SPECIAL, sizes), values)
        with np.errstate(over="ignore"):
            array = np.array(values, TYPES[kind], order=draw(st.sampled_from("CCCCF")))
        inputs[f"in{len(inputs)}"] = array
        return f"in{len(inputs) - 1}"

    def broadcasting():
        kept = shape[draw(st.integers(0, len(shape))) :]
        return operand(tuple(size if draw(st.booleans()) else 1 for size in kept))

    if draw(st.booleans()):
        lines = [f"v0 = MatMul({operand((*shape[:-1], 1))}, {operand((1, shape[-1]))})"]
    else:
        lines = [f"v0 = Neg({operand(shape) if draw(st.booleans()) else broadcasting()})"]
    for at in range(draw(st.integers(1, 6))):
        op, operands = draw(st.sampled_from(f"{UNARY} {BINARY} {BINARY}".split())), [f"v{at}"]
        if op in BINARY.split():
            earlier = f"v{draw(st.integers(0, at))}"
            operands.append(earlier if draw(st.booleans()) else broadcasting())
        lines.append(f"v{at + 1} = {op}({', '.join(draw(st.permutations(operands)))})")
    declared = ", ".join(f"{kind}[] {name}" for name in inputs)
    return onnx_model(" ".join(lines), declared, f"{kind}[] v{len(lines) - 1}"), inputs


@settings(max_examples=300)
@given(chains())
def test_any_chain_gives_the_bits_of_single_steps(both_kernel_sets, chain):
    assert_same_bits(*chain)


CONVOLUTION = """g (float[1, 3, H, W] x, float[8, 3, 3, 3] w, float[8] b, float[8] v)
        => (float[1, 8, H, W] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    n = BatchNormalization(c, b, b, b, v)
    y = Relu(n)
}"""


def test_conv_batch_norm_relu_at_a_real_size():
    inputs = {"x": normal(1, 3, 400, 401), "w": normal(8, 3, 3, 3), "b": normal(8)}
    inputs["v"] = np.exp(normal(8, seed=1))
    fused = assert_same_bits(load_model(model_file(CONVOLUTION)), inputs)
    expected = run_onnxruntime(parse(CONVOLUTION), inputs)["y"]
    np.testing.assert_allclose(fused["y"], expected, rtol=1e-4, atol=1e-4)


def test_casts_comparisons_and_integers(both_kernel_sets):
    body = """i = Cast<to = 7>(x) j = Mul(i, i) big = Greater(j, i) b = Cast<to = 16>(x)
        n = Neg(b) f = Cast<to = 1>(n) y = Where(big, f, x)"""
    assert_same_bits(onnx_model(body), {"x": normal(300) * 3})


@pytest.mark.parametrize("shape", [(2, 3, 9, 9), (3, 9, 9)])
@pytest.mark.parametrize("statistics", ["c", "c b b"])
def test_graph_files(both_kernel_sets, shape, statistics):
    nodes = [
        native.node("conv2d", "x w b", "c", attrs={"padding": 1}),
        native.node("batch_norm", statistics if len(shape) == 4 else "c", "n"),
        native.node("gelu", "n", "g"),
        native.node("linear", "g m", "l"),
        native.node("relu", "l", "y"),
    ]
    model = native.load(native.graph(*nodes, inputs="x w b m"))
    assert groups_of(model) == ["conv2d+batch_norm+gelu", "linear+relu"]
    inputs = {"x": normal(*shape), "w": normal(4, 3, 3, 3), "b": abs(normal(4)), "m": normal(5, 9)}
    assert_same_bits(model, inputs)


@needs_compiled
def test_what_lies_between_is_never_allocated():
    body = "p = MatMul(x, w) a = Add(p, w) e = Exp(a) m = Mul(a, e) y = Relu(m)"
    model = onnx_model(body, "float[N, 1] x, float[1, M] w", "float[N, M] y")
    inputs = {"x": normal(4096, 1), "w": normal(1, 1024)}
    plan = Plan(Dispatcher(model))
    for _ in range(2):
        tracemalloc.start()
        result = run_fused(plan, inputs)["y"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result.nbytes < peak < 1.5 * result.nbytes


@needs_compiled
def test_like_groups_share_a_recipe_but_not_their_constants():
    layer = """a{0} = Abs(x{0}) k{0} = Constant<value = float {{{2}}}>() p{0} = Pow(a{0}, k{0})
        m{0} = Mul(p{0}, k{0}) t{0} = Tanh(m{0}) x{1} = Transpose(t{0}) """
    body = "".join(layer.format(at, at + 1, power) for at, power in enumerate([2, 3, 2, 0.5, 3]))
    model, inputs = onnx_model(body, "float[N] x0", "float[N] x5"), {"x0": normal(1 << 15)}
    assert_same_bits(model, inputs)
    run_fused(plan := Plan(Dispatcher(model)), inputs)
    assert (len(plan.groups), len(plan.recipes_by_kind)) == (5, 1)
