import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphdbg.cli.commands  # noqa: F401
from graphdbg.cli.config import Config
from graphdbg.cli.language.table import COMMANDS
from graphdbg.cli.output.streams import TextOutput
from graphdbg.cli.prompt.completion import complete
from graphdbg.cli.prompt.matching import MOST_MATCHES
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell
from support.exported_models import HOSTILE_NAMES, chain, transformer


def opened(model=None):
    shell = Shell(Launch(), TextOutput(Config()))
    if model:
        shell.open(Launch(str(model)))
    return shell


def completed(shell, text):
    return [text[: len(text) - each.replaces] + each.text for each in complete(shell, text)]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    shell = opened(transformer(tmp_path_factory.mktemp("model")))
    for command in ("alias stop = break", "break Softmax", "watch t3"):
        assert not shell.run(command).error
    return shell


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("heat", ["heatmap"]),
        ("sto", ["stop"]),
        ("info gr", ["info graph"]),
        ("help info pri", ["help info primitives"]),
        ("help loc", ["help locals", "help locations"]),
        ("help MatM", ["help MatMul"]),
        ("catch ", ["catch nan", "catch inf"]),
        ("b soft", ["b Softmax"]),
        ("stop Soft", ["stop Softmax"]),
        ("info node node_35", ["info node node_35"]),
        ("break Softmax in h.3.a", ["break Softmax in net.h.3.attn"]),
        ("break block.py:1", ["break block.py:10", "break block.py:11"]),
        ("break Softmax if $o", ["break Softmax if $out"]),
        ("list --a", ["list --all"]),
        ("list --count 3 Soft", ["list --count 3 Softmax"]),
        ("list --count ", []),
        ("profile ", []),
        ("profile --by n", ["profile --by node"]),
        ("print $in", ["print $in0", "print $in1"]),
        ("print 1 + 7.mlp", ["print 1 + `net.h.7.mlp.bias`"]),
        ("print `t1` + `net.h.7", ["print `t1` + `net.h.7.mlp.bias`"]),
        ("print abs(t36", ["print abs(t36"]),
        ("print t1/t36", ["print t1/t36"]),
        ("print isna", ["print isnan("]),
        ("print $out.sha", ["print $out.shape"]),
        ("print t1[0].argma", ["print t1[0].argmax("]),
        ("tree h.11.m", ["tree net.h.11.mlp"]),
        ("export a.dot h.11.m", ["export a.dot net.h.11.mlp"]),
        ("save a.npz t1 t36", ["save a.npz t1 t36"]),
        ("delete ", ["delete 1", "delete 2"]),
        ("nonsense t", []),
    ],
)
def test_each_kind_of_argument(shell, typed, expected):
    assert completed(shell, typed) == expected


def test_a_tensor_comes_with_its_type(shell):
    assert [match.note for match in complete(shell, "print val_7")] == ["float32[4, 4]"]


def test_files_and_samples_need_no_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models" / "a.onnx").touch()
    shell = opened()
    assert completed(shell, "load my") == ['load "my models/']
    assert completed(shell, 'load "my models/') == ['load "my models/a.onnx"']
    assert completed(shell, "load atten") == ["load attention"]
    assert completed(shell, "load mlp -i x=my") == ['load mlp -i x="my models/']
    assert completed(shell, "source atten") == completed(shell, "print ") == []


@pytest.mark.parametrize("command", ["print", "goto", "break"])
def test_whatever_is_inserted_can_be_run(tmp_path, command):
    shell = opened(chain(tmp_path, [*HOSTILE_NAMES, "123", "if"]))
    shell.run("continue")
    lines = completed(shell, f"{command} `")
    assert len(lines) >= 7
    assert [text for text in lines if shell.run(text).error] == []


def test_a_large_model_gives_a_bounded_menu(tmp_path):
    shell = opened(chain(tmp_path, [f"/layer.{at}/Relu" for at in range(6000)]))
    assert len(complete(shell, "print Relu")) == MOST_MATCHES
    assert completed(shell, "print 5999") == ["print `/layer.5999/Relu`"]


@given(st.sampled_from(sorted(COMMANDS)), st.text(" `\"'.-/$[(=~\0tinf", max_size=12))
def test_any_line_can_be_completed(shell, command, rest):
    assert all(each.replaces <= len(rest) for each in complete(shell, f"{command} {rest}"))
