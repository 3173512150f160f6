from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.moves import stepping
from support.graphs import CHAIN, NESTED, NOISY, X, model_file, open_graph, where
from support.models import minilm_inputs, minilm_path, relative_l2, run_onnxruntime

FAILING = """g (float[N, 3] x) => (float[4, 2] y) <int64[2] target = {4, 2}> {
    [relu] h = Relu(x)
    [fold] folded = Reshape(h, target)
    [neg] y = Neg(folded)
}"""


def test_step_passes_over_constants():
    session = open_graph(CHAIN)
    assert (session.stop.reason, session.stop.node) == ("start", "scale")
    assert [session.step().node for _ in range(5)] == ["shift", "relu", "again", "softmax", None]
    assert session.stop.reason == "finished"
    assert session.continue_().reason == "finished"


def test_step_enters_bodies_and_functions():
    session = open_graph(NESTED)
    visited = [where(session.step()) for _ in range(10)]
    first_pass = ["keep", "call", "copy", "sum", "parity", "odd", "choose", "pass"]
    assert visited == [("loop",), *((name, 0) for name in first_pass), ("keep", 1)]


def test_next_steps_over_and_finish_leaves():
    session = open_graph(NESTED)
    assert session.next(2).node == "end"
    session.restart()
    session.until("call")
    assert where(session.next()) == ("parity", 0)
    assert where(session.until("sum")) == ("sum", 1)
    assert where(session.finish()) == ("parity", 1)
    assert where(session.finish()) == ("end",)


def test_frames_can_be_selected():
    session = open_graph(NESTED)
    session.break_("sum", "$iter == 2")
    stop = session.continue_()
    assert [(frame.node, frame.iteration) for frame in stop.frames] == [("loop", 2), ("call", None)]
    assert [frame.graph for frame in session.backtrace()] == ["Double", "each", "nested"]
    assert {value.name for value in session.locals()} == {"a", "twin"}
    session.up()
    assert "acc" in {value.name for value in session.locals()}
    np.testing.assert_array_equal(session.evaluate("$out"), -8 * X + 2)
    session.up()
    with pytest.raises(GraphdbgError, match="outermost"):
        session.up()
    np.testing.assert_array_equal(session.evaluate("$out"), -16 * X + 5)


def test_stepi_stands_between_instructions():
    session = open_graph(CHAIN)
    session.until("softmax")
    primitives = [each.primitive for each in session.disasm().instructions]
    assert primitives == ["reduce_max", "subtract", "exp", "reduce_sum", "divide"]
    assert session.stepi(3).instruction == 3
    twice = session.evaluate("twice")
    expected = np.exp(twice - twice.max(1, keepdims=True))
    np.testing.assert_allclose(session.evaluate("%2"), expected, rtol=1e-6)
    assert "%2" in {value.name for value in session.locals()}
    assert session.stepi(2).reason == "finished"


def test_disasm_of_another_node_leaves_the_position():
    session = open_graph(CHAIN)
    assert len(session.disasm("softmax").instructions) == 5
    assert session.stop.node == "scale"
    session.continue_()
    assert [each.primitive for each in session.disasm("scale").instructions] == ["multiply"]


def test_a_failed_node_is_a_stop_with_its_inputs():
    session = open_graph(FAILING)
    stop = session.continue_()
    assert (stop.reason, stop.node) == ("error", "fold")
    for fact in ("Reshape", "h: float32[2, 3]", "target: int64[2] = [4, 2]", "6 elements"):
        assert fact in stop.message
    np.testing.assert_array_equal(session.evaluate("$in0"), np.maximum(X, 0))
    assert session.stepi().reason == session.continue_().reason == "error"
    assert session.stats().steps == 1


def test_a_program_steps_by_instruction_with_a_call_stack():
    session = Session("factorial", {"n": np.array(2)})
    call = next(row for row in session.list(count=100).nodes if row.op == "call")
    assert session.until(call.node).frames == ()
    assert len(session.step().frames) == 1
    assert session.finish().index == call.index + 1
    assert session.reverse_next().index == call.index
    assert session.next().index == call.index + 1
    session.continue_()
    assert {int(value) for value in session.outputs().values()} == {120}


@pytest.mark.parametrize("graph", [CHAIN, NESTED, NOISY], ids=["chain", "nested", "noisy"])
@given(moves=st.lists(st.tuples(st.sampled_from(["step", "stepi", "next"]), st.integers(1, 4))))
def test_any_mix_of_steps_gives_the_same_bits(graph, moves):
    straight, mixed = open_graph(graph), open_graph(graph)
    straight.continue_()
    for move, count in moves:
        getattr(mixed, move)(count)
    mixed.continue_()
    for name, value in straight.outputs().items():
        assert mixed.outputs()[name].tobytes() == value.tobytes()
    assert mixed.stats().steps == straight.stats().steps


@pytest.mark.parametrize("graph", [CHAIN, NESTED], ids=["chain", "nested"])
def test_outputs_match_onnxruntime(graph):
    session = open_graph(graph)
    session.continue_()
    expected = run_onnxruntime(model_file(graph), {"x": X})["y"]
    np.testing.assert_allclose(session.outputs()["y"], expected, rtol=1e-6)


def test_random_ops_follow_the_seed_and_the_iteration():
    def draws(seed):
        session = open_graph(NOISY, seed=seed)
        session.continue_()
        return session.outputs()["all"]

    assert np.array_equal(draws(1), draws(1))
    assert not np.array_equal(draws(1), draws(2))
    assert not np.array_equal(draws(1)[0], draws(1)[1])


def test_stats_and_trace_count_forward_steps():
    session = open_graph(NESTED)
    session.break_("bump")
    while session.continue_().reason != "finished":
        pass
    stats = session.stats()
    adds = next(each for each in stats.ops if each.op == "Add")
    assert (adds.count, stats.breakpoint_hits) == (6, 2)
    assert adds.min <= adds.mean <= adds.max <= adds.total
    assert next(each for each in stats.primitives if each.op == "negate").count == 1
    assert [step.node for step in session.trace(2)] == ["bump", "end"]
    assert session.stats(reset=True).steps == 0


def test_a_session_on_minilm():
    inputs = minilm_inputs()
    session = Session(minilm_path(), inputs)
    session.break_("Softmax")
    assert session.continue_().node == "/encoder/layer.0/attention/self/Softmax"
    scores = session.print("$in0")
    assert scores.value.shape == (2, 12, 16, 16)
    assert "exp" in [each.primitive for each in session.disasm().instructions]
    assert session.stepi().instruction == 1
    session.delete()
    session.watch("`layer.2/output/Add_output_0`.max()")
    assert session.continue_().reason == "watch"
    assert session.continue_().reason == "finished"
    stats = session.stats()
    assert (stats.steps, stats.breakpoint_hits, stats.watch_hits) == (637, 1, 1)
    expected = run_onnxruntime(minilm_path(), inputs)["last_hidden_state"]
    assert relative_l2(session.evaluate("last_hidden_state"), expected) < 1e-4
    assert (
        session.evaluate("`layer.0/attention/self/Add_output_0`").tobytes()
        == scores.value.tobytes()
    )


@pytest.mark.parametrize("move", ["next", "stepi"])
@pytest.mark.parametrize("count", [2, 7, 20])
def test_a_counted_move_is_one_run_that_ends_where_single_ones_do(move, count, monkeypatch):
    singly, at_once = open_graph(NESTED), open_graph(NESTED)
    singly.until("sum")
    at_once.until("sum")
    for _ in range(count):
        getattr(singly, move)()
    # Between two runs Ctrl-C would be an error, and each run sorts the breakpoints anew.
    guard = Mock(wraps=stepping.Triggers)
    monkeypatch.setattr(stepping, "Triggers", guard)
    getattr(at_once, move)(count)
    assert (at_once.position, guard.call_count) == (singly.position, 1)


def test_until_the_first_node_stays_at_the_start():
    assert open_graph(CHAIN).until("scale").node == "scale"
