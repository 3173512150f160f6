"""`--carry` on a model with a state and no tokens, under the names of Silero VAD."""

import numpy as np
import onnx
import onnxruntime
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError

DETECTOR = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 18]>
detector (float[?, ?] input, float[2, ?, 3] state) => (float[?, 1] output, float[2, ?, 3] stateN) {
    axis = Constant <value = int64[1] {1}> ()
    level = ReduceMean (input, axis)
    sum = Add (state, level)
    stateN = Tanh (sum)
    axes = Constant <value = int64[1] {0}> ()
    both = ReduceSum <keepdims = 0> (stateN, axes)
    output = ReduceMax (both, axis)
}""")
CARRY = {"stateN": "state"}
CHUNKS = np.random.default_rng(0).standard_normal((5, 2, 4), np.float32)


def by_hand(chunks):
    session = onnxruntime.InferenceSession(DETECTOR.SerializeToString())
    state, outputs = np.zeros((2, 2, 3), np.float32), []
    for chunk in chunks:
        output, state = session.run(None, {"input": chunk, "state": state})
        outputs.append(output)
    return {"output": outputs[-1], "stateN": state, "all_output": np.stack(outputs)}


@pytest.mark.parametrize(("given", "chunks"), [(CHUNKS, CHUNKS[:4]), (CHUNKS[0], [CHUNKS[0]] * 4)])
def test_an_input_is_repeated_unless_it_has_a_slice_for_each_step(given, chunks):
    session = Session(DETECTOR, {"input": given}, generate=4, carry=CARRY)
    session.continue_()
    expected = by_hand(chunks)
    assert list(session.outputs()) == list(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(session.evaluate(name), value, atol=1e-6)


def test_why_follows_a_nan_through_the_state_to_its_chunk():
    chunks = CHUNKS.copy()
    chunks[1, 0, 2] = np.nan
    session = Session(DETECTOR, {"input": chunks}, generate=4, carry=CARRY)
    session.continue_()
    assert session.why("all_output[3, 0, 0]").chain[-1].text == "input[1, 0, 2] = nan: an input"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generate": 2}, "no input named input_ids .* give --carry OUT=IN"),
        ({"carry": CARRY}, "--carry needs --generate"),
        ({"generate": 0, "carry": CARRY}, "from 1 to"),
        ({"generate": 6, "carry": CARRY}, "input holds 5 steps, but --generate is 6"),
        ({"generate": 2, "carry": {"state": "stateN"}}, "as in --carry stateN=state"),
        ({"generate": 2, "carry": {"staten": "state"}}, "no output staten; did you mean stateN"),
        ({"generate": 2, "carry": CARRY | {"output": "state"}}, "stateN feeds that input already"),
        ({"prompt": "hello"}, "--prompt needs an input named input_ids"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(GraphdbgError, match=message):
        Session(DETECTOR, {"input": CHUNKS}, **options)
