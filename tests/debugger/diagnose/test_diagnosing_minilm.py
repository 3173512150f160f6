"""`scan`, `catch` and `why` on a real model, healthy and with the usual faults."""

import pytest

from graphdbg.debugger import Session
from support.faults import minilm_in_float16
from support.models import minilm_inputs, minilm_path


@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_the_healthy_model_has_no_finding_and_no_warning(file):
    scan = Session(minilm_path(file), minilm_inputs()).scan()
    assert (scan.findings, scan.warnings, scan.has_finding) == ((), (), False)


def test_the_float16_nan_is_traced_to_the_mask_constant(tmp_path):
    session = Session(minilm_in_float16(tmp_path), minilm_inputs())
    scan = session.scan()
    assert [(each.node, each.constant) for each in scan.findings] == [
        ("/Constant_1", True),
        ("/Mul", False),
    ]
    assert {warning.kind for warning in scan.warnings} == {"epsilon"}
    session.catch("nan")
    assert session.continue_().node == "/Mul"
    assert [link.node for link in session.why().chain] == ["/Mul", "/Constant_1"]
    assert session.continue_().reason == "finished"
    assert [link.node for link in session.why("last_hidden_state").chain[-2:]] == [
        "/Mul",
        "/Constant_1",
    ]


def test_too_many_tokens_are_traced_to_the_slice_that_clamped_them():
    session = Session(minilm_path(), minilm_inputs(1, 600))
    assert session.continue_().node == "/embeddings/Add_1"
    origin = session.why("$in1.shape[1]").chain[-1]
    assert origin.node == "/embeddings/Slice"
    assert "0:600 is clamped, as the axis has only 512" in origin.text
    origins = [link.node for link in session.why().chain if link.is_last]
    assert origins == ["input_ids", "/embeddings/Slice"]


def test_a_token_past_the_table_is_traced_to_its_element():
    inputs = minilm_inputs()
    inputs["input_ids"][1, 5] = 40000
    session = Session(minilm_path(), inputs)
    message = session.continue_().message
    assert "40000 at position [1, 5]" in message
    assert "30522" in message
    for question in ("", "$in1[1, 5]"):
        assert session.why(question).chain[-1].text == "input_ids[1, 5] = 40000: an input"
