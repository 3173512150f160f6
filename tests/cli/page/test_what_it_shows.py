"""The page shows nothing that is not so: in a loop, after an edit, or while a command runs."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.checks import command as checks
from graphdbg.debugger.page.page import Page
from support import decoders
from support.conversions import halved
from support.models import parse, save
from support.pages import ENDLESS, ONES, choose, layered, open_report, viewing, watching

# `grown` is one longer in each pass. In the third it is too short for `pick`.
GROWING = """g (float[1] x) => (float[n] y) <int64 passes = {5}, int64 two = {2}> {
    [start] s = Abs(x)
    [repeat] y = Loop(passes, "", s) <body = turn (int64 i, bool go, a) => (on, b) {
        on = Identity(go)
        [grow] grown = Concat<axis = 0>(a, s)
        [root] rooted = Sqrt(grown)
        [stride] at = Mul(i, two)
        [pick] picked = Gather(rooted, at)
        [scale] scaled = Mul(rooted, picked)
        [close] b = Abs(scaled)
    }>
}"""
TWO_CALLS = """g (float[2, 3] x, float[2, 5] wide) => (float[2, 3] y, float[2, 3] z)
    <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    [encode] y = own.dense(x, w)
    [decode] z = own.dense(wide, w)
}
<domain: "own", opset_import: ["": 18]> dense (a, m) => (c) {
    [clip] clipped = Relu(a)
    [product] b = MatMul(clipped, m)
    [squash] c = Tanh(b)
}"""
# The first branch never ends, so the page must not run it aside.
BRANCHING = """g (float[2] x, bool endless) => (float[2] y) {
    [choose] y = If(endless) <
        then_branch = a () => (p) {
            yes = Constant<value = bool {1}>()
            [repeat] p = Loop("", yes, x) <body = turn (int64 i, bool go, a) => (on, b) {
                on = Identity(go)
                [flip] b = Neg(a)
            }>
        },
        else_branch = b () => (q) { q = Abs(x) }>
}"""


def shapes_on_edges(browser):
    return browser.evaluate("[...document.querySelectorAll('#graph text')].map(e => e.textContent)")


# The pass that one stands in.


def test_in_a_generation_all_is_of_the_step_that_one_stands_in(browser, tmp_path):
    np.save(ids := tmp_path / "ids.npy", np.array([[3, 1, 4]]))
    with watching(browser, decoders.saved(tmp_path), f"input_ids={ids}", generate=4) as shell:
        shell.execute("break /layers.1/attn/MatMul if $iter == 2")
        shell.execute("continue")
        browser.wait_for("#status", "MatMul in generate (Generate), iteration 2")
        assert "1×1×5×8" in shapes_on_edges(browser) and "1×1×3×8" not in shapes_on_edges(browser)
        for name in ("/layers.0/attn/Softmax", "/layers.1/attn/Softmax"):  # Behind, and ahead.
            choose(browser, name)
            browser.wait_for("#details .frames", "iteration 2")
            assert browser.texts("#details .tensor .faint")[0] == "float32[1, 1, 1, 5]"
        clock = shell.session.position.clock
        browser.click("#details button", "Go here")
        browser.wait_for("#status", "/layers.1/attn/Softmax in generate")
        assert shell.session.position.clock == clock + 2


def test_the_loop_and_the_branch_around_the_position_are_not_run_aside(browser, tmp_path):
    with watching(browser, save(parse(BRANCHING), tmp_path), "x=[1, 2]", "endless=0") as shell:
        shell.session.set("endless = 1")  # Past the shell, so that the page keeps its survey.
        shell.session.break_("flip", "$iter == 3")
        shell.execute("continue")
        for name, inside in ("repeat", "repeat (Loop), iteration 3"), ("choose", "choose (If)"):
            choose(browser, name)
            browser.wait_for("#details .remark", f"The run stands inside {inside}")
            assert "never reaches" not in browser.texts("#details")[0]
            assert browser.texts("#details button:disabled") == ["Go here"]


def test_a_report_shows_the_pass_that_fails(browser, tmp_path):
    open_report(browser, Session(parse(GROWING), {"x": [7.5]}), tmp_path)
    assert "It fails: index 4" in browser.texts("#details .remark")[0]
    assert browser.texts("#details .frames") == ["in repeat (Loop), iteration 2"]
    assert "4" in shapes_on_edges(browser) and not {"2", "3"} & {*shapes_on_edges(browser)}
    choose(browser, "root")
    assert "iteration 2" in browser.texts("#details .frames")[0]
    assert "float32[4]" in browser.texts("#details")[0]


def test_a_report_shows_the_call_that_fails(browser, tmp_path):
    open_report(browser, Session(parse(TWO_CALLS, own=1)), tmp_path)
    assert browser.texts("#details .remark")[0].startswith("It fails")
    assert browser.texts("#details .frames") == ["in decode (dense)"]
    assert "float32[2, 5]" in browser.texts("#details")[0]
    assert browser.evaluate("nodes.slice(2).map((node) => node.type)") == [
        "float32[2, 5]",
        "?",
        "?",
    ]


# Edits and inputs.


@pytest.mark.parametrize("edit", ["widen *", "set x = 0"])
def test_an_edit_does_not_make_a_broken_model_green(browser, overflowing, tmp_path, edit):
    overflowing.execute(edit)
    browser.wait_for("#verdict .edits", f"your edit {edit}. That run has no harmful NaN or Inf")
    assert browser.all("#verdict.bad") and not browser.all(".box.alarm")
    assert browser.texts("#verdict h1")[0].startswith("Without the edits: /layers.2/norm/Pow")
    assert overflowing.execute(f"report {tmp_path / 'r.html'}").result.has_finding
    overflowing.execute("undo")
    browser.wait_for(".box.alarm", "Pow")
    assert not browser.all(".edits") and "Without" not in browser.texts("#verdict h1")[0]
    browser.open((tmp_path / "r.html").as_uri())
    assert browser.texts("#verdict .edits code") == [edit]


def test_a_harmless_inf_is_no_fault_with_an_edit_either(browser, tmp_path):
    text = "g (float[2] x) => (float[2] y) { l = Log(x) a = Abs(x) y = Max(l, a) }"
    with watching(browser, save(parse(text), tmp_path), "x=[0, 1]") as shell:
        shell.execute("widen *")
        browser.wait_for("#verdict.warning .edits")
        assert "It was compared with nothing" in browser.texts("#verdict")[0]


def test_a_fault_that_an_edit_makes_has_no_command_that_would_not_show_it(browser):
    with watching(browser, "mlp") as shell:
        assert browser.all("#verdict.good")
        shell.execute("set x = 1")
        browser.wait_for("#verdict.warning .edits", "set x = 1")
        shell.execute("set x[0, 0] = nan")
        browser.wait_for("#verdict.bad .edits", "set x = 1, set x[0, 0] = nan. The model itself")
        assert not browser.all("#verdict .command")


def test_the_inputs_are_named_and_generated_ones_said_to_be(browser, tmp_path):
    np.save(given := tmp_path / "given.npy", np.ones((2, 3), np.float32))
    open_report(browser, Session(parse(TWO_CALLS, own=1), f"x={given}", seed=7), tmp_path)
    assert "x from given.npy; wide generated from seed 7" in browser.texts(".basis")[0]
    assert browser.can_see(".basis .warning")


# While a command runs.


@pytest.fixture
def endless(browser, tmp_path):
    """The page's own look at this model never ends either, until it is paused."""
    with viewing(save(parse(ENDLESS), tmp_path)) as shell, ThreadPoolExecutor() as terminal:
        browser.open(shell.server.url)
        pause_until(browser, "#verdict h1", "Not checked for faults")
        try:
            yield shell, terminal
        finally:
            browser.driver.get("about:blank")
            shell.session.pause()


def pause_until(browser, selector, text):
    def has_paused():
        browser.click("#pause")
        return text in browser.texts(selector)[0]

    browser.wait_until(has_paused, selector)


def test_a_run_in_the_terminal_shows_and_takes_no_click_but_a_pause(browser, endless):
    shell, terminal = endless
    running = terminal.submit(shell.execute, "continue")
    browser.wait_for("#status", "Running continue…")
    assert browser.evaluate("getComputedStyle(byId('verdict')).opacity") == "0.4"
    browser.click("#step")
    browser.wait_for("#notice", "continue is running in the terminal")
    browser.click("#pause")
    browser.wait_for("#status", "Paused before")
    browser.wait_for("#notice", "Paused.")
    assert running.result().is_interrupted and [line for line, _ in shell.journal] == ["continue"]
    pause_until(browser, "#notice", "Nothing is running")  # The first may stop a fetch of values.


def test_a_pause_drops_the_commands_that_wait(browser, endless):
    shell, _ = endless
    browser.type("ccs")
    browser.wait_for("#status", "Running continue…")
    browser.type("p")
    browser.wait_for("#status", "Paused before")
    browser.type("R")
    browser.wait_until(lambda: len(shell.journal) > 1)
    assert [line for line, _ in shell.journal] == ["continue", "restart"]


def test_checks_that_were_cut_short_are_no_all_clear(browser, monkeypatch):
    def interrupted(case):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checks, "CHECKS", (checks.CHECKS[0], checks.Check("the rest", interrupted)))
        with watching(browser, "mlp") as shell:
            assert browser.texts("#verdict.warning h1") == ["The checks were cut short"]
            patch.undo()
            shell.execute("diagnose")
            browser.wait_for("#verdict.good h1", "No fault")


def test_a_click_does_not_land_on_the_model_that_is_being_loaded(browser, overflowing):
    with overflowing.turns.lock:  # As a `load` holds it.
        browser.type("s")
        browser.wait_until(lambda: browser.evaluate("link.waiting"))
        overflowing.execute("load mlp")
    browser.wait_for("#model", "mlp")
    browser.wait_for("#verdict", "No fault")
    assert overflowing.session.position.clock == 0


def test_the_old_verdict_goes_while_the_new_one_is_worked_out(browser, overflowing, monkeypatch):
    may_go_on, survey = threading.Event(), Page.survey
    monkeypatch.setattr(Page, "survey", lambda *given: may_go_on.wait() and survey(*given))
    overflowing.execute("widen *")
    try:
        browser.wait_for("#verdict h1", "Looking for faults")
        assert not browser.all(".box.painted") and not browser.all("#list *")
    finally:
        may_go_on.set()
    browser.wait_for("#verdict .edits")


def test_the_graph_shows_while_the_checks_run_and_says_what_waits(browser, tmp_path):
    with viewing(save(parse(ENDLESS), tmp_path)) as shell:
        browser.open(shell.server.url)
        browser.wait_for("#verdict", "Values and commands wait until that is done")
        assert browser.can_see(".box.node")
        browser.wait_until(lambda: browser.click("#pause") or browser.all("#verdict .link"))
        assert browser.texts("#verdict h1") == ["Not checked for faults"]
        browser.click("#step")
        browser.wait_for("#status", "Loop")
        browser.driver.get("about:blank")


def test_a_lost_connection_is_no_end_of_the_session(browser, overflowing):
    browser.evaluate("[window.real, window.fetch] = [fetch, () => Promise.reject()], 0")
    overflowing.execute("step")
    browser.wait_for("#notice", "graphdbg does not answer")
    assert len(browser.all("#controls button:disabled")) == 8
    browser.evaluate("window.fetch = real, 0")
    browser.wait_for("#status", "Before /layers.0/mlp/Relu")
    browser.wait_until(lambda: browser.texts("#notice") == [""])
    browser.click("#step")
    browser.wait_for("#status", "Before /layers.0/norm/Pow")


def test_nor_is_a_fault_in_one_answer(browser, overflowing, monkeypatch):
    monkeypatch.delenv("GRAPHDBG_TRACEBACK", raising=False)
    monkeypatch.setattr(Page, "node", lambda *_: 1 / 0)
    choose(browser, "/layers.0/Add")
    browser.wait_for("#details .remark", "ZeroDivisionError")
    assert browser.texts("#notice") == [""] and not browser.all("#controls button:disabled")


# Comparisons.


def scaled(gain):
    return parse(f"""g (float[4, 8] x) => (float[4, 8] y) <float gain = {{{gain}}}> {{
        [scale] a = Mul(x, gain) [squash] y = Tanh(a) }}""")


def test_a_model_that_agrees_is_not_painted(browser, tmp_path):
    open_report(browser, Session(scaled(1.5)), tmp_path, save(scaled(1.500001), tmp_path))
    browser.click("#measures button", "Error")
    assert browser.all("#verdict.good") and "e-7" in browser.texts(".ranked")[0]
    assert not browser.all(".box.painted")


def test_a_small_fault_is_red_all_the_same(browser, tmp_path):
    open_report(browser, Session(scaled(1.5)), tmp_path, save(scaled(1.53), tmp_path))
    browser.click("#measures button", "Error")
    assert browser.texts(".box.alarm b") == ["Mul"]


def test_an_estimate_keeps_its_mark(browser, tmp_path):
    session = Session(scaled(1.5))
    compared = session.compare(save(scaled(3), tmp_path), sort="impact")
    rows = tuple(replace(row, estimated=True) for row in compared.rows)
    session.report(tmp_path / "r.html", showing=[replace(compared, rows=rows)])
    browser.open((tmp_path / "r.html").as_uri())
    for place in (".box.selected .figure", ".ranked code"):
        assert browser.texts(place)[0].startswith("~0.")
    assert "impact ~0." in browser.texts("#details")[0]


def test_an_overflow_that_is_only_in_store_is_ranked_after_the_one_that_happens(browser, tmp_path):
    text = """g (float[4] x) => (float[4] y) <float half = {0.5}, float gain = {90}> {
        [square] a = Mul(x, x) [invert] b = Reciprocal(a) [shrink] c = Pow(b, half)
        [scale] d = Mul(x, c) [grow] e = Mul(d, x) [again] f = Mul(e, gain) [root] y = Sqrt(f) }"""
    session = Session(halved(parse(text)), {"x": np.float32([1, 2, 3, 900])})
    open_report(browser, session, tmp_path, save(parse(text), tmp_path))
    browser.click("#measures button", "Impact")
    rows = [row.split() for row in browser.texts(".ranked")]
    assert rows[0][1] == "square" and rows[1][1:] == ["again", "∞", "next"]
    browser.click("#tabs button", "Checks")
    assert "not once the faults before are mended: f" in browser.texts("#list")[0]


def test_against_the_original_an_overflow_still_leads(browser, overflowing, tmp_path):
    full = Session(layered(), ONES)
    full.widen("*")
    full.continue_()
    full.save(tmp_path / "full.npz", ["Add1", "Add2", "Add3"])
    overflowing.execute(f"compare {tmp_path / 'full.npz'}")
    browser.wait_for("#verdict .other", "full.npz")
    assert browser.texts("#verdict h1")[0].startswith("/layers.2/norm/Pow creates Inf")
    open_report(browser, Session(layered(), ONES), tmp_path, tmp_path / "full.npz")
    assert browser.texts("#verdict h1")[0].startswith("/layers.2/norm/Pow creates Inf")
