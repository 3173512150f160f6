"""An engine is one file in engine/runtimes/, and nothing outside that file knows of it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphdbg import engine
from graphdbg.debugger import GraphdbgError, Session
from support import runtime_faults as faults
from support.command_line import graphdbg
from support.models import parse, save

# At its level `fast`, it takes a cosine for a sine.
HASTY = """
import onnx
from onnx.reference import ReferenceEvaluator

from .base import Attempt, Engine


class Hasty(Engine):
    name = "hasty.ref"

    def execute(self, model_path, inputs):
        model = onnx.load(model_path)
        for node in model.graph.node:
            if node.op_type == "Cos" and self.options.get("level", "fast") == "fast":
                node.op_type = "Sin"
        evaluator = ReferenceEvaluator(model)
        return Attempt(dict(zip(evaluator.output_names, evaluator.run(None, dict(inputs)))))

    def levels(self):
        return {level: self.with_options({"level": level}) for level in ("plain", "fast")}


ENGINE = Hasty
"""
WAVES = "g (float[4] x) => (float[4] y) { [first] a = Neg(x) [bad] b = Cos(a) [last] y = Neg(b) }"


@pytest.fixture(scope="module")
def with_hasty(tmp_path_factory):
    """Runs the command from a copy of the package that has the one more file."""
    root, source = tmp_path_factory.mktemp("site"), Path(engine.__file__).parent
    (copy := root / "graphdbg/engine").mkdir(parents=True)
    for name in ("cli", "debugger", "sample_graphs"):
        (copy.parent / name).symlink_to(source.parent / name)
    for entry in set(source.iterdir()) - {source / "runtimes"}:
        (copy / entry.name).symlink_to(entry)
    shutil.copytree(source / "runtimes", copy / "runtimes")
    (copy / "runtimes/hasty_ref.py").write_text(HASTY)
    (copy.parent / "__init__.py").touch()
    environment = os.environ | {"PYTHONPATH": str(root)}

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def command(*arguments):
        done = python(
            shutil.which("graphdbg", path=Path(sys.executable).parent), *arguments, "--json"
        )
        return done.returncode, json.loads(done.stdout)

    command.python = python
    return command


def test_bisect_finds_its_level_and_node_and_writes_a_reproducer(with_hasty, tmp_path):
    model = save(parse(WAVES), tmp_path)
    code, found = with_hasty("bisect", model, "--engine", "Hasty.ref", "--out", tmp_path / "bug")
    assert (code, found["verdict"], found["level"]) == (1, "optimizer", "fast")
    assert (found["nodes"], found["settings"]) == (["bad"], {"level": "plain"})
    assert "Mismatched elements" in with_hasty.python(tmp_path / "bug/run.py").stderr
    cured = with_hasty("bisect", model, "--engine", "hasty.ref", "--engine-option", "level=plain")
    assert (cured[0], cured[1]["verdict"]) == (0, "agrees")


def test_compare_and_sweep_take_it(with_hasty, tmp_path):
    model = save(parse(WAVES), tmp_path)
    code, compared = with_hasty("compare", model, "hasty.ref")
    assert (code, compared["findings"][0]["node"]) == (1, "bad")
    code, swept = with_hasty("sweep", model, "--random", 2, "--against", "hasty.ref", "--jobs", 1)
    assert (code, swept["failed"], swept["findings"][0]["node"]) == (1, 2, "bad")
    assert with_hasty("compare", "mlp", "hasty.ref")[0] == 0


def test_a_users_file_gets_the_options_as_keywords(tmp_path):
    (file := tmp_path / "my engine.py").write_text(
        "import numpy as np\n"
        "def run(path, inputs, sign='1'): return {'y': np.float32(sign) * inputs['x']}"
    )
    model = save(parse("g (float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path)
    assert graphdbg("bisect", model, "--engine", file).code == 1
    assert graphdbg("bisect", model, "--runner", file, "--engine-option", "sign=-1").code == 0
    assert "KEY=VALUE" in graphdbg("bisect", model, "--engine-option", "sign").err


def test_the_settings_that_cure_onnxruntime_do_so():
    session = Session(faults.WRONG_PRODUCT)
    found = session.bisect()
    assert found.settings == {"disabled_optimizers": "MatmulTransposeFusion"}
    assert session.bisect(engine_options=found.settings).verdict == "agrees"
    assert session.bisect(engine_options={"graph_optimization_level": "Basic"}).verdict == "agrees"


def test_the_workaround_and_the_reproducer_keep_the_users_options(tmp_path):
    options = {"enable_mem_pattern": "false", "execution_mode": "parallel", "a.b": "'; c"}
    found = Session(proto := faults.WRONG_PRODUCT).bisect(engine_options=options, out=tmp_path)
    exec(f"import onnxruntime; {found.workaround}", names := {"model": proto})
    opened = names["session"].get_session_options()
    assert (opened.enable_mem_pattern, opened.execution_mode.name) == (False, "ORT_PARALLEL")
    assert (opened.get_session_config_entry("a.b"), found.reproduced) == ("'; c", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph_optimisation_level": "all"}, "did you mean graph_optimization_level"),
        ({"graph_optimization_level": "most"}, "one of disabled, basic"),
        ({"intra_op_num_threads": "-1"}, "a number of threads"),
        ({"optimized_model_filepath": "x"}, "has no option"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(GraphdbgError, match=message):
        Session("mlp").bisect(engine_options=options)


@pytest.mark.parametrize("name", ["report.md", "run.py", "weights.bin"])
def test_notes_beside_a_reproducer_are_neither_replaced_nor_removed(tmp_path, name):
    session = Session(faults.WRONG_PRODUCT)
    session.repro(tmp_path)
    (tmp_path / name).write_text("# What happens\n\nmy notes")
    if name == "weights.bin":
        assert session.bisect(out=tmp_path).reproduced
    else:
        with pytest.raises(GraphdbgError, match=f"{name} exists and is not part of a reproducer"):
            session.bisect(out=tmp_path)
    assert (tmp_path / name).read_text().endswith("my notes")


def test_a_reproducer_replaces_all_of_the_one_before(tmp_path):
    session = Session(faults.WRONG_PRODUCT)
    assert "report.md" in session.bisect(out=tmp_path).files
    assert sorted(session.repro(tmp_path).files) == sorted(os.listdir(tmp_path))


def test_a_reproducer_holds_a_weight_as_it_was_edited(tmp_path):
    session = Session(parse("g (float x) => (float y) <float[2] w = {1, 2}> { y = Mul(x, w) }"))
    session.set("w[0] = 5")
    session.repro(tmp_path)
    (weight,) = onnx.load(tmp_path / "model.onnx").graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), [5, 2])
