import numpy as np
import pytest

from support.command_line import batch, graphdbg
from support.conversions import X, error, halved, normal, rms_norm, run_rounded, saved


@pytest.fixture
def files(tmp_path):
    np.savez(tmp_path / "x.npz", **X)
    original = saved(rms_norm(), tmp_path / "the original.onnx")
    return saved(halved(rms_norm()), tmp_path / "half.onnx"), original, tmp_path / "x.npz"


def test_the_subcommand_prints_one_object_and_writes_a_model_that_works(files, tmp_path):
    half, original, inputs = files
    out = tmp_path / "out.onnx"
    done = graphdbg("fix", half, original, "-o", out, "-i", inputs, "--json")
    [reply] = done.replies
    assert (done.code, reply["reached"]) == (0, True)
    assert reply["error_before"] > 0.9 and reply["error_after"] < 0.01
    assert reply["restored"][0]["node"] == "SQUARE"
    assert reply["restored"][0]["reason"].startswith("overflows: ")
    assert error(out, original, X, run_rounded) < 0.01
    assert graphdbg("validate", out).code == 0


def test_it_converts_first_and_takes_a_folder_of_samples(files, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for seed in range(3):
        np.savez(folder / f"{seed}.npz", x=normal(2 + seed, 32, seed=seed))
    out = tmp_path / "out.onnx"
    command = "fix", files[1], "--to", "float16", "-o", out, "-i", folder
    done = graphdbg(*command)
    assert done.code == 0
    assert "3 samples, 1 held back" in done.out and "time" not in done.out
    [reply] = graphdbg(*command, "--json").replies
    assert {"SQUARE", "MEAN"} <= set(reply["node_block_list"]) and reply["time"] is None
    assert error(out, files[1], X, run_rounded) < 0.01


def test_a_loader_gives_the_samples(files, tmp_path):
    (loader := tmp_path / "data.py").write_text(
        "import numpy as np\n"
        "def load_data():\n"
        "    for seed in range(5):\n"
        "        yield {'x': np.random.default_rng(seed).normal(size=(2, 32))}\n"
    )
    out = tmp_path / "out.onnx"
    [reply] = graphdbg("fix", *files[:2], "-o", out, "--loader", loader, "--json").replies
    assert (reply["reached"], reply["searched"], reply["held_back"]) == (True, 4, 1)
    assert error(out, files[1], X, run_rounded) < 0.01


def test_an_error_out_of_reach_exits_1_and_shows_error_against_size(files, tmp_path):
    half = saved(halved(rms_norm(), keep_io_types=False), tmp_path / "half.onnx")
    out = tmp_path / "out.onnx"
    done = graphdbg("fix", half, files[1], "-o", out, "-i", files[2], "--error", "1e-6")
    assert done.code == 1
    assert "not reached" in done.out and "also tried" in done.out
    assert error(out, files[1], X, run_rounded) < 0.001


def test_the_prompt_takes_samples_of_its_own(files, tmp_path):
    half, original, inputs = files
    command = f'fix "{original}" -o {tmp_path}/out.onnx -i {inputs} -i {inputs} --metric cosine'
    [reply] = batch(half, command).replies
    assert (reply["reached"], reply["searched"], reply["held_back"]) == (True, 1, 1)


def test_bad_usage_exits_2_and_writes_nothing(files, tmp_path):
    half, original, _ = files
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in ([original], ["-o", tmp_path / "out.onnx"], [original, "-o", original]):
        assert graphdbg("fix", half, *arguments).code == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
