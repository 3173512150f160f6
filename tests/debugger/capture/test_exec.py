import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import conversions
from support.command_line import batch, graphdbg, spawn
from support.data_sets import GIVES_INF, GIVES_NAN, GOOD, OUT_OF_RANGE, TOO_LONG, embedder
from support.models import parse, save
from support.paths import FIXTURES
from support.runtime_faults import WRONG_PRODUCT
from support.terminal import Terminal
from support.watching import (
    CALLER,
    CAPTURE,
    START,
    execute,
    kept_ids,
    manifest,
    opens_at,
    watch,
    write_app,
)

BAD_STOPS = (["--stop-on", "nan,never"], ["--stop-on", ""], ["--when", "loss >"])


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder(tmp_path)


def test_a_healthy_program_runs_as_it_does_under_python():
    Path("app.py").write_text(
        "import sys\nprint(__name__, sys.argv, sys.path[0], 'numpy' in sys.modules, input())\n"
        f"{START}{CALLER}print(embed({GOOD})[0].shape)\nsys.exit(7)"
    )
    done = spawn("exec", "app.py", "--all", "-h", stdin="typed")
    first = f"__main__ ['app.py', '--all', '-h'] {os.getcwd()} False typed"
    assert (done.code, done.out, done.err) == (7, f"{first}\n(2,)\n", "")
    assert not CAPTURE.exists()


def test_the_third_call_is_caught_and_opens_at_its_node():
    done = watch(
        """
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_prepacking", "1")
        """,
        CALLER.replace('"model.onnx"', '"model.onnx", options'),
        f"""
        with open("log.txt", "w") as log:
            for number, ids in enumerate({[GOOD, GOOD, TOO_LONG, GOOD]}):
                print(number, file=log)
                try:
                    embed(ids)
                except Exception:
                    pass
        """,
        options=["--stop-on", "error"],
    )
    assert (done.code, done.out) == (1, "")
    assert "call 3 of model.onnx failed" in done.err
    assert Path("log.txt").read_text() == "0\n1\n2\n"
    assert sorted(os.listdir(CAPTURE)) == ["call-000003.npz", "capture.json"]
    assert kept_ids() == [TOO_LONG]
    stored = manifest()
    assert [frame["function"] for frame in stored["caught"]["stack"]] == ["<module>", "embed"]
    assert stored["session"]["options"]["intra_op_num_threads"] == 1
    assert stored["session"]["config"] == {"session.disable_prepacking": "1"}
    assert opens_at() == "add"

    assert graphdbg(CAPTURE, "--batch", "--record", "r.jsonl", "-ex", "print $in0").code == 1
    assert graphdbg("replay", "r.jsonl").code == 0
    assert graphdbg("scan", CAPTURE, "--json").replies[0]["failure"]["node"] == "add"


CALLS = {
    "ort_values": """
        session.run_with_ort_values(None, {"ids": ort.OrtValue.ortvalue_from_numpy(ids)})
        """,
    "iobinding": """
        binding = session.io_binding()
        binding.bind_cpu_input("ids", ids)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        """,
    "by_address_as_optimum_does": """
        binding, y = session.io_binding(), np.zeros(2, np.float32)
        binding.bind_input("ids", "cpu", 0, np.int64, ids.shape, buffer_ptr=ids.ctypes.data)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(iobinding=binding)
        """,
    "lists_and_keywords": 'session.run(input_feed={"ids": ids.tolist()}, output_names=["y"])',
    "async": """
        import threading
        options, done = ort.SessionOptions(), threading.Event()
        options.intra_op_num_threads = 2
        session = ort.InferenceSession("model.onnx", options)
        session.run_async(None, {"ids": ids}, lambda *_: done.set(), None)
        done.wait()
        """,
    "ortvaluevector": """
        from onnxruntime.capi import _pybind_state as C
        feeds, fetches = C.OrtValueVector(), C.OrtValueVector()
        feeds.push_back(ort.OrtValue.ortvalue_from_numpy(ids)._ortvalue)
        cpu = C.OrtDevice(C.OrtDevice.cpu(), C.OrtDevice.default_memory(), 0)
        session.run_with_ortvaluevector(ort.RunOptions(), ["ids"], feeds, ["y"], fetches, [cpu])
        """,
    "threads": f"""
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(4).map(embed, [{GOOD}] * 20 + [ids] * 20))
        """,
    "a_process_of_its_own": """
        import subprocess
        if not sys.argv[1:]:
            subprocess.run([sys.executable, "app.py", "child"])
        else:
            embed(ids)
        """,
}


@pytest.mark.parametrize("way", CALLS)
def test_each_way_to_call_is_watched(way):
    done = watch(CALLER, f"ids = np.array({GIVES_NAN})", CALLS[way])
    assert done.code == 1
    assert "returned NaN\n  the output y holds 1 NaN" in done.err
    assert kept_ids() == [GIVES_NAN]
    assert opens_at() == "log"


def test_a_server_is_ended_once_a_thread_of_it_is_caught():
    done = watch(
        CALLER,
        f"""
        import threading
        threading.Thread(target=embed, args=[{GIVES_INF}]).start()
        threading.Event().wait()
        """,
        options=["--stop-on", "NaN, inf"],
    )
    assert (done.code, manifest()["caught"]["kind"]) == (1, "inf")


@pytest.mark.parametrize(
    "load",
    [
        'session = ort.InferenceSession(open("model.onnx", "rb").read())',
        """
        import shutil, tempfile
        with tempfile.TemporaryDirectory() as folder:
            session = ort.InferenceSession(shutil.copy("model.onnx", folder))
        """,
    ],
    ids=["memory", "temporary"],
)
def test_a_model_with_no_lasting_file_is_copied(load):
    watch(load, f'session.run(None, {{"ids": np.array({OUT_OF_RANGE})}})')
    os.remove("model.onnx")
    assert opens_at(CAPTURE.rename("moved")) == "lookup"


def test_a_model_that_does_not_load_is_caught_in_a_module():
    save(parse("bad (float[2] x, int64[2] n) => (float[2] y) { [mixed] y = Add(x, n) }"), ".")
    write_app(CALLER)
    done = execute("--out", "out", "-m", "app")
    assert done.code == 1
    assert "model.onnx did not load" in done.err
    assert "mixed" in graphdbg("out", "--batch").out.partition("1 node")[2]


def test_a_fault_that_does_not_show_here_points_to_bisect():
    stored = json.loads((FIXTURES / "capture_v1" / "capture.json").read_text())
    shutil.copytree(FIXTURES / "capture_v1", CAPTURE)
    np.savez(CAPTURE / stored["caught"]["inputs"], ids=GOOD)
    assert "`bisect` looks for it" in graphdbg(CAPTURE, "--batch").out


def test_all_calls_of_each_model_are_kept_for_sweep():
    save(parse("other (int64[n] ids) => (int64[n] y) { y = Neg(ids) }"), ".", "other.onnx")
    calls = [GOOD, GIVES_NAN, [3], [4]]
    other = 'ort.InferenceSession("other.onnx").run(None, {"ids": np.array([5])})'
    done = watch(CALLER, other, f"for ids in {calls}: embed(ids)\nprint('end')", options=["--all"])
    assert (done.code, done.out, kept_ids()) == (1, "end\n", calls)
    swept = graphdbg("sweep", "model.onnx", CAPTURE, "--json", "--jobs", 1).replies[0]
    assert (swept["inputs"], [row["position"] for row in swept["failures"]]) == (4, [1])
    assert graphdbg("sweep", "other.onnx", CAPTURE, "--json").replies[0]["inputs"] == 1

    # The next capture replaces this one whole, and stops at its size.
    done = watch(CALLER, f"for _ in range(9): embed({GOOD})", options=["--all", "--max-size=500"])
    assert (done.code, kept_ids()) == (0, [GOOD] * 2)
    assert "some calls were not kept" in done.err
    assert len(os.listdir(CAPTURE)) == 3
    assert "is now in graphdbg-capture.earlier" in done.err
    assert kept_ids(Path("graphdbg-capture.earlier")) == calls
    assert "this replaced the earlier" in watch(CALLER, f"embed({GIVES_NAN})").err
    assert kept_ids(Path("graphdbg-capture.earlier")) == calls


def test_fix_takes_each_kept_call_as_a_sample():
    save(conversions.rms_norm(), ".")
    loop = """
        session, random = ort.InferenceSession("model.onnx"), np.random.default_rng(0)
        for _ in range(4):
            session.run(None, {"x": random.standard_normal((8, 32), np.float32)})
        """
    assert watch(loop, options=["--all"]).code == 0
    done = graphdbg("fix", "model.onnx", "--to=float16", "-i", CAPTURE, "-o", "half.onnx", "--json")
    fixed = done.replies[0]
    assert (fixed["reached"], fixed["samples"]["count"]) == (True, 4)


def test_the_debugger_opens_on_a_terminal(tmp_path):
    write_app(CALLER, f"embed({OUT_OF_RANGE})")
    terminal = Terminal("exec", "app.py", home=tmp_path, columns=120, rows=40)
    try:
        terminal.wait_until(lambda: terminal.typed.startswith("(graphdbg)"))
        assert "lookup (Gather) failed" in terminal.text
    finally:
        terminal.process.close(force=True)


def test_files_of_the_user_are_not_replaced():
    write_app("open('ran', 'w')")
    Path("call-1.npz").write_text("mine")
    for options in (["--out", "."], ["--out", "app.py"], ["--max-size", "much"], *BAD_STOPS):
        assert graphdbg("exec", *options, "app.py").code == 2
    assert "no such file" in graphdbg("exec", "missing.py").err
    assert not Path("ran").exists()


def edited_fixture(**changes):
    shutil.copytree(FIXTURES / "capture_v1", CAPTURE)
    (CAPTURE / "capture.json").write_text(json.dumps(manifest() | changes))
    return graphdbg(CAPTURE, "--batch")


def test_version_1_opens():
    assert opens_at(FIXTURES / "capture_v1") == "add"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "capture of version 3"),
        ({"format": "other"}, "is not a graphdbg capture"),
        ({"caught": {"kind": "nan"}}, "caught: "),
        (
            {"model": {"path": "app.py:f", "relative": "x", "sha256": {}}},
            "is an ONNX or LiteRT file",
        ),
        ({"model": {"path": "gone/m.onnx", "relative": "x", "sha256": {}}}, "No such file"),
    ],
)
def test_a_capture_that_cannot_be_opened_says_why(changes, message):
    write_app("open('ran', 'w')")
    done = edited_fixture(**changes)
    assert (done.code, message in done.err, Path("ran").exists()) == (2, True, False)


def test_a_changed_model_is_noted():
    model = {"path": "model.onnx", "relative": "../model.onnx", "sha256": {"model.onnx": "0"}}
    assert "model.onnx has changed since the capture" in edited_fixture(model=model).out


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("g (seq(float[2]) x) => (float[N] y) { y = ConcatFromSequence<axis=0>(x) }", [1, 2, 3, 4]),
        ("g () => (float[1] y) <float[1] w = {2}> { y = Neg(w) }", [-2]),
    ],
    ids=["sequence", "no inputs"],
)
def test_a_reproducer_opens_with_its_inputs(graph, expected):
    given = ["-i", "x=[[1, 2], [3, 4]]"] if "seq" in graph else []
    assert batch(save(parse(graph), "."), "repro out", options=given).code == 0
    assert batch("out", "continue", "print y").replies[1]["value"]["data"] == expected


def test_a_reproducer_of_bisect_shows_its_fault_again():
    assert graphdbg("bisect", save(WRONG_PRODUCT, "."), "--out", "out").code == 1
    assert graphdbg("bisect", "out", "--json").replies[0]["verdict"] == "optimizer"
