import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from graphdbg.cli.language.table import COMMANDS
from graphdbg.debugger import Session
from graphdbg.sample_graphs import samples
from support.command_line import GRAPHDBG, batch, graphdbg, spawn
from support.graphs import CHAIN, X, model_file
from support.models import parse, save
from support.paths import ROOT

FAILING = "g (float[3] x) => (float[2] y) <int64[1] s = {2}> { [fold] y = Reshape(x, s) }"


def test_json_has_one_object_for_each_command():
    given = ["-i", f"x={X.tolist()}"]
    done = batch(model_file(CHAIN), "b relu", "c", "p $in0[0] / 0", "p 1.5", "si", options=given)
    assert done.code == 0
    assert [reply["command"] for reply in done.replies][:2] == ["b relu", "c"]
    stop = done.replies[1]["stop"]
    keys = ("reason", "node", "index", "op", "instruction", "frames")
    assert [stop[key] for key in keys] == ["breakpoint", "relu", 3, "Relu", None, []]
    value = done.replies[2]["value"]
    assert (value["dtype"], value["shape"], value["data"]) == (
        "float32",
        [3],
        ["inf", "-inf", "inf"],
    )
    assert done.replies[3]["value"]["data"] == 1.5


def test_json_leaves_out_the_data_of_a_large_tensor():
    small, large = batch("mlp", "p zeros(1000)", "p zeros(1001)").replies
    assert len(small["value"]["data"]) == 1000
    assert "data" not in large["value"]


def test_the_banner_says_which_inputs_are_generated():
    done = batch("mlp", "p x.shape", options=["--dim", "batch=5", "--seed", "3"])
    assert "generated from seed 3" in done.err
    assert done.replies[0]["value"]["data"] == [5, 4]


def test_a_failed_node_exits_1_and_later_commands_still_run():
    done = batch(model_file(FAILING), "continue", "print $in1")
    assert (done.code, done.replies[1]["value"]["data"]) == (1, [2])
    assert batch(model_file(FAILING), "continue", "set $out = [0, 0]", "continue").code == 0


def test_a_failed_assert_exits_1_and_shows_both_sides():
    done = batch("mlp", "assert x.size == 5", "assert x.size == 4")
    assert (done.code, [reply["ok"] for reply in done.replies]) == (1, [False, True])
    assert "x.size: 4" in done.replies[0]["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx: no such file"),
        (["mpl"], "did you mean mlp"),
        (["mlp", "--dim", "batch"], "NAME=N"),
        (["mlp", "--history", "lots"], "not a size"),
        (["mlp", "--seeed", "1"], "--seed"),
        (["mlp", "-x", "absent.gdb"], "absent.gdb"),
        (["mlp", "-ex", "contineu"], "did you mean continue"),
        (["mlp", "-ex", "re"], "ambiguous"),
        (["mlp", "-ex", "step many"], "whole number"),
        (["-ex", "step"], "no model is open"),
    ],
)
def test_bad_usage_exits_2_with_one_object(arguments, message):
    done = graphdbg(*arguments, "--batch", "--json")
    [reply] = done.replies
    assert (done.code, reply["ok"]) == (2, False)
    assert message in reply["error"]


def test_commands_and_scripts_run_in_the_order_given(tmp_path):
    script = tmp_path / "steps.gdb"
    script.write_bytes("\ufeff# Saved on Windows.\r\n\r\n  PRINT 2\r\nprin 3".encode())
    done = graphdbg("mlp", "-ex", "p 1", "-x", script, "-ex", "p 4", "--batch", "--json")
    assert [reply["value"]["data"] for reply in done.replies] == [1, 2, 3, 4]


def test_a_bad_command_ends_a_script_with_file_and_line(tmp_path):
    (tmp_path / "inner.gdb").write_text("step\n\nprint nothing\nstep\n")
    (tmp_path / "outer.gdb").write_text(f"source {tmp_path / 'inner.gdb'}\nstep\n")
    done = graphdbg("mlp", "-x", tmp_path / "outer.gdb", "--batch", "--json")
    assert (done.code, len(done.replies)) == (2, 2)
    assert "inner.gdb:3: no tensor is named nothing" in done.replies[1]["error"]


def test_a_script_that_sources_itself_stops_at_the_limit(tmp_path):
    script = tmp_path / "loop.gdb"
    script.write_text(f"source {script}\n")
    done = graphdbg("mlp", "-x", script, "--batch")
    assert done.code == 2
    assert "nested 16 deep" in done.err


def test_piped_input_goes_on_after_a_bad_command_and_needs_no_last_newline():
    done = spawn("mlp", "--json", stdin="nonsense\n\nstep\nprint 7")
    assert [reply["ok"] for reply in done.replies] == [False, True, True]
    assert done.code == 0


def test_each_json_reply_is_flushed_at_once():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([GRAPHDBG, "mlp", "--json"], **pipes) as process:
        for node in ("bias1", "relu"):
            print("step", file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["stop"]["node"] == node


def test_a_closed_pipe_ends_quietly():
    command = [GRAPHDBG, "mlp", "-i", "x=[[1,2,3,4]]", "--batch", *["-ex", "help"] * 100]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_run_imports_nothing_that_it_does_not_need():
    code = (
        "import sys; from graphdbg.cli.main import run; run(['mlp', '--batch', '-ex', 'c']);"
        "print({'sympy', 'prompt_toolkit', 'onnxruntime', 'jsonschema'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_save_writes_the_outputs_or_the_named_tensors(tmp_path):
    given, out = ["-i", f"x={X.tolist()}"], tmp_path / "my values.npz"
    batch(model_file(CHAIN), "continue", f'save "{out}"', options=given)
    assert list(np.load(out)) == ["y"]
    batch(model_file(CHAIN), "until again", f'save "{out}" scaled $in0', options=given)
    assert list(np.load(out)) == ["scaled", "hidden"]
    np.testing.assert_array_equal(np.load(out)["scaled"], X * [1, 2, 3])


@pytest.mark.parametrize("command", ["save", "history", "record", "lower", "export"])
def test_no_command_writes_over_the_inputs(tmp_path, command):
    inputs = tmp_path / "inputs.npz"
    np.savez(inputs, x=X)
    done = batch(model_file(CHAIN), "continue", f"{command} {inputs}", options=["-i", inputs])
    assert done.code == 2
    np.testing.assert_array_equal(np.load(inputs)["x"], X)


def test_names_from_a_model_stay_text(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.node[0].name = "[bold]a:smile:\x1b[2J名"
    onnx.checker.check_model(model)
    done = batch(save(model, tmp_path), "restart", "list", "info node", as_json=False)
    assert done.out.count("[bold]a:smile:\\x1b[2J名") == 3
    assert "\x1b" not in done.out


def test_load_switches_models_and_a_failed_load_keeps_the_session():
    done = spawn("--json", stdin="load mlp --dim batch=2\nload absent.onnx\np x.shape\nquit\nstep")
    assert [reply["ok"] for reply in done.replies] == [True, False, True, True]
    assert done.replies[2]["value"]["data"] == [2, 4]


def test_aliases_and_settings_last_through_the_config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert (
        batch("mlp", "alias third = print 1 / 3 *", "config precision 2", "config save").code == 0
    )
    assert "[0.33, 0.67]" in batch("mlp", "display [1 / 3, 2 / 3]", as_json=False).out
    assert batch("mlp", "third 6").replies[0]["value"]["data"] == 2


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_of_each_command_works(name, as_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checks.gdb").write_text("assert x.ndim == 2\n")
    command = COMMANDS[name]
    assert command.example.startswith(name)
    assert command.example in batch("mlp", f"help {name}", as_json=False).out
    setting = ["break fc2", "set x[0, 0] = 1", "continue"]
    model = "mlp"
    if name in ("up", "down"):
        model, setting = "loop_break", ["until break", *["up"] * (name == "down")]
    elif name.endswith("-line"):
        model, setting = f"{ROOT / 'tests/support/two_blocks.py'}:build", ["step 3"]
    done = batch(model, *setting, command.example, as_json=as_json)
    if name == "info training":  # No sample is a step of training.
        assert done.code == 2 and "needs a capture of training" in done.out + done.err
    else:
        assert done.code == 0, done.out + done.err


@pytest.mark.parametrize("name", samples())
def test_each_sample_has_a_script_that_runs(name):
    script = samples()[name].with_suffix(".gdb")
    assert "assert" in script.read_text()
    done = graphdbg(name, "-x", script, "--batch")
    assert done.code == 0, done.err
    assert name in graphdbg("samples").out


@pytest.mark.parametrize("descriptor", [1, 2])
def test_a_closed_output_stream_keeps_the_exit_code(descriptor):
    done = spawn("mlp", "--batch", "-ex", "typo", preexec_fn=lambda: os.close(descriptor))
    assert done.code == 2


def test_gdbs_info_subjects_are_aliases():
    replies = batch("mlp", "info b", "info watchpoints", "info locals").replies
    assert [[*each][2:] for each in replies] == [["breakpoints"], ["watches"], ["locals"]]


@pytest.mark.parametrize("name", ['a" b', "a' b", "a'\" b"])
def test_a_subcommand_takes_paths_with_quotes(tmp_path, name):
    other, page = tmp_path / f"{name}.npz", tmp_path / f"{name}.html"
    (session := Session("mlp")).continue_()
    session.save(other)
    graphdbg("report", "mlp", "--against", other, "-o", page)
    assert page.is_file()


def test_the_value_of_an_option_may_start_with_a_dash_or_hold_a_space(tmp_path):
    assert "not negative" in graphdbg("bisect", "mlp", "--rtol", "-1", "--json").out
    options = "--to", "float16", "-o", tmp_path / "half.onnx", "--output", "a b", "--json"
    assert "no output a b" in graphdbg("fix", "mlp", *options).out


@pytest.mark.parametrize("form", ["compare mlp", "report mlp --against", "bisect mlp --runner"])
def test_a_recording_does_not_replace_a_file_of_the_subcommand(tmp_path, form):
    (file := tmp_path / "other.py").write_text("precious")
    assert graphdbg(*form.split(), file, "--record", file).code == 2
    assert file.read_text() == "precious"
