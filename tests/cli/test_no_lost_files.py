"""Every command that writes replaces only its own earlier output, and leaves no draft behind."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from graphdbg.cli.subcommands import SUBCOMMANDS
from support.command_line import graphdbg, spawn
from support.models import parse, save

AT_PROMPT = ["model.onnx", "--batch", "-ex", "continue", "-ex"]
# Each command line, with the files that it writes. Its last word names the first, or their folder.
WRITERS = [
    (["model.onnx", "--batch", "--record", "out.jsonl"], ["out.jsonl"]),
    (["scan", "model.onnx", "--record", "out.jsonl"], ["out.jsonl"]),
    ([*AT_PROMPT, "record out.jsonl"], ["out.jsonl"]),
    ([*AT_PROMPT, "history out.gdb"], ["out.gdb"]),
    ([*AT_PROMPT, "save out.npz"], ["out.npz"]),
    ([*AT_PROMPT, "save out.npy"], ["out.npy"]),
    ([*AT_PROMPT, "save out.safetensors"], ["out.safetensors"]),
    ([*AT_PROMPT, "export out.dot"], ["out.dot"]),
    ([*AT_PROMPT, "export out.mmd"], ["out.mmd"]),
    ([*AT_PROMPT, "lower out.gir"], ["out.gir", "out.weights.npz"]),
    (["profile", "model.onnx", "--runs", "1", "--trace", "out.json"], ["out.json"]),
    (["report", "model.onnx", "-o", "out.html"], ["out.html"]),
    (["fix", "model.onnx", "--to", "float16", "-o", "out.onnx"], ["out.onnx"]),
    (["model.onnx", "--batch", "-ex", "repro out"], ["out/model.onnx", "out/run.py"]),
    (
        ["bisect", "model.onnx", "--engine", "wrong.py", "--out", "out"],
        ["out/model.onnx", "out/inputs.npz", "out/report.md"],
    ),
    (
        ["sweep", "model.onnx", "--random", "1", "--jobs", "1", "--out", "out"],
        ["out/sweep.jsonl"],
    ),
    (["exec", "--batch", "--all", "--out", "out", "app.py"], ["out/capture.json"]),
]
SCRIPTS = {
    "app.py": "import numpy as np, onnxruntime as ort\n"
    "ort.InferenceSession('model.onnx').run(None, {'x': np.ones((1, 40), np.float32)})\n",
    "wrong.py": "import onnxruntime as ort\n"
    "def run(path, inputs):\n"
    "    session = ort.InferenceSession(path)\n"
    "    names = [output.name for output in session.get_outputs()]\n"
    "    return {name: x + 1 for name, x in zip(names, session.run(None, inputs))}\n",
}
# What someone else may have under such a name. It is a sound file of its format.
THEIRS = {
    ".npz": lambda path: np.savez(path, y=np.ones(3)),
    ".npy": lambda path: np.save(path, np.ones(3)),
    ".safetensors": lambda path: save_file({"y": np.ones(3)}, path),
    ".onnx": lambda path: shutil.copy("model.onnx", path),
    ".gir": lambda path: path.write_text("# Mine\nversion 1\n"),
    ".dot": lambda path: path.write_text("digraph model {\n  a -> b\n}\n"),
    ".html": lambda path: path.write_text("<!doctype html>\n<title>Mine</title>\n"),
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[1, 40] x) => (float[1, 40] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(40, dtype="f"), "w"))
    save(model, tmp_path)
    for name, text in SCRIPTS.items():
        Path(name).write_text(text)


def contents():
    files = (path for path in Path().rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in files if path.suffix != ".pyc"}


def run(arguments):
    return (spawn if arguments[0] == "exec" else graphdbg)(*arguments)


@pytest.mark.parametrize(
    ("arguments", "file"), [(line, file) for line, files in WRITERS for file in files], ids=str
)
def test_a_file_of_another_kind_is_never_replaced(arguments, file):
    (path := Path(file)).parent.mkdir(exist_ok=True)
    THEIRS.get(path.suffix, lambda path: path.write_text('{"notes": "mine"}\n'))(path)
    before = contents()
    done = run(arguments)
    assert contents() == before
    assert done.code == 2
    assert path.parts[0] in done.err


@pytest.mark.parametrize(("arguments", "files"), WRITERS, ids=str)
def test_an_earlier_output_of_the_same_command_is(arguments, files):
    for _ in range(2):
        done = run(arguments)
        assert done.code in (0, 1), done.err
        assert set(files) <= contents().keys()
    assert not [*Path().rglob(".*")]


def test_every_flag_that_names_an_output_is_tried():
    tried = {(line[0], word) for line, _ in WRITERS for word in line}
    for name, entry in SUBCOMMANDS.items():
        for flags in (option.opts for option in entry.parser.params):
            if {"-o", "--out", "--trace"} & {*flags}:
                assert {(name, flag) for flag in flags} & tried, name


WAIT_IN_A_DRAFT = """
import sys, time
from graphdbg.cli import process
from graphdbg.engine.storage.outputs import Output

def wait(output, scratch):
    print("drafted", flush=True)
    time.sleep(60)

Output._move_in = wait
sys.argv[1:] = ["model.onnx", "--batch", "-ex", "save out.npz x"]
process.main()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_nothing_behind(number):
    before = sorted(Path().iterdir())
    with subprocess.Popen(
        [sys.executable, "-c", WAIT_IN_A_DRAFT],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert b"drafted\n" in iter(process.stdout.readline, b"")
        assert sorted(Path().iterdir()) != before
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == (2 if number == signal.SIGINT else -number)
    assert sorted(Path().iterdir()) == before
