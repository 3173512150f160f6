import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.command_line import GRAPHDBG, batch, graphdbg, spawn
from support.graphs import NESTED, NOISY, X, model_file
from support.paths import FIXTURES

COMMANDS = ["b soft if $iter == 1", "c", "si 2", "p %1", "set $out[0] = 0", "c", "p y", "stats"]
ENDLESS = """g (float x) => (float y) { y = Loop("", "", x) <body =
    b (int64 i, bool c, float v) => (bool c, float w) { [flip] w = Neg(v) }> }"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    (folder / "logs").mkdir(parents=True)
    shutil.copy(model_file(NOISY), folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=X)
    monkeypatch.chdir(folder)
    return folder


def record(*commands, options=()):
    given = ["-i", "inputs.npz", "--seed", "5", "--record", "logs/run.jsonl", *options]
    assert batch("model.onnx", *commands, options=given).code == 0
    return Path("logs/run.jsonl").absolute()


def test_a_recording_replays_after_its_folder_has_moved(project, tmp_path, monkeypatch):
    record(*COMMANDS, "rc", "info memory", "trace", "scan", "profile --runs 1")
    monkeypatch.chdir(tmp_path)
    project.rename("moved")
    done = graphdbg("replay", "moved/logs/run.jsonl")
    assert (done.code, done.out) == (0, "moved/logs/run.jsonl: the results of 13 commands agree\n")


def test_the_first_difference_is_shown_with_its_cause(project):
    recording = record("step", "p x[0, 0]", "p x[0, 1]")
    np.savez("inputs.npz", x=X * 2)
    done = graphdbg("replay", recording)
    assert done.code == 1
    for fact in (
        ":3: `print x[0, 0]` differs",
        "recorded  1.0",
        "now       2.0",
        "input file ../inputs.npz has changed",
    ):
        assert fact in done.out


def test_rtol_forgives_rounding_and_nothing_more(project):
    recording = record(*COMMANDS, "p full(5000, 1) * x[0, 0]")
    np.savez("inputs.npz", x=X * np.float32(1 + 1e-6))
    assert graphdbg("replay", recording).code == 1
    assert graphdbg("replay", recording, "--rtol", "1e-3").code == 0
    np.savez("inputs.npz", x=X * 1.1)
    assert graphdbg("replay", recording, "--rtol", "1e-3").code == 1


def test_record_begun_later_includes_the_way_there(project):
    batch("model.onnx", "step 4", "set $out = 1", "record late.jsonl", "c", "p y")
    assert graphdbg("replay", "late.jsonl").code == 0


def test_scripts_aliases_and_other_models_are_recorded_flat(project):
    Path("steps.gdb").write_text("twice\nload cnn\nc\np logits\n")
    recording = record("alias twice = step 2", "source steps.gdb")
    Path("steps.gdb").unlink()
    done = graphdbg("replay", recording, "--json")
    assert [reply["command"] for reply in done.replies[:-1]] == [
        "step 2",
        "load cnn",
        "continue",
        "print logits",
    ]
    assert done.replies[-1]["ok"]


def test_a_replay_writes_no_file_unless_allowed(project):
    recording = record("c", "save out.npz")
    Path("out.npz").write_text("mine")
    assert graphdbg("replay", recording).code == 0
    assert Path("out.npz").read_text() == "mine"
    assert "not a file from `save`" in graphdbg("replay", recording, "--allow-write").out
    Path("out.npz").unlink()
    assert graphdbg("replay", recording, "--allow-write").code == 0
    assert "y" in np.load("out.npz")


def test_a_replay_loads_no_custom_ops_unless_named(project):
    Path("ops.py").write_text(
        "from graphdbg.engine import custom_op\n"
        "open('ran', 'w').close()\n"
        "custom_op('Unused', domain='example')(abs)\n"
    )
    spawn("model.onnx", "--ops", "ops.py", "--record", "run.jsonl", stdin="c")
    Path("ran").unlink()
    done = spawn("replay", "run.jsonl")
    assert (done.code, Path("ran").exists()) == (2, False)
    assert "--ops ops.py" in done.err
    assert spawn("replay", "run.jsonl", "--ops", "ops.py").code == 0


@pytest.mark.parametrize(
    ("last_line", "code", "message"),
    [
        ('{"command": "pri', 0, "cut short"),
        ("not json\n", 2, "run.jsonl:3: this line is not JSON"),
        ('{"command": 3}\n', 2, "run.jsonl:3: command"),
        ('{"command": "config save"}\n', 2, "cannot hold `config`"),
        ('{"command": "print nothing"}\n', 1, "no tensor is named nothing"),
    ],
)
def test_damaged_recordings(project, last_line, code, message):
    recording = record("step")
    recording.write_text(recording.read_text() + last_line)
    done = graphdbg("replay", recording)
    assert done.code == code
    assert message in done.out + done.err


def test_a_newer_version_is_refused(project):
    recording = record("step")
    recording.write_text(recording.read_text().replace('"version": 1', '"version": 2'))
    done = graphdbg("replay", recording)
    assert done.code == 2
    assert "version 2" in done.err


def test_an_interrupted_and_killed_session_replays(project):
    command = [GRAPHDBG, model_file(ENDLESS), "--json", "--record", "run.jsonl"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        print("step 5\ncontinue\nprint $iter", file=process.stdin, flush=True)
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.readline())["stop"]["reason"] == "interrupt"
        process.stdout.readline()
        process.kill()
    assert "3 commands agree" in graphdbg("replay", "run.jsonl").out


def test_interactive_ends_at_the_prompt(project):
    done = spawn("replay", record("step 2"), "--interactive", "--json", stdin="step")
    assert done.replies[-1]["stop"]["node"] == "keep"


def test_history_writes_a_script(project):
    first = batch(model_file(NESTED), "b sum", "c", "c", "p $iter", "history steps.gdb")
    again = graphdbg(model_file(NESTED), "-x", "steps.gdb", "--batch", "--json")
    assert again.replies[-1]["value"] == first.replies[-2]["value"]


def test_a_recording_of_version_1_replays():
    done = graphdbg("replay", FIXTURES / "recording_v1" / "session.jsonl")
    assert done.code == 0, done.out
    assert "has changed" not in done.out


def test_a_replay_reads_back_the_files_that_it_wrote(project):
    recording = record(
        *("save given.npz x", "c", "save logs/given.npz y", "load model.onnx -i given.npz"),
        *("load mlp", "lower mlp.gir", "load mlp.gir", "c"),
    )
    written = [Path("given.npz"), Path("logs/given.npz"), Path("mlp.gir")]
    for file in written:
        file.unlink()
    done = graphdbg("replay", recording)
    assert (done.code, done.out) == (0, f"{recording}: the results of 8 commands agree\n")
    assert not any(file.exists() for file in written)


def test_a_recording_does_not_replace_the_script_being_run(project):
    Path("steps.gdb").write_text("step\n")
    assert batch("mlp", options=["-x", "steps.gdb", "--record", "steps.gdb"]).code == 2
    assert Path("steps.gdb").read_text() == "step\n"


def test_a_replay_names_what_it_did_not_check(project):
    np.savez("wide.npz", x=np.ones((500, 4), np.float32))
    batch("mlp", "step", "record run.jsonl", "print x", options=["-i", "wide.npz"])
    assert "not checked: 1 command from before" in graphdbg("replay", "run.jsonl").out
    for rtol, count in ((0, 1), (0.1, 2)):
        done = graphdbg("replay", "run.jsonl", "--rtol", rtol, "--json")
        assert len(done.replies[-1]["not_checked"]) == count
