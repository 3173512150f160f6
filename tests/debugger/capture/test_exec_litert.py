"""`exec` on programs that call LiteRT."""

import shutil
import textwrap
from pathlib import Path

import ai_edge_litert
import numpy as np
import pytest

from support.command_line import batch, graphdbg
from support.litert_files import Out, Subgraph, write_tflite
from support.paths import FIXTURES
from support.watching import CAPTURE, execute, manifest

START = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
def call(net, *numbers):
    net.set_tensor(net.get_input_details()[0]["index"], np.float32(numbers))
    net.invoke()
    return net.get_tensor(net.get_output_details()[0]["index"])
"""
ROOTS = """
net.allocate_tensors()
for first in (-1, -2, 3, -4):
    print(call(net, first, -9)[0])
"""


def root_of(op, signature=None):
    net = Subgraph(op, signature, {f"{op}_x": "x"})
    inner = net.op(op, [net.input(f"{op}_x", (2,))], Out(f"{op}_inner", (2,)))
    return net.returning(net.op("SQRT", [inner], Out(f"{op}_y", (2,))))


def watch(*parts, options=(), start=START):
    Path("app.py").write_text("\n".join(map(textwrap.dedent, (start, *parts))))
    return execute(*options, "app.py")


def first_nan(folder=CAPTURE):
    return batch(folder, "scan").replies[0]["findings"][0]["node"]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tflite("net.tflite", root_of("NEG"))


def test_the_bad_call_is_caught_and_opens_with_the_programs_kernels():
    kernels = "experimental_op_resolver_type=OpResolverType.BUILTIN_REF"
    done = watch(f"net = Interpreter('net.tflite', {kernels})", ROOTS)
    assert (done.code, len(done.out.split())) == (1, 2)
    assert "call 3 of net.tflite returned NaN" in done.err and "kernels=reference" in done.err
    np.testing.assert_array_equal(np.load(CAPTURE / "call-000003.npz")["NEG_x"], [3, -9])
    assert first_nan() == "SQRT_1"
    assert "reference kernels" in batch(CAPTURE, "bisect").replies[0]["runtime"]
    assert graphdbg("diagnose", CAPTURE, "--json").replies[0]["findings"][0]["node"] == "SQRT_1"


def test_a_model_from_memory_is_kept_and_all_its_calls_can_be_swept():
    opening = "net = Interpreter(model_content=open('net.tflite', 'rb').read())"
    assert len(watch(opening, ROOTS, options=["--all"]).out.split()) == 4
    Path("net.tflite").unlink()
    swept = graphdbg("sweep", CAPTURE / "captured-model.tflite", CAPTURE, "--jobs", 1, "--json")
    assert (swept.replies[0]["inputs"], swept.replies[0]["failed"]) == (4, 1)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("net.get_signature_runner('second')(x=np.float32([1, -2]))", "net.tflite:second"),
        ("net.allocate_tensors(); call(net, 1, 2)", "net.tflite:first"),
    ],
)
def test_a_capture_opens_the_signature_that_was_called(line, name):
    signatures = root_of("NEG", "first"), root_of("ABS", "serving_default")
    write_tflite("net.tflite", *signatures, root_of("FLOOR", "second"))
    done = watch("net = Interpreter('net.tflite')", line)
    assert f"call 1 of {name} returned NaN" in done.err
    assert first_nan() == "SQRT_1"


def test_a_call_that_fails_opens_at_its_node():
    net = Subgraph()
    rows = net.op("GATHER", [np.float32([1, 2]), net.input("at", (1,), "int32")], Out("y", (1,)))
    write_tflite("net.tflite", net.returning(rows))
    program = "net.allocate_tensors(); net.set_tensor(0, np.int32([7])); net.invoke()"
    assert "call 1 of net.tflite failed" in watch("net = Interpreter('net.tflite')", program).err
    assert "index 7" in str(batch(CAPTURE, "continue").replies[0])


def test_a_model_that_does_not_load_is_caught():
    write_tflite("net.tflite", root_of("Homemade"))
    done = watch("Interpreter('net.tflite').allocate_tensors()")
    assert "net.tflite did not load" in done.err and manifest()["caught"]["kind"] == "load"


def test_a_healthy_program_is_left_alone():
    done = watch(
        "net = Interpreter('net.tflite'); net.allocate_tensors(); print(call(net, -4, -9))"
    )
    assert (done.code, done.out, CAPTURE.exists()) == (0, "[2. 3.]\n", False)
    assert "not checked" not in done.err


@pytest.mark.parametrize("package", ["tflite_runtime", "tensorflow.lite.python"])
def test_the_older_packages_are_watched_too(package):
    """Each has the same file, which tells by its own path where it is."""
    (folder := Path(*package.split("."))).mkdir(parents=True)
    source = Path(ai_edge_litert.__file__).with_name("interpreter.py")
    (folder / "interpreter.py").write_text(
        f"__file__ = {str(source)!r}\nexec(open(__file__).read())"
    )
    done = watch(
        "net = Interpreter('net.tflite')", ROOTS, start=START.replace("ai_edge_litert", package)
    )
    assert "call 3 of net.tflite returned NaN" in done.err
    assert manifest()["interpreter"]["library"] == package.partition(".")[0]


def test_a_stored_capture_opens(tmp_path):
    assert first_nan(shutil.copytree(FIXTURES / "capture_litert", tmp_path / "moved")) == "SQRT_1"
