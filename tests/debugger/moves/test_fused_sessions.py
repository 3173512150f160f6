"""With `fuse`, a session stops where it would without, and sees the same values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.history import timeline
from graphdbg.debugger.moves import fusing
from support.graphs import CHAIN, NESTED, X, open_graph, where
from support.kernels import BOTH_SETS, fusing_small_tensors
from support.models import minilm_inputs, minilm_path

# Where absorbs the NaN of the logarithm, and Tanh the infinity of the division.
ABSORBING = """g (float[N, 3] x) => (float[N, 3] y) <float zero = {0}> {
    [first] same = Identity(x)
    [positive] is_positive = Greater(same, zero)
    [log] logs = Log(same)
    [choose] chosen = Where(is_positive, logs, same)
    [divide] ratio = Div(chosen, zero)
    [squash] y = Tanh(ratio)
}"""
CHAIN_GROUP = ["scale", "shift", "relu", "again"]


@pytest.fixture(autouse=True, params=BOTH_SETS)
def _small_loops_and_many_checkpoints(request, monkeypatch):
    monkeypatch.setattr(timeline, "CHECKPOINT_INTERVAL", 0)
    monkeypatch.setattr(timeline.Timeline, "checkpoint", _checkpoint)
    with fusing_small_tensors(request.param, small=2):
        yield


def _checkpoint(line, machine):
    if machine is line.now:
        line.checkpoints.add(machine)


@pytest.fixture
def fused_runs(monkeypatch):
    """For each attempt to run a group at once, whether it went through."""
    attempts, evaluate = [], fusing.evaluate_group

    def spy(*arguments):
        evaluations = evaluate(*arguments)
        attempts.append(evaluations is not None)
        return evaluations

    monkeypatch.setattr(fusing, "evaluate_group", spy)
    return attempts


def test_continue_runs_a_group_at_once_and_counts_its_nodes(fused_runs):
    session = open_graph(CHAIN, fuse=True)
    session.continue_()
    assert fused_runs == [True]
    assert session.stats().steps == 6
    assert [step.result for step in session.trace()][2:5] == ["float32[2, 3]"] * 3
    np.testing.assert_array_equal(session.evaluate("shifted"), X * [1, 2, 3] + 1)


def test_step_enters_a_group_and_next_passes_over_it(fused_runs):
    session = open_graph(CHAIN, fuse=True)
    assert (session.stop.group.number, session.stop.group.done) == (1, 0)
    stop = session.step()
    assert (stop.node, stop.group.done, stop.group.ops) == (
        "shift",
        1,
        ("Mul", "Add", "Relu", "Add"),
    )
    assert session.next().node == "relu"
    assert session.reverse_next().node == "shift"
    assert fused_runs == []
    session.restart()
    stop = session.next()
    assert (stop.node, stop.group, fused_runs) == ("softmax", None, [True])
    assert session.reverse_next().node == "scale"


def test_without_fuse_there_are_no_groups(fused_runs):
    session = open_graph(CHAIN)
    assert (session.next().node, session.stop.group) == ("shift", None)
    session.continue_()
    assert fused_runs == []


@pytest.mark.parametrize("node", CHAIN_GROUP)
def test_a_breakpoint_in_a_group_fires(node):
    session = open_graph(CHAIN, fuse=True)
    session.break_(node)
    assert (session.run().reason, session.stop.node) == ("breakpoint", node)


@pytest.mark.parametrize(("kind", "node"), [("nan", "log"), ("inf", "divide")])
def test_a_catch_sees_what_the_group_would_absorb(kind, node, fused_runs):
    session = open_graph(ABSORBING, {"x": X + 2.5}, fuse=True)
    session.continue_()
    assert np.isfinite(session.outputs()["y"]).all()
    session.catch(kind)
    assert (session.run().reason, session.stop.node) == (kind, node)
    assert fused_runs == [True, False]


def test_a_catch_that_finds_nothing_computes_a_group_once(fused_runs):
    session = open_graph(ABSORBING, {"x": abs(X) + 1}, fuse=True)
    session.catch("nan")
    assert (session.continue_().reason, fused_runs) == ("finished", [True])


def test_a_failure_in_the_last_block_blames_its_node():
    text = """g (int64[N] x) => (int64[N] y) {
        [negate] a = Neg(x) [divide] b = Div(x, a) [last] y = Abs(b) }"""
    stop = open_graph(text, {"x": np.arange(9, -1, -1)}, fuse=True).continue_()
    assert (stop.reason, stop.node) == ("error", "divide")
    assert "division by zero at position [9]" in stop.message


def test_an_edit_in_a_group_holds_on_a_rerun():
    session = open_graph(CHAIN, fuse=True)
    session.until("relu")
    session.set("$out[0, 0] = 50")
    session.run()
    assert session.evaluate("twice")[0, 0] == 100


def test_groups_in_a_loop_run_at_once(fused_runs):
    open_graph(NESTED, fuse=True).continue_()
    assert fused_runs == [True] * 4


GRAPHS = {
    CHAIN: ([*CHAIN_GROUP, "softmax"], ["scaled", "shifted", "hidden", "twice"]),
    ABSORBING: (["positive", "log", "choose", "squash"], ["logs", "chosen", "ratio", "y"]),
    NESTED: (["parity", "odd", "choose", "sum"], ["rest", "is_odd", "doubled", "after"]),
}
MOVES = ["step", "stepi", "finish", "continue_", "run", "reverse_step", "reverse_continue"]


@st.composite
def sessions(draw):
    text = draw(st.sampled_from(list(GRAPHS)))
    nodes, tensors = map(st.sampled_from, GRAPHS[text])
    commands = st.one_of(
        st.tuples(st.sampled_from(MOVES)),
        st.tuples(st.sampled_from(["continue_", "run"])),
        st.tuples(st.sampled_from(["break_", "until"]), nodes),
        st.tuples(st.sampled_from(["watch", "goto"]), tensors),
        st.sampled_from([("catch", "nan"), ("catch", "inf"), ("watch", "$in0"), ("delete",)]),
        st.sampled_from([("set", "$out = $out * 2"), ("set", "$in0 = $in0 + 1"), ("undo",)]),
    )
    return text, draw(st.lists(commands, min_size=1, max_size=8))


def _attempt(function, *arguments):
    try:
        return function(*arguments)
    except GraphdbgError as error:
        return str(error)


def _seen(session, tensors):
    stop, stats = session.stop, session.stats()
    values = [np.asarray(_attempt(session.evaluate, name)).tobytes() for name in tensors]
    counts = stats.steps, stats.breakpoint_hits, stats.watch_hits
    return stop.reason, where(stop), stop.message, session.position.clock, counts, values


@settings(max_examples=150)
@given(sessions())
def test_any_session_goes_as_it_does_unfused(script):
    text, commands = script
    both = open_graph(text), open_graph(text, fuse=True)
    for name, *arguments in commands:
        for session in both:
            _attempt(getattr(session, name), *arguments)
        assert _seen(both[0], GRAPHS[text][1]) == _seen(both[1], GRAPHS[text][1])


def test_minilm_keeps_its_bits(monkeypatch):
    monkeypatch.undo()
    results = []
    for fuse in (False, True):
        session = Session(minilm_path(), minilm_inputs(2, 128), fuse=fuse)
        session.continue_()
        results.append(session.outputs()["last_hidden_state"].tobytes())
    assert results[0] == results[1]
