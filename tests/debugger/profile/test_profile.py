"""What `profile` counts, and the trace that it writes."""

import json
import platform
from collections import Counter

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.profile import chrome_trace
from support.graphs import CHAIN, NESTED, model_file, open_graph

HEAVY = """g (float[2, 4, 8, 8] x, float[6, 2, 3, 3] w, float[6, 5, 2, 2] t, float[12, 7] m,
        float[3, 420] k) => (float[2, 3] y) {
    ["/net/down/Conv"] c = Conv<group = 2>(x, w)
    ["/net/up/ConvTranspose"] u = ConvTranspose<strides = [2, 2]>(c, t)
    ["/net/up/MatMul"] p = MatMul(u, m)
    [flatten] f = Flatten(p)
    [head] s = Gemm<transB = 1>(f, k)
    [last] y = Identity(s)
}"""
FLOPS = {
    "Conv": 2 * (2 * 6 * 6 * 6) * (2 * 3 * 3),
    "ConvTranspose": 2 * (2 * 6 * 6 * 6) * (5 * 2 * 2),
    "MatMul": 2 * (2 * 5 * 12 * 7) * 12,
    "Gemm": 2 * (2 * 3) * 420,
}


def by_name(profile, field):
    return {row.name: getattr(row, field) for row in profile.rows if getattr(row, field)}


def events_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    assert {event["ph"] for event in events} == {"X"}
    return events


def is_within(inner, outer):
    ends = [round(each["ts"] + each["dur"], 3) for each in (inner, outer)]
    return outer["ts"] <= inner["ts"] and ends[0] <= ends[1]


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_flops_follow_the_formulas(backend):
    profile = open_graph(HEAVY, {}, backend=backend).profile(1)
    assert by_name(profile, "flops") == FLOPS
    assert profile.kernels == {"instructions" if backend == "numpy" else backend: 6}
    row = next(row for row in profile.rows if row.name == "Conv")
    assert row.gflops == pytest.approx(FLOPS["Conv"] / row.median / 1e9)


def test_rows_by_module_and_bytes_written():
    profile = open_graph(HEAVY, {}).profile(1, "module")
    assert by_name(profile, "count") == {"net.down": 1, "net.up": 2, "(top level)": 3}
    elements = {"net.down": 432, "net.up": 1440 + 840, "(top level)": 6}
    assert by_name(profile, "written") == {name: 4 * count for name, count in elements.items()}


def test_the_statistics_are_in_order_and_the_shares_add_up():
    profile = open_graph(NESTED).profile(4, "node")
    counts = by_name(profile, "count")
    assert (counts["loop"], counts["sum"], counts["bump"]) == (1, 4, 2)
    assert all(0 < row.min <= row.median <= row.p95 <= row.max for row in profile.rows)
    assert sum(row.share for row in profile.rows) == pytest.approx(1)
    assert [row.median for row in profile.rows] == sorted(by_name(profile, "median").values())[::-1]


def test_the_session_stays_as_it_was():
    session = open_graph(CHAIN)
    session.break_("relu")
    session.continue_()
    before = session.position, session.stats(), session.breakpoints()
    assert session.profile(2).total.count == 6
    assert (session.position, session.stats(), session.breakpoints()) == before


def test_a_fused_group_is_one_row():
    profile = open_graph(CHAIN, fuse=True).profile(1)
    assert by_name(profile, "count") == {"Mul+Add+Relu+Add": 1, "Softmax": 1}
    assert by_name(profile, "written")["Mul+Add+Relu+Add"] == 24


@pytest.mark.parametrize("fuse", [False, True])
def test_a_failing_model_is_profiled_up_to_the_failure(fuse, tmp_path):
    text = """g (int64[N] x) => (int64[N] y) { [copy] a = Identity(x)
        [negate] b = Neg(a) [divide] y = Div(a, b) }"""
    session = open_graph(text, {"x": np.arange(3)}, fuse=fuse)
    profile = session.profile(2, "node", tmp_path / "t.json")
    assert profile.failure.startswith("divide (Div) failed")
    assert (profile.total.count, len(events_in(tmp_path / "t.json"))) == (2, 6)


@pytest.mark.parametrize("runtime", [False, True])
def test_the_trace_nests_bodies_in_their_nodes(runtime, tmp_path):
    open_graph(NESTED).profile(2, trace=tmp_path / "t.json", runtime=runtime)
    events = events_in(tmp_path / "t.json")
    counts = Counter(event["name"] for event in events)
    assert [counts[name] for name in ("run 1", "run 2", "loop", "bump")] == [1, 1, 2, 4]
    for inner, outer in [("bump", "choose"), ("choose", "loop")]:
        spans = [event for event in events if event["name"] == outer]
        for event in (event for event in events if event["name"] == inner):
            assert any(is_within(event, span) for span in spans)


def test_a_long_trace_is_cut_and_says_so(monkeypatch, tmp_path):
    monkeypatch.setattr(chrome_trace, "MAX_EVENTS", 5)
    profile = open_graph(CHAIN).profile(2, trace=tmp_path / "t.json")
    assert (len(events_in(tmp_path / "t.json")), profile.events_left_out) == (5, 2 * 7 - 5)


def test_the_trace_cannot_replace_the_model():
    with pytest.raises(GraphdbgError, match="choose another"):
        open_graph(CHAIN).profile(trace=model_file(CHAIN))


def test_onnxruntime_profiles_its_optimised_graph_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    profile = Session("cnn").profile(2, runtime=True)
    assert "BatchNormalization" not in by_name(profile, "count")
    assert any("Conv" in name for name in by_name(profile, "count"))
    assert list(tmp_path.iterdir()) == []


def test_onnxruntime_refuses_a_graph_file_and_a_broken_model():
    with pytest.raises(GraphdbgError, match="only ONNX"):
        Session("branch").profile(runtime=True)
    with pytest.raises(GraphdbgError, match=r"onnxruntime: .*Unknown"):
        open_graph("g (float[N, 3] x) => (float[N, 3] y) { y = Unknown(x) }").profile(runtime=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap")
def test_a_crash_of_onnxruntime_spares_the_session():
    text = "g (int32[1] x, int32[1] z) => (int32[1] y) { y = Div(x, z) }"
    session = open_graph(text, {"x": np.int32([-(2**31)]), "z": np.int32([-1])})
    with pytest.raises(GraphdbgError, match="crashed"):
        session.profile(runtime=True)
