"""Ctrl-C, wherever it falls in a command, leaves that command not done at all."""

import inspect
import sys
from itertools import count

import numpy as np
import pytest

from graphdbg.debugger.moves import standing
from support.command_line import batch, graphdbg
from support.faults import graph
from support.graphs import CHAIN, NESTED, open_graph


def is_cut_short(action, calls):
    """Raises KeyboardInterrupt as the action makes its so manyth call into graphdbg's engine."""
    made, outer = count(), sys.gettrace()

    def interrupt(frame, *_):
        # Python drops what a generator raises as it is closed.
        is_plain = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_plain and "graphdbg.engine" in frame.f_globals["__name__"] and next(made) == calls:
            raise KeyboardInterrupt

    sys.settrace(interrupt)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(outer)
    return False


def inside_a_node():
    session = open_graph(CHAIN)
    session.set("x = 1")
    session.until("softmax")
    session.stepi(2)
    return session


def at_a_failure():
    session = graph("y = Gather(table, x)", np.array([0]), "float[3] table = {1, 2, 3}")
    session.set("x = 7")
    assert session.continue_().reason == "error"
    return session


def in_an_edited_branch():
    session = open_graph(NESTED)
    session.until("choose")
    session.set("is_odd = true")
    session.step()
    return session


def state(session):
    return session.position, session.edits(), session.stop.reason, repr(session.evaluate("$in0"))


@pytest.mark.parametrize("command", [("set", "$in0 = 2"), ("undo",), ("undo", 1)], ids=str)
@pytest.mark.parametrize("prepare", [inside_a_node, at_a_failure, in_an_edited_branch])
def test_an_interrupted_change_of_the_edits_leaves_no_trace(prepare, command):
    name, *arguments = command
    session, undisturbed = prepare(), prepare()
    before, results = state(session), []
    for calls in count(step=3):
        if not is_cut_short(lambda: results.append(getattr(session, name)(*arguments)), calls):
            break
        assert state(session) == before
    assert calls > 0
    assert results == [getattr(undisturbed, name)(*arguments)]
    assert state(session) == state(undisturbed)


def test_an_interrupted_display_leaves_the_move_made_and_recorded(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    file = tmp_path / "session.jsonl"
    with monkeypatch.context() as patch:
        patch.setattr(standing, "value_or_reason", interrupt)
        done = batch("mlp", "display $out", "step", "print $in0", options=["--record", file])
    assert done.replies[-2]["stop"]["displays"][0]["note"] == "interrupted"
    assert "3 commands agree" in graphdbg("replay", file).out
