"""`info plan` predicts the memory that a run then takes."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from support.graphs import CHAIN, NESTED, open_graph
from support.models import minilm_inputs, minilm_path

VIEWS = """g (float[N, 3] x) => (float[M] y) <int64[1] flat = {-1}> {
    a = Neg(x)
    turned = Transpose(a)
    copied = Reshape(turned, flat)
    same = Reshape(copied, flat)
    y = Softmax(same)
}"""


def measured_peak(session):
    session.continue_()
    return session.info_memory().peak


def test_tensors_take_turns_in_slots():
    plan = open_graph(CHAIN).info_plan()
    assert [group.nodes for group in plan.groups] == [("scale", "shift", "relu", "again")]
    turns = [[(t.tensor, t.first, t.last) for t in slot.lifetimes] for slot in plan.unfused.slots]
    assert turns == [
        [("scaled", 0, 2), ("hidden", 3, 4), ("y", 5, None)],
        [("shifted", 2, 3), ("twice", 4, 5)],
    ]
    assert (plan.unfused.written, plan.fused.written) == (5 * 24, 2 * 24)


def test_a_view_takes_no_slot_and_keeps_its_base_alive():
    slots = open_graph(VIEWS).info_plan().unfused.slots
    lifetimes = {each.tensor: each.last for slot in slots for each in slot.lifetimes}
    assert lifetimes == {"a": 2, "copied": 4, "y": None}


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize(
    "text", [CHAIN.replace("c = Constant<value = float {1}>()", "c = Neg(x)"), VIEWS]
)
def test_the_prediction_is_the_measured_peak(text, backend):
    session = open_graph(text, {"x": np.ones((1000, 3), np.float32)}, backend=backend)
    assert session.info_plan().unfused.peak == measured_peak(session)


@pytest.mark.parametrize("fuse", [False, True])
def test_the_prediction_for_minilm(fuse):
    session = Session(minilm_path(), minilm_inputs(2, 64), fuse=fuse)
    plan = session.info_plan()
    assert plan.fused.peak < plan.unfused.peak
    # `info memory` tracks the peak to within 2%.
    predicted = (plan.fused if fuse else plan.unfused).peak
    assert predicted == pytest.approx(measured_peak(session), rel=0.02)


def test_it_says_what_it_cannot_count():
    text = "g (float[N, 3] x) => (int64[2, M] y) { y = NonZero(x) }"
    assert open_graph(text).info_plan().unfused.unknown == 1
    assert open_graph(NESTED).info_plan().bodies == 4
