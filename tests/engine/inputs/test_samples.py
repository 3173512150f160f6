"""What the user gave is split into named samples, in one way for every command."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.inputs import bind_inputs
from graphdbg.engine.inputs.samples import Samples
from support.command_line import batch, graphdbg
from support.models import parse, save
from support.running import model_of

SUM = "g (float[N] x, float[N] y) => (float[N] z) { z = Add(x, y) }"
LOADER = """import numpy as np
def load_data():
    buffer = np.zeros(2, np.float32)
    for number in range(1, 4):
        buffer[:] = number
        yield {"x": buffer, "y": -buffer}
"""


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(parse(SUM), tmp_path)


def write(file, **numbers):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **{name: np.float32([number] * 2) for name, number in numbers.items()})


def firsts(model, sources):
    values = bind_inputs(model, sources).values
    return values["x"][0], values["y"][0]


def listed(*sources, **keywords):
    """Each sample's name and numbers. Those are the same in a worker, and when opened again."""
    model, found = model_of(SUM), {}
    for sample in Samples(model, sources, **keywords):
        found[sample.name] = numbers = firsts(model, sample.sources)
        assert firsts(model, pickle.loads(pickle.dumps(sample)).sources) == numbers
        assert firsts(model, sample.arguments) == numbers
    return found


def test_a_folder_goes_by_number_and_without_hidden_files():
    for number in (10, 9):
        write(f"d/{number}.npz", x=number, y=0)
    Path("d/._9.npz").write_bytes(b"\0\5\26\7")
    Path("d/labels.json").write_text("[1, 2]")
    assert [*listed("d").items()] == [("d/9.npz", (9, 0)), ("d/10.npz", (10, 0))]
    assert Samples(model_of(SUM), ["d"]).left_out == [Path("d/labels.json")]
    done = batch("model.onnx", "p x", options=["-i", "d"], as_json=False)
    assert done.code == 0
    assert "of the 2 samples in d, this run uses 9.npz" in done.out + done.err


def test_a_folder_for_each_class_and_a_glob():
    write("d/cat/0.npz", x=1, y=0)
    write("d/dog/0.npz", x=2, y=0)
    Path("d/README.txt").write_text("Two classes")
    assert listed("d") == listed("d/*/*.npz") == {"d/cat/0.npz": (1, 0), "d/dog/0.npz": (2, 0)}


def test_alternatives_are_samples_and_a_lone_source_completes_them():
    write("a.npz", x=1)
    write("b.npz", x=2)
    write("shared.npz", y=7)
    assert listed("a.npz", "shared.npz", "b.npz") == {"a.npz": (1, 7), "b.npz": (2, 7)}
    assert listed("a.npz", "x=[5, 5]", "shared.npz") == {"a.npz": (5, 7)}
    assert listed("a.npz", "b.npz", common=["y=[3, 3]"]) == {"a.npz": (1, 3), "b.npz": (2, 3)}


def test_collections_for_different_inputs_pair_up():
    Path("x.txt").write_text("1 1\n\n2 2\n")
    Path("y.txt").write_text("3, 3\n4, 4\n")
    assert listed("x=x.txt", "y=y.txt") == {"x=x.txt:1": (1, 3), "x=x.txt:3": (2, 4)}
    Path("y.txt").write_text("3 3\n4 4\n5 5\n")
    with pytest.raises(GraphdbgError, match="pair up, but one has only 2"):
        listed("x=x.txt", "y=y.txt")


def test_without_inputs_there_is_one_sample():
    samples = Session("mlp")._run.samples()
    assert ([sample.sources for sample in samples], samples.is_several) == ([()], False)


def test_a_loader_is_lazy_and_its_items_have_names():
    Path("data.py").write_text(LOADER)
    assert listed("data.py") == {f"data.py[{at}]": (at + 1, -at - 1) for at in range(3)}
    Path("endless.py").write_text(LOADER.replace("range(1, 4)", "range(1, 10**12)"))
    samples = Samples(model_of(SUM), ["endless.py"])
    assert (samples.count, samples.is_several) == (None, True)


def test_a_loader_that_fails_gives_its_line_and_ends():
    Path("data.py").write_text(LOADER + "    yield 7\n    1 / 0\n")
    problems = [sample.problem for sample in Samples(model_of(SUM), ["data.py"])]
    assert problems[:3] == [None] * 3
    assert "must yield a dict" in problems[3]
    assert problems[4].startswith("data.py:8: ZeroDivisionError")
    assert len(problems) == 5


def test_the_stamp_follows_the_data():
    def stamps():
        return [sample.stamp for sample in Samples(model_of(SUM), ["x=x.txt"])]

    Path("x.txt").write_text("1\n2\n")
    before = stamps()
    Path("x.txt").write_text("1\n3\n")
    assert [old == new for old, new in zip(before, stamps())] == [True, False]


def test_a_loader_serves_wherever_inputs_are_taken():
    Path("data.py").write_text(LOADER)
    assert batch("model.onnx", "p x", options=["--loader", "data.py"]).replies[0]["value"][
        "data"
    ] == [1, 1]
    assert batch("mlp", "load model.onnx --loader data.py", "assert y == -1").code == 0
    assert graphdbg("scan", "model.onnx", "--loader", "data.py").code == 0
    Path("data.py").write_text(LOADER.replace("-buffer", "buffer * np.inf"))
    assert graphdbg("scan", "model.onnx", "--loader", "data.py").code == 1
    assert Session("model.onnx", "data.py")._run.opening == ["model.onnx", "-i", "data.py"]


def test_a_replay_runs_a_loader_only_if_it_is_trusted():
    Path("data.py").write_text(LOADER + "open('ran', 'w').close()\n")
    batch("model.onnx", "p x", options=["--loader", "data.py", "--record", "run.jsonl"])
    Path("ran").unlink()
    refused = graphdbg("replay", "run.jsonl")
    assert (refused.code, Path("ran").exists()) == (2, False)
    assert "--trust" in refused.err
    assert graphdbg("replay", "run.jsonl", "--trust", "data.py").code == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("nowhere", "no such file or folder"),
        ("empty", "has no file of tensors"),
        ("x=blank.txt", "gives no inputs"),
        ("x=one.txt:2", "gives no inputs"),
        ("one.txt", "does not say which input"),
        ("x=words.txt", "takes numbers"),
        ("nothing.py", r"must define load_data\(\)"),
    ],
)
def test_bad_data_is_named(given, message):
    Path("empty").mkdir()
    texts = {"blank.txt": " \n", "one.txt": "1\n", "words.txt": "a b\n", "nothing.py": ""}
    for name, text in texts.items():
        Path(name).write_text(text)
    with pytest.raises(GraphdbgError, match=message):
        Session("model.onnx", given)


def test_the_results_in_a_capture_or_a_reproducer_are_no_samples():
    for name in ("capture/call-1", "capture/outputs-1", "bug/inputs", "bug/outputs"):
        write(f"{name}.npz", x=1, y=2)
    Path("capture/capture.json").write_text("{}")
    assert [*listed("capture"), *listed("bug")] == ["capture/call-1.npz", "bug/inputs.npz"]
