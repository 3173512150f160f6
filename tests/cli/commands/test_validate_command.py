"""`validate` on the command line, and what the banner and a stop say of an invalid model."""

import pytest

from support.command_line import batch, graphdbg
from support.invalid_models import INVALID
from support.models import save
from support.terminal import Terminal

ALERT = "invalid for onnxruntime: 1 problem at"


@pytest.fixture
def stale(tmp_path):
    return save(INVALID["stale cast"].model(), tmp_path)


def test_a_problem_gives_exit_code_1_and_one_object(stale):
    done = graphdbg("validate", stale, "--json")
    (reply,) = done.replies
    assert (done.code, reply["warnings"]) == (1, [])
    assert [problem["node"] for problem in reply["problems"]] == ["cast"]
    assert "FAIL cast  Cast\n     h is declared float16" in graphdbg("validate", stale).out


def test_a_sound_model_gives_0_and_an_unknown_provider_2():
    done = graphdbg("validate", "mlp", "--provider", "cpu")
    assert done.code == 0 and "no problems; onnxruntime on CPU loads it" in done.out
    assert graphdbg("validate", "mlp", "--provider", "abacus").code == 2


@pytest.mark.parametrize(
    "name", ["stale cast", "no kernel", "future IR version", "new op in a branch"]
)
def test_the_banner_says_that_a_model_is_invalid(tmp_path, name):
    assert ALERT in batch(save(INVALID[name].model(), tmp_path), as_json=False).out
    assert ALERT not in batch(save(INVALID[name].model(cured=True), tmp_path), as_json=False).out


def test_an_invalid_model_steps_and_the_stop_at_its_node_says_so(stale):
    done = batch(stale, "restart", "step", "continue")
    at_cast, after, end = (reply["stop"] for reply in done.replies)
    assert "h is declared float16" in at_cast["problems"][0] and after["problems"] == []
    assert (done.code, end["reason"]) == (0, "finished")


def test_load_says_so_too(stale):
    out = batch("mlp", f"load {stale}", as_json=False).out
    assert ALERT in out and "invalid: h is declared float16" in out


@pytest.mark.parametrize("typed_ahead", ["", "restart\r"])
def test_on_a_terminal_it_is_said_once_the_prompt_is_up(stale, tmp_path, typed_ahead):
    terminal = Terminal(stale, home=tmp_path)
    try:
        terminal.send(typed_ahead)
        terminal.wait_for(ALERT)
        terminal.send("restart\r")
        terminal.wait_for("invalid: h is declared float16")
    finally:
        terminal.process.close(force=True)
