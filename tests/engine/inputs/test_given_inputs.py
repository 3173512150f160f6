import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from graphdbg.engine.errors import InputError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.inputs import bind_inputs, parse_input
from support.running import floats, model_of

TWO = model_of("g (float[n] x, int64[n] ids) => (float[n] y) { y = Gather(x, ids) }")
X, IDS = floats(1.5, 2), np.array([1, 0])


def taking(declared):
    return model_of(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}", 21)


def bound_value(declared, given):
    source = f"x={given}" if isinstance(given, str) else {"x": given}
    return bind_inputs(taking(declared), [source]).values["x"]


def write_npz(path):
    with path.open("wb") as file:
        np.savez_compressed(file, x=X, ids=IDS)


def write_positional_npz(path):
    np.savez(path, X, IDS)


def write_json(path):
    path.write_bytes(b'\xef\xbb\xbf{\r\n"x": [1.5, 2],\r\n"ids": [1, 0]}\r\n')


def write_test_data(path):
    path.mkdir()
    for position, array in enumerate([X, IDS]):
        onnx.save_tensor(onnx.numpy_helper.from_array(array), path / f"input_{position}.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), path / "output_0.pb")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("in.npz", write_npz),
        ("a=b.NPZ", write_npz),
        ("in.npz", write_positional_npz),
        ("in.Json", write_json),
        ("in.safetensors", lambda path: save_file({"x": X, "ids": IDS}, path)),
        ("test_data_set_0", write_test_data),
    ],
)
def test_every_kind_of_file_gives_the_same_inputs(tmp_path, name, write):
    write(tmp_path / name)
    bound = bind_inputs(TWO, [str(tmp_path / name)])
    np.testing.assert_array_equal(bound.values["x"], X, strict=True)
    np.testing.assert_array_equal(bound.values["ids"], IDS, strict=True)
    assert (bound.generated, bound.dims) == ((), {"n": 2})
    assert bound.files
    assert all(path.is_file() for path in bound.files)


def test_an_npy_file_needs_a_name_only_if_it_could_be_for_several_inputs(tmp_path):
    np.save(path := tmp_path / "data.npy", X)
    np.save(tmp_path / "ids.npy", IDS)
    assert bind_inputs(taking("float[2]"), [path]).generated == ()
    assert bind_inputs(TWO, [f"x={path}", tmp_path / "ids.npy"]).generated == ()
    with pytest.raises(InputError, match=r"NAME=.*data.npy, where NAME is one of x, ids"):
        bind_inputs(TWO, [path])


@pytest.mark.parametrize(
    ("declared", "proto", "expected"),
    [
        ("seq(float[2])", onnx.numpy_helper.from_list([X, X], "x"), [X, X]),
        ("seq(float[2])", onnx.numpy_helper.from_list([], "x"), []),
        ("optional(float[2])", onnx.numpy_helper.from_optional(X, "x"), X),
        ("optional(float[2])", onnx.numpy_helper.from_optional(None, "x"), None),
        ("optional(seq(float[2]))", onnx.numpy_helper.from_optional([X], "x"), [X]),
    ],
)
def test_sequences_and_optionals_come_from_pb_files(tmp_path, declared, proto, expected):
    (path := tmp_path / "value.pb").write_bytes(proto.SerializeToString())
    value = bind_inputs(taking(declared), [path]).values["x"]
    assert type(value) is type(expected)
    np.testing.assert_equal(value, expected)


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("float[3]", "[nan, -inf, Infinity]", floats(np.nan, -np.inf, np.inf)),
        ("float[2]", '["-inf", 1e-3]', floats(-np.inf, 1e-3)),
        ("bool[3]", " [true, False, 1] ", np.array([True, False, True])),
        ("int64", "-3", np.array(-3)),
        ("int64[1]", "[9223372036854775807]", np.array([2**63 - 1])),
        ("int64[0]", "[]", np.array([], np.int64)),
        ("string[2]", "['a=b', \"nan\"]", np.array(["a=b", "nan"], object)),
        ("int64[2]", np.array([1.0, -2.0]), np.array([1, -2])),
        ("int64[1]", np.array([255], np.uint8), np.array([255])),
        ("int64[2]", np.array([True, False]), np.array([1, 0])),
        ("float[2]", np.array([0.1, 1e-60]), floats(0.1, 0)),
        ("float[2]", np.array([1, 2], ">f4"), floats(1, 2)),
        ("float[1]", np.array([2 + 0j]), floats(2)),
        ("float16[2]", floats(65504, -np.inf), np.array([65504, -np.inf], np.float16)),
        ("int4[2]", np.array([-8, 7]), np.array([-8, 7], ml_dtypes.int4)),
        ("bfloat16[1]", np.ones(1, ml_dtypes.bfloat16).view("V2"), np.ones(1, ml_dtypes.bfloat16)),
        ("string[1]", np.array(["é".encode()]), np.array(["é"], object)),
    ],
)
def test_what_converts_safely_is_converted(declared, given, expected):
    np.testing.assert_array_equal(bound_value(declared, given), expected, strict=True)


@pytest.mark.parametrize(
    ("declared", "given", "cause"),
    [
        ("int64[2]", np.array([1, 0.5]), r"float64\[2\].*int64\[2\]: 0.5 at position \[1\]"),
        ("int64", "nan", "nan is not a whole number"),
        ("int64", np.array(2.0**63), "is outside"),
        ("int64", np.array(2**63, np.uint64), "9223372036854775808 is outside"),
        ("int64", "99999999999999999999999", "more than 64 bits"),
        ("uint8", "-1", "-1 is outside 0 to 255"),
        ("bool", "2", "2 is outside 0 to 1"),
        ("float16", "70000", "70000 is beyond float16, which ends at 65504"),
        ("float8e4m3fn", "inf", "inf is beyond"),
        ("float4e2m1", "100", "100 is beyond"),
        ("float", "1j", "not a real number"),
        ("float", "'1'", "strings and numbers"),
        ("float[1, 2]", "[1, 2]", "the rank is 1, not 2"),
        ("float[n, 2]", "[[1, 2, 3]]", "axis 1 is 3, not 2"),
        ("float[n, m]", "[[1, 2], [3]]", "rows differ in length"),
        ("float[n]", "[null]", "holds None"),
        ("float[n]", "{1: 2}", "not a tensor"),
        ("float[n]", "null", "is none"),
        ("seq(float[n])", X, "wants sequence of float32"),
        ("float", "__import__('os').getpid()", "neither a file nor a literal"),
        ("float", "[" * 5000, "neither a file nor a literal"),
        ("float", "", "neither a file nor a literal"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_anything_else_is_refused_with_the_cause(declared, given, cause):
    with pytest.raises(InputError, match=f"input x.*{cause}"):
        bound_value(declared, given)


def test_a_conversion_is_noted_and_the_value_is_our_own_frozen_copy():
    mine = np.asfortranarray(np.ones((2, 3), np.float32))
    bound = bind_inputs(taking("float[2, 3]"), [{"x": mine}])
    mine[0, 0] = 7
    assert (bound.values["x"][0, 0], bound.notes) == (1, ())
    assert bound.values["x"].flags.c_contiguous
    assert not bound.values["x"].flags.writeable
    notes = bind_inputs(taking("float[2, 3]"), [{"x": np.ones((2, 3))}]).notes
    assert notes == ("input x is converted from float64 to float32",)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.json", b'{"idz": [0]}', "no input idz.*did you mean ids"),
        ("in.json", b'{"x": [1,', "not valid JSON.*line 1"),
        ("in.json", b"[" * 100_000, "not valid JSON"),
        ("in.json", b"{}", "holds no tensors"),
        ("in.npz", b"", "empty"),
        ("in.h5", b"PK", "must end in .npz"),
        ("in.npz", None, "no such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        bind_inputs(TWO, [tmp_path / name])


def test_names_may_hold_any_character():
    names = ["a", "a=b", "/in:0"]
    infos = [onnx.helper.make_tensor_value_info(name, 7, []) for name in names]
    model = model_from_proto(onnx.helper.make_model(onnx.helper.make_graph([], "g", infos, infos)))
    assert bind_inputs(model, ["a=1", "a=b=2", "/in:0 = 3"]).values == dict(zip(names, [1, 2, 3]))
    assert str(parse_input(model, "a=b=data/x.npy")) == "a=b=data/x.npy"
    assert parse_input(model, "a=b=data/x.npy").name == "a=b"


def test_a_later_value_replaces_an_earlier_one():
    bound = bind_inputs(TWO, [{"x": X, "ids": IDS}, "ids=[0, 0]"])
    assert bound.values["ids"].tolist() == [0, 0]
    assert "given twice" in bound.notes[0]


def test_a_symbol_with_two_sizes_is_a_warning_in_onnx_and_an_error_in_a_native_graph(tmp_path):
    given, conflict = ["x=[1, 2]", "ids=[0]"], "n is 2 in input x but 1 in input ids"
    assert conflict in bind_inputs(TWO, given).notes[0]
    inputs = [{"name": name, "dtype": "int64", "shape": ["n"]} for name in ("x", "ids")]
    graph = {"version": 1, "inputs": inputs, "nodes": [], "outputs": ["x"]}
    (path := tmp_path / "g.json").write_text(json.dumps(graph))
    with pytest.raises(InputError, match=conflict):
        bind_inputs(load_model(path), given)


def test_an_initializer_listed_as_an_input_is_optional():
    model = model_of("g (float x, float w) => (float y) <float w = {2}> { y = Mul(x, w) }")
    assert list(bind_inputs(model).values) == ["x"]
    assert bind_inputs(model, ["w=5"]).values["w"] == 5
