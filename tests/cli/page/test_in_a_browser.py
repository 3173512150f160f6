"""One Chromium drives the live page and the report. No test may leave anything in its console."""

import queue
from pathlib import Path

import pytest
from onnx import helper
from selenium.webdriver import ActionChains

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.decoders import decoder
from support.models import save
from support.pages import (
    MARKUP,
    ONES,
    chain,
    layered,
    marked_up,
    model_of,
    open_report,
    viewing,
)


def test_search_click_step_and_go_back(browser, overflowing, tmp_path, capsys):
    shell = overflowing
    shell.execute(f"record {tmp_path / 'page.rec'}")
    browser.type("/layers.1 relu\n")
    browser.wait_for("#details .values", "[[8, 8, 8, 8],")
    assert browser.texts(".box.selected b") == ["Relu"]
    browser.click(".box.node .head", "Mul")
    browser.wait_for("#details", "gain1")

    browser.type("b")
    browser.wait_for(".box.node.breakpoint", "Mul")
    browser.click("#continue")
    browser.wait_for("#status", "Before /layers.1/mlp/Mul")
    browser.click("#step")
    browser.wait_for(".box.node.current", "Relu")
    browser.type("SS")
    browser.wait_for(".box.node.current", "Add")
    assert shell.session.position.node == "/layers.0/Add"

    commands = ["break @5", "continue", "step", "reverse-step", "reverse-step"]
    shown = capsys.readouterr().out.splitlines()
    assert [line.removeprefix("(graphdbg) ") for line in shown if "(graphdbg)" in line] == commands
    shell.execute("record stop")
    assert all(command in (tmp_path / "page.rec").read_text() for command in commands)
    assert graphdbg("replay", tmp_path / "page.rec").code == 0


def test_it_follows_the_terminal(browser, overflowing):
    shell = overflowing
    shell.execute("until /layers.3/norm/Sqrt")
    browser.wait_for(".box.node.current", "Sqrt")
    shell.execute("why Pow3")
    browser.wait_for("#list", "1600 ^ 2")
    browser.wait_for(".box.node.lit.selected b", "Pow")
    shell.execute("restart")
    shell.execute("set x = 0")
    browser.wait_for("#verdict .edits", "set x = 0")
    shell.execute("load mlp")
    browser.wait_for("#model", "mlp.onnxtxt")


def test_a_report_opens_on_its_finding(browser, tmp_path):
    open_report(browser, Session(layered(), ONES), tmp_path, width=420, scheme="dark")
    assert "/layers.2/norm/Pow creates Inf" in browser.texts("#verdict h1")[0]
    assert browser.texts(".box.node.alarm.selected b") == ["Pow"]
    assert browser.driver.execute_script("return isInSight(state.selected)")
    assert "8 Inf" in browser.texts("#details")[0]
    assert "no weights" in browser.texts("footer")[0]
    assert browser.all("#graph path.lit")
    assert not browser.all("#controls button")
    assert browser.driver.execute_script("return performance.getEntriesByType('resource')") == []


def test_layers_are_stacked_and_open_alike(browser, tmp_path):
    open_report(browser, Session(layered(), ONES), tmp_path)
    browser.click("#measures button", "Range")
    browser.click(".members button", "1")
    assert browser.texts(".box.open > .head b") == ["layers ×4", "layers.1", "norm"]
    assert browser.texts(".box.node .figure") == ["64", "8", "16"]
    browser.click("#fold")
    assert browser.texts(".box b") == ["x", "layers ×4", "Add3"]


def test_a_comparison_colours_by_error(browser, tmp_path):
    session = Session(layered((1, 1.5, 1)), ONES)
    open_report(browser, session, tmp_path, save(layered((1, 1, 1)), tmp_path))
    assert browser.texts("#verdict h1") == ["A constant differs at /layers.1/mlp/Mul"]
    assert "50% off" in browser.texts("#verdict p")[0]
    browser.click("#measures button", "Error")
    assert browser.texts(".box.node.alarm .figure") == ["0.5"]
    assert "/layers.1/mlp/Mul" in browser.texts("#details")[0]


def test_dragging_pans_and_is_no_click(browser, tmp_path):
    open_report(browser, Session("mlp"), tmp_path)
    (box, *_), drag = browser.all(".box.node"), ActionChains(browser.driver, duration=0)
    before = box.rect
    drag.click_and_hold(box).move_by_offset(10, 0).move_by_offset(50, 20).release().perform()
    assert (box.rect["x"] - before["x"], box.rect["y"] - before["y"]) == (60, 20)
    assert not browser.all(".box.selected")
    browser.type("-")
    assert browser.driver.execute_script("return camera.scale") == 0.8


@pytest.mark.parametrize(
    ("sample", "options", "closed"), [("loop_break", {}, "node"), ("mlp", {"fuse": True}, "fused")]
)
def test_a_body_or_a_fused_group_opens(browser, tmp_path, sample, options, closed):
    open_report(browser, Session(sample, **options), tmp_path)
    assert not browser.all(".box.open")
    browser.click(f".box.{closed}.opens > .head")
    assert len(browser.all(".box.open .box.node")) > 1


def test_the_loop_of_generate_is_part_of_the_graph(browser, tmp_path):
    session = Session(decoder(), generate=2)
    session.break_("generate")
    open_report(browser, session, tmp_path)
    browser.type("/generate\n")
    assert browser.texts(".box.selected.breakpoint > .head b") == ["Generate"]
    assert "model" in browser.texts("#details .link")


def test_a_long_chain_opens_folded(browser, tmp_path):
    with viewing(save(chain(3000), tmp_path)) as shell:
        browser.open(shell.server.url)
        assert browser.texts(".box.range b")[:2] == ["@0 … @624", "@625 … @1249"]
        browser.type("/@2345\n")
        browser.wait_for("#details", "t2345")
        assert len(browser.all(".box")) < 60
        browser.driver.get("about:blank")


def test_names_stay_text(browser, tmp_path):
    open_report(browser, Session(marked_up()), tmp_path)
    browser.type("/script\n/")
    for place in ("#verdict", "#details", "#list", "#matches"):
        assert MARKUP in browser.texts(place)[0]
    assert MARKUP in browser.texts(".box.selected")[0]
    assert "<img src=x>" in browser.texts(".box.port")[-1]
    assert not browser.all("img")
    assert len(browser.all("script")) == 2


def test_a_session_shows_in_a_notebook(browser, tmp_path):
    session = Session(marked_up())
    session.step(2)
    cell = f'<link rel="icon" href="data:,">{session._repr_html_()}'
    (tmp_path / "cell.html").write_text(cell, encoding="utf-8-sig")
    browser.open((tmp_path / "cell.html").as_uri())
    browser.driver.switch_to.frame(0)
    browser.wait_for("#status", f"Before {MARKUP} (Log)")


def test_the_browser_is_started_without_the_secret(browser, monkeypatch):
    started = queue.Queue()
    monkeypatch.setattr("graphdbg.cli.commands.viewing._has_desktop", lambda: True)
    monkeypatch.setattr("webbrowser.open", started.put)
    with viewing("mlp") as shell:
        address = started.get(timeout=60)
        doorway = Path(address.removeprefix("file://"))
        assert shell.server.token not in address and not doorway.parent.stat().st_mode & 0o077
        browser.open(address)
        browser.wait_for("#verdict", "No fault")
        browser.driver.get("about:blank")
    assert not doorway.exists()


def test_a_report_opens_on_the_diagnosis(browser, tmp_path):
    mixing = model_of([helper.make_node("Softmax", ["x"], ["y"], "across", axis=0)])
    mixing.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    mixing.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    session = Session(save(mixing, tmp_path))
    first, gaps = (diagnosis := session.diagnose()).findings[0], diagnosis.not_checked
    open_report(browser, session, tmp_path)
    assert first.kind == "batch" and browser.texts("#verdict h1") == [first.headline]
    assert first.cure.replace("`", "") in browser.texts("#verdict .cure")[0]
    assert browser.texts("#verdict .command") == [first.next.replace(f"{tmp_path}/", "")]
    browser.click("#verdict .link", "not checked")
    assert gaps and len(browser.all("#list p.entry")) == len(gaps)
