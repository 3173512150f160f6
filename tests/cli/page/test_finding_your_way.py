"""Search, the keyboard, fingers and a narrow window, in Chromium."""

import numpy as np
import pytest
from onnx import helper
from selenium.webdriver import Keys

from graphdbg.debugger import Session
from support.models import save
from support.pages import chain, layered, model_of, viewing

ONES = {"x": np.ones((2, 4), np.float16)}
PHONE = {"width": 390, "height": 760}


def report_of(session, folder):
    session.report(folder / "report.html")
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Twelve layers, of which the third overflows. Each node has a line of `net.py`."""
    model = layered((2, 2, 100, *[1] * 9))
    lines = {"Mul": 1, "Relu": 12, "Pow": 120, "Sqrt": 120, "Add": 30}
    for node in model.graph.node:
        trace = f'File "/home/someone/net.py", line {lines[node.op_type]}, in forward\n    x = f(x)'
        helper.set_metadata_props(node, {"pkg.torch.onnx.stack_trace": trace})
    return report_of(Session(model, ONES), tmp_path_factory.mktemp("layers"))


def matches(browser, query):
    browser.type(f"{Keys.ESCAPE}/{query}")
    return [" ".join(row.split()[:2]) for row in browser.texts("#matches button")]


def focused(browser):
    return browser.evaluate("document.activeElement.title")


def test_search_finds_inputs_weights_modules_globs_and_lines(browser, layers):
    browser.open(layers)
    assert matches(browser, "x")[0] == "input x"
    assert matches(browser, "output") == ["output Add11"]
    assert matches(browser, "gain1") == ["weight gain1", "weight gain10", "weight gain11"]
    assert matches(browser, "layers.3.mlp.weight") == ["weight gain3"]  # As PyTorch would have it.
    assert matches(browser, "layers.1")[0] == "module layers.1"
    assert matches(browser, "*1?/norm/S*") == [f"Sqrt /layers.{n}/norm/Sqrt" for n in (10, 11)]
    assert matches(browser, "gain[!0-8]") == ["weight gain9"]
    assert matches(browser, "POW in layers.1")[0] == "Pow /layers.1/norm/Pow"
    assert matches(browser, "net.py:12") == [f"Relu /layers.{n}/mlp/Relu" for n in range(12)]
    assert len(matches(browser, "/some/folder/NET.py:120")) == 24


def test_a_search_that_finds_nothing_says_what_there_is(browser, layers):
    browser.open(layers)
    hints = {"net.py:13": "12, 1, 30", "other.py:1": "names net.py", "[z-a](\\": "a glob such as"}
    for query, hint in hints.items():
        assert not matches(browser, query + Keys.ENTER)
        assert hint in browser.texts("#matches")[0]


def test_a_match_is_shown_and_takes_the_focus(browser, layers):
    browser.open(layers)
    browser.type("/gain7\n")
    assert focused(browser) == "/layers.7/mlp/Mul" and browser.can_see(".selected > .head")
    assert "gain7" in browser.texts("#details")[0]
    browser.type("/layers.9.norm\n")
    assert focused(browser) == "layers.9.norm" and browser.can_see(".box.open > :focus")
    browser.type(f"/nothing{Keys.ESCAPE}")
    assert focused(browser) == "layers.9.norm"


def test_an_input_or_an_output_can_be_clicked(browser, tmp_path):
    x = np.float16([[1, 2, 3, 4], [5, 6, 7, 9]])
    browser.open(report_of(Session(layered((1,)), {"x": x}), tmp_path))
    browser.click(".box.port .head", "x")
    assert "max 9" in browser.texts("#details")[0] and browser.all("#details .histogram")
    assert "generated" not in browser.texts("#details")[0]
    browser.click("#details .link", "Mul")
    assert browser.texts(".box.selected b") == ["Mul"]
    browser.type("/output\n")
    assert browser.texts("#details .link") == ["Add /layers.0/Add"]


def test_of_many_inputs_in_one_box_the_one_sought_comes_first(browser, tmp_path):
    past = [f"past.{layer}" for layer in range(8)]
    model = model_of([helper.make_node("Sum", ["x", *past], ["y"])])
    model.graph.input.extend(helper.make_tensor_value_info(name, 1, [2, 4]) for name in past)
    browser.open(report_of(Session(model), tmp_path))
    browser.type("/past.5\n")
    assert browser.texts("#details .title code")[0] == "past.5"


def test_a_live_page_says_that_an_input_was_generated_or_is_unread(browser, tmp_path):
    model = model_of([helper.make_node("Neg", ["x"], ["y"])])
    model.graph.input.append(helper.make_tensor_value_info("mask", 1, [3]))
    with viewing(save(model, tmp_path)) as shell:
        browser.open(shell.server.url)
        browser.wait_for("#measures", "Range")
        browser.click(".box.port .head", "mask")
        assert "generated" in browser.texts("#details")[0]
        assert "No node reads it" in browser.texts("#details")[0]
        browser.driver.get("about:blank")


@pytest.mark.parametrize("window", [{}, PHONE])
def test_the_arrows_go_from_box_to_box_and_each_is_in_view(browser, tmp_path, window):
    browser.open(report_of(Session(chain(30)), tmp_path), **window)
    browser.type(Keys.ESCAPE)
    for key, names in (Keys.DOWN, range(30)), (Keys.UP, range(28, -1, -1)):
        for name in names:
            browser.type(key)
            assert focused(browser) == f"@{name}" and browser.can_see(":focus")
    browser.type(Keys.ENTER)
    assert focused(browser) == "@0" and "t0" in browser.texts("#details")[0]


def test_the_arrows_reach_every_box_and_layer(browser, layers):
    browser.open(layers)
    unreached = """(() => {
      const reached = new Set(graphButtons().slice(0, 1));
      for (const at of reached) for (const way of Object.values(WAYS)) reached.add(neighbour(at, way) ?? at);
      return graphButtons().filter((button) => !reached.has(button)).map(({ title }) => title);
    })()"""  # noqa: E501
    assert browser.evaluate(unreached) == []


def test_the_panel_is_one_tab_from_the_graph_and_focus_comes_back_into_view(browser, layers):
    browser.open(layers)
    browser.type(Keys.ESCAPE)
    assert focused(browser) == "/layers.2/norm/Pow"
    for _ in range(12):
        browser.press(Keys.RIGHT, Keys.SHIFT)
    assert not browser.can_see(":focus")
    browser.type(Keys.TAB)
    assert browser.evaluate("document.activeElement.tagName") == "ASIDE"
    browser.press(Keys.TAB, Keys.SHIFT)
    assert focused(browser) == "/layers.2/norm/Pow" and browser.can_see(":focus")
    for _ in range(12):
        browser.press(Keys.RIGHT, Keys.SHIFT)
    browser.type(Keys.ESCAPE)
    assert browser.can_see(":focus")


def test_the_focus_goes_along_with_a_step_from_an_input(browser, tmp_path):
    with viewing(save(chain(40), tmp_path)) as shell:
        browser.open(shell.server.url)
        browser.wait_for("#measures", "Range")
        browser.type("/input\ns")
        browser.wait_until(lambda: focused(browser) == "@1")
        shell.execute("until @35")
        browser.wait_until(lambda: focused(browser) == "@35" and browser.can_see(":focus"))
        browser.driver.get("about:blank")


def test_keys_pan_zoom_fold_and_are_listed(browser, layers):
    browser.open(layers)
    before = browser.all(".selected")[0].rect
    browser.type(Keys.DOWN + Keys.LEFT)
    after = browser.all(".selected")[0].rect
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((80, -80), abs=1)
    browser.type("+")
    assert middle_and_width(browser, ".selected")[2] == pytest.approx(1.25 * before["width"], abs=1)
    browser.type("z?")
    assert not browser.all(".box.open") and browser.can_see("#help")


def test_a_button_that_is_drawn_anew_keeps_the_focus(browser, layers):
    browser.open(layers)
    browser.all("#measures button")[1].send_keys(Keys.ENTER)
    assert browser.texts(":focus[aria-pressed=true]") == ["Range"]


def touch(browser, *frames):
    """Each frame has the places of all fingers."""
    kinds = ["touchStart", *["touchMove"] * (len(frames) - 1), "touchEnd"]
    for kind, places in zip(kinds, [*frames, []]):
        points = [{"x": x, "y": y, "id": at} for at, (x, y) in enumerate(places)]
        event = {"type": kind, "touchPoints": points}
        browser.driver.execute_cdp_cmd("Input.dispatchTouchEvent", event)


def middle_and_width(browser, selector):
    rect = browser.evaluate(
        "document.querySelector(arguments[0]).getBoundingClientRect()", selector
    )
    return rect["x"] + rect["width"] / 2, rect["y"] + rect["height"] / 2, rect["width"]


def test_two_fingers_zoom_about_their_middle_and_one_pans(browser, tmp_path):
    browser.open(report_of(Session(chain(2)), tmp_path), **PHONE)
    x, y, width = middle_and_width(browser, "#box-0")
    touch(browser, *([(x - gap, y), (x + gap, y)] for gap in (30, 40, 50, 60)))
    assert middle_and_width(browser, "#box-0") == pytest.approx((x, y, 2 * width), abs=4)
    touch(browser, [(x, y)], [(x + 20, y)], [(x + 30, y + 40)])
    assert middle_and_width(browser, "#box-0") == pytest.approx((x + 30, y + 40, 2 * width), abs=4)
    assert not browser.all(".selected")


def test_a_narrow_window_has_the_whole_verdict_and_then_the_whole_panel(browser, layers):
    browser.open(layers, 320, 640)
    is_whole = "(({ scrollHeight, clientHeight }) => scrollHeight <= clientHeight)(arguments[0])"
    assert all(browser.evaluate(is_whole, region) for region in browser.all("#verdict, aside"))
    assert browser.evaluate("document.documentElement.scrollWidth") == 320
    assert browser.can_see("#verdict h1")
    browser.type("/layers.5 relu\n")
    assert all(map(browser.can_see, (".selected > .head", "#details h2", "#search")))


def test_a_low_window_still_has_room_for_the_graph(browser, layers):
    browser.open(layers, 844, 390)
    browser.type("/layers.5 relu\n")
    assert browser.all("#viewport")[0].rect["height"] > 200 and browser.can_see(".selected > .head")


def test_the_selected_node_stays_in_view_when_the_window_shrinks(browser, layers):
    browser.open(layers)
    size = {"width": 800, "height": 600, "deviceScaleFactor": 1, "mobile": False}
    browser.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.wait_until(lambda: browser.can_see(".selected > .head"))
