"""`exec` stops only where it is meant to, ends a program cleanly, and loses no evidence."""

import json
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from graphdbg.debugger.capture.files import read_capture
from support.command_line import GRAPHDBG, graphdbg, spawn
from support.data_sets import GIVES_NAN, GOOD, TOO_LONG, embedder
from support.models import parse, save
from support.runtime_faults import WRONG_PRODUCT
from support.watching import CALLER, CAPTURE, kept_ids, manifest, watch, write_app

# These scripts have no guard for `__main__`, and Python 3.14 no longer forks by default.
FORKING = "import multiprocessing; mp = multiprocessing.get_context('fork')"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder(tmp_path)


@pytest.mark.parametrize(
    ("options", "call"), [([], 2), (["--stop-on=inf"], 1), (["--stop-on=nan"], 3)]
)
def test_stop_on_chooses_among_minus_inf_inf_and_nan(options, call):
    save(parse("g (float[1] x) => (float[1] y) { y = Log(x) }"), ".")
    loop = 'for x in (0, np.inf, -1): session.run(None, {"x": np.full(1, x, "f4")})'
    done = watch(CALLER, loop, options=options)
    assert (done.code, manifest()["caught"]["call"]) == (1, call)
    assert ("held -Inf, which passed" in done.err) == (call > 1)


def test_a_handled_error_passes_and_is_mentioned():
    handling = f"""
        for attempt in (lambda: ort.InferenceSession("gone.onnx"), lambda: embed({TOO_LONG})):
            try:
                attempt()
            except Exception:
                print("handled")
        sys.exit(7)
        """
    done = watch(CALLER, handling)
    assert (done.code, done.out, CAPTURE.exists()) == (7, "handled\nhandled\n", False)
    assert "call 1 failed, and the program handled that" in done.err


@pytest.mark.parametrize(
    "way",
    [
        "from threading import *; Thread(target=embed, args=[ids]).start(); Event().wait()",
        f"{FORKING}; mp.Process(target=embed, args=[ids]).start()",
        f"{FORKING}; mp.Pool(1).map(embed, [ids])",
        "try: embed(ids)\nexcept Exception as error: raise ValueError('mine') from error",
    ],
    ids=["thread", "process", "pool", "wrapped"],
)
def test_an_error_that_nothing_handles_is_caught(way):
    handled = "try: embed([99])\nexcept Exception: pass"
    assert watch(CALLER, handled, f"ids = {TOO_LONG}", way).code == 1
    assert kept_ids() == [TOO_LONG]


def test_a_program_that_makes_no_call_gets_no_all_clear():
    done = watch("print('idle')", options=["--json"])
    reply = json.loads(done.out.splitlines()[-1])
    assert (done.code, reply["checked"]) == (0, [])
    assert "made no call" in reply["not_checked"][0]
    assert "not checked: anything" in done.err


def test_a_fault_in_a_worker_ends_the_whole_program_cleanly():
    done = watch(
        CALLER,
        f"""
        import multiprocessing, subprocess, time
        mp = multiprocessing.get_context("fork")
        helper = mp.Process(target=time.sleep, args=[60], daemon=True)
        helper.start()
        print(helper.pid, subprocess.Popen(["sleep", "60"]).pid)
        try:
            with open("results.txt", "w") as results, mp.Pool(1) as pool:
                for _ in pool.imap(embed, {[GOOD, GOOD, GIVES_NAN, GOOD]}):
                    print("done", file=results)
        finally:
            print("finally")
        """,
    )
    *helpers, last = done.out.split()
    assert (done.code, last, Path("results.txt").read_text()) == (1, "finally", "done\ndone\n")
    assert not any(map(is_running, map(int, helpers)))


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_all_processes_share_the_size_limit():
    pool = f"{FORKING}; mp.Pool(1, maxtasksperchild=1).map(embed, [{GOOD}] * 9, 1)"
    assert watch(CALLER, pool, options=["--all", "--max-size=500"]).code == 0
    assert len(kept_ids()) == 2


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_signal_ends_the_program_too(number, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_app(CALLER, f"import time; embed({GOOD}); print(flush=True); time.sleep(60); print('on')")
    command = [GRAPHDBG, "exec", "--all", "app.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.stdout.read() == ""
    if number == signal.SIGHUP:
        assert (kept_ids(), [*tmp_path.glob("graphdbg-*")]) == ([GOOD], [tmp_path / CAPTURE])


def test_a_fault_that_cannot_be_saved_is_still_told():
    write_app(CALLER, f"embed({GIVES_NAN})")
    done = spawn(
        "exec", "app.py", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    )
    assert done.code == 1
    assert "call 1 returned NaN, but that could not be saved" in done.err


@pytest.mark.parametrize(
    "binding",
    [
        """
        value = ort.OrtValue.ortvalue_from_numpy(state)
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", value)
        """,
        """
        binding.bind_cpu_input("x", state)
        binding.bind_output("y", "cpu", 0, np.float32, [2], state.ctypes.data)
        """,
    ],
    ids=["value", "address"],
)
def test_a_state_that_is_updated_in_place_is_kept_as_it_went_in(binding):
    save(parse("g (float[2] x) => (float[2] y) { y = Log(x) }"), ".")
    start = 'binding, state = session.io_binding(), np.array([0.5, 9], "f4")'
    watch(CALLER, start, binding, "for _ in range(2): session.run_with_iobinding(binding)")
    np.testing.assert_allclose(np.load(CAPTURE / "call-000002.npz")["x"], np.log([0.5, 9]), 1e-6)


@pytest.mark.parametrize("external", [False, True])
def test_weights_that_the_session_was_given_are_kept(external):
    import onnx

    graph = (
        "g (float[2] x) => (float[2] y) { m = Mul(x, w) \n s = Add(m, b) \n [root] y = Sqrt(s) }"
    )
    proto = parse(graph)
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.ones(2, "f4"), name) for name in "wb"
    )
    onnx.save(proto, "model.onnx", save_as_external_data=external, size_threshold=0)
    add = 'add_external_initializers(["w"], [w])' if external else 'add_initializer("w", w)'
    done = watch(
        f"""
        options, w = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.full(2, -5, "f4"))
        options.{add}
        ort.InferenceSession("model.onnx", options).run(None, {{"x": np.ones(2, "f4")}})
        """
    )
    assert "the session was given its own w" in done.err
    assert graphdbg("scan", CAPTURE, "--json").replies[0]["findings"][0]["node"] == "root"


def test_the_options_for_the_engine_name_no_file():
    options = """
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("ep.context_file_path", "elsewhere.onnx")
        """
    watch(options, CALLER.replace('"model.onnx"', '"model.onnx", options'), f"embed({GIVES_NAN})")
    assert read_capture(CAPTURE).engine_options == {
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "enable_mem_pattern": "False",
        "session.disable_prepacking": "1",
    }


def test_bisect_runs_the_model_as_the_captured_session_did():
    save(WRONG_PRODUCT, ".")
    run = """
        ports = session.get_inputs()
        session.run(None, {x.name: np.random.rand(*x.shape).astype("f4") for x in ports})
        """
    verdicts = []
    for level in ("ORT_ENABLE_ALL", "ORT_DISABLE_ALL"):
        options = f"""
            options = ort.SessionOptions()
            options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
            session = ort.InferenceSession("model.onnx", options)
            """
        watch(options, run, options=["--all"])
        verdicts.append(graphdbg("bisect", CAPTURE).code)
    assert verdicts == [1, 0]
