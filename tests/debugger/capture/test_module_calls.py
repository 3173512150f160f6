"""With `--all`, a PyTorch program's own calls are kept, to be set beside the deployed program's."""

from pathlib import Path

import numpy as np
import pytest

from graphdbg.debugger.capture.files import side_in
from support.command_line import graphdbg
from support.training import watch_training
from support.watching import watch

SOURCE = """
import numpy as np
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.calls = nn.Conv2d(3, 2, 1), 0
    def forward(self, picture, mask=None):
        self.calls += {counts}
        return dict(score=self.mix(picture).relu() + self.calls)
model, picture = Net().eval(), np.random.default_rng(0).random((1, 3, 4, 4), np.float32)
with torch.no_grad():
    results = [model(torch.from_numpy(picture) * k, mask=None)["score"] for k in (1, 2)]
np.save("results.npy", torch.stack(results))
example = (torch.from_numpy(picture),)
torch.onnx.export(model, example, "model.onnx", input_names=["x"], dynamo=False)
"""
DEPLOYED = """
picture = np.random.default_rng(0).random((1, 3, 4, 4), np.float32)
ort.InferenceSession("model.onnx").run(None, {"x": picture[:, ::-1].copy()})
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_two_programs_are_compared_as_they_are():
    [capture] = watch_training(SOURCE.format(counts=0), keeps_all=True).captures
    kept = [np.load(file)["score"] for file in sorted(capture.folder.glob("outputs-*"))]
    np.testing.assert_array_equal(kept, np.load("results.npy"))
    assert watch(DEPLOYED, options=["--all", "--out", "deployed"]).code == 0
    for sides in (("deployed", capture.folder), (capture.folder, "deployed")):
        reply = graphdbg("compare", *sides, "--json").replies[0]
        assert ([x["patterns"] for x in reply["inputs"]], reply["faults"]) == ([["channels"]], [])
    nodes = graphdbg(capture.folder, "--batch", "--json", "-ex", "info node conv2d").out
    assert ("train.py" in nodes, "capture/watch" in nodes) == (True, False)


def test_a_module_that_does_not_repeat_itself_is_kept_by_its_outputs():
    [capture] = watch_training(SOURCE.format(counts=1), keeps_all=True).captures
    assert (capture.model, "a second time" in capture.notes[0]) == (None, True)
    assert side_in(capture.folder) == (Path("capture/outputs-000001.npz"), capture.calls[0])
    assert "name it second in compare" in graphdbg("scan", capture.folder).err
