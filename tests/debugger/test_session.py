"""The facade: models in memory, options, several runs, and a pause from another thread."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.diagnose.scan.scanner import scan
from graphdbg.debugger.run import Run
from graphdbg.debugger.target import Options, Target


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')


ROOT = "g (float[2] x) => (float[2] y) { [neg] h = Neg(x) [root] y = Sqrt(h) }"
ENDLESS = """g (float[2] x) => (float[2] y) {
    go = Constant<value = bool {1}>()
    y = Loop("", go, x) <body = body (int64 i, bool c, float[2] a) => (bool d, float[2] b) {
        d = Identity(c)
        b = Neg(a)
    }>
}"""
X = {"x": np.float32([-4, -9])}


def test_every_public_method_has_a_docstring():
    members = [member for name, member in vars(Session).items() if not name.startswith("_")]
    assert [member for member in members if not inspect.getdoc(member)] == []


def test_a_model_in_memory_is_a_snapshot_that_compares_with_another():
    proto = model(ROOT)
    session = Session(proto, X)
    proto.graph.node[1].op_type = "Abs"
    assert session.continue_().reason == "finished"
    assert session.outputs()["y"].tolist() == [2, 3]
    assert session.compare(proto).first.node == "root"
    assert session.compare("onnxruntime").first is None
    assert (session.files, session.info_graph().file) == ((), "")


@pytest.mark.parametrize("other", [b"bytes", 7, None, onnx.GraphProto()])
def test_what_is_no_model_is_refused_by_its_type(other):
    with pytest.raises(GraphdbgError, match=f"not {type(other).__name__}"):
        Session(other)


def test_the_options_survive_pickling():
    options = Session("mlp", seed=3, fuse=True, history="1MB").options
    assert pickle.loads(pickle.dumps(options)) == Options(seed=3, fuse=True, history="1MB")


def test_runs_of_one_target_are_independent():
    target = Target(model(ROOT), Options())
    healthy, faulty = Run(target, [X]), Run(target, [{"x": -X["x"]}])
    assert [scan(run.timeline).has_finding for run in (healthy, faulty)] == [False, True]


def paused(work):
    """The future of some endless work on a session, which is paused once it is under way."""
    running = threading.Event()
    session = Session(model(ENDLESS), X, progress=lambda activity, share: running.set())
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work, session)
        assert running.wait(60)
        assert session.pause()
    return session, future


def test_another_thread_pauses_a_move():
    session, future = paused(Session.continue_)
    assert future.result().reason == "interrupt"
    assert abs(session.evaluate("$in0")).any()
    assert session.step().reason == "step"


@pytest.mark.parametrize(
    "work", [Session.scan, Session.profile, lambda s: s.compare(model(ENDLESS))]
)
def test_another_thread_ends_other_work(work):
    session, future = paused(work)
    assert isinstance(future.exception(), KeyboardInterrupt)
    assert (session.position.clock, session.step().reason) == (0, "step")


def test_a_pause_while_nothing_runs_is_forgotten():
    session = Session(model(ROOT), X)
    assert not session.pause()
    assert session.continue_().reason == "finished"
