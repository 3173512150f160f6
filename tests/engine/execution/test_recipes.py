"""A remembered op must give what its function gives. The trace always calls the function."""

import tracemalloc
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution import recipes
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.tracing.tape import Tape
from support import core_op_cases, layout_op_cases, network_op_cases, vendor_op_cases
from support.graphs import model_file
from support.kernels import fusing_small_tensors, needs_compiled
from support.op_comparison import Draw

_TABLES = (core_op_cases.TABLE, layout_op_cases.TABLE, network_op_cases.TABLE)
CASES = {row.op: (row.opset, row.generate) for table in _TABLES for row in table.rows()}
CASES |= {op: (20, generate) for op, generate in vendor_op_cases.CASES.items()}


def changed(feeds, change):
    return {name: change(x) if isinstance(x, np.ndarray) else x for name, x in feeds.items()}


def variants(feeds, rng):
    """The same types three times, then with other numbers, layouts and dtypes."""
    halves = changed(feeds, lambda x: x.astype(np.float16) if x.dtype == np.float32 else x)
    for given in (feeds, halves):
        yield from [given] * 3
        yield changed(given, lambda x: x * x.dtype.type(0.5) if x.dtype.kind == "f" else x)
        yield changed(given, lambda x: rng.permutation(x.ravel()).reshape(x.shape))
        yield changed(given, lambda x: x.T.copy().T)
        yield changed(given, lambda x: x.repeat(2, -1)[..., ::2] if x.ndim else x)


def facts(x):
    if isinstance(x, list):
        return [facts(item) for item in x]
    if x is None:
        return None
    return x.dtype, x.shape, x.strides, x.tolist() if x.dtype == object else x.tobytes()


@pytest.fixture(params=["apart", pytest.param("joined", marks=needs_compiled)])
def _steps(request):
    with fusing_small_tensors("compiled", 1) if request.param == "joined" else nullcontext():
        yield


@pytest.mark.usefixtures("_steps")
@pytest.mark.parametrize("op", CASES)
def test_every_op_gives_the_bits_of_its_function(op):
    opset, generate = CASES[op]
    draw = Draw(op, opset)
    for _ in range(3):
        call = generate(draw)
        dispatcher = Dispatcher(model_from_proto(call.model(op, opset)))
        if not dispatcher.recipes(dispatcher.model.nodes[0]):
            continue
        for feeds in variants(call.feeds, draw.rng):
            machine = Machine(dispatcher, feeds)
            trace, given = machine.trace(), facts(list(feeds.values()))
            if trace.error:
                with pytest.raises(NodeError) as failure:
                    machine.evaluate()
                assert failure.value.reason == trace.error.reason
                continue
            evaluation = machine.evaluate()
            expected = [None if x is None else x.value for x in trace.outputs[: call.outputs]]
            assert facts(list(evaluation.outcome)) == facts(expected), call
            assert facts(list(feeds.values())) == given
            names = [name for name, _ in evaluation.primitive_seconds]
            assert names == [instruction.primitive.name for instruction in trace.instructions]


LAYERS = """g (float[N, M] x, int64[2] shape, int64[1] row) => (float[A, B] y, float[1, M] picked) {
    a = Softmax<axis = 0>(x)
    b = Softmax<axis = 1>(a)
    c = Softmax<axis = 0>(b)
    d = Softmax<axis = 0>(c)
    y = Reshape(d, shape)
    picked = Gather(x, row)
}"""
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def warm(text, **feeds):
    machine = Session(model_file(text), feeds)._run.now
    for _ in range(2):
        machine.restarted().run()
    return lambda **changes: Machine(machine.dispatcher, feeds | changes).run()


def test_like_nodes_share_a_recipe_and_then_no_op_function_runs():
    feeds = {"x": X, "shape": np.array([2, 6]), "row": np.array([1])}
    machine = Session(model_file(LAYERS), feeds)._run.now
    with mock.patch.object(Tape, "run", autospec=True, side_effect=Tape.run) as calls:
        counts = []
        for _ in range(3):
            calls.reset_mock()
            machine.restarted().run()
            counts.append(calls.call_count)
    assert counts == [5, 3, 0]


def test_numbers_that_decide_a_shape_are_not_remembered_for_others():
    run = warm(LAYERS, x=X, shape=np.array([2, 6]), row=np.array([1]))
    for shape in [(6, 2), (2, 6), (6, 2), (6, 2), (1, 12)]:
        assert run(shape=np.array(shape))["y"].shape == shape


def test_a_failure_that_depends_on_values_is_explained_as_ever():
    run = warm(LAYERS, x=X, shape=np.array([2, 6]), row=np.array([1]))
    with pytest.raises(NodeError, match="index 7"):
        run(row=np.array([7]))


def test_a_vendors_op_has_a_recipe_only_for_the_values_that_we_cover():
    text = """g (float[1, 1, 4] x, int64[1, 1] at, float[3, 2] table) => (float[1, 1, 4] y) {
        y = com.microsoft.RotaryEmbedding(x, at, table, table)
    }"""
    run = warm(text, x=X[None, :1], at=np.array([[1]]), table=X[:, :2].copy())
    with mock.patch.object(Tape, "run", side_effect=AssertionError):
        assert run(at=np.array([[2]]))["y"].tolist() == [[[-16, -18, 16, 36]]]
    with pytest.raises(NodeError):  # The recipe would count it from the end.
        run(at=np.array([[-1]]))


def test_a_size_that_depends_on_values_is_worked_out_every_time():
    text = "g (float[4] x) => (float[N] y) { keep = Cast<to = 9>(x)\n y = Compress(x, keep) }"
    run = warm(text, x=np.float32([0, 1, 0, 2]))
    assert run(x=np.float32([3, 0, 4, 5]))["y"].tolist() == [3, 4, 5]


def test_a_recipe_holds_no_tensor_and_frees_each_temporary_when_it_is_used_up():
    x = np.ones((256, 1024), np.float32)
    tracemalloc.start()
    run = warm("g (float[256, 1024] x) => (float[256, 1024] y) { y = Mish(x) }", x=x)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept < 1.9 * x.nbytes  # The session may have its own copy of the input.
    assert peak - kept < 3.5 * x.nbytes  # Of nine results.


@needs_compiled
@pytest.mark.parametrize("node", ["Softmax(x)", "Gelu(x)", "Gemm(x, w, x)"])
def test_joined_steps_need_room_only_for_the_result(node):
    feeds = {"x": np.ones((512, 256), np.float32), "w": np.ones((256, 256), np.float32)}
    run = warm(f"g (float[N, M] x, float[M, M] w) => (float[N, M] y) {{ y = {node} }}", **feeds)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * feeds["x"].nbytes


def test_a_constant_is_computed_once():
    text = (
        "g (float[2] x) => (float[2] y) { k = Constant<value = float[2] {1, 2}>() y = Add(x, k) }"
    )
    run = warm(text, x=np.float32([10, 20]))
    with mock.patch.object(Tape, "run", side_effect=AssertionError):
        assert run()["y"].tolist() == [11, 22]


def test_a_signalling_nan_is_cast_alike_every_time():
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    run = warm("g (float16[N] x) => (float[N] y) { y = Cast<to = 1>(x) }", x=x)
    assert run()["y"].tobytes() == x.astype(np.float32).tobytes()


def test_sizes_that_never_repeat_do_not_fill_the_memory():
    text = "g (float[N] x) => (float[N] y) { y = Neg(x) }"
    dispatcher = Session(model_file(text), {"x": X[0]})._run.now.dispatcher
    for size in range(2 * recipes._MOST_RECIPES):
        Machine(dispatcher, {"x": np.zeros(size, np.float32)}).run()
    assert len(dispatcher.recipes(dispatcher.model.nodes[0]).by_inputs) <= recipes._MOST_RECIPES
