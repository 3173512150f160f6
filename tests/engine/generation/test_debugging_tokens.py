"""The debugger's commands, across the tokens of a generation."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.history import timeline
from graphdbg.engine.errors import GraphdbgError
from support.command_line import batch, graphdbg
from support.decoders import WORDS, decoder, runtime_loop, saved, write_tokenizer
from support.terminal import Terminal

PROMPT = [[3, 9, 4]]
TOKENS, LOGITS = runtime_loop(decoder(), "optimum", PROMPT, 6)
TEXT = [WORDS[token] for token in TOKENS[0]]


def opened(model=None, **options):
    return Session(model or decoder(), {"input_ids": PROMPT}, generate=6, **options)


@pytest.fixture
def model(tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    return saved(tmp_path)


def spoil_the_third_step(weights):
    weights["places"][4, 2] = np.inf
    weights["layers.0/attn/key.weight"][2, 0] = 0


@pytest.mark.parametrize("history", ["512MB", 0])
def test_break_at_a_token_and_go_back_to_an_earlier_one(history):
    session = opened(history=history)
    session.break_("Softmax in layers.1", "$iter == 4")
    stop = session.continue_()
    assert (stop.node, [frame.iteration for frame in stop.frames]) == (
        "/layers.1/attn/Softmax",
        [4],
    )
    assert session.evaluate("$out").shape == (1, 1, 1, 7)
    assert session.evaluate("tokens").tolist() == TOKENS[:, :4].tolist()
    session.break_("/lm_head/MatMul", "$iter == 1")
    session.reverse_continue()
    np.testing.assert_allclose(session.evaluate("$out[:, -1]"), LOGITS[:, 1], atol=1e-4)


def test_nodes_keep_their_indices():
    plain = Session(decoder(), {"input_ids": PROMPT}).info_node("/lm_head/MatMul")
    assert opened().info_node(f"@{plain.index}").node == "/lm_head/MatMul"


@pytest.mark.parametrize("name", ["logits", "position_ids", "present.0.key", "next_token"])
def test_a_watch_set_at_the_start_stops_in_each_step(name):
    session = opened()
    session.watch(name)
    assert [session.continue_().frames[0].iteration for _ in range(3)] == [0, 1, 2]


def test_a_nan_in_the_third_step_is_caught_scanned_and_explained():
    session = opened(decoder(change=spoil_the_third_step))
    session.catch("nan")
    stop = session.continue_()
    assert (stop.node, stop.frames[0].iteration) == ("/layers.0/attn/key/MatMul", 2)
    report = session.scan(fail_on="harm")
    found = next(finding for finding in report.findings if finding.kind == "nan")
    assert (found.node, found.frames[0].iteration, found.harmful) == (stop.node, 2, True)
    session.delete()
    session.continue_()
    chain = session.why("present.0.key[0, 0, 4, 0]").chain
    made = next(link for link in chain if link.node == stop.node)
    assert (chain[0].frames[0].iteration, made.frames[0].iteration) == (5, 2)
    assert chain[-1].node == "places"


def test_a_nan_that_only_one_steps_logits_have_reaches_an_output():
    session = opened()
    session.break_("/lm_head/MatMul", "$iter == 2")
    session.continue_()
    session.set(f"$out[0, 0, {TOKENS[0, 2]}] = nan")  # It wins, so the tokens stay the same.
    (found,) = session.scan().findings
    assert found.reaches_output and found.harmful


@pytest.mark.parametrize("is_finished", [True, False])
def test_why_a_token_leads_to_its_own_step(is_finished):
    session = opened()
    if not is_finished:
        session.break_("Softmax", "$iter == 4")
    session.continue_()
    choice = session.why("tokens[0, 2]").chain[-1]
    assert choice.frames[0].iteration == 2 and f"logits[0, 0, {TOKENS[0, 2]}]" in choice.text


def test_another_token_can_be_put_in_and_taken_out():
    session = opened()
    session.break_("next_token", "$iter == 1", temporary=True)
    session.continue_()
    session.set("$out[0] = 17")
    session.continue_()
    rest, _ = runtime_loop(decoder(), "optimum", [[*PROMPT[0], TOKENS[0, 0], 17]], 4)
    assert session.evaluate("tokens").tolist() == [[TOKENS[0, 0], 17, *rest[0]]]
    session.undo()
    assert session.evaluate("tokens").tolist() == TOKENS.tolist()


@pytest.mark.parametrize("interval", [0, 1e9])
def test_an_edit_of_an_input_holds_for_its_step_and_why_knows(monkeypatch, interval):
    monkeypatch.setattr(timeline, "CHECKPOINT_INTERVAL", interval)
    session = opened()
    session.break_("@0", "$iter == 1")
    session.continue_()
    session.set("position_ids = position_ids + 10")
    session.condition(1, "$iter == 2")
    session.continue_()
    assert session.evaluate("position_ids").tolist() == [[4]]
    assert session.why("position_ids[0, 0]").chain[-1].text == "position_ids[0, 2] = 2: an input"


def test_topk_and_text(model):
    session = opened(model)
    session.continue_()
    best = np.argsort(-LOGITS[0, -1])[:3]
    shown = session.print("topk(logits[0, -1], 3)")
    share = np.exp(LOGITS[0, -1, best[0]]) / np.exp(LOGITS[0, -1]).sum()
    assert shown.value.tolist() == best.tolist()
    assert shown.note.startswith(f'"{WORDS[best[0]]}" {share:.1%}, "{WORDS[best[1]]}"')
    assert session.evaluate("text(tokens)").tolist() == [" ".join(TEXT)]
    assert session.evaluate("text([2, -1, 99])").item() == "a<-1><99>"
    assert session.evaluate("topk([[1, 3, 3], [2, nan, 5]], 2)").tolist() == [[1, 2], [1, 2]]
    with pytest.raises(GraphdbgError, match="text takes ids"):
        session.evaluate("text(logits)")
    with pytest.raises(GraphdbgError, match="text needs a tokenizer"):
        opened().evaluate("text(input_ids)")


def test_text_in_a_condition_and_a_display(model):
    session = opened(model)
    session.display("text(tokens)")
    session.break_("NextIds", f'text(next_token) == "{TEXT[2]}"')
    stop, step = session.continue_(), TEXT.index(TEXT[2])
    assert stop.frames[0].iteration == step
    assert stop.displays[0].value.tolist() == [" ".join(TEXT[:step])]


def test_questions_about_the_file_get_the_same_answers():
    plain, looping = Session(decoder()), opened()
    assert looping.tree() == plain.tree() and looping.info_ops() == plain.info_ops()
    assert not looping.validate().problems and not looping.shapes().problems


@pytest.mark.parametrize("command", ["bisect", "lower out.gir", "fix --to float16 -o out.onnx"])
def test_what_needs_a_single_run_says_so(model, command):
    done = batch(model, command, options=["--generate", 2], as_json=False)
    assert done.code == 2 and "leave out --generate" in done.err


def test_the_options_in_a_subcommand_and_in_load(model):
    assert graphdbg("scan", model, "--generate", 3, "--prompt", "b h c").code == 0
    load = f'load {model} --prompt "b h c" --generate 3'
    done = batch("mlp", load, "c", "print tokens", "load mlp", "c")
    assert done.code == 0 and done.replies[2]["value"]["data"] == TOKENS[:, :3].tolist()


def test_a_recording_moves_with_its_folder_and_notices_another_tokenizer(tmp_path):
    folder = tmp_path / "first"
    folder.mkdir()
    options = ["--generate", 4, "--prompt", "b h c", "--record", folder / "session.jsonl"]
    options += ["--tokenizer", write_tokenizer(folder / "words.json")]
    commands = "break Softmax if $iter == 2", "c", "set $out *= 2", "delete", "c", "p text(tokens)"
    assert batch(saved(folder), *commands, options=options).code == 0
    folder = folder.rename(tmp_path / "second")
    assert graphdbg("replay", folder / "session.jsonl").code == 0
    write_tokenizer(folder / "words.json", special=["</s>"])
    done = graphdbg("replay", folder / "session.jsonl")
    assert "words.json has changed since it was recorded" in done.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--generate", 2, "--carry", "logits"], "--carry takes OUT=IN"),
        (["--generate", -1], "from 1 to"),
        (["--prompt", ""], "the prompt has no tokens"),
        (["--prompt", "a", "-i", "input_ids=[[1]]"], "both by --prompt and by -i"),
        (["--tokenizer", "absent.json"], "absent.json: no such file"),
        (["--prompt", "a", "--tokenizer", __file__], "is not a tokenizer.json"),
    ],
)
def test_bad_options_exit_with_2(model, options, message):
    done = batch(model, options=options, as_json=False)
    assert done.code == 2 and message in done.err


def test_the_end_shows_the_text(model):
    done = batch(model, "c", options=["--generate", 6, "--prompt", "b h c"], as_json=False)
    assert f'"{" ".join(TEXT)}"' in done.out


def test_the_status_bar_has_the_step_and_the_text_so_far(model, tmp_path):
    terminal = Terminal(model, "--generate", 6, "--prompt", "b h c", home=tmp_path)
    terminal.wait_for_line("")
    terminal.enter("break Softmax if $iter == 3")
    terminal.enter("continue")
    terminal.wait_for(rf'in generate\[3\] │ "{" ".join(TEXT[:3])}"')
    terminal.process.close()


def test_list_and_repro_are_about_the_model(tmp_path):
    session = opened()
    assert session.list().graph == "decoder"
    with pytest.raises(GraphdbgError, match="generate belongs to --generate"):
        session.repro(tmp_path / "bug")
    assert session.repro(tmp_path / "bug", "/lm_head/MatMul").node == "/lm_head/MatMul"
