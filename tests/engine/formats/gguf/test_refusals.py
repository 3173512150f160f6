"""Files and builds that cannot be used are refused with the reason."""

import re
from pathlib import Path

import gguf
import pytest

from graphdbg.engine.formats import gguf as gguf_format
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.gguf import abi
from support.command_line import batch
from support.gguf_files import needs_llama, write_gguf


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "m.gguf")


def refusal(path, content=None):
    if content is not None:
        path.write_bytes(content)
    done = batch(path, as_json=False)
    assert done.code == 2
    return done.err


@needs_llama
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[:-100], "the file is cut short"),
        (lambda data: data[:900], "header of bad.gguf is cut short or damaged"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "is big-endian"),
        (lambda data: b"GGUF\1\0\0\0" + data[8:], "version 1"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
        (lambda data: data.replace(b"llama", b"llamb"), "not know the model architecture llamb"),
        (lambda data: data.replace(b"1.ffn_up", b"1.ffn_no"), "'blk.1.ffn_up.weight' not found"),
    ],
)
def test_a_bad_file(sound, tmp_path, damage, reason):
    assert reason in refusal(tmp_path / "bad.gguf", damage(sound.read_bytes()))


@needs_llama
@pytest.mark.parametrize(
    ("options", "code", "reason"),
    [
        (["-i", "input_ids=[[1,-1]]"], 1, "index -1 at position [1] is out of range"),
        (["-i", "input_ids=[[1],[2]]"], 2, "give one row at a time"),
        (["-i", f"input_ids=[{[5] * 255}]", "--generate", 3], 0, "past the context length of 256"),
    ],
)
def test_tokens_that_it_cannot_take(sound, options, code, reason):
    done = batch(sound, "continue", options=options, as_json=False)
    assert done.code == code and reason in done.out + done.err


def test_a_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(gguf_format, "find_spec", lambda name: None)
    assert "pip install 'graphdbg[llama]'" in refusal(tmp_path / "m.gguf", b"GGUF" + bytes(20))


@needs_llama
def test_a_model_in_parts(sound, tmp_path, monkeypatch):
    writer = gguf.GGUFWriter
    monkeypatch.setattr(gguf, "GGUFWriter", lambda *given: writer(*given, split_max_tensors=12))
    write_gguf(tmp_path / "m.gguf")
    first, second = sorted(tmp_path.iterdir())
    whole, parted = (load_model(path).graph.constants for path in (sound, first))
    assert all((parted[name] == whole[name]).all() for name in whole)
    assert f"open {first.name}" in refusal(second)
    second.unlink()
    assert f"{second.name} is not beside it" in refusal(first)


@needs_llama
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"struct ggml_backend_buffer \* buffer;", ""),
        (r"int32_t flags;", "int32_t flags; int32_t more;\nint64_t grad;"),
        (r"GGML_MAX_SRC +10", "GGML_MAX_SRC 6"),
        (r"int32_t flags;", "uint8_t flags : 3;"),
    ],
)
def test_a_header_that_is_not_the_librarys(monkeypatch, old, new):
    read = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda *given: re.sub(old, new, read(*given)))
    with pytest.raises(abi.LoadError, match="cannot read the graphs of this llama-cpp-python"):
        abi.installed_build.__wrapped__()
