"""`compare` of two models that were written apart: each fault, its line, and what differs."""

import copy
import warnings
from io import BytesIO
from pathlib import Path

import onnx
import pytest
import torch
from torch import nn

from graphdbg.debugger import Session
from support import written_out
from support.own_llama import IDS, OwnLlama, reference

WORDS = {
    "rotary": "rotates interleaved pairs",
    "epsilon": "0.001 here and 1e-06 there",
    "scale": "a factor of 0.3536 is missing",
    "transposed": "stack.0.out is the transpose",
}
X = torch.randn(4, 3, 6, 6, generator=torch.Generator().manual_seed(1))


def against_transformers(attention, *faults):
    return Session(OwnLlama(*faults), inputs={"tokens": IDS}).compare(reference(attention))


def named(fault):
    """The fault that the comment on its line names."""
    assert fault.source.file.endswith("own_llama.py")
    return fault.source.code.rpartition("# ")[2]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_sound_llama_is_clean(attention):
    torch.testing.assert_close(OwnLlama()(IDS), reference(attention)(IDS).logits)
    compared = against_transformers(attention)
    assert not compared.has_finding and not compared.faults and not compared.not_checked
    assert compared.matched > 50


@pytest.mark.parametrize(
    "attention, faults",
    [
        *(("eager", (fault,)) for fault in WORDS),
        ("sdpa", ("scale",)),
        ("sdpa", ("rotary", "scale")),
        ("eager", ("epsilon", "transposed")),
    ],
)
def test_each_fault_of_a_llama_is_named_at_its_own_line(attention, faults):
    compared = against_transformers(attention, *faults)
    assert sorted(map(named, compared.faults)) == sorted(faults)
    for fault in compared.faults:
        assert WORDS[named(fault)] in fault.difference
        assert "transformers" in fault.other_source.file
    assert compared.unexplained < 1e-4
    assert sum(fault.share for fault in compared.faults) == pytest.approx(1, abs=1e-4)


def test_the_shares_rank_the_faults_as_mending_each_does():
    right = reference()(IDS).logits
    alone = {x: (OwnLlama(x)(IDS) - right).norm().item() for x in ("epsilon", "transposed")}
    for fault in against_transformers("eager", *alone).faults:
        assert fault.share == pytest.approx(alone[named(fault)] / sum(alone.values()), abs=0.02)


def test_an_epsilon_too_small_to_show_is_still_named_from_the_other_side():
    (fault,) = Session(reference(), inputs={"input_ids": IDS}).compare(OwnLlama("epsilon")).faults
    assert fault.difference == "the constant in add is 1e-06 here and 0.001 there"
    assert fault.other_source.code.endswith("# epsilon")


def test_a_missing_scale_is_not_taken_for_a_missing_mask():
    compared = Session(reference("sdpa"), inputs={"input_ids": IDS}).compare(OwnLlama("scale"))
    assert compared.faults and all("causal" not in fault.difference for fault in compared.faults)


def test_a_difference_at_padded_positions_names_the_mask_that_clears_it():
    mask = torch.ones_like(IDS)
    mask[1, :3] = 0
    session = Session(reference("eager"), inputs={"input_ids": IDS, "attention_mask": mask})
    (fault,) = session.compare(reference("sdpa")).faults
    assert fault.cure.endswith("--mask attention_mask")
    assert not session.compare(reference("sdpa"), mask="attention_mask").has_finding


SLIPS = [
    ("self.spread + 1e-5", "self.spread + 1e-2", "0.01 where batch_norm has 1e-05"),
    ("correction=0", "correction=1", "1.067 times"),
    ("variance + 1e-5", "variance + 0.1", "0.1 where layer_norm has 1e-05"),
    ("gain + bias", "gain", "is added only there"),
    ("self.wq.T", "self.wq", "wq is used as the transpose"),
    ("self.bk).view(2, 6, 4, 4).transpose(1, 2)", "self.bk).view(2, 4, 6, 4)", "another order"),
    (" + self.bv", "", "in_proj_bias is added only there"),
    ("k.mT / 2", "k.mT / 4", "a factor of 2 is missing"),
    ("softmax(-1)", "softmax(-2)", "softmax"),
    ("x + F.linear(mixed", "h + F.linear(mixed", "add takes h from"),
    ("x + F.linear(mixed", "F.linear(mixed", "also runs add"),
    ("F.linear(h, self.w2, self.c2)", "F.linear(h, self.w2, self.bo)", "bo is the other side's"),
    ("F.relu", "F.silu", "silu here and relu there"),
    ("return x.mean(1)", "return x[:, 0]", "runs mean"),
]


@pytest.mark.parametrize("right, wrong, words", [("", "", ""), *SLIPS])
def test_a_slip_in_layers_written_out_is_one_fault_at_its_line(tmp_path, right, wrong, words):
    source, file = Path(written_out.__file__).read_text(encoding="utf-8"), tmp_path / "port.py"
    file.write_text(source.replace(right, wrong), encoding="utf-8")
    compared = Session(f"{file}:build").compare(f"{file}:reference")
    lines = [source[: source.index(right)].count("\n") + 1] * bool(right)
    assert [fault.source.line for fault in compared.faults] == lines
    assert all(words in fault.difference for fault in compared.faults)
    assert compared.has_finding == bool(right)


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 64)
    model = nn.Sequential(*layers, nn.Tanh(), nn.Linear(64, 5))
    model(X * 2 + 1)
    return model.eval()


def traced(module):
    file = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (X,), file, dynamo=False, input_names=["input"])
    return onnx.load_from_string(file.getvalue())


def test_a_source_in_training_mode_is_named_and_eval_mends_it():
    session = Session(traced(convolutional()), inputs={"input": X})
    (fault,) = session.compare(convolutional().train()).faults
    assert (fault.kind, fault.node) == ("mode", None) and ".eval()" in fault.cure
    assert not session.compare(convolutional().train().eval()).has_finding


@pytest.mark.parametrize("is_exported", [False, True])
def test_stale_running_statistics_are_named(is_exported):
    old, new = convolutional(), convolutional()
    new.train()(X * 3)
    session = Session(traced(old) if is_exported else old, inputs={"input": X})
    (fault,) = session.compare(new.eval()).faults
    assert "running statistics" in fault.difference and "stale" in fault.difference


@pytest.mark.parametrize(
    "spoil, words",
    [
        (lambda weight: weight.T, "the transpose"),
        (lambda weight: weight * 3, "3 times the other side's"),
        (lambda weight: weight.flip(0), "a permutation"),
        (lambda weight: weight + 0.01 * torch.randn_like(weight), "another checkpoint"),
    ],
)
def test_how_a_weight_differs_is_said(spoil, words):
    spoilt = convolutional()
    spoilt[4].weight.data = spoil(spoilt[4].weight.data).contiguous()
    (fault,) = Session(spoilt, inputs={"input": X}).compare(convolutional()).faults
    assert (fault.module, fault.other_module) == ("4", "4") and words in fault.difference


class Halving(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient / 2


class Trained(nn.Module):
    def __init__(self, between=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.between = nn.Linear(6, 6), nn.Linear(6, 2), between

    def forward(self, x):
        return self.second(self.between(self.first(x).tanh())).square().mean()


def test_gradients_are_compared_under_backward():
    def compared(model):
        return Session(model, inputs={"x": X}, backward=True).compare(Trained())

    assert not compared(copy.deepcopy(Trained())).has_finding
    (fault,) = compared(Trained(Halving.apply)).faults
    assert "gradient / 2" in fault.source.code
    findings = compared(Trained(torch.Tensor.detach)).judgement.findings
    assert any(found.kind == "gradient" and "first.weight" in found.message for found in findings)


def test_the_metric_asked_for_is_given_against_pytorch():
    spoilt = convolutional()
    spoilt[4].weight.data *= 2
    compared = Session(traced(spoilt), inputs={"input": X}).compare(
        convolutional(), metric="cosine"
    )
    ours, theirs = (model(X).flatten() for model in (spoilt, convolutional()))
    expected = 1 - torch.cosine_similarity(ours, theirs, 0).item()
    assert compared.metric == "cosine" and compared.error == pytest.approx(expected, rel=1e-3)


class Pooling(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def forward(self, x):
        return x.tanh().sum(2) / self.length(x)


@pytest.mark.parametrize(
    "length, is_baked", [(lambda x: len(x[0, 0]), True), (lambda x: x.shape[2], False)]
)
def test_a_second_size_shows_a_length_that_was_baked_in(length, is_baked):
    file, options = BytesIO(), {"input_names": ["x"], "dynamic_axes": {"x": {2: "t"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Pooling(length), (X,), file, dynamo=False, **options)
    session = Session(onnx.load_from_string(file.getvalue()), inputs={"x": X})
    compared = session.compare(Pooling(length))
    assert [fault.op for fault in compared.faults] == ["Div"] * is_baked
    assert any("t=5" in text for text in (compared.notes if is_baked else compared.checked))
