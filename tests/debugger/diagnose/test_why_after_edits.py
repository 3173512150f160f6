"""`why` names the edit that set a number, and no edit that did not."""

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from support.control_flow import CONTROL_FLOW, open_control
from support.faults import graph
from support.graphs import CHAIN, NOISY, open_graph

GIVING_A_TENSOR = [kind for kind in CONTROL_FLOW if kind != "SequenceMap"]


def at_block(kind):
    session = open_control(kind)
    if kind != "call":  # Which is the first node.
        session.until("block")
    return session


def origin(session, question):
    return session.why(question).chain[-1]


@pytest.mark.parametrize("kind", GIVING_A_TENSOR)
def test_an_edit_of_the_result_of_a_body_is_named(kind):
    session = at_block(kind)
    session.set("$out[1] = nan")
    before = origin(session, "$out[1]")
    session.continue_()
    for link in (before, origin(session, "y")):
        assert link.op == "edit"
        assert link.text.endswith("= nan: an edit set it (edit 1: $out[1] = nan)")


@pytest.mark.parametrize("kind", GIVING_A_TENSOR)
def test_scan_finds_such_an_edit_too(kind):
    session = at_block(kind)
    session.set("$out[1] = nan")
    [finding] = session.scan().findings
    assert (finding.index, finding.text) == (session.stop.index, "an edit set it")
    assert finding.reaches_output


@pytest.mark.parametrize("kind", GIVING_A_TENSOR)
@pytest.mark.parametrize("question", ["y[0]", "y.shape[0]"])
def test_what_an_edit_left_alone_has_the_trail_that_it_had(kind, question):
    plain, edited = at_block(kind), at_block(kind)
    edited.set("$out[1] = nan")
    plain.continue_()
    edited.continue_()
    assert edited.why(question) == plain.why(question)


def test_a_sequence_that_replaces_a_maps_result_is_named():
    session = at_block("SequenceMap")
    session.set("$out = $in0")
    session.continue_()
    assert "(edit 1: $out = $in0)" in origin(session, "y[1]").text


def test_each_result_of_a_loop_has_its_own_edits():
    session = open_graph(NOISY)
    session.until("loop")
    session.set("$out1[2, 0, 0] = 7")
    session.set("$out[0, 0] = 7")
    session.continue_()
    assert "(edit 1:" in origin(session, "all[2, 0, 0]").text
    assert "(edit 2:" in origin(session, "last[0, 0]").text
    assert origin(session, "all[1, 0, 0]").node == "draw"


@pytest.mark.parametrize("target", ["$out", "$in0", "%0"])
def test_of_several_edits_the_last_to_set_the_element_is_named(target):
    session = open_graph(CHAIN)
    for edit in ("[0] = nan", "[0, 1] = nan", "[1] = nan"):
        session.set(target + edit)
    session.continue_()
    for element, number in (("0, 0", 1), ("0, 1", 2), ("1, 0", 3)):
        assert f"(edit {number}: {target}[" in origin(session, f"scaled[{element}]").text


def test_a_size_that_an_edit_gave_is_named():
    session = at_block("for")
    session.set("$out = $out[:1]")
    session.continue_()
    assert origin(session, "y.shape[0]").op == "edit"


def test_an_edit_that_stands_in_for_a_failed_branch_is_named():
    branches = "then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }"
    session = graph(f"both = Cast<to = 9>(x)  y = If(both) <{branches}>", [1, 2])
    assert session.continue_().reason == "error"
    session.set("$out = [5, 6]")
    session.continue_()
    assert "(edit 1:" in origin(session, "y[0]").text


@pytest.mark.parametrize(("kind", "edit"), [("Scan", "x = 9"), ("SequenceMap", "xs = $in0")])
def test_an_edit_of_an_input_that_the_loop_has_taken_is_not_blamed(kind, edit):
    session = open_control(kind)
    session.until("double")
    session.set(edit)
    session.step()
    assert origin(session, "v").text == "x[1] = 2: an input"


def test_an_edit_in_the_test_of_a_while_is_not_blamed_for_its_body():
    session = at_block("while")
    session.step()
    session.set("v = 0")
    session.until("double")
    assert origin(session, "v[1]").text == "x[1] = 2: an input"


def test_an_edited_constant_is_named_before_it_has_run():
    session = open_graph(CHAIN)
    session.goto("c")
    session.set("c = 5")
    assert origin(session, "c").op == "edit"


def test_the_result_of_a_return_cannot_be_set():
    session = open_control("call")
    session.next()
    with pytest.raises(GraphdbgError, match="left early"):
        session.set("$out = 0")


def test_a_doubled_branch_is_the_edits_doing():
    session = Session("branch")
    session.until("clip")
    unedited = session.evaluate("$out")
    session.set("$out *= 2")
    np.testing.assert_array_equal(session.evaluate("$out"), 2 * unedited)
    assert [link.op for link in session.why("$out[0]").chain] == ["edit"]
