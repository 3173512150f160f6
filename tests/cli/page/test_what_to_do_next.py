"""The page helps: it leads with the next step, answers "Why?", and shows values and source."""

import copy
import runpy
import shlex
import textwrap

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.conversions import halved, rms_norm
from support.litert_files import Out, Subgraph, write_tflite
from support.models import parse, save
from support.pages import ONES, chain, choose, layered, open_report, watching

PHONE = {"width": 390, "height": 760}
MISSHAPEN = """g (float[2, 6] x) => (float[a, b] y) <int64[4] sizes = {1, 3, 4, 13}> {
    [clip] clipped = Relu(x)
    [flatten] flat = Reshape(clipped, sizes)
    [finish] y = Neg(flat)
}"""
PORT = """
import torch

class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.last(torch.nn.functional.gelu(3 * self.first(x)))

class Mine(Reference):
    def forward(self, x):
        rows, width = x.shape
        hidden = 3 * self.first(x)
        active = torch.nn.functional.gelu(hidden, approximate="tanh")
        return self.last(active)

def reference(kind=Reference):
    torch.manual_seed(0)
    return kind().eval(), (torch.randn(4, 8),)

def build():
    model, inputs = reference(Mine)
    model.last.weight.data = model.last.weight.data.T.clone()
    return model, inputs
"""


@pytest.fixture
def port(tmp_path):
    (tmp_path / "port.py").write_text(textwrap.dedent(PORT))
    return tmp_path / "port.py"


# The next step.


def test_view_leads_with_the_cure_and_the_commands_to_copy(browser, overflowing, tmp_path):
    mending, opening = browser.texts("#verdict .command")
    given = f"-i {tmp_path}/ones.npz"
    assert mending == f"graphdbg fix {tmp_path}/model.onnx ORIGINAL {given} -o fixed.onnx"
    assert "float32" in browser.texts("#verdict .cure")[0]
    assert "/layers.2/norm/Pow" in graphdbg(*shlex.split(opening)[1:], "--batch").out
    browser.click("#verdict .copy")
    browser.type("/")
    browser.press("v", holding=Keys.CONTROL)
    assert browser.evaluate("byId('search').value") == mending


@pytest.mark.parametrize("window", [{}, PHONE])
def test_the_fault_and_the_next_step_are_in_sight(browser, tmp_path, window):
    np.savez(tmp_path / "ones.npz", **ONES)
    session = Session(save(layered(), tmp_path), tmp_path / "ones.npz")
    open_report(browser, session, tmp_path, **window)
    assert all(map(browser.can_see, ("#verdict h1", ".cure", ".command", ".copy")))
    assert (
        browser.texts(".command")[0] == "graphdbg fix model.onnx ORIGINAL -i ones.npz -o fixed.onnx"
    )


def test_a_report_s_command_names_the_original_and_no_typed_input(browser, tmp_path):
    original, file = save(rms_norm(), tmp_path, "full.onnx"), tmp_path / "r.html"
    half, x = save(halved(rms_norm()), tmp_path, "half.onnx"), [[777.25] * 32] * 8
    graphdbg("report", half, "-i", f"x={x}", "--against", original, "-o", file)
    browser.open(file.as_uri())
    assert browser.texts(".command")[0] == "graphdbg fix half.onnx full.onnx -i 'x=…' -o fixed.onnx"
    assert "in place of the dots" in browser.texts(".advice")[0] and not browser.all(".other")
    assert "777.25" not in file.read_text()


def test_a_line_that_both_sides_share_stands_once(browser, port, tmp_path):
    full, (x,) = runpy.run_path(str(port))["reference"]()
    session = Session(copy.deepcopy(full).half(), {"x": (x * 3e4).clamp(-6e4, 6e4).half()})
    open_report(browser, session, tmp_path, full)
    assert "Against" in browser.texts("#verdict")[0] and len(browser.all(".sides code")) == 1


def test_view_runs_the_checks_that_a_scan_has_not(browser, tmp_path):
    mixing = parse("g (float[batch, 4] x) => (float[batch, 4] y) { y = Softmax<axis = 0>(x) }")
    with watching(browser, save(mixing, tmp_path)) as shell:
        first = shell.session.diagnose().findings[0]
        assert first.kind == "batch" and browser.texts("#verdict h1") == [first.headline]
        assert browser.texts(".box.alarm b") == ["Softmax"] and shell.journal == []


def test_each_fault_of_a_port_has_both_sides_lines_and_the_difference(browser, port, tmp_path):
    file = tmp_path / "r.html"
    graphdbg("report", f"{port}:build", "--against", f"{port}:reference", "-o", file)
    browser.open(file.as_uri())
    theirs = "return self.last(torch.nn.functional.gelu(3 * self.first(x)))"
    assert browser.texts("#verdict h1") == ["A weight is transposed at port.py:17 (linear)"]
    assert browser.texts(".other b") == ["A setting differs at port.py:16 (gelu)"]
    assert browser.texts("#verdict")[0].count("% off") == 1
    assert "transpose it" in browser.texts(".cure")[0]
    assert browser.texts(".sides code") == ["return self.last(active)", theirs]
    assert browser.can_see(".other") and "tanh here" in browser.texts(".other")[0]
    assert browser.can_see(".cure") and sorted(browser.texts(".box.node.alarm b")) == [
        "gelu",
        "linear",
    ]
    browser.click(".other")
    ours = 'active = torch.nn.functional.gelu(hidden, approximate="tanh")'
    assert browser.texts(".sides code") == [ours, theirs]
    assert "port.py:16" in browser.texts(".sides")[0] and "port.py:10" in browser.texts(".sides")[0]
    assert browser.texts(".box.selected b") == ["gelu"]
    assert browser.texts(".variables dt") == ["x", "rows", "width", "hidden"]


def test_a_node_shows_its_source_with_the_variables(browser, port):
    with watching(browser, f"{port}:build") as shell:
        choose(browser, "gelu")
        assert browser.texts(".selected > .head") == [
            "gelu"
        ]  # Its name is its op, and stands once.
        assert browser.texts("#status") == ["Before linear"]
        browser.wait_for("#details .source", "port.py:16 in Mine.forward")
        assert "approximate" in browser.texts("#details .source .own")[0]
        assert "hidden = 3 * self.first(x)" in browser.texts("#details .source")[0]
        told = dict(zip(browser.texts(".variables dt"), browser.texts(".variables dd")))
        shell.session.until("gelu")
        hidden = shell.session.evaluate("hidden")
        assert (told["rows"], told["width"]) == ("4", "8")
        assert told["hidden"] == f"float32[4, 8]\n{hidden.min():.3g} … {hidden.max():.3g}"
        browser.click(".variables .link", "hidden")
        browser.wait_for("#details h2", "mul")


# Why.


@pytest.mark.parametrize("standing_at", [None, "/layers.2/norm/Sqrt", "/layers.3/Add"])
def test_why_answers_ahead_of_the_position_at_it_and_behind_it(browser, overflowing, standing_at):
    if standing_at:
        overflowing.execute(f"until {standing_at}")
        browser.wait_for("#status", standing_at)
    clock = overflowing.session.position.clock
    choose(browser, "/layers.2/norm/Sqrt")
    browser.click("#details button", "Why?")
    browser.wait_for("#list p", "$out[0, 0] is inf")
    assert "1600 ^ 2" in browser.texts("#list .entry")[-1]
    assert browser.texts(".box.node.lit b") == ["Pow", "Sqrt"]
    assert overflowing.session.position.clock == clock


@pytest.mark.parametrize("has_failed", [False, True])
def test_why_explains_a_failure_and_its_own_error_stays(browser, tmp_path, has_failed):
    with watching(browser, save(parse(MISSHAPEN), tmp_path)) as shell:
        shell.execute("continue" if has_failed else "step")
        browser.wait_for("#status", "Before flatten")
        choose(browser, "finish")
        browser.click("#details button", "Why?")
        browser.wait_for("#list", "the run does not reach finish, as flatten fails")
        shell.execute("break clip")
        browser.wait_for(".box.breakpoint")
        assert "does not reach finish" in browser.texts("#list")[0]
        choose(browser, "flatten")
        browser.click("#details button", "Why?")
        browser.wait_for("#list .entry", "sizes[1] = 3: a stored constant")


def test_the_error_of_a_button_stays(browser, tmp_path):
    with watching(browser, save(parse(MISSHAPEN), tmp_path)) as shell:
        choose(browser, "finish")
        browser.wait_for("#details .remark", "No values")
        browser.click("#details button", "Go here")
        browser.wait_for("#notice.bad", "does not reach finish")
        shell.execute("step")
        browser.wait_for("#status", "Before flatten")
        assert browser.can_see("#notice.bad")


@pytest.mark.parametrize(("tab", "rows"), [("Why", ".entry"), ("Ranking", ".ranked")])
def test_a_list_is_in_sight_and_a_clicked_row_stays_there(browser, overflowing, tab, rows):
    browser.click("#tabs button", tab)
    browser.wait_for("#details .tensor")
    assert browser.can_see(f"#list {rows}") and browser.can_see("#details h2")
    row = browser.all(f"#list {rows}:enabled")[1]
    place = row.rect
    row.click()
    browser.wait_for("#details h2", row.text.split()[0])
    assert row.rect == place and browser.can_see("#details h2")


# Values.


def test_a_small_tensor_shows_its_values(browser, tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(2, 6) / 8
    np.save(tmp_path / "x.npy", x)
    with watching(browser, save(parse(MISSHAPEN), tmp_path), str(tmp_path / "x.npy")) as shell:
        browser.wait_for("#details .values", "[1, 3, 4, 13]")
        assert browser.texts("#details .values")[0].startswith("[[0, 0.125, 0.25,")
        assert "mean" not in browser.texts("#details")[0]
        open_report(browser, shell.session, tmp_path)
        assert browser.texts("#details .values") == ["[1, 3, 4, 13]"]


def test_a_quantised_tensor_shows_its_numbers_under_a_short_name(browser, tmp_path):
    net = Subgraph()
    x = net.input("x", (4,), "int8", 0.5)
    y = net.op("RELU", [x], Out("Net/a/long.path;Fused/path;1", (4,), "int8", 0.5))
    with watching(
        browser, write_tflite(tmp_path / "net.tflite", net.returning(y)), "x=[-1.5, 0, 2.5, 60]"
    ) as shell:
        browser.click(".box.node .head")
        browser.wait_for("#details .values", "[0, 0, 2.5, 60]")
        assert "int8[4]" in (told := browser.texts("#details")[0]) and "scale 0.5" in told
        shell.session.report(tmp_path / "r.html")
        assert "Fused/path" not in told + (tmp_path / "r.html").read_text()


# Breakpoints.


def test_a_breakpoint_on_many_nodes_is_not_cleared_as_if_on_one(browser, tmp_path):
    with watching(browser, save(chain(8), tmp_path)) as shell:
        shell.execute("break Neg")
        choose(browser, "@3")
        browser.wait_for("#details .remark", "Breakpoint 1, Neg, is here too")
        for label, count in ("Break here", 2), ("Clear breakpoint", 1):
            browser.click("#details button", label)
            browser.wait_until(lambda count=count: len(shell.session.breakpoints()) == count)
        assert shell.session.breakpoints()[0].nodes == 8
        browser.click("#details button", "Delete it on all 8 nodes")
        browser.wait_until(lambda: not browser.all(".box.breakpoint"))


def test_a_double_click_sets_one_breakpoint(browser, overflowing):
    browser.wait_for("#details .tensor")
    ActionChains(browser.driver).double_click(browser.all("#details .buttons button")[0]).perform()
    browser.wait_for("#details button", "Clear breakpoint")  # A slow second click lands on this.
    second = "new MouseEvent('click', { detail: 2 })"
    browser.evaluate(f"document.querySelector('#details .buttons button').dispatchEvent({second})")
    browser.evaluate("command('break', state.selected.id)")  # As from a second tab.
    browser.type("s")
    browser.wait_for("#status", "Relu")
    assert [line for line, _ in overflowing.journal] == ["break @12", "step"]
