"""`compare` of a GGUF file with its source names what the converter did wrong."""

import re

import numpy as np
import pytest
import torch

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError
from support import own_llama
from support.command_line import graphdbg
from support.gguf_files import (
    ARCHITECTURES,
    PROMPT,
    each,
    llama_logits,
    needs_llama,
    permuted,
    swapping,
    token_ids,
    tokenizer,
    twin,
    unpermuted,
    write_gguf,
    write_source,
)

pytestmark = needs_llama

UNPERMUTED = each(lambda w: unpermuted(w, len(w) // 16), "attn_q.", "attn_k.")
PERMUTED = each(lambda w: permuted(w, len(w) // 16), "attn_q.", "attn_k.")
TRANSPOSED = each(np.transpose, "attn_output.weight")
BASE, EPSILON = "llama.rope.freq_base", "llama.attention.layer_norm_rms_epsilon"


def rotary(kind, **more):
    return {"rope_parameters": {"rope_theta": 1e4, "rope_type": kind, **more}}


@pytest.fixture
def compared(tmp_path):
    def compare(architecture="llama", dtype="F32", edit=None, settings=None, **config):
        file = tmp_path / "model.gguf"
        write_gguf(file, architecture, dtype=dtype, edit=edit, settings=settings, **config)
        return Session(file).compare(write_source(tmp_path / "model.py", architecture, **config))

    return compare


def faults_of(result):
    return [fault for fault in result.faults if not fault.is_rounding]


def error_in_llama_cpp(file, source):
    right = source(torch.tensor(token_ids())).logits[0].detach().numpy()
    return np.linalg.norm(llama_logits(file) - right) / np.linalg.norm(right)


@pytest.mark.parametrize(
    ("architecture", "dtype"), [*zip(ARCHITECTURES, ["F16", "Q8_0", "Q4_0", "BF16", "Q5_1"])]
)
def test_a_sound_file_is_clean_however_it_is_rounded(compared, architecture, dtype):
    result = compared(architecture, dtype)
    assert not result.has_finding and not faults_of(result)
    assert result.matched >= 8  # The inputs of each layer's products.
    assert result.conversion.weights_found == result.conversion.weights
    if dtype.startswith("Q"):
        assert result.conversion.rounding == pytest.approx(result.error, rel=0.01)
        assert f"rounding to {dtype}" in result.faults[0].difference


def test_unpermuted_weights_are_one_fault_whose_cure_works(compared, tmp_path):
    result = compared(edit=UNPERMUTED, dtype="F16")
    (fault,) = result.faults
    assert fault.difference.startswith("blk.0.attn_q.weight, blk.0.attn_k.weight and 2 more: not")
    assert (fault.module, fault.other_module) == ("blk.0.attn_q", "model.layers.0.self_attn.q_proj")
    assert sorted(result.weights) == [f"blk.{n}.attn_{x}.weight" for n in (0, 1) for x in "kq"]
    assert (fault.share, result.unexplained) == (1, 0)
    assert error_in_llama_cpp(tmp_path / "model.gguf", twin()) > 0.1

    code = re.search(r"w\.reshape.*\(w\.shape\)", fault.cure)[0]
    cure = each(lambda w: eval(code, {"w": w, "heads": len(w) // 16}), *result.weights)
    cured = write_gguf(tmp_path / "cured.gguf", edit=lambda w: (UNPERMUTED(w), cure(w)))
    assert error_in_llama_cpp(cured, twin()) < 1e-3


def with_zero_rows(weight):
    return np.concatenate([weight[:5], 0 * weight[5:8], weight[8:]])


@pytest.mark.parametrize(
    ("architecture", "dtype", "edit", "words"),
    [
        ("llama", "Q4_0", each(lambda w: unpermuted(w, 2), "1.attn_k"), "1.attn_k.weight: not per"),
        ("llama", "F16", PERMUTED, "permuted twice"),
        ("qwen2", "Q8_0", PERMUTED, "attn_k.bias and 4 more: permuted, but"),
        (
            "llama",
            "Q8_0",
            each(lambda w: permuted(unpermuted(w, 2), 4), "attn_k"),
            "permuted as for 4 heads, but it has 2",
        ),
        ("gpt2", "Q4_0", TRANSPOSED, "attn_output.weight and 1 more: transposed"),
        ("llama", "F32", swapping("blk.0.", "blk.1."), "holds model.layers.1.input_layernorm"),
        ("qwen3moe", "Q8_0", swapping("ffn_gate_exps", "ffn_up_exps"), "swapped parts of"),
        ("qwen3moe", "F32", each(lambda w: w[[0, 2, 1, 3]], "_exps"), "experts of those in"),
        ("gemma2", "F32", each(lambda w: 8 * w, "token_embd"), "token_embd.weight is 8 times"),
        ("gemma2", "Q8_0", each(lambda w: w - 1, "norm"), "the +1 is missing"),
        ("qwen2", "F16", each(None, ".bias"), "blk.0.attn_k.bias and 3 more: missing"),
        ("llama", "F32", lambda w: w.pop("output.weight"), "output.weight: missing"),
        # No token of the prompt reads those rows.
        ("llama", "F16", each(with_zero_rows, "token_embd"), "in 3 of 276 rows from row 5 on"),
    ],
)
def test_a_fault_in_the_weights_is_named(compared, architecture, dtype, edit, words):
    result = compared(architecture, dtype, edit)
    (fault,) = faults_of(result)
    assert result.has_finding and words in fault.difference
    assert result.judgement.findings[0].kind == "weights" and result.unexplained == 0


@pytest.mark.parametrize(
    ("architecture", "settings", "config", "words"),
    [
        ("llama", {EPSILON: 1e-6}, {}, f"{EPSILON} is 1e-06 in model.gguf, and 1e-05 in model.py"),
        ("llama", {BASE: None}, rotary("default", rope_theta=1e6), "not set (so 10000) in model"),
        (
            "qwen2",
            {"qwen2.rope.scaling.type": None, "qwen2.rope.scaling.factor": None},
            rotary("yarn", factor=4.0, original_max_position_embeddings=64),
            "and yarn in",
        ),
        ("gemma2", {"gemma2.attention.sliding_window": 64}, {}, "is 64 in model.gguf, and 6 in"),
    ],
)
def test_a_setting_is_named_and_its_cure_works(
    compared, tmp_path, architecture, settings, config, words
):
    result = compared(architecture, settings=settings, **config)
    (fault,) = result.faults
    assert result.has_finding and words in fault.difference
    assert {setting.key for setting in result.conversion.settings} == settings.keys()

    kinds = {"type": str, "sliding_window": int}
    written = re.findall(r"write (\S+) = ([^;]+)", fault.cure)
    cures = {key: kinds.get(key.split(".")[-1], float)(value) for key, value in written}
    cured = write_gguf(tmp_path / "cured.gguf", architecture, settings=settings | cures, **config)
    assert error_in_llama_cpp(cured, twin(architecture, **config)) < 1e-3


def test_llama_3_needs_its_rotary_factors(compared):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = rotary("llama3", factor=8.0, original_max_position_embeddings=64, **bands)
    (fault,) = compared(**config).faults
    assert fault.op == "ROPE" and "rope_freqs.weight is not set" in fault.difference

    factors = 1e4 ** -np.arange(0, 1, 1 / 8) / twin(**config).model.rotary_emb.inv_freq.numpy()
    assert not compared(edit=lambda w: w.update({"rope_freqs.weight": factors}), **config).faults


def test_faults_in_one_place_hide_neither_each_other_nor_behind_rounding(compared):
    result = compared("llama", "Q4_0", lambda w: (UNPERMUTED(w), TRANSPOSED(w)), {BASE: 500.0})
    words = ["transposed", "not permuted", f"{BASE} is 500 in model.gguf, and 10000 in", "rounding"]
    for word, fault in zip(words, result.faults, strict=True):
        assert word in fault.difference
    assert len(result.judgement.findings) == 3
    assert sum(fault.share for fault in result.faults) == pytest.approx(1)


def test_what_no_converter_could_mend_blames_no_weight(compared):
    result = compared(hidden_act="mish")
    (fault,) = result.faults
    assert result.has_finding and (fault.node, result.unexplained, result.weights) == (None, 1, ())
    assert "SWIGLU" in fault.difference and "mish" in fault.difference


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_another_activation_is_named_with_both_values(compared, activation):
    result = compared(dtype="Q8_0", hidden_act=activation)
    (fault,) = faults_of(result)
    assert (fault.op, fault.count, result.unexplained) == ("SWIGLU", 2, 0)
    assert f"the activation is silu in model.gguf, and {activation} in" in fault.difference


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_dropped_layer_is_one_fault_that_names_it(compared, lost):
    def drop(weights):
        for name in [name for name in weights if name.startswith(f"blk.{lost}.")]:
            del weights[name]
        for layer in range(lost + 1, 3):
            for name in [name for name in weights if name.startswith(f"blk.{layer}.")]:
                weights[name.replace(f".{layer}.", f".{layer - 1}.")] = weights.pop(name)

    result = compared(edit=drop, settings={"llama.block_count": 2}, num_hidden_layers=3)
    (fault,) = faults_of(result)
    assert f"a layer is missing: it has nothing like model.layers.{lost}." in fault.difference
    assert result.has_finding and result.unexplained == 0 and "every layer" in fault.cure


@pytest.mark.parametrize(
    ("own", "right", "harm"),
    [(0, 1, None), (40, 1, "stops at the ordinary text 'G'"), (1, 0, "does not stop at '<s>'")],
)
def test_another_end_token_counts_if_it_changes_where_a_text_ends(compared, own, right, harm):
    """llama.cpp knows </s>, which is 1, by its text."""
    result = compared(settings={"tokenizer.ggml.eos_token_id": own}, eos_token_id=right)
    (said,) = (*result.judgement.findings, *result.judgement.notes)
    assert f"eos_token_id is {own} in model.gguf, and {right} in" in said.message
    assert result.has_finding == bool(harm) and (harm or "") in said.message


def test_a_source_with_other_names_fused_weights_and_no_config(tmp_path, monkeypatch):
    sizes = {"hidden_size": own_llama.WIDTH, "intermediate_size": 64}
    monkeypatch.setattr(own_llama, "reference", lambda: twin(**sizes))
    source = own_llama.OwnLlama(), (torch.tensor(token_ids()),)
    swapped, settings = swapping("ffn_gate.", "ffn_up."), {BASE: 5e4}
    file = write_gguf(tmp_path / "a.gguf", dtype="Q8_0", edit=swapped, settings=settings, **sizes)
    result = Session(file).compare(source)
    assert {(x.key, x.value, x.other_value) for x in result.conversion.settings} == {
        (BASE, "50000", "10000"),
        (EPSILON, "1e-05", "1e-06"),
    }
    assert "swapped parts of stack.0.up" in result.faults[0].difference
    assert (len(faults_of(result)), result.unexplained) == (3, 0)


def test_another_model_is_not_taken_for_the_source(tmp_path):
    source = write_source(tmp_path / "model.py", hidden_size=32)
    result = Session(write_gguf(tmp_path / "model.gguf")).compare(source)
    (finding,) = result.judgement.findings
    assert "model.py:build is not what model.gguf was made from" in finding.message


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """With a source whose examples are a padded batch, and a tokenizer beside it."""
    folder = tmp_path_factory.mktemp("faulty")
    ids = np.pad(np.repeat(token_ids(), 2, 0), [(0, 0), (2, 0)])
    source = write_source(
        folder / "model.py", examples={"input_ids": ids, "attention_mask": ids > 0}
    )
    tokenizer().save(str(folder / "tokenizer.json"))
    return write_gguf(folder / "model.gguf", edit=UNPERMUTED), source


@pytest.mark.parametrize(
    ("turn", "given"),
    [(1, ()), (-1, ()), (1, ("-i", "input_ids=[[5,6,7,8]]")), (-1, ("--prompt", "the cat sat"))],
)
def test_either_side_comes_first_on_any_inputs(faulty, turn, given):
    done = graphdbg("compare", *faulty[::turn], *given, "--json")
    (fault,) = done.replies[-1]["faults"]
    assert done.code == 1 and "not permuted" in fault["difference"]
    assert fault["op"] == ("MUL_MAT" if turn == 1 else "linear")
    assert done.replies[-1]["not_checked"] == []


def test_padding_and_a_generation_are_refused(faulty):
    file, source = faulty
    padded = {"input_ids": [[0, 5, 6]], "attention_mask": [[0, 1, 1]]}
    with pytest.raises(GraphdbgError, match="attention_mask marks padding"):
        Session(source, padded).compare(file)


def test_a_generation_is_held_against_the_source_over_its_whole_text(faulty, tmp_path):
    """The prompt is too short to show the rotary base."""
    options = ["-i", "input_ids=[[5]]", "--json"]
    file = write_gguf(tmp_path / "base.gguf", settings={BASE: 500.0})
    assert graphdbg("compare", file, faulty[1], *options).code == 0
    [found] = graphdbg("compare", file, faulty[1], *options, "--generate", 6).replies
    assert found["has_finding"] and BASE in found["faults"][0]["difference"]
    assert "the cache" in str(found["not_checked"])
    sound = write_gguf(tmp_path / "sound.gguf")
    assert graphdbg("compare", sound, faulty[1], "--prompt", PROMPT, "--generate", 3).code == 0


def test_diagnose_and_report_name_it_too(faulty, tmp_path):
    file, source = faulty
    (finding,) = graphdbg("diagnose", file, source, "--json").replies[-1]["findings"]
    assert (finding["kind"], finding["node"]) == ("weights", "Qcur-0")
    assert graphdbg("report", file, "--against", source, "-o", tmp_path / "page.html").code == 1


def test_diagnose_finds_nothing_in_a_sound_quantised_file(faulty, tmp_path):
    file = write_gguf(tmp_path / "sound.gguf", dtype="Q4_0")
    assert graphdbg("diagnose", file, faulty[1], "--prompt", PROMPT, "--causal").code == 0


def test_an_edit_counts_against_a_sound_file(faulty, tmp_path):
    session = Session(write_gguf(tmp_path / "sound.gguf"), prompt=PROMPT)
    session.step(2)
    session.set("embd = embd + 0.1")
    (finding,) = session.compare(faulty[1]).judgement.findings
    assert "edited" in finding.message


@pytest.mark.parametrize(
    ("settings", "position", "words", "cure"),
    [
        ({"tokenizer.ggml.add_bos_token": True}, 0, "gives 0 '<s>'", "add_bos_token = false"),
        ({"tokenizer.ggml.pre": "smollm"}, 9, "the mat in ': model.gguf gives", "is smollm"),
    ],
)
def test_it_says_where_the_tokenizers_part(faulty, tmp_path, settings, position, words, cure):
    file = write_gguf(tmp_path / "model.gguf", settings=settings)
    done = graphdbg("compare", file, faulty[1], "--prompt", PROMPT)
    assert done.code == 1 and f"the tokenizers part at token {position}" in done.out
    assert words in done.out and cure in done.out
