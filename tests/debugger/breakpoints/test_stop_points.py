import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError
from support.graphs import CHAIN, NESTED, X, open_graph, where


def stops(session):
    found = []
    while (stop := session.continue_()).reason != "finished":
        found.append(where(stop))
    return found


@pytest.mark.parametrize(
    ("location", "nodes"),
    [
        ("relu", ["relu"]),
        ("`relu`", ["relu"]),
        ("@2", ["shift"]),
        ("Add", ["shift", "again"]),
        ("ADD", ["shift", "again"]),
        ("s*", ["scale", "shift", "softmax"]),
        ("one", ["one"]),
        ("hidden", ["relu"]),
    ],
)
def test_locations(location, nodes):
    session = open_graph(CHAIN)
    session.break_(location)
    assert stops(session) == [(name,) for name in nodes]


@pytest.mark.parametrize(
    ("location", "message"),
    [("Softmux", "did you mean .*oftmax"), ("@9", "the last is @5"), ("zzz*", "no node matches")],
)
def test_a_location_that_matches_nothing_is_an_error(location, message):
    with pytest.raises(GraphdbgError, match=message):
        open_graph(CHAIN).break_(location)


def test_conditions_see_the_node_and_the_iteration():
    session = open_graph(NESTED)
    session.break_("sum", "$out.max() > 30 and $iter < 3")
    assert stops(session) == [("sum", 2)]


def test_a_condition_may_name_the_nodes_own_output_or_a_pending_tensor():
    session = open_graph(CHAIN)
    session.break_("Add", "twice.max() > 0")
    assert stops(session) == [("again",)]


def test_a_broken_condition_stops_and_says_so():
    session = open_graph(CHAIN)
    session.break_("relu", "$in0[7] > 0")
    stop = session.continue_()
    assert stop.node == "relu"
    assert "index 7 is out of bounds" in stop.message


def test_a_typo_in_a_condition_is_refused_at_once():
    with pytest.raises(GraphdbgError, match="did you mean hidden"):
        open_graph(CHAIN).break_("relu", "hiden.max() > 0")


def test_temporary_ignored_and_disabled_breakpoints():
    session = open_graph(NESTED)
    once = session.break_("keep", temporary=True)
    counted = session.break_("sum")
    session.ignore(counted.id, 3)
    session.disable(session.break_("odd").id)
    assert stops(session) == [("keep", 0), ("sum", 3)]
    assert once.id not in [point.id for point in session.breakpoints()]
    assert [point.hits for point in session.breakpoints()] == [4, 0]
    session.delete(counted.id)
    session.enable()
    assert where(session.run()) == ("odd", 0)


def test_a_breakpoint_stops_next():
    session = open_graph(NESTED)
    session.break_("bump")
    stop = session.next(2)
    assert (stop.reason, *where(stop)) == ("breakpoint", "bump", 1)


def test_a_watch_shows_each_change():
    session = open_graph(NESTED)
    assert session.watch("doubled[0, 0]").value.note == "pending"
    seen = []
    while (stop := session.continue_()).reason == "watch":
        seen.append((stop.changes[0].old.value, stop.changes[0].new.value))
    assert seen == [(None, -2), (-2, -4), (-4, -6), (-6, -12)]


def test_a_watch_takes_nan_as_equal_to_nan():
    session = open_graph(NESTED, {"x": X * np.nan})
    session.watch("doubled")
    assert len(stops(session)) == 1


def test_a_watch_fires_on_the_last_node():
    session = open_graph(CHAIN)
    session.watch("y")
    assert [session.continue_().reason for _ in range(2)] == ["watch", "finished"]


def test_a_display_is_shown_at_each_stop_and_never_stops():
    session = open_graph(CHAIN)
    session.display("hidden.sum()")
    assert not session.step().displays[0].available
    assert session.continue_().displays[0].value == 23
    session.unwatch()
    assert session.stop.displays == ()


def test_catch_nan_stops_before_the_creator_only():
    session = open_graph("""g (float[N, 3] x) => (float[N, 3] y) {
        [root] roots = Sqrt(x)
        [carry] y = Exp(roots)
    }""")
    session.catch("nan")
    stop = session.continue_()
    assert (stop.reason, stop.node) == ("nan", "root")
    assert "3 NaN" in stop.message
    assert "[0, 1]" in stop.message
    assert session.continue_().reason == "finished"


def test_an_ignored_catch_is_not_met_again_on_leaving_its_node():
    session = open_graph("g (float[N, 3] x) => (float[N, 3] y) { n = Neg(x) [root] y = Sqrt(n) }")
    session.ignore(session.catch("nan").id, 1)
    assert session.step().node == "root"
    assert session.continue_().reason == "finished"
    assert session.breakpoints()[0].hits == 1
