"""Whatever the way to a position, and whatever is kept of it, the answers are the same."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.cli.output.json_data import JsonData
from graphdbg.debugger import GraphdbgError, Session
from support.graphs import NESTED, NOISY, X, model_file, open_graph, where


def bits_at(stop):
    return [shown.value.tobytes() for shown in stop.values if shown.value is not None]


MOVES = ["step", "stepi", "next", "reverse_step", "reverse_stepi", "reverse_next"]
JUMPS = ["finish", "continue_", "reverse_continue", "restart", "undo"]
EDITS = ["$out[0] = 0.5", "$in0[..., 1] = -2", "$in0 = 0.25", "%0[0] = 3", "w[1] = 1", "x[1] = 4"]
ACTIONS = st.one_of(
    st.tuples(st.sampled_from(MOVES), st.integers(1, 9)),
    st.tuples(st.sampled_from(JUMPS)),
    st.tuples(st.just("set"), st.sampled_from(EDITS)),
    st.tuples(st.just("print"), st.sampled_from(["start", "acc", "after"])),
)


def straight_run(graph, edits):
    """Only ever steps forward, and types each edit as it comes to its position."""
    session, seen = open_graph(graph), {}
    while True:
        for place, text in edits:
            if place == where(session.stop):
                session.set(text)
        seen[where(session.stop)] = bits_at(session.stop)
        if session.stop.reason in ("finished", "error"):
            return seen
        session.step()


@pytest.mark.parametrize("graph", [NESTED, NOISY], ids=["nested", "noisy"])
@given(
    actions=st.lists(ACTIONS, min_size=8, max_size=30), history=st.sampled_from([0, 4000, 10**6])
)
def test_any_mix_of_moves_and_edits_gives_the_bits_of_a_straight_run(graph, actions, history):
    session, made = open_graph(graph, history=history), {}
    for name, *arguments in actions:
        try:
            result = getattr(session, name)(*arguments)
        except GraphdbgError:
            assert name in ("set", "undo", "print")
            continue
        if name == "set":
            made[result.id] = where(session.stop), arguments[0]
    expected = straight_run(graph, [made[edit.id] for edit in session.edits()])
    for stop in (session.stop, session.continue_()):
        assert bits_at(stop) == expected[where(stop)]


POSITIONAL = ["$in0", "$in1", "$out", "$out1", "$iter", "$in1.sum() > 0"]
WATCHED = {
    "nested": ["start", "acc", "bumped", "a", "x", "y", "is_odd", "doubled - start", "$in1 + acc"],
    "noisy": ["noise", "acc", "w", "all", "after.sum() > 0", "$out * start"],
    "factorial": ["n", "%0", "%3", "by_loop", "$in1 + n"],
    "loop_break": [],
}


def answers(session, actions, *, keeps_every_step=False):
    """What a recording would compare."""
    as_data, given = JsonData(("unlisted", "volatile")), []
    for name, *arguments in actions:
        if keeps_every_step:
            history = session._run.timeline
            for clock in range(history.now.clock):
                history.machine_at(clock)
        try:
            given.append(repr(as_data(getattr(session, name)(*arguments))))
        except GraphdbgError as error:
            given.append(str(error))
    return given


def opened(model, **options):
    text = {"nested": NESTED, "noisy": NOISY}.get(model)
    return Session(model_file(text), {"x": X}, **options) if text else Session(model, **options)


@pytest.mark.parametrize("model", WATCHED)
@given(data=st.data())
def test_watches_stop_alike_whatever_checkpoints_there_are(model, data):
    watch = st.tuples(st.just("watch"), st.sampled_from(POSITIONAL + WATCHED[model]))
    back = st.just(("reverse_continue",))
    actions = [
        ("step", data.draw(st.integers(1, 40))),
        data.draw(watch),
        *data.draw(st.lists(st.one_of(ACTIONS, ACTIONS, watch, back), min_size=4, max_size=16)),
    ]
    expected = answers(opened(model, history=0), actions)
    assert answers(opened(model), actions) == expected
    assert answers(opened(model), actions, keeps_every_step=True) == expected


@pytest.mark.parametrize("history", [0, "512MB"])
def test_going_back_passes_nodes_that_lack_what_is_watched(history):
    session = Session("factorial", {"n": 2}, history=history)
    session.step(4)
    session.reverse_step()
    session.step()
    session.watch("$in1")
    [change] = session.reverse_continue().changes
    # The 1 of `compare` is also that of `subtract`; the change is from the 3 of `add`.
    assert (change.old.value, change.new.value) == (1, 3)


@pytest.mark.parametrize("watched", ["acc", "bumped", "doubled - start", "a", "$in1", "$iter"])
def test_going_back_meets_the_changes_of_going_forward(watched):
    session = open_graph(NESTED)
    session.watch(watched)

    def values(move, side):
        found = []
        while (stop := move()).reason == "watch":
            found += [getattr(change, side).value.tolist() for change in stop.changes]
        return found

    forward = values(session.continue_, "new")
    assert len(forward) > 1
    assert values(session.reverse_continue, "old") == forward[::-1]
