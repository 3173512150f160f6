"""A quantised weight is never unpacked whole, unless the user asks for its numbers."""

import tracemalloc

import gguf
import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine import values
from graphdbg.engine.formats.gguf import blocks
from support.command_line import batch
from support.gguf_files import PROMPT, each, needs_llama, write_gguf
from support.kernels import numpy_kernels

pytestmark = needs_llama
WIDTH, WIDE = 128, 1 << 14
WHOLE = WIDTH * WIDE * 4  # Bytes, of each matrix of the feed-forward layer.
WEIGHT, AT = "blk.0.ffn_up.weight", "MUL_MAT in blk.0.ffn_up"
SIZES = {"hidden_size": WIDTH, "intermediate_size": WIDE, "num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(values, "_NUMBERS_AT_A_TIME", 1 << 15)
    monkeypatch.setattr(blocks, "_WEIGHTS_AT_A_TIME", 1 << 15)
    monkeypatch.setattr("graphdbg.debugger.page.details._MOST_WIDENED", 1 << 15)


@pytest.fixture(scope="module", params=["Q8_0", "Q4_1"])
def wide(request, tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "wide.gguf", dtype=request.param, **SIZES)


def numbers_of(path):
    [tensor] = [x for x in gguf.GGUFReader(path).tensors if x.name == WEIGHT]
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def stopped(path):
    session = Session(path, {"input_ids": [[1, 2]]})
    session.break_(AT)
    return session, session.continue_()


def test_no_command_unpacks_a_weight_whole(wide, tmp_path, monkeypatch):
    sizes, dequantize = [], gguf.dequantize
    monkeypatch.setattr(blocks, "_compiled_type", lambda _: None)
    monkeypatch.setattr(
        gguf, "dequantize", lambda *given: sizes.append((x := dequantize(*given)).nbytes) or x
    )
    commands = ["catch nan", f"break {AT}", "continue", "info node", "step", "reverse-step", "scan"]
    commands += ["profile", "diagnose", f"report {tmp_path / 'report.html'}"]
    done = batch(wide, *commands, options=("-i", "input_ids=[[1,2,3]]"), as_json=False)
    assert "error" not in done.err and f"{WEIGHT}  float32[{WIDE}, {WIDTH}]" in done.out
    assert 0 < max(sizes) <= WHOLE / 16


def test_a_stop_tells_of_the_weights_numbers(wide):
    weight, expected = stopped(wide)[1].values[0], numbers_of(wide)
    summary = weight.summary
    assert (summary.min, summary.max) == (expected.min(), expected.max())
    assert summary.zeros == (expected == 0).sum()
    assert summary.std == pytest.approx(expected.std(dtype=np.float64))
    np.testing.assert_array_equal(weight.value, expected, strict=True)
    places = np.array([0, 33, expected.size - 1])
    np.testing.assert_array_equal(values.numbers_at(weight.held, places), expected.flat[places])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scan_places_a_nan_in_a_quantised_weight(tmp_path):
    def spoilt(weight):
        weight = weight.copy()
        weight[9000, 70] = np.nan  # It makes the scale of its block NaN.
        return weight

    path = write_gguf(tmp_path / "nan.gguf", dtype="Q8_0", edit=each(spoilt, "ffn_up"), **SIZES)
    [finding] = [x for x in Session(path, prompt=PROMPT).scan().findings if x.kind == "nan"]
    assert (finding.tensor, finding.count, finding.position) == (WEIGHT, 32, (9000, 64))


@pytest.mark.parametrize("dtype", ["Q8_0", "F16"])
def test_numpys_kernels_go_in_pieces_with_the_bits_of_stepi(dtype, tmp_path):
    with numpy_kernels():
        session, _ = stopped(write_gguf(tmp_path / "wide.gguf", dtype=dtype, **SIZES))
        tracemalloc.start()
        stepped = session.evaluate("$out")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        traced = session._run.now.trace().outputs[0].value
    assert 0 < peak < WHOLE / 4
    np.testing.assert_array_equal(stepped, traced, strict=True)
