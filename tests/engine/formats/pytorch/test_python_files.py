import numpy as np
import pytest

from support.command_line import batch, graphdbg

MODEL = """\
import torch

class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(2, 2, bias=False)

    def forward(self, x):
        print("chatter")
        if x.abs().max() > 4:
            x = x / 10
        lengths = self.project(x).square().sum(-1).sqrt()
        return lengths.mean()

def build():
    return Gate(), (torch.tensor([[1.0, 2.0], [0.0, 0.0]]),)

def broken():
    return 1 / 0

def bare():
    return Gate()
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_stop_shows_the_users_line():
    shown = batch("model.py:build", "break model.py:13", "continue", as_json=False).out
    assert "at model.py:13" in shown and "return lengths.mean()" in shown


def test_other_inputs_take_the_other_branch():
    np.save("x.npy", np.full((5, 2), 9.0))
    assert batch("model.py:build", "break div").code == 2
    done = batch("model.py:build", "until div", "print $out[4, 0]", options=["-i", "x=x.npy"])
    assert done.replies[1]["value"]["data"] == pytest.approx(0.9)


def test_scan_backward_names_the_op_and_its_line():
    done = graphdbg("scan", "model.py:build", "--backward", "--json")
    first = done.replies[0]["findings"][0]
    assert (done.code, first["kind"], first["gradient_of"]) == (1, "inf", "sqrt")
    assert first["source"]["line"] == 12


COMMANDS = """
    info graph; tree; list; shapes; validate; info ops; break Linear in project; continue;
    info node; disasm; stepi; set $in0 = $in0 + 1; next; diff linear; undo; reverse-step; delete;
    catch nan; continue; why $out; backtrace; locals; scan; profile --by module; info memory;
    compare model.py:build; delete; continue; print project.weight.grad; save out.npz
"""


def test_commands_work_and_their_recording_replays_if_the_file_is_trusted():
    commands = [command.strip() for command in COMMANDS.split(";")]
    done = batch("model.py:build", *commands, options=["--backward", "--record", "s.rec"])
    assert [reply["ok"] for reply in done.replies] == [True] * len(commands)
    assert graphdbg("replay", "s.rec", "--trust", "model.py").code == 0


@pytest.mark.parametrize("words", [["model.py:build"], ["planted_nan", "load model.py:build"]])
def test_a_replay_runs_no_file_that_the_user_did_not_name(tmp_path, words):
    batch(*words, "step", options=["--record", "s.rec"])
    (tmp_path / "model.py").write_text(f"open('ran', 'w').close()\n{MODEL}")
    done = graphdbg("replay", "s.rec")
    assert done.code and "--trust" in done.out + done.err
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("model.py", "as in model.py:build"),
        ("model.py:biuld", "no function biuld; did you mean build"),
        ("model.py:broken", "model.py:19: ZeroDivisionError"),
        ("model.py:bare", "must return (module, example_inputs), not Gate"),
        ("other.py:build", "no such file"),
    ],
)
def test_a_bad_name_or_function_is_explained(model, message):
    done = batch(model, "step")
    assert done.code == 2 and message in done.replies[0]["error"]
