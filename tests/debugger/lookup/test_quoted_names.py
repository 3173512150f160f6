"""Where a command is about a tensor, a name in quotes is that tensor and not a string."""

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError
from support.graphs import CHAIN, X, open_graph


@pytest.mark.parametrize("spelling", ["x", "`x`", '"x"', "'x'", '"$in0"'])
def test_save_takes_a_name_in_any_quotes(spelling, tmp_path):
    open_graph(CHAIN).save(tmp_path / "saved.npz", spelling)
    saved = np.load(tmp_path / "saved.npz")
    assert list(saved) == ["x"]
    np.testing.assert_array_equal(saved["x"], X, strict=True)


def test_save_takes_an_expression_in_quotes(tmp_path):
    open_graph(CHAIN).save(tmp_path / "saved.npy", '"x + 1"')
    np.testing.assert_array_equal(np.load(tmp_path / "saved.npy"), X + 1)


def test_save_refuses_a_quoted_text_that_names_nothing(tmp_path):
    with pytest.raises(GraphdbgError, match="no tensor is named nothing"):
        open_graph(CHAIN).save(tmp_path / "saved.npz", '"nothing"')


def test_a_watch_and_a_display_take_a_quoted_name():
    session = open_graph(CHAIN)
    session.watch('"scaled"')
    session.display("'x'")
    stop = session.continue_()
    assert (stop.reason, stop.node) == ("watch", "shift")
    np.testing.assert_array_equal(stop.displays[0].value, X)


def test_why_takes_a_quoted_name():
    assert open_graph(CHAIN).why('"x"') == open_graph(CHAIN).why("x")


def test_print_shows_a_string_as_it_is():
    assert open_graph(CHAIN).evaluate('"x"') == "x"


@pytest.mark.parametrize("command", ["diff", "hist", "heatmap", "memory", "check"])
def test_the_commands_that_look_at_a_tensor_take_a_quoted_name(command):
    session = open_graph(CHAIN)
    session.set("x[0] = 0")
    assert repr(getattr(session, command)('"x"')) == repr(getattr(session, command)("x"))
