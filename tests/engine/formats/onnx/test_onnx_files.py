import os
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine.errors import LoadError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx import model_from_proto, weights
from graphdbg.engine.ir.graph import Model
from support.models import parse, save
from support.running import floats, machine_for

HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90387606\n"
W = floats(1, 2, 3)
VARIED = """g (float[n] x, bool go) => (float[n] y) <float[2] w = {1, 2}, string s = {"a"}> {
    [named] h = my.ops.Scale<by=2.0>(x)
    y = If(go) <then_branch = t () => (float[n] r) { r = Add(h, w) },
                else_branch = e () => (float[n] r) { r = Constant<value = int64[1] {3}>() }>
}
<domain: "my.ops", opset_import: ["": 18]>
Scale <by> (a) => (b) { c = Constant<value_float: float = @by>() b = Mul(a, c) }"""


def refusal(path):
    with pytest.raises(LoadError) as error:
        load_model(path)
    assert str(error.value).startswith(f"{path}: ")
    return str(error.value).removeprefix(f"{path}: ")


def external(name, array, location, **entries):
    tensor = onnx.numpy_helper.from_array(array, name)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def holding(*tensors):
    outputs = [onnx.ValueInfoProto(name=tensors[0].name)]
    return onnx.helper.make_model(onnx.helper.make_graph([], "g", [], outputs, tensors))


def save_as_is(proto, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", LFS, "Git LFS"),
        ("m.onnxtxt", LFS, "Git LFS"),
        ("m.onnx", b"PK\x03\x04....", "PyTorch checkpoint"),
        ("m.onnx", b"\x80\x04pickle", "pickle"),
        ("m.onnx", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.onnx", b"<!DOCTYPE html>", "HTML"),
        ("m.onnx", b"just some words", "not an ONNX model"),
        ("m.onnx", onnx.numpy_helper.from_array(W).SerializeToString(), "no graph"),
        ("m.onnxtxt", b"\x08\x0a\xff\xfe", "not UTF-8"),
        ("m.onnxtxt", b"\r\n", "not valid ONNX text"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal(tmp_path / name)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "m.onnx")
    assert "folder" in refusal(tmp_path)


def test_a_file_cut_at_any_byte_is_refused(tmp_path):
    data = holding(onnx.numpy_helper.from_array(W, "w")).SerializeToString()
    for length in range(1, len(data)):
        (path := tmp_path / "m.onnx").write_bytes(data[:length])
        assert "cut short" in refusal(path)


def nested_ifs(depth):
    return "y = If(x) <then_branch = t () => (float y) {" * depth + "y = Neg(x)" + "}>" * depth


@pytest.mark.parametrize(
    ("weights", "nodes", "cause"),
    [
        ("", "[a] h = Add(x, y) [b] y = Neg(h)", "cycle: a (writes h) -> b (writes y) -> a"),
        ("", "[a] y = Add(x, ghost)", "node a (Add) has the dangling input ghost"),
        ("", "h = Neg(x)", "no node gives y"),
        ("", "[a] y = Neg(x) [b] y = Abs(x)", "y is written twice, by a and by b"),
        ("float[3] w = {1, 2}", "y = Neg(w)", "the weight w does not fit its type float32[3]"),
        ("", "y = Constant<value = float[1] {1, 2}>()", "does not fit its type float32[1]"),
        ("", "y = Neg(x", "line: 2"),
        ("", nested_ifs(40), "nested deeper"),
        ("", nested_ifs(50_000), "not valid ONNX text"),
    ],
    ids=range(9),
)
def test_a_broken_graph_is_refused_with_the_cause(tmp_path, weights, nodes, cause):
    path = tmp_path / "m.onnxtxt"
    path.write_text(f"{HEADER}g (float x) => (float y) <{weights}> {{ {nodes} }}")
    assert cause in refusal(path)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """g (float x) => (float y) { y = my.ops.F(x) }
        <domain: "my.ops", opset_import: ["my.ops": 1]> F (a) => (b) { b = my.ops.F(a) }"""
    assert "F calls itself" in refusal(save(parse(text, my_ops=1), tmp_path))


def test_unsorted_and_ambiguous_nodes_run_from_text_saved_on_windows(tmp_path):
    text = f"""{HEADER}# A comment.
    g (float[3] x, float w) => (float[3] y) <float w = {{2}}> {{
        [same] y = Add(b, a)
        b = Mul(a, w)
        [same] a = Neg(x)
    }}"""
    (path := tmp_path / "m.ONNXTXT").write_text(text, "utf-8-sig", newline="\r\n")
    model = load_model(path)
    assert [node.label for node in model.nodes] == ["same", "@1", "same"]
    np.testing.assert_array_equal(machine_for(model, {"x": W}).run()["y"], -3 * W)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("is_external", [False, True])
def test_large_weights_are_read_whole(tmp_path, dtype, is_external):
    array = (np.arange(40_001) % 7).astype(dtype)
    proto, path = holding(onnx.numpy_helper.from_array(array, "w")), tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=is_external, location="w.bin")
    model = load_model(path)
    np.testing.assert_array_equal(model.graph.constants["w"], array, strict=True)
    assert model.files == (path, tmp_path / "w.bin")[: 1 + is_external]


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("gone.bin", {}, "gone.bin, which holds the weight w, is missing"),
        ("x" * 5000, {}, "is missing"),
        ("w.bin", {"offset": 4}, "w.bin is too short: it has 12 bytes, and the weight w ends at"),
        ("w.bin", {"length": 8}, "takes 12 bytes, but its data in w.bin has 8"),
        ("w.bin", {"offset": -4}, "no valid offset"),
        ("w.bin", {"offset": "9" * 5000}, "no valid offset"),
        ("pointer.bin", {}, "pointer.bin is a Git LFS pointer"),
        ("../other.bin", {}, "outside the model's folder"),
        ("..\\other.bin", {}, "outside the model's folder"),
        ("{root}/other.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
    ],
    ids=range(11),
)
def test_bad_external_data_is_refused_on_load(tmp_path, location, entries, cause):
    proto = holding(external("w", W, location.format(root=tmp_path), **entries))
    path = save_as_is(proto, tmp_path / "model" / "m.onnx")
    W.tofile(path.with_name("w.bin"))
    W.tofile(tmp_path / "other.bin")
    path.with_name("pointer.bin").write_bytes(LFS)
    path.with_name("link.bin").symlink_to(tmp_path / "other.bin")
    assert cause in refusal(path)


def test_external_data_is_found_in_a_hugging_face_cache(tmp_path):
    save_as_is(holding(external("w", W, "model.onnx_data")), tmp_path / "blobs" / "aa")
    W.tofile(tmp_path / "blobs" / "bb")
    (snapshot := tmp_path / "snapshots" / "main" / "onnx").mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/aa")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/bb")
    np.testing.assert_array_equal(load_model(snapshot / "model.onnx").graph.constants["w"], W)


@pytest.mark.parametrize("per_file", [1, 2000])
def test_thousands_of_external_tensors_take_few_descriptors(tmp_path, monkeypatch, per_file):
    monkeypatch.setattr(weights, "_most_open_files", lambda: 10)
    numbers = np.arange(2000, dtype=np.float32)
    for file, part in enumerate(numbers.reshape(-1, per_file)):
        part.tofile(tmp_path / f"{file}.bin")
    tensors = [
        external(f"w{at}", W[:1], f"{at // per_file}.bin", offset=4 * (at % per_file))
        for at in range(2000)
    ]
    before = len(os.listdir("/dev/fd"))
    constants = load_model(save_as_is(holding(*tensors), tmp_path / "m.onnx")).graph.constants
    np.testing.assert_array_equal(np.concatenate(list(constants.values())), numbers)
    assert len(os.listdir("/dev/fd")) <= before + 20


def test_external_data_past_two_gigabytes_is_mapped_and_not_copied(tmp_path):
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(3 << 30)
        file.write(W.tobytes())
    tensor = external("w", W, "w.bin")
    tensor.dims[0] = (3 << 28) + 3
    array = load_model(save_as_is(holding(tensor), tmp_path / "m.onnx")).graph.constants["w"]
    np.testing.assert_array_equal(array[-3:], W)
    assert isinstance(array.base.base, memoryview)


def test_weights_that_changed_before_they_were_read_are_not_used(tmp_path):
    W.tofile(tmp_path / "w.bin")
    model = load_model(save_as_is(holding(external("w", W, "w.bin")), tmp_path / "m.onnx"))
    W[:1].tofile(tmp_path / "w.bin")
    with pytest.raises(LoadError, match=r"w.bin has changed"):
        model.graph.constants["w"]


def test_a_sparse_weight_is_made_dense():
    proto = parse("g () => (float[2, 2] y) { y = Neg(w) }")
    values, indices = map(onnx.numpy_helper.from_array, [W[:2], np.array([1, 2])], ["w", ""])
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    assert model_from_proto(proto).graph.constants["w"].tolist() == [[0, 1], [2, 0]]


def test_the_work_of_loading_grows_linearly(tmp_path):
    def calls_to_load(count):
        chain = " ".join(f"v{at + 1} = Add(v{at}, v0)" for at in reversed(range(count)))
        path = save(parse(f"g (float v0) => (float v{count}) {{ {chain} }}"), tmp_path)
        calls = []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            load_model(path)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert calls_to_load(4000) < 4.2 * calls_to_load(1000)


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt"])
@settings(max_examples=400)
@given(edits=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_loads_or_is_refused(tmp_path, suffix, edits):
    proto = parse(VARIED, my_ops=1)
    proto.graph.initializer.append(external("e", W, "e.bin", offset=0, length=12))
    W.tofile(tmp_path / "e.bin")
    is_text = suffix == ".onnxtxt"
    data = bytearray(onnx.printer.to_text(proto).encode() if is_text else proto.SerializeToString())
    for place, byte in edits:
        data[int(place * len(data))] = byte % 128 if is_text else byte
    (path := tmp_path / f"m{suffix}").write_bytes(data)
    try:
        outcome = load_model(path)
    except LoadError as error:
        outcome = error
    assert isinstance(outcome, Model) or str(outcome).startswith(str(path))
