import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

from graphdbg.engine import GraphdbgError, dtypes
from graphdbg.engine.storage.outputs import Output
from graphdbg.engine.storage.tensor_files import (
    SAVED_TENSORS,
    read_tensors,
    save_tensors,
    write_tensors,
)

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


def save(path, tensors):
    save_tensors(Output(path, SAVED_TENSORS), tensors)


def test_plain_numpy_sees_exactly_the_names_and_the_values(tmp_path):
    names = ["file", "allow_pickle", "/encoder/Add_output_0", "a:0", "../é"]
    tensors = dict.fromkeys(names, GRID.T) | {"narrow": GRID.astype(ml_dtypes.bfloat16)}
    save(path := tmp_path / "out.npz", tensors)
    with np.load(path) as loaded:
        assert loaded.files == list(tensors)
        for name, value in tensors.items():
            np.testing.assert_array_equal(loaded[name], value.astype(np.float32), strict=True)


@pytest.mark.parametrize("suffix", [".npz", ".NPY"])
@pytest.mark.parametrize("dtype", sorted(set(dtypes.BY_NAME) - {"string"}))
def test_every_dtype_comes_back(tmp_path, dtype, suffix):
    value = np.ones((2, 1)).astype(dtypes.BY_NAME[dtype])
    save(path := tmp_path / f"t{suffix}", {"t": value})
    np.testing.assert_array_equal(read_tensors(path)["t"], value, strict=True)


@pytest.mark.parametrize(
    "value",
    [
        np.array(["é", "", "nul\0"], object),
        np.array("one", object),
        np.empty((0, 2), object),
        np.array(np.nan, ml_dtypes.float8_e4m3fn),
        [GRID, GRID[:1], GRID[0, 0, ...]],
        [GRID.astype(ml_dtypes.int4)] * 2,
        [],
        None,
        [{"cat": 0.25, "dog": 0.75}, {"cat": 1.0, "dog": 0.0}],
        {3: "three"},
    ],
    ids=range(10),
)
def test_strings_sequences_and_maps_come_back(tmp_path, value):
    save(path := tmp_path / "t.npz", {"t": value})
    assert repr(read_tensors(path)) == repr({"t": value})
    with np.load(path) as loaded:
        assert loaded.files == ["t"]
        assert not loaded["t"].dtype.hasobject


def test_safetensors_holds_views_scalars_and_narrow_floats(tmp_path):
    tensors = {"a": GRID.T, "b": np.array(3), "c": GRID.astype(ml_dtypes.bfloat16)}
    save(path := tmp_path / "t.safetensors", tensors)
    assert repr(read_tensors(path)) == repr(tensors)
    write_tensors(path, {"a": GRID.T})
    np.testing.assert_array_equal(load_file(path)["a"], GRID.T)


@pytest.mark.parametrize(
    ("name", "tensors", "cause"),
    [
        ("t.npy", {"a": GRID, "b": GRID}, "one tensor, not 2"),
        ("t.safetensors", {"a": [GRID]}, "cannot hold a, a sequence of 1"),
        ("t.npz", {"a": GRID, "b": [GRID, GRID > 0]}, "mixes dtypes"),
        ("t.txt", {"a": GRID}, "must end in"),
    ],
)
def test_a_failed_write_leaves_the_old_file(tmp_path, name, tensors, cause):
    (path := tmp_path / name).write_text(old := "saved by graphdbg")
    with pytest.raises(GraphdbgError, match=cause):
        save(path, tensors)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], old)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(path := tmp_path / "t.npz", t=np.array([{}], object))
    with pytest.raises(GraphdbgError, match="cannot read t: it holds pickled"):
        read_tensors(path)


def test_a_newer_format_is_refused(tmp_path):
    save(path := tmp_path / "t.npy", {"t": [GRID]})
    path.write_bytes(path.read_bytes().replace(b'"graphdbg": 1', b'"graphdbg": 2'))
    with pytest.raises(GraphdbgError, match="version 2"):
        read_tensors(path)


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".safetensors", ".pb"])
def test_a_file_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"t{suffix}"
    if suffix == ".pb":
        onnx.save_tensor(onnx.numpy_helper.from_array(GRID, "t"), path)
    else:
        write_tensors(path, {"t": GRID})
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(GraphdbgError, match=f"t{suffix}: "):
            read_tensors(path)


@pytest.mark.parametrize(
    ("code", "byte", "number"),
    [
        ("F8_E4M3", 0x40, 2),  # An exponent of 8, with a bias of 7.
        ("F8_E4M3FNUZ", 0x40, 1),
        ("F8_E5M2", 0x44, 4),  # An exponent of 17, with a bias of 15.
        ("F8_E5M2FNUZ", 0x44, 2),
        ("F8_E8M0", 130, 8),
    ],
)
def test_every_float8_of_safetensors(tmp_path, code, byte, number):
    header = f'{{"t":{{"dtype":"{code}","shape":[1],"data_offsets":[0,1]}}}}'.encode()
    path = tmp_path / "t.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes([byte]))
    tensors = read_tensors(path)
    assert tensors["t"].astype(np.float32).tolist() == [number]
    write_tensors(path, tensors)
    assert header in path.read_bytes()


@pytest.mark.parametrize("name", ["n" * 70_000, "é" * 32_766], ids=["ascii", "accented"])
def test_a_name_too_long_for_npz_is_refused_with_a_cure(tmp_path, name):
    save(path := tmp_path / "out.npz", {"n" * 65_531: GRID})
    with pytest.raises(GraphdbgError, match=r"^.{,300}use \.safetensors$"):
        save(path, {name: GRID})
    assert list(read_tensors(path)) == ["n" * 65_531]
    save(path := tmp_path / "out.safetensors", {name: GRID})
    assert list(load_file(path)) == [name]


def test_a_file_name_may_be_as_long_as_the_system_allows(tmp_path):
    save(path := tmp_path / f"{'f' * 250}.npz", {"t": GRID})
    assert list(read_tensors(path)) == ["t"]
    with pytest.raises(GraphdbgError, match="too long"):
        save(tmp_path / f"{'f' * 300}.npz", {"t": GRID})
    assert list(tmp_path.iterdir()) == [path]
