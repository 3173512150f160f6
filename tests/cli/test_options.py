"""There is one set of options, for the command line, a Session and a recording."""

import json
from dataclasses import fields
from pathlib import Path

from graphdbg.cli.main import debug
from graphdbg.cli.startup import SESSION_OPTIONS
from graphdbg.debugger.target import Options
from support.command_line import batch, graphdbg

NET = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor([3.0]))
    def forward(self, x):
        return {"loss": (self.w * x).sum(), "penalty": (self.w * self.w).sum()}
def build():
    return Net(), (torch.ones(1),)
"""


def test_each_option_has_a_flag():
    flags = {option.name for option in SESSION_OPTIONS}
    assert {option.name for option in fields(Options)} - flags == {"fit_sizes"}


def test_options_survive_being_printed_as_a_command_line():
    chosen = {"dims": {"a=b": 2}, "seed": 3, "ops": ["a b.py", "c.py"], "loss": "total"}
    chosen |= {"generate": 2, "prompt": "", "carry": {"h": "h0"}, "processor": "org/name"}
    options = Options(**chosen, backend="onnxruntime", provider="cpu", tokenizer="t.json")
    assert Options.among(debug.make_context("graphdbg", options.arguments()).params) == options


def test_the_loss_is_chosen_at_the_prompt_and_kept_in_a_recording(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NET)
    for flags, gradient in (("--backward", 1), ("--loss penalty", 6)):
        commands = "continue", f"assert `w.grad` == {gradient}"
        assert batch("mlp", f"load net.py:build {flags}", *commands).code == 0
    batch("net.py:build", *commands, options=["--loss", "penalty", "--record", "run.jsonl"])
    assert json.loads(Path("run.jsonl").read_text().splitlines()[0])["options"]["loss"] == "penalty"
    assert graphdbg("replay", "run.jsonl", "--trust", "net.py").code == 0
