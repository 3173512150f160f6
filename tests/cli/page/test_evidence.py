"""The strip under the verdict: two sides' inputs as pictures, and the history of training."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.trends import training_of
from graphdbg.debugger.results.training import TrainingHistory
from support.command_line import graphdbg
from support.models import save
from support.pages import data_in, viewing

PIXEL = "[...arguments[0].getContext('2d').getImageData(0, 0, 1, 1).data]"


def two_sides(folder, ours, theirs):
    """The arguments of a model that reads `x`, and those for its other side."""
    kind = helper.np_dtype_to_tensor_dtype(ours.dtype)
    x = helper.make_tensor_value_info("x", kind, ours.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ours.shape)
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=1)], "reader", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    np.savez(folder / "ours.npz", x=ours)
    np.savez(folder / "theirs.npz", x=theirs)
    return save(model, folder), folder / "ours.npz", folder / "theirs.npz"


def report(folder, ours, theirs):
    model, ours, theirs = two_sides(folder, ours, theirs)
    other = "--against", model, "--other-input", theirs
    assert graphdbg("report", model, "-i", ours, *other, "-o", folder / "r.html").code == 1
    return folder / "r.html"


def photo(height=16, width=24):
    """With channels last. Its first corner is pure red."""
    pixels = np.random.default_rng(0).random((1, height, width, 3), np.float32)
    pixels[0, :2, :2] = 1, 0, 0
    return pixels


@pytest.mark.parametrize(("order", "width"), [((0, 1, 2, 3), 1400), ((0, 3, 1, 2), 390)])
def test_a_report_has_both_sides_pictures_in_their_colours(browser, tmp_path, order, width):
    ours, theirs = photo().transpose(order), photo()[..., ::-1].transpose(order)
    browser.open(report(tmp_path, ours, theirs).as_uri(), width)
    pictures = browser.all("#evidence .photo")
    assert [browser.evaluate(PIXEL, x) for x in pictures] == [[255, 0, 0, 255], [0, 0, 255, 255]]
    assert pictures[0].rect["y"] == pictures[1].rect["y"]
    assert browser.can_see("#evidence figure:last-child .photo")
    browser.click("#evidence .link", "x")
    assert "BGR" in browser.texts("#details")[0]


def test_a_report_does_not_round_the_factor_between_two_inputs(browser, tmp_path):
    browser.open(report(tmp_path, photo() * 255, photo() * 2 - 1).as_uri())
    assert "times 127.5 plus 127.5" in browser.texts("#verdict")[0]


def test_a_live_page_shows_the_scales_after_a_compare(browser, tmp_path):
    model, ours, theirs = two_sides(tmp_path, photo(), photo() * 255)
    with viewing(model, str(ours)) as shell:
        browser.open(shell.server.url)
        browser.wait_for("#measures", "Range")
        assert not browser.can_see("#evidence")
        shell.execute(f"compare {model} --other-input {theirs}")
        browser.wait_for("#evidence figure:last-child", "0 to 255")
        assert "0 to 1" in browser.texts("#evidence figure")[0]
        browser.driver.get("about:blank")


def test_tokens_are_shown_as_heatmaps(browser, tmp_path):
    ids = np.array([[101, 7, 9, 102, 0, 0]])
    browser.open(report(tmp_path, ids, np.roll(ids, 2)).as_uri())
    ours, theirs = (browser.evaluate(PIXEL, x) for x in browser.all("#evidence .heatmap"))
    assert ours != theirs


def test_a_report_has_only_a_small_picture_and_only_of_an_input_that_differs(tmp_path):
    (told,) = data_in(report(tmp_path, photo(90, 200), photo(90, 200) * 255))["survey"]["inputs"]
    assert told["other"]["photo"]["max"] == 255
    assert (told["ours"]["photo"]["height"], told["ours"]["photo"]["width"]) == (23, 50)
    model, ours, _ = two_sides(tmp_path, photo(), photo())
    Session(model, ours).report(tmp_path / "r.html")
    assert "photo" not in data_in(tmp_path / "r.html")["survey"]["inputs"][0]


def test_a_report_leaves_out_both_sides_lone_numbers(tmp_path):
    file = report(tmp_path, np.float32([731.25]), np.float32([482.5]))
    told = str(data_in(file)["survey"]["inputs"])
    assert "731" not in told and "482" not in told


def test_other_inputs_need_an_other_side(tmp_path):
    model, _, theirs = two_sides(tmp_path, photo(), photo())
    done = graphdbg("report", model, "--other-input", theirs, "-o", tmp_path / "r.html")
    assert done.code == 2 and "--against" in done.err


def open_training(browser, folder, loss):
    loss, steps = np.array(loss, float), np.arange(100, 100 + len(loss))
    norms = {"encoder": np.ones(len(loss)), "head": np.ones(len(loss))}
    history = TrainingHistory("step", steps, loss, np.full(len(loss), 0.1), norms, norms, 0)
    Session("mlp").report(folder / "r.html", showing=[training_of(history)])
    browser.open((folder / "r.html").as_uri())


def place_of(browser, selector):
    """Where a line stands in the first chart, from 0 to 1."""
    chart, line = browser.all(".curve svg")[0].rect, browser.all(f".curve {selector}")[0].rect
    return (line["x"] + line["width"] / 2 - chart["x"]) / chart["width"]


def test_the_bad_step_and_the_start_of_growth_are_marked(browser, tmp_path):
    open_training(browser, tmp_path, [*[1] * 31, *10.0 ** np.arange(1, 10), np.nan])
    assert "went wrong at step 140" in browser.texts("#evidence summary")[0]
    assert browser.texts(".curve code")[0] == "1 → NaN" and browser.can_see(".curve .axis .bad")
    assert place_of(browser, ".bad-step") == pytest.approx(1, abs=0.02)
    assert place_of(browser, ".onset") == pytest.approx(30 / 40, abs=0.02)
    browser.all(".curve svg")[0].click()
    assert browser.texts(".curve code")[0] == "step 120: 1"


@pytest.mark.parametrize("count", [1, 2000])
def test_a_bad_step_with_a_finite_loss_is_marked_too(browser, tmp_path, count):
    open_training(browser, tmp_path, [2] * count)
    assert browser.texts(".curve .axis .bad")[0] == f"step {99 + count}"
    assert place_of(browser, ".bad-step") == pytest.approx(1, abs=0.02)
    assert not browser.all(".onset")
