"""Opening .tflite files: signatures, names, weights, and files that are cut or of another kind."""

import sys
import zipfile

import flatbuffers
import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError, LoadError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.litert import reading
from graphdbg.engine.formats.litert.modules import module_of
from support.command_line import batch, graphdbg
from support.litert_files import Out, Subgraph, run_on_litert, tflite_bytes, write_tflite

X = np.float32([[1, -2, 3, 0.5]])
W = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


def dense(signature=None, factor=1, result="y", weight=None):
    net = Subgraph(signature or "main", signature, {"serving_x:0": "args_0", result: "output_0"})
    x = net.input("serving_x:0", (1, 4))
    w = weight(net) if weight else net.weight(W * factor, "w")
    return net.returning(net.op("FULLY_CONNECTED", [x, w, None], Out(result, (1, 2))))


def result_of(path, inputs):
    session = Session(path, inputs)
    assert session.continue_().reason == "finished"
    return next(iter(session.outputs().values()))


# Signatures.


@pytest.fixture
def two(tmp_path):
    return write_tflite(tmp_path / "two.tflite", dense("prefill"), dense("decode", 2))


def test_the_first_signature_opens_and_the_others_are_named(two):
    assert "also has decode, which opens as two.tflite:decode" in batch(two, as_json=False).out
    np.testing.assert_allclose(result_of(two, {"args_0": X}), X @ W.T)


def test_a_signature_is_picked_after_a_colon(two):
    np.testing.assert_allclose(result_of(f"{two}:decode", {"args_0": X}), 2 * X @ W.T)
    done = batch(f"{two}:decod")
    assert done.code == 2
    assert "no signature decod, only prefill, decode" in done.out + done.err


def test_serving_default_is_the_default(tmp_path):
    path = write_tflite(tmp_path / "m.tflite", dense("other"), dense("serving_default", 2))
    np.testing.assert_allclose(result_of(path, {"args_0": X}), 2 * X @ W.T)


def test_a_recording_keeps_the_signature(two, tmp_path):
    batch(f"{two}:decode", "continue", "print y", options=["--record", tmp_path / "run.rec"])
    assert graphdbg("replay", tmp_path / "run.rec").code == 0


def test_inputs_and_outputs_also_go_by_the_signatures_names(two, tmp_path):
    np.savez(tmp_path / "x.npz", args_0=X)
    for given in (tmp_path / "x.npz", f"args_0={X.tolist()}", f"serving_x:0={X.tolist()}"):
        *_, shown = batch(two, "continue", "print output_0", options=["-i", given]).replies
        assert (shown["value"]["name"], shown["value"]["data"]) == ("y", (X @ W.T).tolist())


def test_numbered_outputs_come_in_the_order_of_their_numbers(tmp_path):
    net = Subgraph("main", "serving_default", {"a": "output_10", "b": "output_2"})
    x = net.input("x", (2,))
    net.returning(net.op("NEG", [x], Out("a", (2,))), net.op("ABS", [x], Out("b", (2,))))
    assert load_model(write_tflite(tmp_path / "m.tflite", net)).graph.outputs == ("b", "a")


def test_dynamic_sizes_take_any_value(tmp_path):
    net = Subgraph()
    x, filters = net.input("x", (-1, -1, -1, 3)), np.ones((2, 5, 5, 3), np.float32)
    window = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    net.returning(net.op("CONV_2D", [x, filters, X[0, :2]], Out("y", (-1, -1, -1, 2)), **window))
    path = write_tflite(tmp_path / "m.tflite", net)
    assert Session(path, dims={"batch": 2}).evaluate("x").shape == (2, 224, 224, 3)
    inputs = {"x": np.ones((3, 6, 7, 3), np.float32)}
    np.testing.assert_allclose(result_of(path, inputs), run_on_litert(path, inputs)["y"])


# Names.

LINEAR = "pkg.Net/pkg.my_blocks.Block_layer_1/torch.nn.modules.linear.Linear_q_proj;"
NORM = "pkg.Net/pkg.my_blocks.Block_layer_1/torch.nn.modules.batchnorm.BatchNorm1d_bn;"


@pytest.mark.parametrize(
    ("op", "output", "weights", "module"),
    [
        ("RESHAPE", f"{LINEAR}2", [], "layer_1.q_proj"),
        ("FULLY_CONNECTED", f"pkg.Net;;{NORM};{LINEAR};{LINEAR[:-1]}2;", [], "layer_1.q_proj"),
        ("ADD", f"{NORM};pkg.Net/pkg.Block_layer_1;;{LINEAR}1", [], "layer_1"),
        ("ADD", "pkg.Net;3", [LINEAR], ""),
        ("FULLY_CONNECTED", "serving_output_0", ["arith.constant", LINEAR], "layer_1.q_proj"),
        ("CONV_2D", "a.ChannelLastIOWrapper/pkg.Net_wrapped/nn.Conv2d_stem;", [], "stem"),
        ("CONV_2D", "model/re_lu/Relu6;model/conv2d/Conv2D", [], "model.re_lu"),
        ("RESHAPE", "Identity", [], ""),
    ],
)
def test_modules_come_from_names(op, output, weights, module):
    assert module_of(op, output, weights) == module


def test_a_long_name_is_short_on_the_screen_and_whole_in_json(tmp_path):
    model = dense(result=f"{LINEAR}1", weight=lambda net: net.weight(W, LINEAR))
    path = write_tflite(tmp_path / "m.tflite", model)
    commands = "info node", "print FULLY_CONNECTED_0.in1", "why $out[0, 0]", "continue"
    text = batch(path, *commands, as_json=False)
    assert (text.code, "pkg.Net" in text.out) == (0, False)
    assert "FULLY_CONNECTED_0[0, 0] = " in text.out
    assert batch(path, *commands).replies[1]["value"]["name"] == LINEAR


def test_repeated_and_empty_names_are_told_apart(tmp_path):
    net = Subgraph()
    first = net.op("NEG", [net.input("t", (4,))], Out("t", (4,)))
    path = write_tflite(tmp_path / "m.tflite", net.returning(net.op("EXP", [first], Out("", (4,)))))
    assert list(load_model(path).graph.names()) == ["t", "t_1", "tensor_2"]
    np.testing.assert_allclose(result_of(path, {"t": X[0]}), np.exp(-X[0]), 1e-6)


# Weights.


@pytest.mark.parametrize("most_copied", [0, 1 << 20])
def test_weights_view_the_file(tmp_path, monkeypatch, most_copied):
    monkeypatch.setattr(reading, "MOST_COPIED", most_copied)
    model = load_model(write_tflite(tmp_path / "m.tflite", dense()))
    assert np.shares_memory(model.graph.constants["w"], model.parsed.content)
    assert model.parsed.content.flags.owndata == bool(most_copied)


def test_weights_may_stand_behind_the_tables_as_in_a_large_file(tmp_path):
    path = write_tflite(tmp_path / "m.tflite", dense())
    tree, builder = load_model(path).parsed.tree, flatbuffers.Builder()
    vars(tree.buffers[1]).update(data=None, offset=4096, size=W.nbytes)
    builder.Finish(tree.Pack(builder), b"TFL3")
    content = bytes(builder.Output()).ljust(4096, b"\0") + W.tobytes()
    path.write_bytes(content)
    np.testing.assert_allclose(result_of(path, {"serving_x:0": X}), X @ W.T)
    path.write_bytes(content[:-1])
    with pytest.raises(LoadError, match="cut short: it has 4127 bytes"):
        load_model(path)


def _level(size=0, segments=None, indices=None):
    level = schema.DimensionMetadataT()
    level.denseSize = size
    if segments:
        level.format = schema.DimensionType.SPARSE_CSR
        level.arraySegmentsType = level.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
        level.arraySegments, level.arrayIndices = schema.Uint8VectorT(), schema.Uint8VectorT()
        level.arraySegments.values, level.arrayIndices.values = segments, indices
    return level


@pytest.mark.parametrize(
    ("order", "blocked", "levels"),
    [
        ([0, 1], [], [_level(2), _level(0, [0, 1, 4], [2, 0, 1, 3])]),
        ([1, 0], [], [_level(4), _level(0, [0, 2, 2, 3, 4], [0, 1, 1, 0])]),
        ([0, 1, 2], [1], [_level(2), _level(0, [0, 1, 2], [1, 0]), _level(2)]),
        ([0, 1, 2, 3], [0, 1], [_level(1), _level(0, [0, 1], [1]), _level(2), _level(2)]),
    ],
)
def test_sparse_float16_weights_are_spread_as_litert_does(tmp_path, order, blocked, levels):
    def weight(net):
        stored = net.weight(np.float16([1, 2, 3, 4]))
        tensor = net.table.tensors[stored]
        tensor.shape, tensor.sparsity = [2, 4], schema.SparsityParametersT()
        vars(tensor.sparsity).update(traversalOrder=order, blockMap=blocked, dimMetadata=levels)
        halves = net.op("DENSIFY", [stored], Out("halves", (2, 4), "float16"))
        return net.op("DEQUANTIZE", [halves], Out("w", (2, 4)))

    path, inputs = write_tflite(tmp_path / "m.tflite", dense(weight=weight)), {"serving_x:0": X}
    np.testing.assert_array_equal(result_of(path, inputs), run_on_litert(path, inputs)["y"])


def test_int4_weights_with_a_scale_for_each_block(tmp_path):
    random, net = np.random.default_rng(0), Subgraph()
    codes = random.integers(-8, 8, (4, 64)).astype(ml_dtypes.int4)
    scales = np.float16([[0.5, 2], [1, 0.25], [4, 1], [0.125, 3]])
    x, w = net.input("x", (3, 64)), net.weight(codes, "w")
    net.table.tensors[w].quantization = how = schema.QuantizationParametersT()
    how.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    how.details = schema.BlockwiseQuantizationT()
    vars(how.details).update(scales=net.weight(scales), zeroPoints=-1, blockSize=32)
    net.returning(net.op("FULLY_CONNECTED", [x, w, None], Out("y", (3, 4)), keep_num_dims=True))
    path = write_tflite(tmp_path / "m.tflite", net)
    inputs = {"x": random.standard_normal((3, 64), np.float32)}
    expected = run_on_litert(path, inputs, "xnnpack")["y"]
    np.testing.assert_allclose(result_of(path, inputs), expected, 1e-4, 1e-4)
    numbers = codes.astype(np.float32) * scales.repeat(32, 1)
    np.testing.assert_array_equal(Session(path).evaluate("w"), numbers)


# Files that are not what they should be.


@pytest.mark.parametrize("name", ["model.bin", "model.onnx", "MODEL.TFLITE", "model.pt2"])
def test_the_content_tells_whatever_the_suffix(tmp_path, name):
    assert load_model(write_tflite(tmp_path / name, dense())).format.name == "litert"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b"\x89HDF\r\n\x1a\n\0\0", "a Keras model"),
        (b"\x08\x09\x12\x07pytorch", "an ONNX model"),
        (b"\x20\0\0\0ET12\0\0", "ExecuTorch"),
        (b"LITERTLM\1\0\0\0", "LiteRT-LM"),
        (b"\x1c\0\0", "cut short"),
        (bytes(range(99, 200)), "no .tflite file"),
    ],
)
def test_a_foreign_file_is_named(tmp_path, content, words):
    (tmp_path / "m.tflite").write_bytes(content)
    with pytest.raises(LoadError, match=words):
        load_model(tmp_path / "m.tflite")


def test_a_task_is_called_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "hands.task", "w") as archive:
        archive.writestr("hands.tflite", tflite_bytes(dense()))
    with pytest.raises(LoadError, match=r"zip archive.*\.tflite files inside"):
        load_model(tmp_path / "hands.task")


def test_a_file_cut_anywhere_says_so(tmp_path):
    content = tflite_bytes(dense("serving_default"))
    for length in range(1, len(content) - 4, 3):  # The last bytes are padding.
        (tmp_path / "m.tflite").write_bytes(content[:length])
        with pytest.raises(LoadError, match="cut short"):
            load_model(tmp_path / "m.tflite")


def test_a_changed_byte_never_gives_a_traceback(tmp_path):
    content, random, refused = tflite_bytes(dense("serving_default")), np.random.default_rng(0), 0
    for at in range(len(content)):
        damaged = bytearray(content)
        damaged[at] ^= random.integers(1, 256)
        (tmp_path / "m.tflite").write_bytes(damaged)
        try:
            load_model(tmp_path / "m.tflite")
        except GraphdbgError:
            refused += 1
    assert refused > len(content) // 4


def test_without_litert_the_extra_is_named(two, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(LoadError, match=r"graphdbg\[litert\]"):
        load_model(two)
