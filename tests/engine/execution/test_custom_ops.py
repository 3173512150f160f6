import json
import sys

import numpy as np
import pytest

from graphdbg.engine import GraphdbgError, custom_op
from graphdbg.engine.execution import custom
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from support.running import floats, machine_for, model_of, primitives, runners

X = floats(1, 2)


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(custom, "_FUNCTIONS", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


def calling(node, backend="numpy"):
    model = model_of(f"g (float[2] x) => (float[2] y) {{ {node} }}", my_ops=1)
    return machine_for(model, {"x": X}, backend)


def test_a_custom_op_is_one_instruction_with_its_attributes_and_results():
    @custom_op("Scale", domain="my.ops")
    def scale(x, bias, again, *, by, name):
        assert (bias, name) == (None, "first")
        return x * by, again + 1

    machine = calling('y, z = my.ops.Scale<by=3.0, name="first">(x, "", x)')
    [instruction] = machine.trace().instructions
    assert (instruction.primitive.name, instruction.params["name"]) == ("extension", "my.ops.Scale")
    assert [result.value.tolist() for result in instruction.results] == [[3, 6], [2, 3]]
    assert (runners(machine), custom.custom_names()) == (["custom"], ["my.ops.Scale"])


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_it_wins_over_a_standard_op_and_gives_the_declared_float_type(backend):
    custom_op("Relu")(lambda x: x / np.sqrt(4))
    machine = calling("y = Relu(x)", backend)
    assert primitives(machine) == ["extension", "convert"]
    np.testing.assert_array_equal(machine.run()["y"], floats(0.5, 1), strict=True)


def test_it_wins_over_a_native_op(tmp_path):
    custom_op("relu")(lambda x: -x)
    graph = {
        "version": 1,
        "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}],
        "nodes": [{"name": "r", "op": "relu", "inputs": ["x"], "outputs": ["y"]}],
        "outputs": ["y"],
    }
    (path := tmp_path / "g.json").write_text(json.dumps(graph))
    assert machine_for(load_model(path), {"x": X}).run()["y"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.fill(0), r"test_custom_ops.py:\d+: ValueError.*read-only"),
        (lambda x: None, "must return numbers or strings, not NoneType"),
        (lambda: 1, "TypeError.*takes 0 positional arguments"),
        (lambda x: (), "has 1 outputs, but the op gives 0"),
    ],
)
def test_a_faulty_custom_op_fails_its_node(function, cause):
    custom_op("Relu")(function)
    with pytest.raises(NodeError, match=cause):
        calling("y = Relu(x)").run()


def test_an_ops_file_registers_its_ops_and_keeps_off_standard_output(tmp_path, capsys):
    (path := tmp_path / "ops.py").write_bytes(
        b"\xef\xbb\xbffrom graphdbg.engine import custom_op\r\nprint('loading')\r\n"
        b"@custom_op('Twice')\r\ndef twice(x):\r\n    print(x)\r\n    return 2 * x\r\n"
    )
    custom.load_ops_file(path)
    custom.load_ops_file(path)
    assert calling("y = Twice(x)").run()["y"].tolist() == [2, 4]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [
        ("def f(:", "ops.py:3: SyntaxError"),
        ("import no_such_module", "ops.py:3: ModuleNotFoundError"),
        ("raise SystemExit(3)", "ops.py:3: SystemExit"),
        ("custom_op(abs)", "ops.py:3: .*needs the name of the op"),
    ],
)
def test_a_faulty_ops_file_names_the_line_and_registers_nothing(tmp_path, last_line, cause):
    source = f"from graphdbg.engine import custom_op\ncustom_op('A')(abs)\n{last_line}\n"
    (path := tmp_path / "ops.py").write_text(source)
    with pytest.raises(GraphdbgError, match=cause):
        custom.load_ops_file(path)
    assert custom.custom_names() == []


def test_an_ops_file_may_import_the_modules_beside_it(tmp_path):
    (tmp_path / "my_kernels.py").write_text("def thrice(x): return 3 * x")
    (path := tmp_path / "ops.py").write_text(
        "import my_kernels, graphdbg.engine\ngraphdbg.engine.custom_op('Thrice')(my_kernels.thrice)"
    )
    custom.load_ops_file(path)
    assert calling("y = Thrice(x)").run()["y"].tolist() == [3, 6]


def test_a_file_without_ops_is_refused(tmp_path):
    (path := tmp_path / "ops.py").write_text("def relu(x): return x")
    with pytest.raises(GraphdbgError, match="registers no op"):
        custom.load_ops_file(path)
