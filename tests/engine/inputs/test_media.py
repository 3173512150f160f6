"""Pictures, sounds, sentences and files from torch.save, as inputs."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from graphdbg.debugger import GraphdbgError, Session
from support.command_line import batch, graphdbg
from support.models import parse, save

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
WORDS = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "the", "cat", "sat", "café"]


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("cat.png")


def taking(inputs, folder="."):
    """A model with these inputs."""
    first = inputs.split("] ")[1].split(",")[0]
    Path(folder).mkdir(parents=True, exist_ok=True)
    return save(parse(f"g ({inputs}) => (out) {{ out = Identity({first}) }}"), folder)


def bound(model, given, **options):
    inputs = Session(model, given, **options)._run.inputs
    return inputs.values, " ".join(inputs.notes)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[N, 3, H, W]", PIXELS.transpose(2, 0, 1)[None] / 255),
        ("float[1, 20, 30, 3]", PIXELS[None] / 255),
        ("float[3, 20, 30]", PIXELS.transpose(2, 0, 1) / 255),
        ("uint8[N, H, W, 3]", PIXELS[None]),
    ],
)
def test_a_plain_picture_takes_the_models_layout(declared, expected):
    values, notes = bound(taking(f"{declared} x"), "cat.png")
    assert values["x"].shape == expected.shape
    np.testing.assert_allclose(values["x"], expected, rtol=1e-6)
    assert "as RGB, kept at 30×20" in notes
    assert "not normalised; --processor" in notes


def test_a_plain_picture_is_resized_and_made_grey():
    values, notes = bound(taking("float[N, 1, 8, 12] x"), "cat.png")
    expected = Image.fromarray(PIXELS).convert("L").resize((12, 8), Image.BILINEAR)
    np.testing.assert_allclose(values["x"][0, 0] * 255, expected, atol=1e-3)
    assert "as grey, resized to 12×8" in notes


def test_a_photo_is_turned_upright_and_sixteen_bits_are_scaled():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(PIXELS).save("turned.PNG", exif=exif)
    model = taking("uint8[N, H, W, 3] x")
    np.testing.assert_array_equal(bound(model, "turned.PNG")[0]["x"][0], np.rot90(PIXELS, -1))
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(bound(model, "deep.png")[0]["x"][0, ..., 1], PIXELS[..., 0])


def picture_processor(folder, mean=0.4):
    config = {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}
    config |= {"crop_pct": 0.875, "image_mean": [mean, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "preprocessor_config.json").write_text(json.dumps(config))
    return transformers.AutoImageProcessor.from_pretrained(folder)


def test_a_jpeg_equals_its_processors_tensor():
    Image.fromarray(PIXELS).save("cat.jpg")
    expected = picture_processor("hub")(Image.open("cat.jpg"), return_tensors="np")["pixel_values"]
    beside, notes = bound(taking("float[N, 3, 16, 16] image", "hub/onnx"), "cat.jpg")
    np.testing.assert_array_equal(beside["image"], expected)
    assert "prepared by ConvNextImageProcessor" in notes
    named, _ = bound(taking("float[N, 16, 16, 3] x"), "cat.jpg", processor="hub")
    np.testing.assert_array_equal(named["x"], expected.transpose(0, 2, 3, 1))


def test_a_recording_keeps_the_processor_and_notices_its_change(tmp_path, monkeypatch):
    picture_processor("first/hub")
    Path("cat.png").rename("first/cat.png")
    options = ["-i", "first/cat.png", "--processor", "first/hub", "--record", "first/run.jsonl"]
    assert batch(taking("float[N, 3, 16, 16] x", "first"), "p x", options=options).code == 0
    Path("first").rename("second")
    assert graphdbg("replay", "second/run.jsonl").code == 0
    picture_processor("second/hub", mean=0.1)
    done = graphdbg("replay", "second/run.jsonl")
    assert done.code == 1
    assert "hub/preprocessor_config.json has changed" in done.out


def test_a_processors_own_code_is_never_run():
    Path("own.py").write_text("open('ran', 'w').close()\nclass Own: ...\n")
    config = {"auto_map": {"AutoImageProcessor": "own.Own"}, "image_processor_type": "Own"}
    Path("preprocessor_config.json").write_text(json.dumps(config))
    with pytest.raises(GraphdbgError, match="code of its own"):
        Session(taking("float[N, 3, H, W] x"), "cat.png")
    assert not Path("ran").exists()


def tone(rate, seconds=0.25):
    return np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate).astype(np.float32) / 2


def test_a_plain_sound_is_mono_and_tells_its_rate():
    soundfile.write("a.wav", np.stack([tone(8000), 0 * tone(8000)], 1), 8000, "FLOAT")
    values, notes = bound(taking("float[B, T] x, int64[1] sr"), "a.wav")
    np.testing.assert_array_equal(values["x"], [tone(8000) / 2])
    assert values["sr"].tolist() == [8000]
    assert "mixed to mono, at its own 8000 Hz" in notes
    values, notes = bound(taking("float[1, 1, 2500] x"), "a.wav")
    np.testing.assert_array_equal(values["x"][0, 0], np.pad(tone(8000) / 2, (0, 500)))
    assert "padded to 2500 samples" in notes
    with pytest.raises(GraphdbgError, match=r"no waveform.*--processor"):
        Session(taking("float[B, 80, 3000] input_features"), "a.wav")


def test_a_sound_is_resampled_for_its_processor():
    extractor = transformers.Wav2Vec2FeatureExtractor()
    extractor.save_pretrained(".")
    soundfile.write("a.flac", tone(44100), 44100)
    values, notes = bound(taking("float[B, T] input_values"), "a.flac")
    expected = extractor(tone(16000), sampling_rate=16000, return_tensors="np")["input_values"]
    np.testing.assert_allclose(values["input_values"][:, 99:-99], expected[:, 99:-99], atol=0.01)
    assert "resampled from 44100 to 16000 Hz" in notes


@pytest.fixture(params=["tokenizers", "transformers"])
def _tokenizer(request):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save("tokenizer.json")
    if request.param == "transformers":
        fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
        fast.save_pretrained(".")


@pytest.mark.usefixtures("_tokenizer")
def test_each_line_is_a_sentence_however_the_file_was_saved():
    Path("lines.txt").write_bytes("\ufeffthe cat\r\n\r\nthe café sat \r\n".encode())
    model = taking("int64[B, T] x, int64[B, T] mask")
    values, notes = bound(model, "lines.txt")
    assert (values["x"].tolist(), values["mask"].tolist()) == ([[1, 4, 5, 2]], [[1] * 4])
    assert "of the 2 samples in lines.txt, this run uses lines.txt:1" in notes
    assert bound(model, "lines.txt:3")[0]["x"].tolist() == [[1, 4, 7, 6, 2]]


@pytest.mark.usefixtures("_tokenizer")
def test_a_sentence_is_padded_or_cut_to_a_fixed_length():
    Path("lines.txt").write_text("cat\nthe cat sat the cat\n")
    model = taking("int32[1, 5] input_ids, int32[1, 5] attention_mask")
    values, notes = bound(model, "lines.txt:1")
    assert [value.tolist() for value in values.values()] == [[[1, 5, 2, 0, 0]], [[1, 1, 1, 0, 0]]]
    assert "padded from 3 to 5" in notes
    values, notes = bound(model, "lines.txt:2")
    assert values["input_ids"].tolist() == [[1, 4, 5, 6, 2]]
    assert "cut from 7 to 5" in notes


def test_a_line_may_be_a_string_or_a_row_of_numbers():
    Path("lines.txt").write_text("the cat\n")
    assert bound(taking("string[N] x"), "lines.txt")[0]["x"].tolist() == ["the cat"]
    with pytest.raises(GraphdbgError, match="text needs a tokenizer"):
        Session(taking("int64[B, T] input_ids"), "lines.txt")
    np.savetxt("rows.txt", [[1, 2.5, -3], [4, 5, 6]], header="a b c")
    assert bound(taking("float[N, 3] x"), "rows.txt")[0]["x"].tolist() == [[1, 2.5, -3]]
    with pytest.raises(GraphdbgError, match=r"rows.txt:2 has 3 numbers"):
        Session(taking("float[N, 4] x"), "rows.txt")


X, Y = torch.arange(6.0).reshape(2, 3).T, torch.ones(2, dtype=torch.bfloat16, requires_grad=True)


@pytest.mark.parametrize(
    "content", [{"y": Y, "x": X}, (X, Y), transformers.BatchEncoding({"x": X, "y": Y})]
)
def test_files_from_torch_save(content):
    torch.save(content, "in.pt")
    values, _ = bound(taking("float[3, 2] x, bfloat16[2] y"), "in.pt")
    assert (values["x"].tolist(), values["y"].tolist()) == (X.tolist(), [1, 1])
    torch.save(X, "lone.pth")
    assert bound(taking("float[3, 2] x"), "lone.pth")[0]["x"].tolist() == X.tolist()


def test_no_code_is_run_from_a_torch_file():
    class Opener:
        def __reduce__(self):
            return open, ("ran", "w")

    torch.save({"x": Opener()}, "in.pt")
    with pytest.raises(GraphdbgError, match=r"would run .*open"):
        Session(taking("float[N] x"), "in.pt")
    assert not Path("ran").exists()


def test_a_module_is_recorded_on_the_same_random_item_that_it_then_runs_on():
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x): return x - float(x[0])\n"
        "def build(): return Net(), (torch.ones(1),)\n"
    )
    Path("data.py").write_text(
        "import numpy as np\n"
        "def load_data(): yield {'x': np.random.default_rng().random(1, np.float32)}\n"
    )
    session = Session("net.py:build", "data.py")
    session.continue_()
    assert [value.tolist() for value in session.outputs().values()] == [[0]]


@pytest.mark.parametrize("name", ["bad.jpg", "bad.wav", "bad.pt"])
def test_a_damaged_file_is_named(name):
    Path(name).write_bytes(b"nonsense")
    with pytest.raises(GraphdbgError, match=name):
        Session(taking("float[N, 3, H, W] x"), name)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(GraphdbgError, match=r"graphdbg\[media\]"):
        Session(taking("float[N, 3, H, W] x"), "cat.png")


def test_a_tokenizer_without_its_vocabulary_is_refused():
    Path("tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    Path("lines.txt").write_text("the cat")
    with pytest.raises(GraphdbgError, match="has no vocabulary"):
        Session(taking("int64[B, T] input_ids"), "lines.txt")
