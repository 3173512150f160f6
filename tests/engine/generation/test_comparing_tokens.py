"""`compare` across the steps of a generation."""

import numpy as np
import onnx
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError
from support.command_line import batch, graphdbg
from support.decoders import (
    KINDS,
    WORDS,
    decoder,
    encoder_inputs,
    runtime_loop,
    saved,
    write_tokenizer,
)

PROMPT = [[3, 9, 4]]
CACHED = [kind for kind in KINDS if "without" not in kind]


def opened(kind="optimum", ids=PROMPT, **faults):
    given = {"input_ids": ids, **encoder_inputs(kind, len(ids))}
    return Session(decoder(kind, **faults), given, generate=8)


def coarse(weights):
    weights["layers.1/attn/value.weight"] = np.round(weights["layers.1/attn/value.weight"] * 2) / 2


def test_the_first_token_that_would_differ_and_the_layer_behind_it(tmp_path):
    tokens, ours = runtime_loop(decoder(change=coarse), "optimum", PROMPT, 8)
    preferred, theirs = runtime_loop(decoder(), "optimum", PROMPT, 8, forced=tokens)
    differing = np.flatnonzero(tokens != preferred).tolist()
    step = differing[0]
    assert step > 0
    write_tokenizer(tmp_path / "tokenizer.json")
    models = saved(tmp_path, "coarse.onnx", change=coarse), saved(tmp_path)
    arguments = "compare", *models, "--generate", 8, "--prompt", "b h c"
    done = graphdbg(*arguments, "--json")
    (reply,) = done.replies
    assert (done.code, reply["first_token"], reply["steps"]["differing"]) == (1, step, differing)
    for side, logits in ("ours", ours), ("other", theirs):
        found = [candidate["id"] for candidate in reply["steps"]["parting"][side]]
        assert found == np.argsort(-logits[0, step])[:3].tolist()
    errors = np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1)
    np.testing.assert_allclose(reply["steps"]["errors"], errors[0], rtol=0.01)
    assert reply["first"]["node"] == "/layers.1/attn/value/MatMul"
    # That token's own value gets no attention: the error came through the cache, from the prompt.
    assert reply["first"]["frames"][0]["iteration"] == reply["steps"]["inspected"] == 0
    text = graphdbg(*arguments).out
    assert f"token {step} is the first" in text and f'"{WORDS[preferred[0, step]]}"' in text


@pytest.mark.parametrize("kind", CACHED)
@pytest.mark.parametrize("ids", [PROMPT, [[5], [7]]])
def test_a_sound_cache_agrees_with_the_uncached_run(kind, ids):
    compared = opened(kind, ids).compare("uncached")
    assert not compared.has_finding and compared.first_token is None
    assert len(compared.steps.errors) == 8 and compared.matched


@pytest.mark.parametrize("kind", CACHED)
def test_positions_that_are_off_by_one_are_found(kind):
    compared = opened(kind, fault="off by one").compare("uncached")
    if "whisper with" in kind or kind == "whisper genai" or "merged" not in kind:
        assert compared.first.node == "/planted/Add"
    assert compared.has_finding and compared.first.frames[0].iteration == 1


def test_curing_the_node_that_is_blamed_mends_the_step():
    session = opened(fault="off by one")
    session.break_(session.compare("uncached").first.node, "$iter == 1")
    session.continue_()
    session.set("$out = $in0")
    assert session.compare("uncached").steps.first_past == 2


def test_an_edit_in_one_step_is_found_in_that_step():
    session = opened()
    session.break_("/layers.0/attn/Softmax", "$iter == 3")
    session.continue_()
    session.set("$out = $out * 3")
    for other in ("uncached", decoder(), "onnxruntime"):
        first = session.compare(other).first
        assert (first.node, first.frames[0].iteration) == ("/layers.0/attn/Softmax", 3)


def test_a_cache_that_was_spoilt_earlier_is_blamed_where_that_happened():
    session = opened()
    session.break_("present.1.value", "$iter == 1")
    session.continue_()
    session.set("$out = $out * 1.1")
    first = session.compare(decoder()).first
    assert (first.tensor, first.frames[0].iteration) == ("present.1.value", 1)


@pytest.mark.parametrize("other", ["optimum merged", "genai", "optimum without a cache"])
def test_models_that_are_wired_differently_agree(other):
    compared = opened().compare(decoder(other))
    assert compared.first_token is None and compared.steps.first_past is None
    assert len(compared.steps.errors) == 8


def test_onnxruntime_agrees():
    compared = opened("t5 merged").compare("onnxruntime")
    assert not compared.has_finding and len(compared.steps.errors) == 8


def test_a_failure_in_a_later_step_is_reported_with_its_step():
    def few_places(weights):
        weights["places"] = weights["places"][:5]

    (failure,) = opened(change=few_places).compare(decoder()).failures
    assert (failure.side, failure.op, failure.frames[0].iteration) == ("ours", "Gather", 3)


def test_a_file_of_tokens(tmp_path):
    tokens, _ = runtime_loop(decoder(), "optimum", PROMPT, 8)
    np.savez(tmp_path / "right.npz", tokens=tokens)
    np.savez(tmp_path / "wrong.npz", tokens=tokens + 1)
    assert not opened().compare(tmp_path / "right.npz").has_finding
    assert opened().compare(tmp_path / "wrong.npz").first.tensor == "tokens"


def test_a_state_that_drifts_is_found_at_its_step():
    def counter(limit):
        return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 18]>
        counter (float[1] x, float[1] total) => (float[1] after) {{
            limit = Constant <value = float[1] {{{limit}}}> ()
            sum = Add (total, x)
            after = Min (sum, limit)
        }}""")

    session = Session(counter(3.5), {"x": [1]}, generate=6, carry={"after": "total"})
    compared = session.compare(counter(100))
    assert (compared.steps.first_past, compared.first.op, compared.first_token) == (3, "Min", None)
    with pytest.raises(GraphdbgError, match="a decoder with a cache"):
        session.compare("uncached")


def test_uncached_needs_a_generation(tmp_path):
    done = batch(saved(tmp_path), "compare uncached", as_json=False)
    assert done.code == 2 and "needs --generate N" in done.err


def test_a_report_compares_generations_too(tmp_path):
    models = saved(tmp_path, "coarse.onnx", change=coarse), saved(tmp_path)
    options = "--against", models[1], "--generate", 4, "-o", tmp_path / "page.html"
    assert graphdbg("report", models[0], *options).code == 1


def test_the_step_that_parts_is_looked_into_if_the_error_is_its_own():
    def coarse_head(weights):
        weights["lm_head.weight"] = np.round(weights["lm_head.weight"] * 2) / 2

    compared = opened(change=coarse_head).compare(decoder())
    assert compared.first_token == compared.first.frames[0].iteration > 0
    assert compared.first.node == "/lm_head/MatMul"


def test_impact_is_on_the_logits_of_the_step():
    compared = opened(change=coarse).compare(decoder(), sort="impact")
    assert compared.rows[0].node == "/layers.1/attn/value/MatMul" and compared.rows[0].impact > 0.01
