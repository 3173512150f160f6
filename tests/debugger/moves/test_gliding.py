"""Ordinary steps are taken in compiled code. Nothing may tell them from the others."""

from unittest import mock

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.history import timeline
from graphdbg.debugger.moves import gliding, stepping
from support.kernels import needs_compiled

pytestmark = needs_compiled

# `left` falls by 1 in each pass. `grown` has a new size each time, and Split has two results.
MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
g (int64 count, float[4] start, float[?] seen, int64 at) => (float[4] y, float[?] all, int64 end) {
    outer = ReduceMin(start)
    y, all, end = Loop(count, "", start, seen, at) <body = body (
        int64 i, bool on, float[4] left, float[?] past, int64 place
    ) => (bool still, float[4] less, float[?] grown, int64 later) {
        still = Identity(on)
        one = Constant<value_float = 1.0>()
        step = Constant<value_int = 1>()
        square = Constant<value_ints = [2, 2]>()
        less = Sub(left, one)
        [fold] folded = Reshape(less, square)
        [root] root = Sqrt(folded)
        twice = Add(root, outer)
        none = Sub(left, start)
        top, bottom = Split<num_outputs = 2>(twice)
        clipped = Clip(top, "", one)
        [pick] picked = Gather(less, place)
        later = Add(place, step)
        grown = Concat<axis = 0>(past, less)
        peak = ReduceMax(grown)
    }>
}
"""


@pytest.fixture
def glided(monkeypatch):
    """How many steps each glide took."""
    counts, note = [], timeline.Timeline.note_taken
    monkeypatch.setattr(timeline, "CHECKPOINT_INTERVAL", 100)
    monkeypatch.setattr(
        timeline.Timeline,
        "note_taken",
        lambda self, nodes: counts.append(len(nodes)) or note(self, nodes),
    )
    return counts


def opened(folder, start=100.0, at=-4, count=8, **options):
    (file := folder / "loop.onnxtxt").write_text(MODEL)
    inputs = {"count": count, "start": [start] * 4, "seen": [0.0], "at": at}
    return Session(file, inputs, **options)


def state(session):
    run = session._run
    accounts, writes, stats = run.accounts, run.timeline.writes, run.accounts.stats()
    return (
        (run.halt.reason, run.now.clock, run.now.place),
        [{name: x.tobytes() for name, x in frame.values.items()} for frame in run.now.frames],
        (accounts.steps, accounts.allocations, accounts.peak, accounts.breakpoint_hits),
        [(x.op, x.count) for x in (*stats.ops, *stats.primitives)],
        [(number, node.index, *rest) for number, node, *rest, _ in accounts._trace],
        [sorted(clocks.values()) for clocks in (writes._first, writes._last)],
    )


def to_the_end(session):
    yield session.continue_()
    session.restart()
    yield session.continue_()


def to_a_breakpoint_and_back(session):
    session.break_("root", "$iter == 6")
    yield session.continue_()
    yield session.reverse_step(30)
    yield session.continue_()
    yield session.continue_()


def to_a_nan(session):
    session.catch("nan")
    yield session.continue_()
    yield session.continue_()


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize(
    ("moves", "inputs", "reason", "node", "iteration"),
    [
        (to_the_end, {}, "finished", None, None),
        (to_a_breakpoint_and_back, {}, "breakpoint", "root", 6),
        (to_a_nan, {"start": 6.0}, "nan", "root", 6),
        (to_the_end, {"at": -2}, "error", "pick", 6),
    ],
)
def test_it_leaves_what_single_steps_do(
    tmp_path, glided, fuse, moves, inputs, reason, node, iteration
):
    session = opened(tmp_path, fuse=fuse, **inputs)
    stops, states = zip(*[(stop, state(session)) for stop in moves(session)])
    assert (stops[0].reason, stops[0].node) == (reason, node)
    assert [frame.iteration for frame in stops[0].frames] == [iteration] * bool(node)
    assert sum(glided) > 10
    with mock.patch.object(stepping, "can_glide", lambda _: False):
        plain = opened(tmp_path, fuse=fuse, **inputs)
        assert tuple(state(plain) for _ in moves(plain)) == states


def test_the_steps_before_an_interrupt_count(tmp_path, glided):
    session, tested = opened(tmp_path), []
    session.catch("nan")

    def is_finite(array):
        tested.append(array)
        if len(tested) == 9:
            raise KeyboardInterrupt
        return True

    with mock.patch.object(gliding, "is_array_finite", is_finite):
        assert session.continue_().reason == "interrupt"
    assert session.continue_().reason == "finished"
    np.testing.assert_array_equal(session.evaluate("y"), [92] * 4)
    assert session.stats().steps == 2 + 8 * 15
