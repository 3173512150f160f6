"""Each command works on each format, or refuses it by name."""

import re
from pathlib import Path

import pytest

from graphdbg.cli.language.table import COMMANDS
from graphdbg.cli.subcommands import SUBCOMMANDS
from support.command_line import batch, graphdbg
from support.model_files import FORMATS, WRITERS

# These never look at the model's format, or only move between frames.
APART = {"help", "alias", "config", "history", "source", "record", "quit", "view", "samples"}
APART |= {"info training", "exec", "up", "down", "finish"}
# In an order in which each makes sense. {op} is a product, and {out} an output.
SESSION = """
    info; info graph; info ops; info primitives; info plan; tree; list; find *; shapes
    export graph.dot; break {op}; condition 1 true; ignore 1 0; disable; enable; breakpoints
    continue; info node; disasm; producers; consumers; locals; backtrace; frame; info memory
    print $out; hist $out; heatmap $out; memory $out; why $out; stepi; reverse-stepi
    assert isfinite($out); clear; step; reverse-step; next; reverse-next; trace; stats
    set $out = $out * 0; edits; catch nan; watch {out}; display {out}; watches; unwatch; delete
    continue; diff {out}; undo; save out.npz; reverse-continue; tbreak {op}; run; goto {out}
    restart; until {op}; scan; profile --runs 1; compare {model}; diagnose; validate
    report page.html; lower lowered.gir; load {model}
"""
ON_AN_ENGINE = {"onnx", "tflite", "int8 tflite", "gguf"}
# The commands that only some formats have.
PARTIAL = {
    "widen {op}": set(WRITERS) - {"program"},
    "repro reproducer": ON_AN_ENGINE,
    "bisect": ON_AN_ENGINE,
    "compare onnxruntime": {"onnx"},
    "compare litert": {"tflite", "int8 tflite"},
    "compare llama.cpp": {"gguf"},
    "profile --runtime --runs 1": ON_AN_ENGINE,
    "fix {model} -o fixed.onnx": {"onnx"},
}
LINES = ("next-line", "reverse-line")
TYPED = [command.strip() for command in re.split("[;\n]", SESSION.strip())]


@pytest.fixture(params=FORMATS)
def kind(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.fixture
def written(kind):
    return WRITERS[kind]()


def filled(commands, written):
    return [c.format(op=written.op, out=written.output, model=written.model) for c in commands]


def test_no_command_is_left_out():
    typed = [*TYPED, *PARTIAL, *LINES, *APART, "sweep", "replay"]
    names = {*COMMANDS, *SUBCOMMANDS}
    assert [name for name in names if not any(f"{c} ".startswith(f"{name} ") for c in typed)] == []


def test_the_common_commands_work_and_replay(written):
    options = [*written.options, "--record", "session.jsonl"]
    done = batch(written.model, *filled(TYPED, written), options=options)
    assert [reply for reply in done.replies if not reply["ok"]] == []
    replies = {reply["command"]: reply for reply in done.replies}
    assert len(done.replies) == len(TYPED)
    assert not replies[f"diff {written.output}"]["diff"]["equal"]
    assert replies["diagnose"]["findings"] == replies[f"compare {written.model}"]["faults"] == []
    assert graphdbg("replay", "session.jsonl", "--trust", written.model.partition(":")[0]).code == 0


def test_the_other_commands_work_or_name_the_format(kind, written, monkeypatch):
    # Unlike a script, a pipe goes on after a refusal.
    commands = filled(["until {op}", *PARTIAL], written)
    Path("typed").write_text("\n".join(commands))
    with open("typed") as typed:
        monkeypatch.setattr("sys.stdin", typed)
        _, *replies = graphdbg(written.model, "--json", *written.options).replies
    for reply, formats in zip(replies, PARTIAL.values(), strict=True):
        assert reply["ok"] == (kind in formats), reply
        assert reply["ok"] or written.title in reply["error"]


@pytest.mark.parametrize("command", LINES)
def test_only_a_model_from_python_has_lines(kind, written, command):
    reply = batch(written.model, "step", command, options=written.options).replies[-1]
    assert reply["ok"] == (kind in ("module", "pt2"))
    assert reply["ok"] or "no lines of your Python" in reply["error"]


def test_it_is_swept(written):
    done = graphdbg("sweep", written.model, "--random", 2, "--jobs", 1, "--json")
    assert (done.code, done.replies[-1]["inputs"]) == (0, 2)


@pytest.mark.parametrize(
    ("option", "formats"),
    [("--fuse", WRITERS), ("--backend onnxruntime", ["onnx"]), ("--backward", ["module", "pt2"])],
    ids=["fuse", "backend", "backward"],
)
def test_an_option_works_or_names_the_format(kind, written, option, formats):
    (reply,) = batch(written.model, "continue", options=[*written.options, *option.split()]).replies
    if kind in formats:
        assert reply["stop"]["reason"] == "finished"
    else:
        assert written.title in reply["error"]
