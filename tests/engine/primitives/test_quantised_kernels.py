"""The compiled kernels on 8-bit integers. They are exact, so NumPy's bits are the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.debugger import Session
from graphdbg.engine import compiled
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.host import threads
from graphdbg.engine.primitives import levels
from support.graphs import model_file, parse
from support.kernels import needs_compiled, numpy_kernels
from support.models import run_onnxruntime

pytestmark = needs_compiled

BYTES = st.sampled_from(["uint8", "int8"])
SEEDS = st.integers(0, 1 << 16)
_NAMES = {"float32": "float"}


def drawn(seed, shape, dtype):
    """Half of them at the ends of the range, where a saturating instruction would go wrong."""
    random, ends = np.random.default_rng(seed), np.iinfo(dtype)
    some = random.integers(ends.min, ends.max + 1, shape)
    extreme = random.choice([ends.min, ends.max], shape)
    return np.where(random.random(shape) < 0.5, some, extreme).astype(dtype)


def text_of(body, feeds, result):
    declared = (f"{_NAMES.get(x.dtype.name, x.dtype.name)}[] {name}" for name, x in feeds.items())
    return f"g ({', '.join(declared)}) => ({result}[] y) {{ {body} }}"


@pytest.fixture(scope="module")
def calls():
    """The operands of each compiled product. Without this, a test could pass on NumPy's."""
    seen, multiply = [], levels._multiply
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(levels, "_multiply", lambda *given: seen.append(given) or multiply(*given))
        yield seen


def assert_exact(body, feeds, result="int32"):
    model = model_from_proto(parse(text_of(body, feeds, result)))
    with numpy_kernels():
        expected = Machine(Dispatcher(model), feeds).run()["y"]
    machine = Machine(Dispatcher(model), feeds)
    machine.restarted().run()
    for lanes, count in ((8, 1), (8, 3), (16, 1), (16, 3)):
        compiled.native.choose(lanes)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(threads, "_chosen_count", count)
            y = machine.restarted().run()["y"]
        np.testing.assert_array_equal(y, expected, strict=True)
        assert y.tobytes() == expected.tobytes()
        assert y.squeeze().strides == expected.squeeze().strides
    return expected


@settings(max_examples=100)
@given(
    st.sampled_from([(), (), (2,), (2, 3)]),
    st.sampled_from([1, 2, 3, 5, 7, 31]),
    st.sampled_from([1, 3, 16, 65, 513, 1030]),
    st.sampled_from([1, 15, 64, 83, 200, 400]),
    st.tuples(BYTES, BYTES),
    st.tuples(st.booleans(), st.booleans(), st.booleans(), st.booleans()),
    SEEDS,
)
def test_matrix_products(calls, batch, rows, terms, columns, dtypes, choices, seed):
    per_row, per_column, is_stack, is_transposed = choices
    a = drawn(seed, (*batch, rows, terms), dtypes[0])
    b = drawn(seed + 1, (*batch * is_stack, terms, columns), dtypes[1])
    if is_transposed:
        a, b = (x.swapaxes(-1, -2).copy().swapaxes(-1, -2) for x in (a, b))
    feeds = {"a": a, "b": b, "az": drawn(seed + 2, (rows,) * per_row, a.dtype)}
    feeds["bz"] = drawn(seed + 3, (columns,) * per_column, b.dtype)
    calls.clear()
    assert_exact(f"y = MatMulInteger(a, b{', az, bz' * bool(seed % 4)})", feeds)
    assert len(calls) >= 4


def test_a_sum_that_overflows_wraps():
    feeds = {"a": np.full((3, 70_000), 255, np.uint8), "b": np.full((70_000, 5), -128, np.int8)}
    assert (assert_exact("y = MatMulInteger(a, b)", feeds) == 2**32 - 255 * 128 * 70_000).all()


def test_zero_points_that_differ_from_matrix_to_matrix():
    feeds = {"a": drawn(0, (2, 5, 9), "uint8"), "b": drawn(1, (2, 9, 7), "int8")}
    feeds |= {"az": drawn(2, (2, 5, 1), "uint8"), "bz": drawn(3, (2, 1, 7), "int8")}
    assert_exact("y = MatMulInteger(a, b, az, bz)", feeds)


@settings(max_examples=80)
@given(st.data(), st.integers(1, 2), st.integers(1, 3), st.tuples(BYTES, BYTES), SEEDS)
def test_convolutions(calls, data, rank, groups, dtypes, seed):
    def per_axis(*choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(rank)]

    channels, filters = data.draw(st.sampled_from([(1, 1), (3, 9), (130, 5)]))
    x = drawn(seed, (1 + seed % 2, channels * groups, *per_axis(5, 8, 29)), dtypes[0])
    w = drawn(seed + 1, (filters * groups, channels, *per_axis(1, 2, 3)), dtypes[1])
    feeds = {"x": x, "w": w, "xz": drawn(seed + 2, (), x.dtype)}
    feeds["wz"] = drawn(seed + 3, (len(w),) * (seed % 3 > 0), w.dtype)
    attrs = f"strides = {per_axis(1, 2)}, dilations = {per_axis(1, 2)}, group = {groups}"
    calls.clear()
    assert_exact(f"y = ConvInteger<{attrs}, pads = {per_axis(0, 2) * 2}>(x, w, xz, wz)", feeds)
    assert len(calls) >= 4


def to_quantise(shape, special):
    """With a scale of a half, every other number is a tie. Many saturate."""
    x = np.random.default_rng(0).integers(-700, 700, shape).astype(np.float32) / 4
    x.flat[: len(special)] = special
    return x


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("shape", [(3, 1777), (67, 3, 517)])
@pytest.mark.parametrize("form", ["one scale", "no zero point", "per axis", "transposed"])
@pytest.mark.parametrize("special", [[-0.0, 1e-40, 3e38, np.inf, -np.inf], [np.nan]])
def test_quantising_and_back(dtype, shape, form, special):
    x, each = to_quantise(shape, special), shape[1:2] * (form == "per axis")
    feeds = {"x": x.T.copy().T if form == "transposed" else x, "z": drawn(0, each, dtype)}
    feeds["s"] = np.resize(np.float32([0.5, 0.37]), each)
    operands, dtype = ("s", "uint8") if form == "no zero point" else ("s, z", dtype)
    feeds["x"] = assert_exact(f"y = QuantizeLinear(x, {operands})", feeds, dtype)
    assert_exact(f"y = DequantizeLinear(x, {operands})", feeds, "float")


LAYER = """g (float[70, 300] x, int8[300, 90] w, float[90] ws, float[90] b, float s, uint8 z)
        => (float[70, 90] y) {
    q, xs, xz = DynamicQuantizeLinear(x)
    sums = MatMulInteger(q, w, xz)
    wide = Cast<to = 1>(sums)
    scales = Mul(xs, ws)
    scaled = Mul(wide, scales)
    biased = Add(scaled, b)
    levels = QuantizeLinear(biased, s, z)
    y = DequantizeLinear(levels, s, z)
}"""


@pytest.mark.parametrize("fuse", [False, True])
def test_a_quantised_layer_is_onnxruntimes_bit_for_bit(fuse):
    # Small weights, as onnxruntime's own kernel saturates on some processors.
    feeds = {"x": to_quantise((70, 300), []), "w": drawn(0, (300, 90), "int8") // 4}
    feeds |= {"ws": np.full(90, 2**-10, np.float32), "b": np.arange(90, dtype=np.float32)}
    feeds |= {"s": np.array(0.5, np.float32), "z": np.array(100, np.uint8)}
    expected = run_onnxruntime(parse(LAYER), feeds)["y"]
    session = Session(model_file(LAYER), feeds, fuse=fuse)
    for _ in range(3):
        session.restart()
        session.continue_()
        np.testing.assert_array_equal(session.evaluate("y"), expected, strict=True)
