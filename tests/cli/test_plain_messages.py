"""What a newcomer reads first: the usual mistakes, the help, and findings."""

import re

import numpy as np
import pytest
from onnx import helper

from graphdbg.cli.language.table import COMMANDS
from support.command_line import batch, graphdbg
from support.models import save
from support.pages import layered, model_of

OUR_WORDS = re.compile(r"\b(shadow|twin|stretch|recipe|fused plan|traits?|halt|culprit)\b", re.I)


def test_a_misspelt_subcommand_or_engine_is_named_as_one():
    done = graphdbg("diagnos", "mlp")
    assert done.code == 2 and "did you mean diagnose" in done.err
    assert "did you mean mlp" in graphdbg("mpl").err
    assert "did you mean onnxruntime" in graphdbg("compare", "mlp", "onnxrt").err


@pytest.mark.parametrize(
    ("name", "advice"),
    [("model.safetensors", "model.py:build"), ("x.NPZ", "with -i"), ("m.keras", "export to")],
)
def test_a_file_with_no_graph_says_what_to_give(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"\x08\0\0\0")
    done = graphdbg(tmp_path / name)
    assert done.code == 2 and advice in done.err


def test_the_help_needs_no_glossary_and_names_each_kind_of_model():
    usage = graphdbg("--help").out
    assert all(kind in usage for kind in (".onnx", ".pt2", ".tflite", ".gguf", "FILE.py:NAME"))
    pages = batch("mlp", "help", *(f"help {name}" for name in COMMANDS), as_json=False).out
    assert not OUR_WORDS.findall(usage + pages)


def test_the_table_of_compare_explains_its_columns(tmp_path):
    (tmp_path / "other").mkdir()
    models = save(layered((1, 2)), tmp_path), save(layered((1, 1)), tmp_path / "other")
    assert "created: what its own node adds" in graphdbg("compare", *models).out


def test_a_node_that_is_named_after_its_op_is_named_once(tmp_path):
    np.savez(tmp_path / "x.npz", x=-np.ones((2, 4), np.float32))
    model = save(model_of([helper.make_node("Log", ["x"], ["y"], "Log")]), tmp_path)
    said = graphdbg("diagnose", model, "-i", tmp_path / "x.npz").out
    assert "1. Log creates NaN" in said and "at    Log\n" in said


def test_fix_checks_on_onnxruntime_after_a_change_of_folder(tmp_path, monkeypatch):
    graphdbg("bisect", "mlp")  # It starts onnxruntime's process, which stays where it is.
    monkeypatch.chdir(tmp_path)
    (reply,) = graphdbg("fix", "mlp", "--to", "float16", "-o", "half.onnx", "--json").replies
    assert reply["runtime_error"] is not None
