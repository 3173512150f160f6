"""Debugging PyTorch in its own words, at the prompt."""

import io
import shutil
import subprocess
import sys

import pytest

from graphdbg.cli import debug
from graphdbg.cli.config import Config
from graphdbg.cli.output.streams import TextOutput
from graphdbg.cli.prompt.completion import complete
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell
from support import two_blocks
from support.command_line import batch, graphdbg
from support.paths import ROOT
from support.two_blocks import at, build, line_of

MODEL = "two_blocks.py:build"
SESSION = f"""
    break {at("h = self.body")} if i == 1; continue; backtrace; up; print means; down; locals;
    locals --tensors; list; list --nodes; display opening.max(); set x = x * 2; watch h; continue;
    diff h; why h; hist h; save h.npz h; producers h; delete; reverse-line; next-line 2; finish;
    undo; continue; print logits; scan; info
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    shutil.copy(two_blocks.__file__, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("options", [[], ["--backward"], ["--fuse", "--history", "1KB"]])
def test_a_session_with_lines_and_variables_replays(options):
    commands = [command.strip() for command in SESSION.split(";")]
    done = batch(MODEL, *commands, options=[*options, "--record", "s.rec"])
    assert [reply["ok"] for reply in done.replies] == [True] * len(commands), done.out[-300:]
    stop = done.replies[1]["stop"]
    assert (stop["module"], stop["source"]["line"]) == ("blocks.1", line_of("h = self.body"))
    assert graphdbg("replay", "s.rec", "--trust", "two_blocks.py").code == 0


def test_the_screen_speaks_of_variables_and_lines():
    commands = (
        "until sigmoid",
        "step 4",
        "list",
        "backtrace",
        "set opening[0] = nan",
        "scan",
        "info",
    )
    shown = batch(MODEL, *commands, as_json=False).out
    for words in ("opening (sigmoid)", "opening f32[2,3,4]", "#1  Net.forward", "backend  pytorch"):
        assert words in shown


def test_completion_offers_variables_and_attributes():
    shell = Shell(Launch(), TextOutput(Config()))
    shell.open(Launch(MODEL))
    shell.run(f"until {at('h = self.body')}")
    for typed, offered in {
        "print open": "opening",
        "watch 2 * self.mix.w": "self.mix.weight",
    }.items():
        assert complete(shell, typed)[0].text == offered


def test_debug_opens_the_prompt_and_returns_on_quit(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("next-line\nprint i\nquit\nthe rest\n"))
    debug(*build(), backward=True)
    assert "i = 0" in capsys.readouterr().out and sys.stdin.read() == "the rest\n"


def test_a_model_in_memory_cannot_be_recorded(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("record s.rec\n"))
    debug(*build())
    assert "cannot open a model in memory" in capsys.readouterr().err


def test_debug_works_from_pdb_inside_the_model():
    script = "from two_blocks import *\nnet, x = build()\nnet(*x)\nprint('went on')"
    typed = f"""break {at("h = self.body")}
        continue
        import graphdbg.cli; graphdbg.cli.debug(self, x)
        next-line
        print opening.ndim
        quit
        clear 1
        continue
    """
    with open("script.py", "w") as file:
        file.write(f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n{script}")
    done = subprocess.run(
        [sys.executable, "-m", "pdb", "script.py"], input=typed, capture_output=True, text=True
    )
    assert "opening.ndim = 3" in done.stdout and "went on" in done.stdout, done.stderr
