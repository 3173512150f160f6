"""Each kind of decoder gives the tokens of a hand-written onnxruntime loop."""

import json

import numpy as np
import onnx
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError
from support.decoders import (
    KINDS,
    WIDTH,
    decoder,
    encoder_inputs,
    runtime_loop,
    saved,
    write_tokenizer,
)
from support.models import run_onnxruntime

PROMPT = [[3, 9, 4]]


def generated(model, inputs=(), **options):
    session = Session(model, inputs, **options)
    stop = session.continue_()
    assert stop.reason == "finished", stop.message
    return session.outputs()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ids", [PROMPT, [[5], [7]]])
def test_tokens_and_last_logits_are_onnxruntimes(kind, ids):
    model = decoder(kind)
    tokens, logits = runtime_loop(model, kind, ids, 7)
    outputs = generated(model, {"input_ids": ids, **encoder_inputs(kind, len(ids))}, generate=7)
    assert list(outputs) == ["tokens", "logits"] and len(np.unique(tokens)) > 1
    np.testing.assert_array_equal(outputs["tokens"], tokens, strict=True)
    np.testing.assert_allclose(outputs["logits"][:, -1], logits[:, -1], atol=1e-3)


@pytest.mark.parametrize("options", [{"backend": "onnxruntime"}, {"fuse": True}, {"history": 0}])
def test_the_way_of_running_does_not_change_the_tokens(options):
    outputs = generated(decoder(), {"input_ids": PROMPT}, generate=4, **options)
    assert outputs["tokens"].tolist() == runtime_loop(decoder(), "optimum", PROMPT, 4)[0].tolist()


def counting_decoder():
    """Its attention gets only the sum of each row's mask, as in onnxruntime-genai's models."""
    rng, angles = np.random.default_rng(0), np.arange(32)[:, None] * 0.6 ** np.arange(8)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (int64[batch, new] input_ids, int64[batch, total] attention_mask,
           int64[batch, new] position_ids,
           float[batch, 1, past, 16] past_key, float[batch, 1, past, 16] past_value)
          => (float[batch, new, 24] logits, float[batch, 1, total, 16] present_key,
              float[batch, 1, total, 16] present_value) <int64[1] axes = {1}, int32 one = {1}> {
            qkv = Gather(table, input_ids)
            mask = Cast<to = 6>(attention_mask)
            lengths = ReduceSum<keepdims = 0>(mask, axes)
            last = Sub(lengths, one)
            width = Shape<start = 1>(mask)
            all = Cast<to = 6>(width)
            a, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = 1, kv_num_heads = 1, do_rotary = 1>
                (qkv, "", "", past_key, past_value, last, all, cos, sin, position_ids)
            logits = MatMul(a, head)
        }""")
    weights = {"table": rng.normal(size=(24, 48)), "head": rng.normal(size=(16, 24))}
    for name, value in (weights | {"cos": np.cos(angles), "sin": np.sin(angles)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype("f4"), name))
    return model


def alone_on_onnxruntime(model, ids, steps):
    """Each step is a fresh run over all the tokens."""
    ids, empty = list(ids), np.zeros((1, 1, 0, 16), "f4")
    for _ in range(steps):
        feeds = {"input_ids": np.array([ids]), "past_key": empty, "past_value": empty}
        feeds |= {"attention_mask": np.ones((1, len(ids)), int)}
        feeds |= {"position_ids": np.arange(len(ids))[None]}
        ids.append(int(run_onnxruntime(model, feeds)["logits"][0, -1].argmax()))
    return ids[-steps:]


PADDED = {
    "left": {"input_ids": [[3, 9, 4], [0, 0, 6]], "attention_mask": [[1, 1, 1], [0, 0, 1]]},
    "right": {"input_ids": [[3, 9, 4], [6, 0, 0]], "attention_mask": [[1, 1, 1], [1, 0, 0]]},
}


@pytest.mark.parametrize("side", PADDED)
def test_a_padded_row_goes_on_as_it_does_alone(side):
    tokens = generated(decoder(), PADDED[side], generate=6)["tokens"]
    alone = [runtime_loop(decoder(), "optimum", ids, 6)[0][0].tolist() for ids in (PROMPT, [[6]])]
    assert tokens.tolist() == alone
    notes = Session(decoder(), PADDED[side], generate=2).info_graph().notes
    assert any("moved to the left" in note for note in notes) == (side == "right")


@pytest.mark.parametrize("side", PADDED)
def test_so_it_does_where_attention_counts_the_mask(side):
    model = counting_decoder()
    tokens = generated(model, PADDED[side], generate=6)["tokens"]
    assert tokens.tolist() == [alone_on_onnxruntime(model, ids, 6) for ids in (*PROMPT, [6])]


def test_padding_is_not_taken_for_a_fault_of_the_cache():
    compared = Session(counting_decoder(), PADDED["left"], generate=4).compare("uncached")
    assert not compared.has_finding and "rows were compared alone" in compared.not_checked[-1]


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({"repetition_penalty": 1.3, "suppress_tokens": [7]}, "repetition_penalty, suppress"),
        ({"search": {"num_beams": 4}}, "num_beams"),
        ({"forced_bos_token_id": 0}, "forced_bos_token_id"),
        ({"eos_token_id": "</s>"}, "eos_token_id is ignored"),
        ({"repetition_penalty": 1.0, "do_sample": False, "suppress_tokens": [], "top_k": 5}, None),
    ],
)
def test_a_setting_that_is_not_applied_is_named(tmp_path, config, told):
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    notes = Session(saved(tmp_path), {"input_ids": PROMPT}, generate=2).info_graph().notes
    assert told in notes[0] if told else not notes


@pytest.mark.parametrize("kind", ["optimum", "optimum merged"])
def test_it_goes_on_from_a_given_cache(kind):
    first = Session(decoder(kind), {"input_ids": [[3, 9]]}, generate=1)
    first.continue_()
    pasts = [port.name for port in first.info_graph().inputs if "past" in port.name]
    cache = {name: first.evaluate(name.replace("past_key_values", "present")) for name in pasts}
    tokens = generated(decoder(kind), {"input_ids": [[4]], **cache}, generate=5)["tokens"]
    assert tokens.tolist() == runtime_loop(decoder(kind), kind, PROMPT, 5)[0].tolist()


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("generation_config.json", lambda end: {"eos_token_id": [99, end]}),
        ("config.json", lambda end: {"eos_token_id": end}),
        ("config.json", lambda end: {"eos_token_id": float(end)}),
        ("config.json", lambda end: {"text_config": {"eos_token_id": [str(end)]}}),
        ("genai_config.json", lambda end: {"model": {"eos_token_id": end}}),
    ],
)
def test_it_stops_at_the_end_token_of_a_config(tmp_path, file, config):
    (expected,) = runtime_loop(decoder(), "optimum", PROMPT, 9)[0].tolist()
    end = next(token for token in expected if token != expected[0])
    (tmp_path / "onnx").mkdir()
    (tmp_path / file).write_text(json.dumps(config(end)), "utf-8-sig")
    tokens = generated(saved(tmp_path / "onnx"), {"input_ids": PROMPT}, generate=9)["tokens"]
    assert tokens.tolist() == [expected[: expected.index(end) + 1]]


def test_a_row_that_has_ended_waits_for_the_others(tmp_path):
    ids = [[5], [7]]
    rows = runtime_loop(decoder(), "optimum", ids, 6)[0].tolist()
    end = next(token for token in rows[0][:-1] if token not in rows[1])
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": end}))
    kept = rows[0][: rows[0].index(end)]
    tokens = generated(saved(tmp_path), {"input_ids": ids}, generate=6)["tokens"]
    assert tokens.tolist() == [kept + [end] * (6 - len(kept)), rows[1]]


def test_without_a_config_the_tokenizers_end_token_counts(tmp_path):
    def favour_the_end(weights):
        weights["lm_head.weight"][:, [0, *range(2, 24)]] = 0
        weights["lm_head.weight"][:, 0] = -weights["lm_head.weight"][:, 1]

    model = saved(tmp_path, change=favour_the_end)
    (expected,) = runtime_loop(decoder(change=favour_the_end), "optimum", PROMPT, 9)[0].tolist()
    write_tokenizer(tmp_path / "tokenizer.json", special=["</s>"])
    assert expected.index(1) < 8
    assert generated(model, prompt="b h c", generate=9)["tokens"].size == expected.index(1) + 1


@pytest.mark.parametrize(("config", "start"), [({"decoder_start_token_id": 7}, 7), ({}, 0)])
def test_the_decoder_of_an_encoder_begins_with_the_start_token(tmp_path, config, start):
    (tmp_path / "config.json").write_text(json.dumps(config))
    model, given = saved(tmp_path, "model.onnx", "t5 merged"), encoder_inputs("t5 merged", 2)
    expected, _ = runtime_loop(decoder("t5 merged"), "t5 merged", [[start]] * 2, 4)
    assert generated(model, given, generate=4)["tokens"].tolist() == expected.tolist()
    write_tokenizer(tmp_path / "tokenizer.json")
    session = Session(model, encoder_inputs("t5 merged"), prompt="b", generate=1)
    assert session.evaluate("input_ids").tolist() == [[start, 3]]


def test_a_head_size_that_the_model_leaves_open(tmp_path):
    model = decoder("genai")
    for port in model.graph.input[2:]:
        port.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(GraphdbgError, match="give --dim kv_cache_dim=N"):
        Session(path, generate=2)
    expected = runtime_loop(model, "genai", PROMPT, 3)[0].tolist()
    by_dim = generated(path, {"input_ids": PROMPT}, generate=3, dims={"kv_cache_dim": WIDTH})
    config = {"model": {"decoder": {"head_size": WIDTH}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    by_config = generated(path, {"input_ids": PROMPT}, generate=3)
    assert by_dim["tokens"].tolist() == by_config["tokens"].tolist() == expected


def renamed(model, old, new):
    for port in (*model.graph.input, *model.graph.output):
        port.name = port.name.replace(old, new)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [name.replace(old, new) for name in names]
    return model


@pytest.mark.parametrize(
    ("old", "message"),
    [
        ("input_ids", r"no input named input_ids \(it takes other, attention_mask"),
        ("logits", r"no output named logits \(it gives other, present"),
        ("present.1.key", "feeds past_key_values.1.key: the model has no present.1.key"),
    ],
)
def test_wiring_that_cannot_be_told_names_what_is_missing(old, message):
    with pytest.raises(GraphdbgError, match=message):
        Session(renamed(decoder(), old, "other"), generate=2)


def test_carry_wires_a_cache_that_has_other_names():
    model = renamed(renamed(decoder(), "present.1.key", "k_out"), "past_key_values.1.key", "k_in")
    tokens = generated(model, {"input_ids": PROMPT}, generate=5, carry={"k_out": "k_in"})["tokens"]
    assert tokens.tolist() == runtime_loop(decoder(), "optimum", PROMPT, 5)[0].tolist()


def test_a_prompt_alone_runs_a_decoder_once_with_an_empty_cache(tmp_path):
    tokenizer = write_tokenizer(tmp_path / "words.json")
    logits = generated(decoder(), prompt="b h c", tokenizer=tokenizer)["logits"]
    expected = runtime_loop(decoder(), "optimum", PROMPT, 1)[1]
    np.testing.assert_allclose(logits[:, -1:], expected, atol=1e-4)


def test_a_prompt_feeds_an_encoder(tmp_path):
    model = renamed(decoder("optimum without a cache"), "logits", "last_hidden_state")
    session = Session(model, prompt="b h c", tokenizer=write_tokenizer(tmp_path / "words.json"))
    assert session.evaluate("input_ids").tolist() == PROMPT
    assert session.evaluate("attention_mask").tolist() == [[1, 1, 1]]
    assert session.continue_().reason == "finished"
