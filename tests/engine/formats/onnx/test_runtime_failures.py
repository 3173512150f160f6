"""onnxruntime crashes, hangs or refuses, and the session says so and goes on."""

import gc
import signal
import threading

import ml_dtypes
import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine import GraphdbgError
from graphdbg.engine.formats.onnx.runners import kernel_process, runtime
from graphdbg.engine.ops import registry
from support import child_calls
from support.models import parse, run_onnxruntime
from support.runtime_faults import CRASHING

X = np.float32([-1, 0.5, 2])


def their_words(proto, inputs):
    with pytest.raises(Exception, match="ONNXRuntimeError") as refusal:
        run_onnxruntime(proto, inputs)
    return str(refusal.value)


def test_a_crash_fails_the_node_and_earlier_kernels_still_run():
    session = Session(CRASHING, backend="onnxruntime")
    stop = session.continue_()
    assert (stop.reason, session.position.node) == ("error", "bad_norm")
    assert "onnxruntime crashed with SIGSEGV" in stop.message
    session.restart()
    session.step()
    np.testing.assert_array_equal(session.evaluate("h"), -session.evaluate("x"))


def test_a_crash_of_the_fallback_kernel_fails_the_node(monkeypatch):
    monkeypatch.delitem(registry.ONNX_OPS, "BatchNormalization")
    assert "SIGSEGV" in Session(CRASHING).continue_().message


def test_compare_repro_and_profile_report_a_crash(tmp_path):
    session = Session(CRASHING)
    [failure] = session.compare("onnxruntime").failures
    assert (failure.side, failure.node) == ("other", "bad_norm")
    assert "SIGSEGV" in failure.message
    assert "SIGSEGV" in session.repro(tmp_path / "bug", "bad_norm").message
    with pytest.raises(GraphdbgError, match="SIGSEGV"):
        session.profile(runtime=True)


def test_ctrl_c_gets_out_of_a_kernel_that_hangs(monkeypatch):
    session = Session(
        parse("g (float[3] x) => (float[3] y) { y = Neg(x) }"), {"x": X}, backend="onnxruntime"
    )
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])

    def hang(*_):
        timer.start()
        runtime.call_in_child(child_calls.hang_in_native_code)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        patch.setattr(kernel_process.KernelSession, "run", hang)
        assert session.continue_().reason == "interrupt"
    signal.signal(signal.SIGINT, handler)
    session.continue_()
    np.testing.assert_array_equal(session.evaluate("y"), -X)


def test_the_sessions_of_a_closed_model_are_closed_too():
    def open_sessions_after_a_run():
        gc.collect()
        Session(parse("g (float x) => (float y) { y = Neg(x) }"), backend="onnxruntime").continue_()
        return runtime.call_in_child(child_calls.count_kernel_sessions)

    assert open_sessions_after_a_run() == open_sessions_after_a_run()


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("ReduceMean<axes=[0]>(x)", "Unrecognized attribute: axes for operator ReduceMean"),
        ("Add(x)", "has input size 1 not in range [min=2, max=2]"),
        ("Swirl(x)", "No Op registered for Swirl with domain_version of 18"),
    ],
)
def test_a_refused_node_fails_in_onnxruntimes_words(node, words):
    proto = parse(f"g (float[3] x) => (float[N] y) {{ y = {node} }}")
    assert words in their_words(proto, {"x": X})
    ours, theirs = Session(proto).compare("onnxruntime").failures
    assert words in theirs.message
    assert "AttributeError" not in theirs.message
    assert words in Session(proto, backend="onnxruntime").continue_().message
    assert ours.side == "ours"


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_compare_says_why_onnxruntime_did_not_run_a_node(backend):
    proto = parse("g (double[1, 1, 3] x) => (double[1, 1, 1] y) { y = Conv(x, x) }")
    words = "Could not find an implementation for Conv(11)"
    assert words in their_words(proto, {})
    compared = Session(proto, backend=backend).compare("onnxruntime")
    assert not compared.failures
    assert any("Conv: " in gap and words in gap for gap in compared.not_checked)


def test_the_failure_of_a_stand_in_is_marked_as_graphdbgs():
    proto = parse("g (bfloat16[3] x, bfloat16[2] z) => (bfloat16[3] y) { y = Add(x, z) }")
    message = Session(proto, backend="onnxruntime").continue_().message
    assert "implementation for Add(14)" in message.partition("In its place, graphdbg fails")[0]
    assert "In its place, graphdbg fails" in message


@pytest.mark.parametrize(
    "graph",
    [
        "g (bfloat16[3] x) => (float[3] y) { y = Cast<to=1>(x) }",
        "g (bfloat16[3] x) => (bfloat16[3] y) { h = Cast<to=1>(x) n = Neg(h) y = Cast<to=16>(n) }",
    ],
)
def test_the_runtimes_profile_takes_and_gives_bfloat16(graph):
    session = Session(parse(graph), {"x": X.astype(ml_dtypes.bfloat16)})
    assert "Cast" in [row.name for row in session.profile(runtime=True).rows]
