"""Each cure of `compare` is carried out as it is worded, and the model's own runner then agrees."""

import re
import shlex

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.conversions import build, error, halved, normal, quantised, rms_norm, run, run_rounded
from support.litert_files import run_on_litert
from support.litert_pairs import IMAGE, source, write_converted
from support.models import save

X = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(0))
NUMBER = r"(-?[\d.e-]+)"


class Block(nn.Module):
    approximate, epsilon, gain, after = "none", 1e-6, 0.25, "tanh"
    has_bias, is_causal, extra, skips_norm = True, True, None, False

    def __init__(self, **changes):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last, self.drop = nn.Linear(8, 8), nn.Linear(8, 8), nn.Dropout(0.5)
        vars(self.eval()).update(changes)

    def forward(self, x):
        h = self.first(x)
        normed = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + self.epsilon)
        mixed = F.scaled_dot_product_attention(normed, normed, x, is_causal=self.is_causal)
        h = F.gelu(3 * mixed, approximate=self.approximate) + (h if self.skips_norm else normed)
        h = F.linear(self.drop(h), self.last.weight, self.last.bias if self.has_bias else None)
        h = getattr(h, self.after)() if self.after else h
        h = h * self.gain
        return (getattr(h, self.extra)() if self.extra else h).cumsum(-1)


def reweighted(block, change):
    block.last.weight.data = change(block.last.weight.data).contiguous()
    return block


def changed(block, **changes):
    vars(block).update(changes)
    return block


# A faulty port, its headline, its cure, and how to carry that out, given the cure's groups.
SLIPS = {
    "transposed": (
        lambda: reweighted(Block(), torch.t),
        "A weight is transposed",
        "transpose it as you load",
        lambda block: reweighted(block, torch.t),
    ),
    "scaled weight": (
        lambda: reweighted(Block(), lambda weight: weight * 8),
        "A weight differs",
        f"multiply it by {NUMBER} as you load",
        lambda block, factor: reweighted(block, lambda weight: weight * float(factor)),
    ),
    "shifted weight": (
        lambda: reweighted(Block(), lambda weight: weight + 1),
        "A weight differs",
        f"add {NUMBER} to it as you load",
        lambda block, gap: reweighted(block, lambda weight: weight + float(gap)),
    ),
    "attribute": (
        lambda: Block(approximate="tanh"),
        "A setting differs",
        r"set (\w+) to (\w+) here",
        lambda block, name, value: changed(block, **{name: value}),
    ),
    "causal": (
        lambda: Block(is_causal=False),
        "A setting differs",
        r"set (\w+) to (True) here",
        lambda block, name, value: changed(block, **{name: value == "True"}),
    ),
    "constant": (
        lambda: Block(epsilon=0.01),
        "A constant differs",
        f"set the constant to {NUMBER} here",
        lambda block, value: changed(block, epsilon=float(value)),
    ),
    "factor": (
        lambda: Block(gain=1),
        "(A factor differs|A constant differs)",
        f"(?:multiply it by|set the constant to) {NUMBER}",
        lambda block, factor: changed(block, gain=float(factor)),
    ),
    "mode": (
        lambda: Block().train(),
        "One side is in training mode",
        r"call \.eval\(\) on this model",
        lambda block: block.eval(),
    ),
    "bias": (
        lambda: Block(has_bias=False),
        "One side adds a bias",
        "add that bias here too",
        lambda block: changed(block, has_bias=True),
    ),
    "missing": (
        lambda: Block(after=None),
        "A step is missing",
        r"run (\w+) on it here too",
        lambda block, op: changed(block, after=op),
    ),
    "extra": (
        lambda: Block(extra="relu"),
        "A step is extra",
        "take relu out here",
        lambda block: changed(block, extra=None),
    ),
    "operand": (
        lambda: Block(skips_norm=True),
        "Another tensor is passed",
        "pass it your own counterpart of normed",
        lambda block: changed(block, skips_norm=False),
    ),
}


@pytest.mark.parametrize("name", SLIPS)
def test_the_cure_for_a_port_mends_it(name):
    faulty, headline, cure, carry_out = SLIPS[name]
    port = faulty()
    [finding] = Session(port, inputs={"x": X}).compare(Block()).judgement.findings
    assert re.match(headline + r" at test_cures.py:\d+ ", finding.headline)
    words = re.match(cure, finding.cure)
    assert words, finding.cure
    torch.testing.assert_close(carry_out(port, *words.groups())(X), Block()(X))


def test_of_two_faults_each_has_its_headline_and_the_output_s_error_stands_once():
    port = reweighted(Block(approximate="tanh"), torch.t)
    large, small = Session(port, inputs={"x": X}).compare(Block()).judgement.findings
    assert "transposed" in large.headline and "setting" in small.headline
    assert "nearly all of the outputs' error" in large.message and "% off" in large.message
    assert "under 1% of the outputs' error" in small.message and "% off" not in small.message


def test_the_mode_that_is_advised_for_a_converter_s_resize_agrees(tmp_path, monkeypatch):
    file = write_converted(tmp_path, "nearest")
    [finding] = Session(file, inputs={"image": IMAGE}).compare(source()).judgement.findings
    assert re.fullmatch(r"A setting differs at [^()]+", finding.headline)
    advised, interpolate = re.search('mode="(.*)"', finding.cure)[1], F.interpolate

    def as_advised(image, size, mode):
        return interpolate(image, size, mode=advised if mode == "nearest" else mode)

    monkeypatch.setattr(F, "interpolate", as_advised)
    net, example = source()
    result = run_on_litert(file, {"image": IMAGE})["y"]
    np.testing.assert_allclose(result, net(*example).detach(), atol=1e-5)


@pytest.mark.parametrize("fault, function", [("count", "avg_pool2d"), ("corners", "interpolate")])
def test_so_does_the_option_that_is_advised_for_the_source(tmp_path, monkeypatch, fault, function):
    file, plain = write_converted(tmp_path, fault), getattr(F, function)
    [found] = Session(file, inputs={"image": IMAGE}).compare(source()).faults
    option = re.match(r"with (\w+) True in the source, both agree", found.cure)[1]

    def as_advised(*given, **options):
        return plain(*given, **options | ({} if "nearest" in options.values() else {option: True}))

    monkeypatch.setattr(F, function, as_advised)
    net, example = source()
    result = run_on_litert(file, {"image": IMAGE})["y"]
    np.testing.assert_allclose(result, net(*example).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "convert, models",
    [
        (lambda model, *_: halved(model), ["small one.onnx", "full.onnx"]),
        (lambda model, *_: halved(model), ["full.onnx", "small one.onnx"]),
        (quantised, ["small one.onnx", "full.onnx"]),
    ],
)
def test_the_command_for_a_conversion_runs_as_it_is_printed(tmp_path, monkeypatch, convert, models):
    monkeypatch.chdir(tmp_path)
    original, inputs = rms_norm(), {"x": normal(8, 32)}
    small = convert(original, tmp_path, inputs)
    save(original, tmp_path, "full.onnx")
    save(small, tmp_path, "small one.onnx")
    np.savez("inputs.npz", **inputs)
    [line] = re.findall("run +graphdbg (.*)", graphdbg("diagnose", *models, "-i", "inputs.npz").out)
    assert line == "fix 'small one.onnx' full.onnx -i inputs.npz -o fixed.onnx"
    assert graphdbg(*shlex.split(line)).code == 0
    runner = run if convert is quantised else run_rounded  # onnxruntime hides the overflow.
    assert error(onnx.load("fixed.onnx"), original, inputs, runner) < 0.01
    assert error(small, original, inputs, runner) > 0.01


def test_an_overflow_of_the_other_side_is_named_and_has_its_share():
    compared = Session(rms_norm(), {"x": normal(8, 32)}).compare(halved(rms_norm()))
    assert "the other side overflows float16" in compared.faults[0].difference
    assert compared.faults[0].share > 0.99


@pytest.mark.parametrize("is_row_left", [True, False])
def test_a_mask_that_sinks_to_minus_infinity_is_a_fault_only_if_its_whole_row_does(is_row_left):
    text = """(float[2, 3] x, bool[2, 3] seen) => (float[2, 3] y) {
        mask = Where(seen, zero, lowest) sum = Add(x, mask) y = Softmax(sum) }"""
    full = build(text, zero=0, lowest=np.finfo(np.float32).min)
    half = halved(full, max_finite_val=65504)
    seen = np.array([[True, True, False], [is_row_left, False, False]])
    compared = Session(half, {"x": np.full((2, 3), -20, np.float32), "seen": seen}).compare(full)
    assert [fault.op for fault in compared.faults] == ([] if is_row_left else ["Add"])
    assert compared.has_finding != is_row_left


def test_an_onnx_file_s_constant_is_given_the_other_side_s_value():
    def floored(floor):
        return build("(float[8, 32] x) => (float[8, 32] y) { y = Max(x, floor) }", floor=floor)

    inputs = {"x": normal(8, 32)}
    [fault] = Session(floored(0.3), inputs).compare(floored(0.125)).faults
    advised = float(re.fullmatch(f"make it {NUMBER} here", fault.cure)[1])
    assert error(floored(advised), floored(0.125), inputs) == 0


def test_the_command_for_a_generation_leaves_the_loop_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(rms_norm(), tmp_path, "full.onnx")
    save(halved(rms_norm()), tmp_path, "half.onnx")
    np.savez("x.npz", x=normal(8, 32))
    session = Session("half.onnx", "x.npz", generate=1, carry=["y=x"])
    _, command = session.diagnose("full.onnx").findings[0].cure_and_command
    assert command == "graphdbg fix half.onnx full.onnx -i x.npz -o fixed.onnx"
    assert graphdbg(*shlex.split(command)[1:]).code == 0


def test_a_model_in_memory_is_mended_by_the_call_that_is_advised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = {"x": normal(8, 32)}
    session = Session(halved(rms_norm()), inputs)
    [finding] = session.diagnose().findings
    eval(finding.cure.split("`")[1], {"session": session, "ORIGINAL": rms_norm()})
    assert error(onnx.load("fixed.onnx"), rms_norm(), inputs, run_rounded) < 0.01


def test_a_failure_that_the_comparison_meets_too_is_one_finding():
    text = "(float[a, b] x) => (float[a, c] y) { y = MatMul(x, w) }"
    session = Session(build(text, w=normal(5, 2)), {"x": normal(3, 4)})
    [finding] = session.diagnose(build(text, w=normal(4, 2))).findings
    assert finding.kind == "error" and finding.cure


def test_fix_is_not_advised_for_what_it_refuses(tmp_path):
    half = Block().half()
    overflowing = Session(half, inputs={"x": (X * 900).half()}).diagnose(Block()).findings
    rounded = Session(half, inputs={"x": X.half()}).compare(Block(), rtol=1e-6, atol=0)
    int8 = Session(write_converted(tmp_path, quantised=True), inputs={"image": IMAGE})
    for findings in (overflowing, rounded.judgement.findings, int8.diagnose(source()).findings):
        assert findings and not any("fix" in str(finding.cure) for finding in findings)
