"""Lines, calls and variables of a PyTorch model. `sys.settrace` on a plain run is the reference."""

import inspect
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from graphdbg.debugger import GraphdbgError, Session
from support.torch_models import X, first_output, saved
from support.two_blocks import Block, Net, at, build, line_of

pytestmark = pytest.mark.filterwarnings("ignore")


def copied(value):
    """As graphdbg gives it, or None for what it does not keep."""
    if isinstance(value, torch.Tensor):
        return value.detach().numpy().copy()
    if isinstance(value, list | tuple):
        items = [copied(item) for item in value]
        return None if any(item is None for item in items) else items
    if isinstance(value, dict):
        items = copied(list(value.values()))
        return None if items is None else dict(zip(value, items))
    return value if isinstance(value, int | float) else None


def traced(module, inputs, function):
    """For each call of the function, each line with its variables."""
    calls, code = [], inspect.unwrap(function).__code__

    def on_line(frame, event, argument):
        if event == "line":
            calls[-1].append((frame.f_lineno, {k: copied(v) for k, v in frame.f_locals.items()}))
        return on_line

    def on_call(frame, event, argument):
        return (calls.append([]) or on_line) if frame.f_code is code else None

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        module(*(x.clone() for x in inputs))
    finally:
        sys.settrace(earlier)
    return calls


def is_equal(ours, theirs):
    if isinstance(theirs, dict):
        return list(ours) == list(theirs) and is_equal([*ours.values()], [*theirs.values()])
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(is_equal, ours, theirs))
    return np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, 1e-5, 1e-6, True)


def sees(session, variables):
    names = {shown.name for shown in session.locals()} | {"self"}
    kept = ((name, value) for name, value in variables.items() if value is not None)
    return names == {*variables, "self"} and all(is_equal(session.evaluate(k), v) for k, v in kept)


def walk_through(module, inputs, function, module_path, call=0):
    """Checks each stop in one call, forwards and then back. Gives their lines."""
    events, code = traced(module, inputs, function)[call], inspect.unwrap(function).__code__
    session = Session(module, inputs)
    session.break_(f"{code.co_filename}:{code.co_firstlineno}")
    for _ in range(call + 1):
        stop = session.continue_()
    session.delete()
    met, remaining = [], iter(events)
    while (stop.function, stop.module) == (code.co_qualname, module_path):
        line = stop.source.line
        met.append(next(x for x in remaining if x[0] == line and sees(session, x[1])))
        stop = session.next_line()
    session.restart()
    session.break_(f"{code.co_filename}:{met[-1][0]}")
    while (stop := session.continue_()).module != module_path or not sees(session, met[-1][1]):
        assert stop.reason == "breakpoint"
    session.delete()
    for line, variables in reversed(met[:-1]):
        assert session.reverse_line().source.line == line and sees(session, variables)
    return [line for line, _ in met]


@pytest.mark.parametrize("call", [0, 1])
def test_each_line_of_a_block_has_the_variables_of_a_plain_run(call):
    lines = walk_through(*build(), Block.forward, f"blocks.{call}", call)
    assert lines == list(range(line_of("opening = "), line_of("return x") + 1))


def test_each_pass_of_a_loop_is_a_stop():
    lines = walk_through(*build(), Net.forward, "")
    assert lines == list(map(line_of, ["x = block", "means.app"] * 2 + ["logits =", "return log"]))


class InPlace(nn.Module):
    def forward(self, x):
        y = x * 2
        row, same = y[0], y.contiguous()
        y += 1
        row[1] = 5
        for scale in (2, 3):
            y.mul_(scale)
        while y.max() > 20:
            y = y / 4
        total = (
            row.sum()
            + same.mean() * 2
        )  # fmt: skip
        parts = [part.exp() for part in y]
        y.data = y.detach() + 1
        unread = y.clone()
        unread[0] = 0
        return total + parts[1]


def test_variables_follow_writes_through_views():
    lines = walk_through(InPlace(), (X,), InPlace.forward, "")
    first = InPlace.forward.__code__.co_firstlineno
    inlined = [13] * (sys.version_info >= (3, 12))  # A comprehension has no frame of its own.
    expected = [1, 2, 3, 4, 6, 6, 7, 8, 7, 10, 11, 13, *inlined, 14, 15, 16, 17]
    assert [n - first for n in lines] == expected


@pytest.mark.parametrize(
    ("kind", "path", "call", "fewest"),
    [
        ("LlamaDecoderLayer", "model.layers.1", 1, 7),
        ("LlamaAttention", "model.layers.0.self_attn", 0, 8),
        ("LlamaRMSNorm", "model.layers.0.post_attention_layernorm", 1, 4),
        ("LlamaModel", "model", 0, 6),
    ],
)
def test_each_line_of_llama_has_the_variables_of_a_plain_run(kind, path, call, fewest):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}
    model = llama.LlamaForCausalLM(llama.LlamaConfig(num_hidden_layers=2, **sizes)).eval()
    ids = torch.tensor([[1, 5, 2]])
    assert len(walk_through(model, (ids,), getattr(llama, kind).forward, path, call)) >= fewest


def stops(move):
    found = []
    while (stop := move()).reason == "breakpoint":
        found.append((stop.source.line, stop.module))
    return found


@pytest.fixture(params=["recorded", "pt2", "onnx"])
def session(request, tmp_path):
    module, example = build()
    if request.param == "recorded":
        return Session(module, example)
    if request.param == "pt2":
        return Session(saved(module, example, tmp_path / "m.pt2"))
    torch.onnx.export(module.eval(), example, tmp_path / "m.onnx", verbose=False)
    return Session(tmp_path / "m.onnx")


def test_lines_and_calls_in_every_form_of_a_model(session):
    texts = "x = block", "opening = ", "h = self.body"
    for text in texts:
        session.break_(at(text))
    loop, first, second = map(line_of, texts)
    expected = [[(loop, ""), (first, f"blocks.{n}"), (second, f"blocks.{n}")] for n in (0, 1)]
    assert stops(session.continue_) == expected[0] + expected[1]
    assert stops(session.reverse_continue) == (expected[0] + expected[1])[::-1]
    session.delete()
    assert session.until(at("h = self.body")).reason == "step"
    frames = [(frame.source.line, frame.module) for frame in session.backtrace()]
    assert frames == [(second, "blocks.0"), (loop, "")]
    assert session.list().shows_source
    assert session.next_line().source.line == second + 1
    assert session.reverse_line(2).source.line == first
    assert session.finish().source.line == line_of("means.app")
    assert session.next_line().source.line == loop
    assert (session.down().module, session.up().module) == ("blocks.1", "")
    assert session.next_line(9).reason == "finished"


def test_a_model_without_lines_says_so():
    with pytest.raises(GraphdbgError, match="no lines of your Python"):
        Session("mlp").next_line()


def test_a_breakpoint_on_a_line_without_ops_says_where_it_went():
    session = Session(*build())
    assert "runs no op" in session.break_(at("residual = x")).what
    assert session.continue_().source.line == line_of("opening = ")
    assert len(session.clear(at("residual = x"))) == 1


def test_names_mean_variables_modules_and_tensors():
    module, example = build()
    session, x = Session(module, example), module.blocks[0](X)
    session.break_(at("h = self.body"), "i == 1")
    assert session.continue_().module == "blocks.1"
    for text, value in {
        "x": x,
        "`x`": X,
        "self.mix.weight": module.blocks[1].mix.weight,
        "self.body[0].bias[1]": module.blocks[1].body[0].bias[1],
        "self.mix": module.blocks[1].mix(x),
        "blocks.0": x,
        "opening.T * self.gain": module.blocks[1].mix(x).sigmoid().permute(2, 1, 0) * 2,
    }.items():
        assert_allclose(session.evaluate(text), value.detach(), 1e-6, err_msg=text)
    for text, message in {
        "h": "no value yet",
        "means": "go `up`",
        "self.body": "no output yet",
        "self.mx": "did you mean mix",
        "opening.grad": "add --backward",
    }.items():
        with pytest.raises(GraphdbgError, match=message):
            session.evaluate(text)
    assert "opening[0, 0, 0]" in session.why("opening").chain[0].text
    assert session.up().function == "Net.forward"
    assert_allclose(session.evaluate("means[i - 1]"), x.mean().item() * 2, 1e-6)
    assert session.goto("x").op == "add"


def test_a_variable_has_its_gradient():
    module, example = build()
    grads = []
    module.blocks[1].register_forward_pre_hook(lambda _, x: x[0].register_hook(grads.append) and x)
    module(*example).sum().backward()
    session = Session(module, example, backward=True)
    session.break_(at("x = block"), "i == 0")
    session.continue_(), session.continue_()
    assert_allclose(session.evaluate("x.grad"), grads[0], 1e-6)


def test_a_watch_follows_the_variable_of_its_own_function():
    session = Session(*build())
    session.watch("x")
    changes = [session.continue_().changes for _ in range(3)]
    assert [len(some) for some in changes] == [1, 1, 0]
    assert_array_equal(changes[0][0].old.value, X)
    assert session.reverse_continue().module == "blocks.1"
    session.delete()
    session.restart()
    session.watch("h")
    lines = [session.continue_().source.line for _ in range(4)]
    assert lines == [line_of("h = scaled"), line_of("x = residual")] * 2


def test_diff_works_in_a_watch_and_an_assertion():
    session = Session(*build())
    session.until(at("h = self.body"))
    session.set("opening = opening * 0")
    session.watch("abs(diff(h)).max() > 0")
    assert session.continue_().changes[0].new.value
    assert session.check("diff(residual) == 0") and not session.check("diff(h) == 0")


EDITS = [
    ("h = self.body", "opening = opening * 0"),
    ("opening = ", "x = x * 3"),
    ("opening = ", "residual = -residual"),
    ("h = self.body", "x = x + 1; residual = residual * 2; x = x * x"),
    ("h = self.body", "x = x + 1; x[0] = 0"),
    ("h = self.body", "x = x + 1; residual[0] = 0"),
    ("opening = ", "x[1] = 2"),
    ("opening = ", "x *= 2"),
    ("x = residual", "h = h + 1"),
    ("return x", "x = x - 1"),
    ("return w", "w = w * 0"),
    ("w = v", "v = v + 1"),
]


@pytest.mark.parametrize(("line", "edit"), EDITS)
def test_an_edit_does_what_the_same_line_in_the_source_does(line, edit):
    module, example = build()
    session = Session(module, example)
    session.break_(at(line))
    while session.continue_().reason == "breakpoint":
        for assignment in edit.split("; "):
            session.set(assignment)
    source = inspect.getsource(inspect.getmodule(Net)).splitlines()
    old = source[line_of(line) - 1]
    source.insert(line_of(line) - 1, old[: len(old) - len(old.lstrip())] + edit)
    exec("\n".join(source), changed := {})
    with torch.no_grad():
        assert_allclose(first_output(session), changed["build"]()[0](X.clone()), 1e-5, 1e-6)


def test_two_names_of_one_tensor_in_one_expression_are_told_apart():
    class Skip(nn.Module):
        def forward(self, x):
            skip = x = x * 1
            return skip + x.sin()

    session = Session(Skip(), X)
    session.next_line()
    session.set("x = 0")
    assert session.evaluate("skip").any() and not session.evaluate("x").any()
    assert_array_equal(first_output(session), X)


def test_a_number_cannot_be_set():
    session = Session(*build())
    with pytest.raises(GraphdbgError, match="change it in the source"):
        session.set("i = 1")


def test_list_shows_the_shapes_that_each_line_made():
    session = Session(*build())
    session.until(at("h = self.body"))
    rows = {row.line: row for row in session.list().lines}
    done, current = rows[line_of("opening = ")], rows[line_of("h = self.body")]
    assert [(made.variable, made.type) for made in done.made] == [("opening", "float32[2, 3, 4]")]
    assert done.has_run and current.current and not current.has_run
    assert all(b - a == 1 for a, b in pairwise(rows))


def test_the_variables_of_a_call_that_fails_are_in_reach():
    class Checked(nn.Module):
        def forward(self, x):
            total = x.sum()
            raise ValueError(total.shape)

    session = Session(Checked(), X)
    assert session.continue_().reason == "error"
    assert_allclose(session.evaluate("total"), X.sum())


@pytest.mark.parametrize("backward", [False, True])
def test_attention_has_its_probabilities(backward):
    class Attends(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    scores = (X @ X.mT / 2).masked_fill(torch.ones(3, 3).triu(1).bool(), -torch.inf)
    session = Session(Attends(), X[None], backward=backward)
    assert_allclose(session.evaluate("$probs")[0], scores.softmax(-1), 1e-5, 1e-6)


def test_an_input_that_is_set_at_the_start_changes_under_all_its_names():
    session = Session(Block(), X)
    session.set("x = 0")
    assert not session.evaluate("residual").any()


def test_the_gradients_of_earlier_lines_keep_the_value_that_they_had():
    block = Block()
    session, plain = Session(block, X, backward=True), Session(block, X, backward=True)
    session.until(at("x = residual"))
    session.set("x = 0"), session.set("opening = 0")
    session.continue_(), plain.continue_()
    assert_array_equal(session.evaluate("mix.weight.grad"), plain.evaluate("mix.weight.grad"))


def test_finish_leaves_a_layer_of_pytorch_where_there_is_no_line():
    session = Session(nn.TransformerEncoderLayer(4, 2, 4), X)
    assert session.stop.module == "self_attn" and session.finish().module == "dropout1"
