"""A sweep never says "passed" of a model, or of data, other than what it was asked about."""

import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError
from graphdbg.debugger.sweep import cluster, command, examining
from graphdbg.debugger.sweep.fingerprints import of_data
from graphdbg.debugger.sweep.work import Case, Job
from graphdbg.debugger.target import Options
from graphdbg.engine.inputs.pieces import Piece
from support.command_line import graphdbg
from support.data_sets import GIVES_NAN, GOOD, embedder, write_inputs
from support.models import parse, save


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    embedder(tmp_path)


def sweep(*arguments):
    return graphdbg("sweep", *arguments, "--json", "--jobs", 1).replies[0]


def test_a_resume_notices_imported_code_and_the_weights_that_it_loads():
    Path("rooted.py").write_text(
        "import numpy as np, torch\n"
        "class Root(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.register_buffer('w', torch.from_numpy(np.load('w.npy')))\n"
        "    def forward(self, x): return (x.abs() * self.w).sqrt()\n"
    )
    Path("net.py").write_text(
        "import torch\nfrom rooted import Root\ndef build(): return Root(), (torch.ones(30),)"
    )
    np.save("w.npy", np.float32([1]))

    def fingerprint():
        return examining.Examiner(Job("net.py:build", Options())).fingerprints()["the model"]

    first = fingerprint()
    assert fingerprint() == first
    np.save("w.npy", np.float32([-1]))
    assert (second := fingerprint()) != first
    Path("rooted.py").write_text(Path("rooted.py").read_text().replace(".abs()", ""))
    assert fingerprint() != second


def test_inputs_that_had_no_time_are_run_again_and_the_others_are_not():
    save(parse("g (int64[n] ids) => (int64[n] y) { y = mine.Op(ids) }", mine=1), ".")
    Path("ops.py").write_text(
        "import os, time\nfrom graphdbg.engine import custom_op\n"
        "@custom_op('Op', domain='mine')\ndef op(ids):\n"
        "    time.sleep(60 * (ids[0] == 2 and os.path.exists('slow')))\n    return ids\n"
    )
    arguments = "model.onnx", write_inputs(Path("data"), [[1], [2], [3]]), "--ops", "ops.py"
    Path("slow").touch()
    assert sweep(*arguments, "--out", "out", "--timeout", 2)["failed"] == 1
    Path("slow").unlink()
    for resumed in (2, 3):
        reply = sweep(*arguments, "--out", "out")
        assert (reply["inputs"], reply["failed"], reply["resumed"]) == (3, 0, resumed)
        assert (reply["ranges"][0]["min"], reply["ranges"][0]["max"]) == (1, 3)


def test_files_that_were_left_out_are_named():
    data = write_inputs(Path("data"), [GOOD])
    (data / "bad.json").write_text(f'{{"ids": {GIVES_NAN}}}')
    reply = sweep("model.onnx", data)
    assert reply["inputs"] == 1
    assert "data/bad.json" in reply["not_checked"][0]
    assert sweep("model.onnx", data / "bad.json")["failed"] == 1


def test_someones_file_is_not_taken_for_the_results():
    Path("sweep.jsonl").write_text('{"mine": 1}\n')
    assert "not part of a sweep's" in sweep("model.onnx", "--random", 1, "--out", ".")["error"]
    assert Path("sweep.jsonl").read_text() == '{"mine": 1}\n'


def test_a_worker_refuses_another_copy_of_the_model_or_the_data(monkeypatch):
    monkeypatch.setattr(examining, "_examiner", None)
    shutil.copy("model.onnx", "other.onnx")
    job = Job("model.onnx", Options(), against="other.onnx")
    job = replace(job, fingerprints=examining.Examiner(job).fingerprints())
    examining.open_job(job)
    np.savez(file := Path("x.npz"), ids=GIVES_NAN)
    case = Case("x", piece=Piece(file), path=file, hashes=of_data(file))
    np.savez(file, ids=GOOD)
    with pytest.raises(GraphdbgError, match=r"x\.npz there is not the same"):
        examining.examine(case, True)
    for name, what in [("other.onnx", "--against"), ("model.onnx", "the model")]:
        save(parse("g (int64[n] ids) => (int64[n] y) { y = Neg(ids) }"), ".", name)
        with pytest.raises(GraphdbgError, match=f"{what} .*there is not the same"):
            examining.open_job(job)


def test_a_worker_refuses_another_version():
    with pytest.raises(GraphdbgError, match=r"there, and 0\.0\.1 here"):
        cluster._examine("a sweep", "0.0.1", pickle.dumps(None))


def test_pictures_are_prepared_by_the_workers_and_a_change_of_the_processor_is_noticed():
    from PIL import Image

    save(parse("g (float[1, 3, 4, 4] pixel_values) => (y) { y = Sqrt(pixel_values) }"), ".")
    Path("photos").mkdir()
    for name, grey in [("bright", 200), ("dark", 20)]:
        Image.new("RGB", (4, 4), (grey,) * 3).save(f"photos/{name}.png")
    config = {"image_processor_type": "ViTImageProcessor", "do_resize": False}
    for mean, failed in [(0, []), (0.5, ["photos/dark.png"])]:
        Path("preprocessor_config.json").write_text(json.dumps(config | {"image_mean": [mean] * 3}))
        reply = sweep("model.onnx", "photos", "--out", "out")
        assert [failure["input"] for failure in reply["failures"]] == failed
    assert "ViTImageProcessor" in reply["notes"][0]
    assert "-i photos/dark.png" in reply["groups"][0]["command"]


def test_the_workers_fit_in_the_memory_that_may_be_used(monkeypatch):
    monkeypatch.setattr(command, "usable_cores", lambda: 64)
    monkeypatch.setattr(command, "usable_memory", lambda: 2100 << 20)
    swept = command.Sweep(Job("model.onnx", Options()), command.Source(random=1), None, print)
    assert swept._workers(None, None).count() == 4


def test_the_results_of_another_model_are_kept():
    assert sweep("mlp", "--random", 1, "--out", "out")["inputs"] == 1
    assert "the model changed" in sweep("model.onnx", "--random", 1, "--out", "out")["error"]
    assert sweep("mlp", "--random", 1, "--out", "out")["resumed"] == 1
