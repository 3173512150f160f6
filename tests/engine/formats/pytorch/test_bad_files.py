import io
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

from graphdbg.debugger import GraphdbgError, Session
from support.torch_models import build, first_output, rewritten, saved


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    path = tmp_path_factory.mktemp("net") / "net.pt2"
    return saved(*build(), path, dynamic_shapes=[{0: torch.export.Dim.AUTO}])


@pytest.fixture
def marker(tmp_path):
    """A file that any code in a crafted archive would create."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def torch_saved(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def refusal(path):
    with pytest.raises(GraphdbgError) as caught:
        Session(path)
    return str(caught.value)


def test_a_pickled_weight_is_refused_by_name(ordinary, tmp_path, marker):
    def pickled(content):
        content["config"]["embed.weight"]["use_pickle"] = True

    payload = torch_saved(Touches(marker))
    first = rewritten(ordinary, tmp_path / "a.pt2", "weight_0", lambda data: payload)
    crafted = rewritten(first, tmp_path / "b.pt2", "weights_config.json", pickled)
    assert "embed.weight is stored as a pickle" in refusal(crafted)


@pytest.mark.parametrize(
    "code",
    ["open({!r}, 'w')", "Integer(__import__('os').mknod({!r}))", """Max("open({!r}, 'w')")"""],
)
def test_code_in_a_shape_is_refused_by_name(ordinary, tmp_path, marker, code):
    def planted(content):
        size = content["graph_module"]["graph"]["tensor_values"]["ids"]["sizes"][0]
        size["as_expr"]["expr_str"] = code.format(str(marker))

    message = refusal(rewritten(ordinary, tmp_path / "m.pt2", "model.json", planted))
    assert f"the shape {code[:5]}" in message and "as Python code" in message


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("torch.ops.aten.from_file.default", "aten.from_file"),
        ("torch.ops.aten.save.default", "aten.save"),
        ("torch.ops.debugprims.load_tensor.default", "debugprims.load_tensor"),
        ("torch.serialization.save", "torch.serialization.save"),
    ],
)
def test_an_op_that_touches_files_is_refused_by_name(ordinary, tmp_path, marker, target, name):
    def planted(content):
        arguments = {"filename": {"as_string": str(marker)}, "shared": {"as_bool": True}}
        inputs = [{"name": key, "arg": value} for key, value in arguments.items()]
        node = {"target": target, "inputs": inputs, "outputs": [], "metadata": {}}
        content["graph_module"]["graph"]["nodes"].append(node)

    assert name in refusal(rewritten(ordinary, tmp_path / "m.pt2", "model.json", planted))


def test_an_op_of_another_library_is_a_node_that_cannot_run(ordinary, tmp_path):
    def planted(content):
        content["graph_module"]["graph"]["nodes"][-1]["target"] = "torch.ops.mine.squash.default"

    session = Session(rewritten(ordinary, tmp_path / "m.pt2", "model.json", planted))
    assert '@custom_op("squash", domain="mine")' in session.continue_().message


def test_pickled_sample_inputs_are_left_out(ordinary, tmp_path, marker):
    payload = torch_saved(((Touches(marker),), {}))
    session = Session(rewritten(ordinary, tmp_path / "m.pt2", "model.pt", lambda data: payload))
    graph = session.info_graph()
    assert "sample inputs are left out" in graph.notes[0] and "open" in graph.notes[0]
    assert graph.inputs[0].generated and np.isfinite(first_output(session)).all()


@pytest.mark.parametrize(
    ("ending", "change", "message"),
    [
        ("weight_0", lambda data: data[:8], "embed.weight needs 160 bytes"),
        ("model.json", lambda content: content.pop("graph_module"), "its graph is damaged"),
        ("model.json", lambda content: content["schema_version"].update(major=9), "version 9"),
        (
            "model.json",
            lambda content: content["graph_module"]["graph"]["nodes"].pop(1),
            "no node, input or weight gives embedding",
        ),
    ],
)
def test_a_damaged_archive_says_what_is_wrong(ordinary, tmp_path, ending, change, message):
    assert message in refusal(rewritten(ordinary, tmp_path / "m.pt2", ending, change))


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "text")
    return buffer.getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("suffix", [".pt2", ".pt", ".onnx", ".bin"])
def test_other_files_are_told_apart_whatever_their_suffix(ordinary, tmp_path, marker, suffix):
    torch.jit.save(torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)), script := io.BytesIO())
    contents = {
        "cut short or damaged; copy or save it again": ordinary.read_bytes()[:-100],
        "no .pt2 from torch.export.save": zipped("notes.txt"),
        "give it as inputs with -i": zipped("x.npy"),
        "torch 2.7 or older": zipped("serialized_exported_program.json"),
        "state dict, which has weights but no graph": torch_saved(build()[0].state_dict()),
        "a TorchScript file": script.getvalue(),
        "a Python pickle": pickle.dumps(Touches(marker)),
    }
    for message, data in contents.items():
        (path := tmp_path / f"model{suffix}").write_bytes(data)
        assert message in refusal(path)


def test_without_torch_the_extra_is_named(ordinary, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'graphdbg[torch]'" in refusal(ordinary)


def test_torch_is_imported_only_for_its_models(tmp_path):
    (tmp_path / "weights.pt").write_bytes(torch_saved({}))
    script = """
import contextlib, sys
from graphdbg.debugger import GraphdbgError, Session
Session("planted_nan").scan()
with contextlib.suppress(GraphdbgError):
    Session("weights.pt")
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
