"""What follows from weights and sizes is computed once, unless they change."""

import weakref

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution import keeping
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.host.allocation import collector_paused
from support.graphs import model_file

LEVELS = (np.arange(40 * 40) % 7 - 3).reshape(40, 40)
X = np.ones((1, 40), np.float32)


def two_layers(order, scale=0.5):
    lines = {
        "1": "first = DequantizeLinear(w, s)",
        "2": "second = DequantizeLinear(w, s)",
        "h": "h = MatMul(x, first)",
        "y": "y = MatMul(h, second)",
    }
    weights = f"int8[40, 40] w = {{{', '.join(map(str, LEVELS.flat))}}}, float s = {{{scale}}}"
    body = "\n".join(lines[key] for key in order)
    return model_file(f"g (float[1, 40] x) => (float[1, 40] y) <{weights}> {{ {body} }}")


def results(machine):
    return {node.outputs[0]: machine.step().outcome[0] for node in machine.model.graph.nodes}


@pytest.mark.parametrize(("order", "kept"), [("12hy", {"first", "second"}), ("1h2y", {"first"})])
def test_only_weights_that_are_live_together_stay_dequantised(order, kept):
    start = Session(two_layers(order), {"x": X})._run.now
    _, _, before, after = (results(start.restarted()) for _ in range(4))
    assert {name for name in after if after[name] is before[name]} == kept


def test_no_more_are_kept_than_there_is_room_for(monkeypatch):
    monkeypatch.setattr(keeping, "_MOST_WEIGHTS", 2 * LEVELS.size - 1)
    graph = Session(two_layers("12hy"), {"x": X})._run.now.model.graph
    assert keeping.dequantised_together(graph) == {graph.nodes[0]}


def test_what_is_kept_goes_with_its_dispatcher():
    model = Session(two_layers("12hy"), {"x": X})._run.now.model
    with collector_paused():
        dispatcher = Dispatcher(model)
        for _ in range(3):
            kept = weakref.ref(results(Machine(dispatcher, {"x": X}))["first"])
        assert kept() is not None
        del dispatcher
        assert kept() is None


def test_an_edited_scale_is_used_and_then_forgotten():
    session = Session(two_layers("12hy"), {"x": X})
    for factor in (0.5, 0.5, 0.5, 2, 0.5):
        session.restart()
        if factor == 2:
            session.set("s = 2")
        session.continue_()
        assert session.evaluate("y").tolist() == (X @ LEVELS @ LEVELS * factor**2).tolist()
        if factor == 2:
            session.undo()


def test_a_kept_weight_that_overflows_is_caught_in_every_run():
    session = Session(two_layers("12hy", scale=3e38), {"x": X})
    session.catch("inf")
    for _ in range(4):
        session.restart()
        assert session.continue_().reason == "inf"
        assert session._run.now.node.outputs == ("first",)


def test_sizes_are_kept_only_while_the_shape_stays():
    text = "g (float[N] x) => (int64[1] y) { n = Shape(x)\n y = Mul(n, n) }"
    dispatcher = Session(model_file(text), {"x": X[0]})._run.now.dispatcher
    sizes = [3] * 4 + [5] * 4 + [3]
    found = [Machine(dispatcher, {"x": X[0, :size]}).run()["y"] for size in sizes]
    assert [y.item() for y in found] == [size * size for size in sizes]
    assert found[2] is found[3]
