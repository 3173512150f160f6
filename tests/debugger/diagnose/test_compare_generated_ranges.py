"""A scale that suits the real inputs is not at fault for saturating on generated ones."""

import numpy as np

from graphdbg.debugger import Session
from support.litert_files import Out, Subgraph, write_tflite


def squaring(path, scale=None):
    """Quantised, it is calibrated for inputs up to 0.5."""
    net, shape = Subgraph(), (1, 64)
    x = net.input("x", shape)
    if scale is None:
        return write_tflite(path, net.returning(net.op("MUL", [x, x], Out("y", shape))))
    x = net.op("QUANTIZE", [x], Out("codes", shape, "int8", 1 / 32))
    y = net.op("MUL", [x, x], Out("square", shape, "int8", scale))
    return write_tflite(path, net.returning(net.op("DEQUANTIZE", [y], Out("y", shape))))


def test_saturation_counts_only_on_given_inputs(tmp_path):
    floats, codes = squaring(tmp_path / "float.tflite"), squaring(tmp_path / "int8.tflite", 0.002)
    guessed = Session(codes).compare(floats)
    assert not any(found.node for found in guessed.judgement.findings)
    assert "saturates" in guessed.judgement.notes[0].headline and guessed.has_finding
    assert "MUL_1, as the inputs are generated" in guessed.not_checked[0]
    given = Session(codes, {"x": np.linspace(-2, 2, 64, dtype="float32")[None]}).compare(floats)
    assert given.judgement.findings[0].node == "MUL_1" and not given.not_checked
