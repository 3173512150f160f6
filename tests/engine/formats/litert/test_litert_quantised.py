"""A quantised tensor is shown, given and edited as the numbers that it stands for."""

import numpy as np
import pytest
from PIL import Image

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError
from support.command_line import batch, graphdbg
from support.litert_files import Out, Subgraph, run_on_litert, write_tflite

CODES = np.int8([[10, 20], [-30, 40], [50, 60]])
SCALES = np.float32([0.5, 0.25, 0.125])
W = CODES * SCALES[:, None]
X = np.float32([[1, 2.5]])  # On the grid of the input.


@pytest.fixture
def path(tmp_path):
    """hidden = relu6(x @ W.T / 4); y = hidden * hidden."""
    net = Subgraph()
    x, w = net.input("x", (1, 2), "int8", 0.25, 3), net.weight(CODES, "w", SCALES / 4)
    hidden = Out("hidden", (1, 3), "int8", 0.5, -100)
    hidden = net.op("FULLY_CONNECTED", [x, w, None], hidden, fused_activation_function="RELU6")
    y = net.op("MUL", [hidden, hidden], Out("y", (1, 3), "int8", 0.125, -128))
    return write_tflite(tmp_path / "int8.tflite", net.returning(y))


def test_it_shows_numbers_with_codes_and_scale_in_reach(path):
    session = Session(path, {"x": X})
    np.testing.assert_array_equal(session.evaluate("w"), W / 4)
    np.testing.assert_array_equal(session.evaluate("codes(w)"), CODES, strict=True)
    np.testing.assert_array_equal(session.evaluate("scale($in1)"), SCALES / 4)
    assert session.evaluate("zero_point($out)") == -100
    assert session.stop.values[0].value.tolist() == X.tolist()
    assert "scale 0.5, zero point -100: -14 to 113.5" in batch(path, "info node", as_json=False).out
    session.continue_()
    expected = run_on_litert(path, {"x": np.int8([[7, 13]])})["y"]
    np.testing.assert_array_equal(session.evaluate("codes(y)"), expected)
    np.testing.assert_array_equal(session.outputs()["y"], (expected + 128.0) / 8)
    with pytest.raises(GraphdbgError, match="one whole tensor"):
        session.evaluate("codes(y + 1)")


def test_the_screen_and_json_say_that_it_is_quantised(path):
    assert "qint8[3, 2]" in batch(path, "print w", as_json=False).out
    assert batch(path, "print w").replies[0]["value"]["quantised"] == "int8"


def test_conditions_and_watches_see_numbers(path):
    session = Session(path, {"x": X})
    session.break_("MUL", condition="max(hidden) == 6 and max(codes(y)) == 127")
    assert session.continue_().op == "MUL"
    session.watch("y")
    assert session.continue_().changes[0].new.value.max() == 31.875


def test_floats_are_quantised_with_a_note_and_integers_are_codes(path):
    session = Session(path, {"x": np.float64([[0.6, 99]])})
    assert session.evaluate("codes(x)").tolist() == [[5, 127]]
    quantised, saturated = session.info_graph().notes
    assert "input x is quantised to int8 with scale 0.25, zero point 3" in quantised
    assert "1 of the 2 values of input x saturate" in saturated
    as_codes = Session(path, {"x": np.int8([[7, 13]])})
    assert (as_codes.evaluate("x").tolist(), as_codes.info_graph().notes) == (X.tolist(), ())
    assert Session(path, ["x=[[1, 2]]"]).evaluate("x").tolist() == [[1, 2]]
    with pytest.raises(GraphdbgError, match="has no code"):
        Session(path, {"x": np.float32([[np.nan, 0]])})


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_a_picture_spans_the_codes(tmp_path, dtype, zero_point):
    net, pixels = Subgraph(), np.uint8([[[0, 100, 255]] * 4] * 4)
    x = net.input("x", (1, 4, 4, 3), dtype, 1 / 128, zero_point)
    path = write_tflite(tmp_path / "m.tflite", net.returning(net.op("DEQUANTIZE", [x], Out("y"))))
    Image.fromarray(pixels).save(tmp_path / "p.png")
    assert (Session(path, [tmp_path / "p.png"]).evaluate("x")[0] == pixels / 128 - 1).all()


def test_set_takes_numbers(path):
    session = Session(path, {"x": X})
    assert "1 saturate" in session.set("w[1] = [0.51, -99]").notes[0]
    assert session.evaluate("codes(w)").tolist() == [[10, 20], [8, -128], [50, 60]]
    session.set("$out = 1.4")
    session.continue_()
    assert session.evaluate("y").tolist() == [[2.25] * 3]
    session.restart()
    for bad in ("x = nan", "w = zeros((2, 2))"):
        with pytest.raises(GraphdbgError):
            session.set(bad)


def test_the_fused_activation_is_an_instruction_to_step_and_edit(path):
    session = Session(path, {"x": X})
    [line] = [row for row in session.disasm().instructions if row.text.endswith("# relu6")]
    slot, _, _, _, before = line.text.split()[:5]
    np.testing.assert_array_equal(session.evaluate(before.rstrip(",")), X @ W.T / 4)
    session.set(f"{slot} = 20")
    assert session.evaluate("$out").tolist() == [[20] * 3]


def test_why_gives_numbers_and_codes(path):
    session = Session(path, {"x": X})
    session.continue_()
    why = session.why("y[0, 0]")
    assert why.question == "y[0, 0] is 31.875 (code 127)"
    assert "quantised from 36: 6 x 6" in why.chain[0].text
    assert "hidden[0, 0] = 6 (code -88)" in why.chain[0].text


def test_scan_warns_of_saturation_but_not_of_a_fused_clamp(path):
    [warning] = Session(path, {"x": X}).scan().warnings
    assert (warning.kind, warning.op) == ("saturation", "MUL")
    assert "holds 0 to 31.88, and they reach 36" in warning.text
    assert not Session(path, {"x": X / 2}).scan().warnings


def test_widened_nodes_round_nothing_between_them(path):
    session, small = Session(path, {"x": X / 5}), np.float32([[0.25, 0.5]])
    session.widen("*")
    session.continue_()
    exact = np.clip(small @ W.T / 4, 0, 6)
    np.testing.assert_array_equal(session.evaluate("hidden"), exact)
    np.testing.assert_array_equal(session.evaluate("y"), np.rint(exact**2 * 8) / 8)


def test_validate_warns_of_codes_copied_to_another_scale(tmp_path):
    net = Subgraph()
    operands = [net.input("x", (1, 2), "int8", 0.5), np.int32([2])]
    net.returning(net.op("RESHAPE", operands, Out("y", (2,), "int8", 0.25)))
    [warning] = Session(write_tflite(tmp_path / "m.tflite", net)).validate().warnings
    assert "changes the numbers" in warning.message


def test_like_layers_with_other_scales_share_no_recipe(tmp_path):
    net = Subgraph()
    x = net.input("x", (300, 300), "int8", 0.01)
    for at, scale in enumerate([0.02, 0.05, 0.11]):
        x = net.op("ADD", [x, x], Out(f"y{at}", (300, 300), "int8", scale))
    path = write_tflite(tmp_path / "m.tflite", net.returning(x))
    for fuse in (False, True):
        session = Session(path, fuse=fuse)
        expected = run_on_litert(path, {"x": session.evaluate("codes(x)")})["y2"]
        session.continue_()
        assert np.abs(session.evaluate("codes(y2)").astype(int) - expected).max() <= 1


def test_a_lowered_program_gives_the_codes(path, tmp_path):
    Session(path, {"x": X}).lower(tmp_path / "int8.gir")
    inputs = {"x": np.int8([[4, 1]])}
    session = Session(tmp_path / "int8.gir", inputs)
    session.continue_()
    np.testing.assert_array_equal(session.outputs()["y"], run_on_litert(path, inputs)["y"])


def test_fix_says_that_it_does_not_write_these_files(path, tmp_path):
    done = graphdbg("fix", path, path, "-o", tmp_path / "fixed.tflite")
    assert (done.code, "does not write .tflite files" in done.err) == (2, True)
