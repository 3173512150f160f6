"""Times are made up here, from the cures in a file, so that no test depends on the machine."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.fix import choosing
from graphdbg.debugger.fix.checking import Draft
from graphdbg.engine.formats.onnx.restoring import layers
from graphdbg.engine.formats.onnx.restoring.layers import Cure
from support.command_line import graphdbg
from support.conversions import build, error, normal, ops_of, quantised, saved

SPEEDS = {"MatMulInteger": 0.4, "MatMulNBits": 0.7, "QLinearConv": 0.4}
SPEEDS |= dict.fromkeys(("MatMul", "Gemm", "Conv"), 1.0)


@pytest.fixture(autouse=True)
def speeds(monkeypatch):
    def run_there(self, feeds, original, waiting):
        outputs, time = real(self, feeds, original, waiting)
        ops = ops_of(onnx.load(self._path, load_external_data=False))
        return outputs, time and float(np.mean([table[op] for op in ops if op in table]))

    real, table = Draft._run_there, dict(SPEEDS)
    monkeypatch.setattr(Draft, "_run_there", run_there)
    monkeypatch.setattr(choosing, "_SPARE_SECONDS", 0)
    return table


def classifier(output="logits", opset=17):
    """One channel of `a` is huge, so one scale leaves nothing of the others."""
    table, w1 = normal(64, 128, seed=1), normal(128, 256, seed=2, scale=0.1)
    w2, bias = normal(256, 256, seed=3, scale=0.1), np.zeros(256)
    bias[0], w2[0] = 300, w2[0] / 300
    return build(
        f"""(int64[n] ids) => (float[n, 64] {output}) {{
            x = Gather(table, ids)
            h = Gemm(x, w1, bias)
            a = Relu(h)
            b = MatMul(a, w2)
            c = Tanh(b)
            d = Gemm<transB = 1>(c, w3)
            tied = Transpose(table)
            {output} = MatMul(d, tied)
        }}""",
        opset,
        table=table,
        w1=w1,
        bias=bias,
        w2=w2,
        w3=normal(128, 256, seed=4, scale=0.02),
    )


def convolutional():
    return build(
        """(float[1, 4, 8, 8] x) => (float[1, 96, 4, 4] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, k1, b1)
            r = Relu(a)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            b = Conv<pads = [1, 1, 1, 1]>(p, k2)
            s = Add(b, p)
            t = Relu(s)
            y = Conv<group = 2>(t, k3, b1)
        }""",
        k1=normal(96, 4, 3, 3, seed=1, scale=0.2),
        b1=normal(96, seed=2),
        k2=normal(96, 96, 3, 3, seed=3, scale=0.03),
        k3=normal(96, 48, 1, 1, seed=4) * np.geomspace(0.1, 1, 96).reshape(-1, 1, 1, 1),
    )


IDS = [{"ids": np.random.default_rng(seed).integers(64, size=12)} for seed in range(8)]
PICTURES = [{"x": normal(1, 4, 8, 8, seed=seed)} for seed in range(8)]


def optimised(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source).run(None, inputs)[0]


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for number, sample in enumerate(IDS):
        np.savez(folder / f"{number}.npz", **sample)
    converted = saved(quantised(classifier(), tmp_path, IDS[0]), tmp_path / "int8.onnx")
    return converted, saved(classifier(), tmp_path / "model.onnx"), folder, tmp_path / "out.onnx"


def fix(files, *flags):
    converted, original, samples, out = files
    return graphdbg("fix", converted, original, "-i", samples, "-o", out, *flags)


def test_a_classifier_becomes_right_small_and_fast_and_passes_compare_and_sweep(files):
    converted, original, samples, out = files
    [reply] = fix(files, "--json").replies
    assert (reply["reached"], reply["metric"], reply["target"]) == (True, "classes", 0.1)
    assert reply["size"] == out.stat().st_size / original.stat().st_size < 0.4
    assert reply["time"] < 0.9 and reply["converted"]["error"] > 0.1
    assert reply["samples"]["count"] == 8 and reply["samples"]["worst_input"].endswith(".npz")
    assert all(node["cure"] and node["settings"] for node in reply["restored"])
    for sample in IDS:
        ours, theirs = (np.exp(optimised(model, sample)) for model in (out, original))
        moved = ours / ours.sum(-1, keepdims=True) - theirs / theirs.sum(-1, keepdims=True)
        assert np.abs(moved).max() <= reply["samples"]["worst"] + 1e-4 <= 0.1
    for model, code in (out, 0), (converted, 1):
        assert graphdbg("compare", model, original, "-i", samples).code == code
    assert graphdbg("sweep", out, samples, "--against", original, "--jobs", "1").code == 0


@pytest.mark.parametrize(
    ("make", "samples", "cure", "limit"),
    [
        (classifier, IDS, Cure.DYNAMIC, 0.08),
        (lambda: classifier(opset=18), IDS, Cure.DYNAMIC, 0.08),
        (classifier, IDS, Cure.WIDE_BLOCKS, 0.08),
        (classifier, IDS, Cure.BLOCKS, 0.04),
        (classifier, IDS, Cure.STORED, 0.03),
        (classifier, IDS, Cure.HALVED, 0.01),
        (convolutional, PICTURES, Cure.STATIC, 0.06),
        (convolutional, PICTURES, Cure.UNSIGNED, 0.06),
        (convolutional, PICTURES, Cure.STORED, 0.02),
    ],
)
def test_each_cure_is_right_on_onnxruntime(tmp_path, monkeypatch, make, samples, cure, limit):
    kind = "product" if samples is IDS else "convolution"
    monkeypatch.setitem(layers._LADDERS, kind, (cure,) * layers.RUNGS)
    converted, out = (
        quantised(make(), tmp_path, {k: v * 0 for k, v in samples[0].items()}),
        tmp_path / "o.onnx",
    )
    result = Session(converted, samples[1:]).fix(make(), out, error=limit)
    onnx.checker.check_model(out, full_check=True)
    assert result.reached and any(node.cure.startswith(cure.value) for node in result.restored)
    assert error(out, make(), samples[0], optimised) <= limit < error(converted, make(), samples[0])


def test_onnxruntime_keeps_to_integers_between_convolutions(tmp_path):
    converted, out = quantised(convolutional(), tmp_path, PICTURES[0]), tmp_path / "out.onnx"
    assert Session(converted, PICTURES).fix(convolutional(), out, error=0.06).reached
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(out, options)
    ops = ops_of(tmp_path / "run.onnx")
    assert [ops.count(op) for op in ("QuantizeLinear", "QLinearConv", "QLinearAdd")] == [1, 3, 1]


@pytest.mark.parametrize("quickest", ["MatMulInteger", "MatMulNBits"])
def test_the_cure_that_is_fastest_here_is_chosen(files, speeds, quickest):
    speeds |= {"MatMulInteger": 1.2, "MatMulNBits": 1.2, quickest: 0.5}
    assert fix(files, "--error", "0.09").code == 0
    assert ops_of(files[3]).count(quickest) == 4


def test_only_the_layers_that_do_harm_get_a_dearer_cure(tmp_path):
    """The first result is nearly taken away again, which leaves its rounding."""
    w = normal(128, 128, seed=1, scale=0.1)
    original = build(
        """(float[n, 128] x) => (float[n, 128] y) {
            a = MatMul(x, near)
            b = Sub(a, x)
            c = MatMul(b, w1)
            d = MatMul(c, w2)
            y = MatMul(d, w3)
        }""",
        near=np.eye(128) + w / 20,
        **{f"w{at}": normal(128, 128, seed=at + 1, scale=0.1) for at in (1, 2, 3)},
    )
    samples, out = [{"x": normal(16, 128, seed=seed)} for seed in range(4)], tmp_path / "out.onnx"
    result = Session(quantised(original, tmp_path, None), samples).fix(original, out, error=0.1)
    cheap = [node.node for node in result.restored if node.cure.startswith("dynamic")]
    assert result.reached and cheap == ["C", "D", "Y"]
    assert error(out, original, samples[0], optimised) <= 0.1


def test_a_slow_result_says_so_first_and_its_trade_can_be_had(files):
    first = fix(files, "--error", "0.002").out.splitlines()[0]
    assert first.startswith("goal reached, but hardly faster than the original")
    [reply] = fix(files, *re.search(r"--error \S+", first)[0].split(), "--json").replies
    assert reply["reached"] and reply["time"] < 0.9 and reply["size"] < 0.4


@pytest.mark.parametrize(("key", "limit"), [("size", 0.45), ("time", 0.8)])
def test_limits_come_before_the_goal(files, monkeypatch, key, limit):
    monkeypatch.setattr(choosing.Chooser, "_are_sites_worth_trying", lambda self: False)
    done = fix(files, "--error", "0.002", f"--max-{key}", limit, "--json")
    [reply] = done.replies
    assert (done.code, reply["reached"]) == (1, False)
    assert reply[key] <= limit and reply["error_after"] < reply["error_before"] / 4


def test_a_limit_that_nothing_keeps_is_never_called_reached(files):
    done = fix(files, "--max-size", "0.01")
    assert done.code == 1 and done.out.startswith("goal not reached")
    assert "--max-size is not kept" in done.out
    for flags in ("--max-size", "0"), ("--max-time", "1", "--no-runtime"):
        assert fix(files, *flags).code == 2


def test_a_float16_model_is_not_judged_by_its_time(tmp_path):
    result = Session(classifier(), IDS).fix(out=tmp_path / "o.onnx", to="float16", max_time=0.01)
    assert result.reached and result.time is None and "slower" not in result.summary
    assert any(gap.startswith("--max-time") for gap in result.not_checked)


def test_ctrl_c_keeps_the_best_so_far(files, monkeypatch):
    def measure(self, design, **options):
        if len(self.candidates) > 1:
            raise KeyboardInterrupt
        return real(self, design, **options)

    real = Draft.measure
    monkeypatch.setattr(Draft, "measure", measure)
    result = Session(files[0], IDS).fix(files[1], files[3], error=0.001)
    assert result.interrupted and not result.reached
    assert error(files[3], files[1], IDS[0], optimised) < 0.08


def test_weights_in_a_second_file_and_in_a_body(tmp_path):
    original = build(
        """(float[n, 256] x, bool c) => (float[n, 256] y) {
            h = MatMul(x, w)
            y = If(c) <
                then_branch = a () => (float[n, 256] p) { p = Add(h, shift) },
                else_branch = b () => (float[n, 256] q) { q = Neg(h) }>
        }""",
        w=normal(256, 256) * np.geomspace(0.01, 1, 256),
        shift=normal(256),
    )
    inputs, out = {"x": normal(8, 256), "c": np.array(True)}, tmp_path / "out.onnx"
    external = {"save_as_external_data": True, "size_threshold": 0}
    converted = saved(quantised(original, tmp_path, None), tmp_path / "q.onnx", **external)
    result = Session(converted, inputs).fix(saved(original, tmp_path / "f.onnx", **external), out)
    assert result.reached and len(result.files) == 2 and result.size < 0.4
    assert error(out, original, inputs) <= 0.01


def test_a_few_sure_samples_are_said_to_prove_little(tmp_path):
    original = build("(float[1, 2] x) => (float[1, 2] logits) { logits = Neg(x) }")
    samples = [{"x": np.float32([[at + 5, 0]])} for at in range(4)]
    result = Session(original, samples).fix(out=tmp_path / "o.onnx", to="float16", metric="top1")
    assert result.reached and "up to 95% of other inputs" in result.notes[0]
    assert "--metric classes" in result.notes[0] and "99.3% sure" in result.not_checked[0]
