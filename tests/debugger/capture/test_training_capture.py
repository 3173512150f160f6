"""A stored step of training opens without its script, runs no code, and suits every command."""

import json
import shutil
from pathlib import Path

import pytest

from graphdbg.cli.language.table import COMMANDS
from graphdbg.cli.subcommands import SUBCOMMANDS
from support.browser import Browser
from support.command_line import batch, graphdbg
from support.paths import FIXTURES
from support.terminal import Terminal

STEP = Path("step")
# The examples are written for the sample mlp.
TYPED = {
    "until": "until sqrt",
    "goto": "goto loss",
    "watch": "watch loss",
    "compare": "compare step",
    "load": "load step",
    "why": "why $out[0]",
    "print": "print `0.weight.exp_avg`",
}
REFUSALS = {
    **dict.fromkeys(("bisect", "repro", "fix"), "this is a captured step of training"),
    "lower": "cannot lower dropout",
    "up": "the outermost frame",
    "down": "the innermost frame",
}


@pytest.fixture(autouse=True)
def _moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "capture_v2", STEP)


def test_version_2_opens_with_its_cause_and_its_history():
    reply = graphdbg("diagnose", STEP, "--json").replies[0]
    assert (reply["caught"]["phase"], reply["caught"]["variables"]) == ("backward", {"step": 9})
    [finding] = reply["findings"]
    assert (finding["op"], finding["source"]["line"]) == ("sqrt_backward", 11)
    training = batch(STEP, "info training").replies[0]["training"]
    assert (training["steps"], training["trend"]["shape"]) == ([*range(10)], "steady")
    assert {curve["module"] for curve in training["curves"]} == {"", "0", "2"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_works_or_refuses_by_name(name):
    Path("checks.gdb").write_text("assert x.ndim == 2\n")
    typed = TYPED.get(name) or COMMANDS[name].example
    typed = typed.replace("fc2", "sqrt").replace("fc1", "linear").replace("Softmax", "sqrt")
    done = batch(STEP, "restart", "break sqrt", "set x[0, 0] = 1", "continue", typed)
    error = done.replies[-1].get("error", "")
    assert REFUSALS[name] in error if name in REFUSALS else not error, error


@pytest.mark.parametrize("name", sorted(SUBCOMMANDS.keys() - {"samples", "exec", "replay"}))
def test_each_subcommand_works_or_refuses_by_name(name):
    others = {
        "compare": [STEP],
        "sweep": [STEP, "--jobs", 1],
        "fix": ["--to=float16", "-o", "f.onnx"],
    }
    done = graphdbg(name, STEP, *others.get(name, ()), "--json")
    error = done.replies[-1].get("error", "")
    assert REFUSALS[name] in error if name in REFUSALS else not error, error


def test_a_session_on_it_replays():
    assert batch(STEP, "why", "restart", "step 3", options=["--record", "r.jsonl"]).code == 0
    assert graphdbg("replay", "r.jsonl").code == 0


def test_the_prompt_and_the_report_draw_the_history(tmp_path):
    terminal = Terminal(str(tmp_path / STEP), home=tmp_path, columns=100, rows=40)
    try:
        terminal.wait_until(lambda: terminal.typed.startswith("(graphdbg)"))
        assert "step 0 to 9" in terminal.text
    finally:
        terminal.process.close(force=True)
    assert graphdbg("report", STEP).code == 1
    browser = Browser()
    try:
        browser.open((tmp_path / "report.html").as_uri())
        browser.wait_for(".curve figcaption", "gradients")
        assert (len(browser.all(".curve .bad-step")) > 0, browser.console()) == (True, [])
    finally:
        browser.driver.quit()


def edited(change):
    graph = json.loads((STEP / "run.ptgraph").read_text())
    change(graph)
    (STEP / "run.ptgraph").write_text(json.dumps(graph))
    return batch(STEP, "continue", as_json=False)


def first_call(graph):
    return graph["nodes"][0]["does"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: first_call(graph).update(call="aten.from_file.default"), "writes files"),
        (lambda graph: first_call(graph).update(call="mine.op.default"), "not an op of PyTorch's"),
        (lambda graph: first_call(graph).update(arguments={"x": {"torch": "load"}}), "damaged"),
        (lambda graph: graph["nodes"][0].pop("inputs"), "damaged"),
        (lambda graph: graph["nodes"].pop(0), "linear"),
        (lambda graph: graph.update(version=2), "upgrade graphdbg"),
    ],
)
def test_a_graph_that_is_not_as_it_was_written_says_why(change, message):
    done = edited(change)
    assert (done.code > 0, message in done.out + done.err) == (True, True), done
    assert "fault in graphdbg" not in done.err


@pytest.mark.parametrize("file", ["run.npz", "history.npz"])
def test_a_damaged_file_is_named(file):
    (STEP / file).write_bytes((STEP / file).read_bytes()[:99])
    done = graphdbg("diagnose", STEP)
    assert (done.code, file in done.err) == (2, True)
