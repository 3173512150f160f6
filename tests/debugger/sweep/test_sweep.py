import json
import os
import shlex
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from graphdbg.debugger.sweep.examining import Examiner
from graphdbg.debugger.sweep.work import Case, Job, Outcome
from graphdbg.debugger.sweep.workers import Children, Workers
from graphdbg.debugger.target import Options
from support.command_line import GRAPHDBG, graphdbg
from support.data_sets import (
    GIVES_INF,
    GIVES_NAN,
    GOOD,
    PLANTED,
    TOO_LONG,
    embedder,
    failures_of,
    two_hundred,
    write_inputs,
)
from support.models import parse, save
from support.paths import FIXTURES


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder(tmp_path)


def sweep(*arguments, jobs=1):
    done = graphdbg("sweep", "model.onnx", *arguments, "--json", "--jobs", jobs)
    (reply,) = done.replies
    assert done.code == (bool(reply["failures"]) if reply["ok"] else 2)
    return reply


def follow(group, *more):
    """Runs the command that a group gives."""
    return graphdbg(*shlex.split(group["command"])[1:], "--batch", "--json", *more)


def test_three_bad_inputs_among_two_hundred():
    reply = sweep(two_hundred(Path("data")), jobs=2)
    assert (reply["inputs"], failures_of(reply)) == (200, PLANTED)
    ranges = {row["tensor"]: row for row in reply["ranges"]}
    assert (ranges["ids"]["min"], ranges["ids"]["max"]) == (1, 10)
    assert ranges["logs"]["max"] == pytest.approx(np.log(8))
    assert ranges["values"]["float16_share"] == 8 / 65504


def test_groups_open_their_smallest_input_at_the_fault():
    write_inputs(Path("da ta"), [[1] * 9, GIVES_NAN, TOO_LONG, GOOD, GIVES_INF, [1] * 8])
    groups = sweep("da ta/*.npz")["groups"]
    assert [(g["kind"], g["node"], g["count"], g["smallest"]) for g in groups] == [
        ("error", "add", 3, "da ta/002.npz"),
        ("nan", "log", 1, "da ta/001.npz"),
        ("inf", "log", 1, "da ta/004.npz"),
    ]
    for group in groups:
        assert follow(group, "-ex", "info node").replies[-1]["node"] == group["node"]


def test_the_summary_as_text():
    write_inputs(Path("data"), [GOOD, TOO_LONG, TOO_LONG])
    out = graphdbg("sweep", "model.onnx", "data", "--jobs", 1).out
    assert "error  add  Add  2 inputs\n  the smallest, data/001.npz: cannot broadcast" in out
    assert "\n  graphdbg model.onnx -i data/001.npz -ex continue\n2 of 3 inputs failed" in out


def test_onnx_test_data_goes_in_the_order_of_its_numbers():
    for number, ids in ((10, GIVES_NAN), (9, TOO_LONG), (0, GOOD)):
        (folder := Path(f"test_data_set_{number}")).mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(np.array(ids)), folder / "input_0.pb")
    names = [name for name, *_ in failures_of(sweep("."))]
    assert names == ["test_data_set_9", "test_data_set_10"]


def test_a_loader_that_prints_reuses_its_buffer_and_breaks():
    Path("loader.py").write_text(
        "import numpy as np\n"
        "def load_data():\n"
        "    ids = np.ones(2, int)\n"
        "    for word in (1, 9, 2):\n"
        "        ids[0] = word\n"
        "        print(word)\n"
        "        yield {'ids': ids}\n"
        "    yield 'no dict'\n"
        "    raise OSError('the disk has gone')\n"
    )
    reply = sweep("--loader", "loader.py", "--out", "out")
    assert [(row["position"], row["kind"]) for row in reply["failures"]] == [
        (1, "nan"),
        (3, "unreadable"),
        (4, "unreadable"),
    ]
    assert "loader.py:9: OSError: the disk has gone" in reply["failures"][2]["message"]
    assert follow(reply["groups"][1], "-ex", "print ids").replies[-1]["value"]["data"] == GIVES_NAN


def test_random_sizes_are_narrowed_to_where_failure_starts_and_ends():
    graph = """g (float[batch, n] x) => (float[batch, n] y, float[batch] z)
        <float[1, 512] table = {TABLE}, int64[1] zero = {0}, int64[1] one = {1}, int64 at = {6}> {
            [seventh] z = Gather<axis=1>(x, at)
            n = Shape<start=1>(x)
            used = Slice(table, zero, n, one)
            [add] y = Add(x, used)
        }"""
    save(parse(graph.replace("TABLE", ", ".join(["0"] * 512))), ".")
    reply = sweep("--random", 12, "--dim", "batch=1..3", "--dim", "n=2..600")
    groups = {group["node"]: group for group in reply["groups"]}
    assert groups["add"]["boundaries"] == [
        {"dim": "n", "passes": 512, "fails": 513, "is_sharp": True}
    ]
    assert groups["seventh"]["boundaries"] == [
        {"dim": "n", "passes": 7, "fails": 6, "is_sharp": True}
    ]
    assert follow(groups["add"], "-ex", "print x").replies[-1]["value"]["shape"] == [1, 513]


def test_assertions_and_a_second_model():
    other = onnx.load("model.onnx")
    other.graph.initializer[0].float_data[5] = 50
    save(other, ".", "other.onnx")
    write_inputs(Path("data"), [GOOD, [8], [5], GIVES_NAN])
    checks = ["--assert", "values.max() < 8", "--assert", "y >= 0", "--against", "other.onnx"]
    reply = sweep("data", *checks)
    assert failures_of(reply) == [
        ("001.npz", "assert", "lookup"),
        ("002.npz", "diverge", "lookup"),
        ("003.npz", "nan", "log"),
    ]
    assert "assertion failed" in follow(reply["groups"][0]).replies[-1]["error"]
    assert follow(reply["groups"][1]).replies[-1]["first"]["node"] == "lookup"


def test_a_fault_in_a_later_step_of_a_loop():
    save(parse("g (float[1] x) => (float[1] y) { [square] y = Mul(x, x) }"), ".")
    np.save("x.npy", np.float32([1e10]))
    (group,) = sweep("x.npy", "--generate", 3, "--carry", "y=x")["groups"]
    assert (group["kind"], group["node"]) == ("inf", "square")
    assert follow(group, "-ex", "print $iter").replies[-1]["value"]["data"] == 1


def examined(graph, x, may_screen=True, **job):
    save(parse(graph), ".")
    examiner = Examiner(Job("model.onnx", Options(), **job))
    return examiner.examine(Case("x", piece={"x": x}), may_screen)


ABSORBED = "g (float[n] x) => (float[n] y) { [exp] e = Exp(x) y = Tanh(e) }"
HIDDEN_FROM_OUTPUTS = {
    "absorbed": (ABSORBED, [1, 100]),
    "amid many": (
        "g (float[n] x) => (bool[n] y) { r = Sqrt(x) y = Less(r, x) }",
        [1] * 50 + [-1] + [1] * 50,
    ),
    "float16": ("g (float16[n] x) => (float16[n] y) { s = Mul(x, x) y = Sqrt(s) }", [300]),
    "empty": ("g (float[n] x) => (float y) { y = ReduceMean<keepdims=0>(x) }", []),
    "emptied": (
        "g (float[n] x) => (float y) <float zero = {0}> "
        "{ m = Greater(x, zero) c = Compress(x, m) y = ReduceMean<keepdims=0>(c) }",
        [-1, -2],
    ),
    "recurrent": (
        "g (float[1, 1, 2] x) => (float[1, 1, 1, 1] y) <float[1, 1, 2] w = {1e20, -1e20}, "
        "float[1, 1, 1] r = {1}> { y = RNN<hidden_size=1>(x, w, r) }",
        [[[1e20, 1e20]]],
    ),
    "statistics": (
        "g (float[n] x) => (float[n] y) <float[2] s = {1, 1}> { y = LayerNormalization(x, s) }",
        [1e30, -1e30],
    ),
}


@pytest.mark.parametrize("name", HIDDEN_FROM_OUTPUTS)
def test_the_screen_clears_nothing_that_a_scan_finds(name):
    screened, scanned = (examined(*HIDDEN_FROM_OUTPUTS[name], may) for may in (True, False))
    assert screened.faults == scanned.faults != ()


def test_the_screen_measures_what_a_scan_does(monkeypatch):
    graph = """g (float[n] x) => (int32[n] y) <int64[1] all = {-1}> {
        two = Constant<value = float {2}>() d = Mul(x, two) r = Reshape(d, all) y = Cast<to=6>(r)
    }"""
    scanned = examined(graph, [-1.25, 4], may_screen=False)
    monkeypatch.delattr(Examiner, "_scan")
    assert examined(graph, [-1.25, 4]) == scanned
    assert (scanned.ranges["r"], scanned.ranges["y"]) == (("float32", -2.5, 8), ("int32", -2, 8))
    assert examined(graph, []).ranges == {}


def test_harm_is_tested_only_when_asked():
    assert examined(ABSORBED, [1, 100], fail_on="harm").faults == ()


def test_how_near_a_quantiser_comes_to_its_limit():
    graph = """g (float[n] x) => (uint8[n] y) <float scale = {0.5}, uint8 zero = {55}> {
        y = QuantizeLinear(x, scale, zero)
    }"""
    save(parse(graph), ".")
    np.save("x.npy", np.float32([-10, 150]))
    row = sweep("x.npy")["ranges"][0]
    assert (row["quantiser_limits"], row["quantiser_share"]) == ([-27.5, 100], 1.5)


def with_custom_op(body):
    save(parse("g (int64[n] ids) => (int64[n] y) { y = mine.Op(ids) }", mine=1), ".")
    Path("ops.py").write_text(
        "import os, time\nfrom graphdbg.engine import custom_op\n"
        f"@custom_op('Op', domain='mine')\ndef op(ids):\n    {body}\n    return ids\n"
    )
    return "--ops", "ops.py"


def test_a_crash_and_a_hang_are_rows():
    ops = with_custom_op("os._exit(3) if ids[0] == 2 else time.sleep(60 * (ids[0] == 3))")
    reply = sweep(write_inputs(Path("data"), [[1], [2], [3], [4]]), *ops, "--timeout", 2, jobs=2)
    assert (reply["inputs"], [row["position"] for row in reply["failures"]]) == (4, [1, 2])
    assert "exit code 3" in reply["failures"][0]["message"]
    assert "no answer in 2 s" in reply["failures"][1]["message"]


def test_a_worker_that_is_killed_between_two_inputs_is_replaced():
    case, others = Case("good", piece={"ids": GOOD}), psutil.Process().children()
    with closing(Children(Job("model.onnx", Options()))) as children:
        before = children.examine(case)
        (worker,) = set(psutil.Process().children()) - set(others)
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert children.examine(case) == before
        assert before.faults == ()


def test_a_killed_sweep_resumes():
    ops = with_custom_op(
        "print(ids[0], file=open('ran', 'a')); "
        "time.sleep(60 * (ids[0] == 3 and os.path.exists('slow')))"
    )
    data, journal = write_inputs(Path("data"), [[1], [2], [3], [4]]), Path("out/sweep.jsonl")
    arguments = [data, *ops, "--out", "out", "--assert", "y > 1"]
    Path("slow").touch()
    with subprocess.Popen([GRAPHDBG, "sweep", "model.onnx", *arguments, "--jobs=1"]) as killed:
        while killed.poll() is None and not (
            journal.exists() and journal.read_text().count("\n") == 3
        ):
            time.sleep(0.05)
        killed.kill()
    os.remove("slow")
    with journal.open("a") as file:
        file.write('{"input": "half a li')
    reply = sweep(*arguments)
    assert (reply["inputs"], reply["resumed"]) == (4, 2)
    assert failures_of(reply) == [("000.npz", "assert", "@0")]
    assert (reply["ranges"][0]["min"], reply["ranges"][0]["max"]) == (1, 4)
    assert Path("ran").read_text().split().count("2") == 1

    assert "--assert changed" in sweep(*arguments[:-1], "y > 2")["error"]
    np.savez(data / "003.npz", ids=[0, 0])
    reply = sweep(*arguments)
    assert (reply["resumed"], reply["failed"]) == (3, 2)
    assert reply["notes"] == ["the data has changed at data/003.npz, so it resumed there"]
    embedder(".")
    reply = sweep(*arguments)
    assert (reply["resumed"], reply["notes"]) == (
        0,
        ["the model changed, so all inputs were run again"],
    )


def test_version_1_resumes_and_a_later_one_is_refused():
    shutil.copytree(FIXTURES / "sweep_v1", ".", dirs_exist_ok=True)
    arguments = "--random", 2, "--dim", "tokens=7", "--out", "."
    reply = sweep(*arguments)
    assert (reply["resumed"], reply["groups"][0]["node"]) == (2, "add")
    header = json.loads(Path("sweep.jsonl").read_text().splitlines()[0])
    Path("sweep.jsonl").write_text(json.dumps(header | {"version": 3}))
    assert "sweep of version 3" in sweep(*arguments)["error"]


def test_only_a_few_cases_are_read_ahead():
    class Immediate(Workers):
        count, submit, result = (lambda _: 2), (lambda _, case: case), (lambda *_: Outcome(()))

    cases = (Case(str(number)) for number in range(1000))
    next(Immediate().outcomes(cases, print))
    assert next(cases).name == "8"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the inputs in one way"),
        (["--random", 2, "--error", 1], "--error needs --against"),
        (["--random", 2, "--against", "onnxruntime", "--output", "z"], "no output z"),
        (["missing"], "no such file or folder"),
        (["."], "has no file of tensors"),
        (["--random", 2, "--assert", "nothing > 0"], "nothing"),
        (["--random", 2, "--assert", "$out > 0"], "such as y"),
        (["--random", 2, "--against", "gone.onnx"], "no such file"),
        (["--random", 2, "--dim", "token=1..5"], "did you mean tokens"),
        (["--random", 2, "--dim", "tokens=5..1"], "LOW..HIGH"),
        (["--random", 2, "--out", "model.onnx"], "is a file"),
        ([".", "--dim", "tokens=1..5"], "needs --random"),
        (["--loader", "model.onnx"], "model.onnx"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in sweep(*arguments)["error"]


@pytest.mark.parametrize("flag", [("--timeout", "nan"), ("--out", "")])
def test_a_meaningless_value_is_refused(flag):
    assert not sweep("--random", 1, *flag)["ok"]


def test_a_reproducer_stands_for_its_model():
    np.savez("inputs.npz")
    assert graphdbg("sweep", ".", "--random", 1, "--jobs", 1, "--json").replies[0]["inputs"] == 1


def test_random_inputs_do_not_repeat_a_module_s_example():
    Path("net.py").write_text(
        "import torch\n"
        "class Root(torch.nn.Module):\n"
        "    def forward(self, x, ids): return x.sqrt()[ids]\n"
        "def build(): return Root(), (torch.ones(30), torch.arange(30))\n"
    )
    (reply,) = graphdbg("sweep", "net.py:build", "--random", 2, "--jobs", 1, "--json").replies
    assert [failure["kind"] for failure in reply["failures"]] == ["nan", "nan"]
    assert follow(reply["groups"][0]).replies[-1]["findings"][0]["kind"] == "nan"


def test_a_model_that_fix_has_passed_passes_against_its_original():
    assert graphdbg("fix", "mlp", "--to", "float16", "-o", "half.onnx").code == 0
    arguments = "sweep", "half.onnx", "--random", 4, "--against", "mlp", "--jobs", 1, "--json"
    (reply,) = graphdbg(*arguments, "--out", "out").replies
    assert (reply["failed"], reply["samples"]["count"]) == (0, 4)
    assert 0 < reply["samples"]["median"] <= reply["samples"]["worst"] < 0.01
    assert graphdbg(*arguments, "--out", "out").replies[0]["samples"] == reply["samples"]
    assert (reply["samples"]["metric"], reply["samples"]["agreement"]) == ("classes", 1)
    goal = "--metric", "classes", "--error", reply["samples"]["median"]
    (strict,) = graphdbg(*arguments, *goal).replies
    assert strict["failed"] == 2
    assert follow(strict["groups"][0]).replies[-1]["has_finding"]
