"""A GGUF model at the prompt."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.gguf.ops.registry import OPS
from support.command_line import batch, graphdbg
from support.gguf_files import PROMPT, needs_llama, token_ids, twin, write_gguf

pytestmark = needs_llama
WITH_PROMPT = ("--prompt", PROMPT)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "llama.gguf")


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "experts.gguf"
    return write_gguf(path, "qwen3moe", dtype="Q8_0", hidden_size=128)


def finished(session, name="logits"):
    assert session.continue_().reason == "finished"
    return session.evaluate(name)


def test_modules_come_from_layers_and_weights(llama):
    modules = {node.name: node.origin.module for node in load_model(llama).nodes}
    assert {
        name: modules[name] for name in ("inp_pos", "embd", "norm-1", "Qcur-1", "Qcur-1_3")
    } == {
        "inp_pos": "",
        "embd": "token_embd",
        "norm-1": "blk.1.attn_norm",
        "Qcur-1": "blk.1.attn_q",
        "Qcur-1_3": "blk.1",
    }
    assert (modules["l_out-0_get_rows"], modules["result_output"]) == ("blk.1", "output")
    assert "blk.1.ffn_up" in graphdbg("profile", llama, "--by", "module").out


def test_probabilities_are_the_sources(llama):
    import torch

    ids = token_ids()
    expected = twin()(torch.tensor(ids), output_attentions=True).attentions[1][0].detach().numpy()
    session = Session(llama, prompt=PROMPT)
    session.break_("SOFT_MAX in blk.1")
    session.continue_()
    ours = session.evaluate("$probs")
    np.testing.assert_allclose(ours[..., : ids.size], expected, atol=2e-3)
    assert not ours[..., ids.size :].any()


def test_instructions_give_the_bits_of_a_step(experts):
    machine = Machine(Dispatcher(load_model(experts)), {"input_ids": token_ids()})
    while machine.node:
        [traced] = machine.trace().outputs
        np.testing.assert_array_equal(machine.step().outcome[0], traced.value, strict=True)
    assert machine.model.graph.packed.keys().isdisjoint(machine.model.graph.constants_read)


def test_an_edit_of_a_weight_does_what_one_of_the_file_does(experts, tmp_path):
    def silence(weights):
        weights["blk.0.attn_output.weight"][:] = 0

    edited = write_gguf(
        tmp_path / "m.gguf", "qwen3moe", dtype="Q8_0", hidden_size=128, edit=silence
    )
    session = Session(experts, prompt=PROMPT)
    session.set("blk.0.attn_output.weight[:] = 0")
    expected = finished(Session(edited, prompt=PROMPT))
    np.testing.assert_array_equal(finished(session), expected)


def test_going_back_to_an_earlier_token(experts):
    session = Session(experts, prompt=PROMPT, generate=4)
    session.break_("ROPE in blk.1", "$iter == 1", temporary=True)
    session.continue_()
    first = session.evaluate("$out")
    finished(session)
    session.break_("Qcur-1_3", "$iter == 1")
    session.reverse_continue()
    np.testing.assert_array_equal(session.evaluate("$out"), first)


def test_why_finds_a_nan_in_a_quantised_weight(experts):
    edit = "set blk.1.ffn_down_exps.weight[:, 3, 5] = nan"
    done = batch(experts, edit, "continue", "why logits", options=WITH_PROMPT, as_json=False)
    assert ", 3, 5] = nan: an edit set it" in done.out


def test_the_mask_is_no_fault(llama):
    assert batch(llama, "catch inf", "continue").replies[-1]["stop"]["reason"] == "finished"


def test_lines_of_text_are_inputs(llama, tmp_path):
    (lines := tmp_path / "lines.txt").write_text(f"{PROMPT}\n")
    assert Session(llama, [str(lines)]).evaluate("input_ids").tolist() == token_ids().tolist()


def test_shapes_and_stored_types(experts):
    shapes = Session(experts, prompt=PROMPT, generate=2).shapes().shapes
    assert (shapes["kq-0"], shapes["past_cache_k_l0"]) == ((4, token_ids().size, 256), (0, 64))
    done = batch(experts, "info node Qcur-0", "help ROPE", as_json=False)
    assert "stored as Q8_0" in done.out and "freq_base" in done.out


def test_fused_and_lowered_runs_agree(llama, tmp_path):
    expected = finished(Session(llama, prompt=PROMPT))
    np.testing.assert_array_equal(finished(Session(llama, prompt=PROMPT, fuse=True)), expected)
    assert batch(llama, f"lower {tmp_path / 'm.gir'}", options=WITH_PROMPT).code == 0
    lowered = finished(Session(tmp_path / "m.gir", {"input_ids": token_ids()}))
    np.testing.assert_allclose(lowered, expected, atol=1e-3)


class TestAnOpThatWeLack:
    @pytest.fixture
    def expected(self, llama, monkeypatch):
        logits = finished(Session(llama, prompt=PROMPT, generate=3))
        monkeypatch.delitem(OPS, "SWIGLU")
        return logits

    def test_it_keeps_the_recorded_value_in_every_step(self, llama, expected):
        ours = finished(Session(llama, prompt=PROMPT, generate=3))
        np.testing.assert_allclose(ours, expected, atol=1e-2)

    def test_it_is_marked(self, llama, expected):
        out = batch(llama, "info ops", as_json=False).out
        assert "graphdbg lacks SWIGLU" in out
        assert [line.split()[0] for line in out.splitlines() if "recorded" in line] == ["SWIGLU"]

    @pytest.mark.parametrize(
        ("place", "edit", "is_stopped"),
        [
            ("ffn_up-1", "$out[:] = 0", True),
            ("embd", "blk.1.ffn_up.weight[:] = 0", True),
            ("ffn_swiglu-1", "$out[:] = 0", False),
            ("inp_tokens", "input_ids[0, 0] = 7", False),
        ],
    )
    def test_an_edit_says_if_it_cannot_pass(self, llama, expected, place, edit, is_stopped):
        session = Session(llama, prompt=PROMPT)
        unedited = finished(session)
        session.break_(place, temporary=True)
        session.reverse_continue()
        notes = " ".join(session.set(edit).notes)
        assert ("cannot pass through ffn_swiglu-1 (SWIGLU)" in notes) == is_stopped
        assert np.array_equal(finished(session), unedited) == is_stopped


def test_a_free_run_is_counted_and_searched_like_one_that_is_watched(llama):
    """With nothing to look at between them, the steps of a generation take a shorter way."""
    free, watched = (Session(llama, prompt=PROMPT, generate=3) for _ in range(2))
    watched.catch("nan")
    np.testing.assert_array_equal(finished(free), finished(watched))
    counts = [[(row.op, row.count) for row in x.stats().ops] for x in (free, watched)]
    assert counts[0] == counts[1]
    assert free.goto("ffn_out-1").frames == watched.goto("ffn_out-1").frames
