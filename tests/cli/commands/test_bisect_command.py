import json
import signal
from functools import partial

import pytest

from support import runtime_faults as faults
from support.command_line import batch, graphdbg, spawn
from support.models import save
from support.paths import FIXTURES


def test_the_subcommand_prints_one_object_and_exits_by_the_verdict(tmp_path):
    done = graphdbg("bisect", save(faults.WRONG_PRODUCT, tmp_path), "--json", "--provider", "cpu")
    [reply] = done.replies
    assert (done.code, reply["verdict"], reply["level"]) == (1, "optimizer", "extended")
    assert reply["optimizers"] == ["MatmulTransposeFusion"]
    assert reply["nodes"] == ["bad_flip", "bad_product"]
    assert "disabled_optimizers=['MatmulTransposeFusion']" in reply["workaround"]
    assert graphdbg("bisect", "mlp").code == 0
    assert graphdbg("bisect", "branch").code == 2


def test_the_command_shows_the_culprits_and_the_reproducer(tmp_path):
    model, folder = save(faults.WRONG_PRODUCT, tmp_path), tmp_path / "a bug"
    text = batch(model, f'bisect --out "{folder}"', as_json=False).out
    assert "an optimiser breaks this model" in text
    assert "  bad_flip     Transpose\n  bad_product  MatMul\n" in text
    assert "\nsession = onnxruntime.InferenceSession(" in text
    assert f"python '{folder}/run.py' shows the fault" in text


def test_a_replay_runs_no_runner(tmp_path):
    recording, runner = tmp_path / "session.jsonl", tmp_path / "runner.py"
    runner.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    batch("mlp", "step", "bisect", options=["--record", recording])
    assert graphdbg("replay", recording).code == 0
    with recording.open("a") as file:
        print(json.dumps({"command": f"bisect --runner {runner}"}), file=file)
    assert graphdbg("replay", recording).code == 2
    assert not (tmp_path / "ran").exists()


def test_compare_says_what_it_checked_and_points_to_bisect(tmp_path):
    done = graphdbg("compare", save(faults.WRONG_PRODUCT, tmp_path), "onnxruntime")
    assert done.code == 1
    assert "tensor by tensor; the whole optimised model differs; `bisect`" in done.out
    assert "bisect" not in graphdbg("compare", "mlp", "onnxruntime").out


def test_a_recorded_compare_from_before_the_whole_run_still_verifies():
    folder = FIXTURES / "recording_v1_compare"
    assert graphdbg("compare", folder / "model.onnxtxt", "onnxruntime").code == 1
    assert graphdbg("replay", folder / "session.jsonl").code == 0


def test_an_interrupted_search_does_not_exit_as_if_all_were_well(tmp_path):
    runner = tmp_path / "runner.py"
    runner.write_text(
        "import os, signal, time\n"
        "def run(model_path, inputs):\n"
        "    os.kill(os.getppid(), signal.SIGINT)\n"
        "    time.sleep(60)\n"
    )
    done = spawn("bisect", "mlp", "--runner", runner, "--json", preexec_fn=_heed_ctrl_c)
    assert (done.code, done.replies[0]["interrupted"]) == (130, True)


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_scratch_folder(tmp_path, monkeypatch, name):
    (runner := tmp_path / "runner.py").write_text(
        "import os, signal, time\n"
        "def run(model_path, inputs):\n"
        "    assert os.listdir(os.environ['TMPDIR'])\n"
        f"    os.kill(os.getppid(), signal.{name})\n"
        "    time.sleep(60)\n"
    )
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    number = signal.Signals[name]
    heed = partial(signal.signal, number, signal.SIG_DFL)
    assert spawn("bisect", "mlp", "--engine", runner, preexec_fn=heed).code == -number
    assert list(scratch.iterdir()) == []
