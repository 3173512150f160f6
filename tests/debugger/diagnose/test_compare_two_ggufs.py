"""`compare` of two GGUF files names their settings, and says which weights to keep precise."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from graphdbg.cli.render.comparison import show_comparison
from graphdbg.cli.render.lines import View, plain
from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.gguf_files import (
    PROMPT,
    each,
    llama_logits,
    needs_llama,
    quantize,
    unpermuted,
    write_gguf,
)

pytestmark = needs_llama

WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 7, "dtype": "F16"}
SENSITIVE = "blk.1.ffn_up.weight"


def with_outliers(weights):
    """Huge weights on an input that is always zero change nothing, but coarsen their blocks."""
    weights["blk.1.ffn_norm.weight"][::32] = 0
    weights[SENSITIVE][:, ::32] = 2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    original = write_gguf(folder / "f16.gguf", edit=with_outliers, **WIDE)
    return quantize(original, folder / "q4.gguf"), original


def error(file, original):
    right = llama_logits(original)
    return np.linalg.norm(llama_logits(file) - right) / np.linalg.norm(right)


@pytest.mark.parametrize("turn", [1, -1])
def test_the_printed_options_keep_the_worst_weights_and_lower_the_error(files, turn):
    first, second = files[::turn]
    result = Session(first, prompt=PROMPT).compare(second, sort="impact", top=4)
    found = result.conversion
    assert found.is_sound and [fault.is_rounding for fault in result.faults] == [True]
    assert (found.ranked_weights[0].name, found.ranked_weights[0].type) == (SENSITIVE, "Q4_K")
    assert len(found.ranked_weights) == 7 * 7 + 2
    assert any(weight.estimated for weight in found.ranked_weights)

    program, *options, original, better, kind = shlex.split(found.quantize_command)
    assert (program, original, kind) == ("llama-quantize", str(files[1]), "Q4_K_M")
    shown = "\n".join(map(plain, show_comparison(result, View(width=40))))
    pasted = shown[shown.index("llama-quantize") :].replace("\\\n", "").splitlines()[0]
    assert shlex.split(pasted) == shlex.split(found.quantize_command)
    better = quantize(files[1], Path(better), kind, options)
    assert error(better, files[1]) < 0.8 * error(*files)
    assert better.stat().st_size - files[0].stat().st_size == pytest.approx(found.added_bytes, 0.01)


def test_a_file_agrees_with_its_copy(files, tmp_path):
    (copy := tmp_path / "copy.gguf").write_bytes(files[0].read_bytes())
    result = Session(files[0], prompt=PROMPT).compare(copy)
    assert not (result.has_finding or result.faults or result.not_checked)


@pytest.mark.parametrize("options", [(), ("--generate", 3)])
def test_differing_settings_and_weights_are_named(tmp_path, options):
    settings = {"llama.rope.freq_base": 500.0, "tokenizer.chat_template": "{{ messages }}"}
    edit = each(lambda w: unpermuted(w, 4), "attn_q")
    pair = write_gguf(tmp_path / "a.gguf", settings=settings, edit=edit), tmp_path / "b.gguf"
    write_gguf(pair[1], dtype="F16")
    done = graphdbg("compare", *pair, "--prompt", PROMPT, *options)
    assert done.code == 1
    assert "llama.rope.freq_base is 500 in a.gguf, and 10000 in b.gguf" in done.out
    assert "tokenizer.chat_template is {{ messages }} in a.gguf, and not set in b.gguf" in done.out
    assert "attn_q.weight and 1 more: not permuted in a.gguf, and permuted in b.gguf" in done.out
