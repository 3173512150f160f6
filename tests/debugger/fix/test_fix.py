import numpy as np
import onnx
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.formats.onnx.restoring import saving
from support.conversions import X, build, error, halved, normal, rms_norm, run, run_rounded, saved
from support.runtime_faults import WRONG_PRODUCT


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.mark.parametrize("position", range(3))
def test_the_goal_holds_on_every_sample_wherever_the_hard_one_stands(out, position):
    original, large, samples = rms_norm(gain=1), {"x": X["x"] * 300}, [X, X]
    samples.insert(position, large)
    result = Session(halved(original), samples).fix(original, out)
    assert result.reached and error(out, original, large, run_rounded) < 0.01
    assert (result.searched, result.held_back) == ((3, 0) if position == 2 else (2, 1))
    assert bool(result.not_checked) == (position == 2)


def test_a_held_back_sample_that_misses_is_never_called_reached(out, monkeypatch):
    def interrupt(survey, samples):
        raise KeyboardInterrupt

    monkeypatch.setattr("graphdbg.debugger.fix.survey.Survey.tune_on", interrupt)
    original = rms_norm(gain=1)
    result = Session(halved(original), [X, X, {"x": X["x"] * 300}]).fix(original, out)
    assert result.interrupted and not result.reached and result.has_finding
    assert "held back" in result.judgement.findings[0].message and out.exists()


def test_other_arguments_complete_every_sample(out, tmp_path):
    model = build(
        "(float[n] a, float[n] b, float c) => (float[n] y) { s = Add(a, b) y = Mul(s, c) }"
    )
    for size in (2, 3):
        np.savez(tmp_path / f"{size}.npz", a=normal(size), b=normal(size))
    result = Session(model, [tmp_path, "c=2"]).fix(out=out, to="float16")
    assert (result.searched, result.held_back, result.samples.count) == (1, 1, 2)
    assert result.notes == ("with 1 held back, up to 95% of other inputs may still miss the goal",)


def test_the_mask_leaves_rows_out(out):
    original = rms_norm(gain=1)
    inputs = {"x": X["x"] * np.float32([300] + [1] * 7)[:, None]}
    session = Session(halved(original), inputs)
    assert not session.fix(original, out, mask="abs(x[:, 0]) < 10").restored
    assert session.fix(original, out).restored


@pytest.mark.parametrize("metric", ["cosine", "kl", "top1"])
def test_other_metrics(out, metric):
    original = rms_norm()
    result = Session(halved(original), X).fix(original, out, metric=metric, error=1e-4)
    assert result.reached and result.error_before > 0.01
    assert np.array_equal(run_rounded(out, X).argmax(-1), run(original, X).argmax(-1))


def test_what_only_onnxruntime_gets_wrong_is_restored_too(out):
    """In float16 the product rounds back up to 1. onnxruntime skips that rounding."""
    original = build(
        """(float[n] x, float[n] other) => (float[n] y) {
            third = Mul(x, factor)
            whole = Floor(third)
            bent = Tanh(other)
            y = Add(whole, bent)
        }""",
        factor=1 / 3,
    )
    inputs = {"x": np.float32([3, 6]), "other": normal(2)}
    assert error(halved(original), original, inputs, run_rounded) < 0.01
    assert error(halved(original), original, inputs) > 0.1
    result = Session(halved(original), inputs).fix(original, out)
    assert result.reached and error(out, original, inputs) < 0.01
    assert "BENT" not in result.node_block_list


def test_a_pause_keeps_the_best_so_far(out):
    def pause_late(activity, share):
        if activity == "writing":
            session.pause()

    original = rms_norm()
    session = Session(halved(original), X, progress=pause_late)
    result = session.fix(original, out)
    assert result.interrupted and result.runtime_error is None
    assert error(out, original, X, run_rounded) < 0.01


@pytest.mark.parametrize("trials", [0, 1, 4])
def test_ctrl_c_in_the_search_keeps_the_best_so_far(out, monkeypatch, trials):
    from graphdbg.debugger.fix.trials import BlendTrials

    def score(self, *arguments):
        if self.count == trials:
            raise KeyboardInterrupt
        return real_score(self, *arguments)

    real_score, original = BlendTrials.score, rms_norm()
    monkeypatch.setattr(BlendTrials, "score", score)
    result = Session(halved(original), X).fix(original, out, error=1e-5)
    assert result.interrupted and not result.reached
    assert result.error_after == pytest.approx(error(out, original, X, run_rounded), abs=1e-3)
    assert (result.error_after < 0.01) == (trials > 0)
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_weights_that_do_not_fit_in_one_file_go_beside_it(out, monkeypatch):
    monkeypatch.setattr(saving, "MOST_INLINE_BYTES", 1000)
    assert Session(rms_norm(), X).fix(out=out, to="float16").reached
    assert out.stat().st_size < 2000 and error(out, rms_norm(), X) < 0.01


def test_it_replaces_only_its_own_model_and_names_every_file(out, monkeypatch):
    def fix(path=out):
        return Session(rms_norm(), X).fix(out=path, to="float16", runtime=False)

    data, kept = out.with_name("out.onnx.data"), out.with_name("kept.onnx")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "MOST_INLINE_BYTES", 1000)
        assert fix().files == fix().files == (str(out), str(data))
    out.rename(kept)  # It still reads its weights from `data`.
    foreign = saved(rms_norm(), out.with_name("foreign.onnx"))
    before = {path: path.read_bytes() for path in out.parent.iterdir()}
    for path in (out, kept, foreign):
        with pytest.raises(GraphdbgError, match="exists and is not"):
            fix(path)
    assert {path: path.read_bytes() for path in out.parent.iterdir()} == before
    kept.rename(out)
    assert fix().files == (str(out),) and not data.exists()


def test_mistakes_are_refused(out, tmp_path):
    external = {"save_as_external_data": True, "location": "taken.onnx.data", "size_threshold": 0}
    original = saved(rms_norm(), tmp_path / "full.onnx", **external)
    (link := tmp_path / "link.onnx").symlink_to(original)
    session = Session(halved(rms_norm()), X)
    other = build("(float[n, 32] a, float b) => (float[n, 32] y) { y = Add(a, b) }")
    for arguments, options, message in [
        ((original, original), {}, "a file that this session uses"),
        ((original, link), {}, "a file that this session uses"),
        ((original, tmp_path / "taken.onnx"), {}, "a file that this session uses"),
        ((original, tmp_path / "no" / "out.onnx"), {}, "cannot write"),
        ((original, tmp_path / "out.json"), {}, "must end in .onnx"),
        ((original,), {}, "give a file"),
        ((None, out), {}, "give either"),
        ((original, out), {"to": "float16"}, "give either"),
        ((None, out), {"to": "int8"}, "only to float16"),
        (("branch", out), {}, "needs ONNX models"),
        ((other, out), {}, "not a conversion"),
        ((original, out), {"output": "z"}, "no output z"),
        ((original, out), {"metric": "psnr"}, "no metric"),
        ((original, out), {"error": float("nan")}, "must be a number"),
        ((original, out), {"mask": "h > 0"}, "only inputs and outputs"),
        ((original, out), {"mask": "x[:3, :5]"}, "does not fit"),
    ]:
        with pytest.raises(GraphdbgError, match=message):
            session.fix(*arguments, **options)
    assert {path.name for path in tmp_path.iterdir()} == {
        "full.onnx",
        "link.onnx",
        "taken.onnx.data",
    }


def test_models_in_the_wrong_order_get_a_note(out):
    result = Session(rms_norm(gain=1), X).fix(halved(rms_norm(gain=1)), out)
    assert "is the converted one named first?" in result.notes[-1]


def test_faults_that_harm_only_together_are_narrowed_down(out):
    """Either rounding alone stays below the threshold. They are too far apart to share a block."""
    idle = " ".join(f"n{at + 1} = Neg(n{at})" for at in range(40))
    original = build(
        f"""(float[n] x, float[n] z) => (bool[n] y) {{
            up = Add(x, large)
            n0 = Sub(up, large)
            {idle}
            up2 = Add(z, large)
            down2 = Sub(up2, large)
            sum = Add(n40, down2)
            y = Greater(sum, limit)
        }}""",
        large=1024,
        limit=1.8,
    )
    inputs = {"x": np.float32([0.625, 5]), "z": np.float32([0.625, 5])}
    result = Session(halved(original), inputs).fix(original, out)
    assert result.error_before > 0.5 and error(out, original, inputs, run_rounded) == 0
    assert len(result.restored) <= 3


def test_a_fault_of_onnxruntime_itself_is_left_to_bisect(out):
    result = Session(WRONG_PRODUCT).fix(WRONG_PRODUCT, out)
    assert not result.reached and result.error_after < 0.01 < result.runtime_error
    assert "try bisect" in result.notes[-1]


def test_onnxruntime_s_other_random_numbers_are_no_error(out):
    model = build("(float[8] x) => (float[8] y) { noise = RandomNormalLike(x) y = Add(x, noise) }")
    result = Session(model).fix(out=out, to="float16")
    assert (result.reached, result.runtime_error) == (True, None)
    assert "draws random numbers" in result.not_checked[0]


def test_an_input_may_also_be_an_output(out):
    model = build("(float[8] x) => (float[8] y, float[8] x, float[8] z) { y = Neg(x) z = Abs(x) }")
    result = Session(model).fix(out=out, to="float16")
    assert (result.reached, result.problems) == (True, ())
    assert result.runtime_error < 0.01
    assert [port.name for port in onnx.load(out).graph.output] == ["y", "x", "z"]


def test_a_weight_may_be_an_output(out):
    model = build(
        "(float[2] x) => (float[2] y, float[2] w) <float[2] w = {0.1, 3}>"
        "{ w_as_stored = Neg(x) y = Mul(w_as_stored, w) }"
    )
    result = Session(model).fix(out=out, to="float16")
    assert (result.reached, result.problems) == (True, ())
    written = Session(out)
    written.continue_()
    np.testing.assert_array_equal(written.outputs()["w"], np.float16([0.1, 3]).astype(np.float32))


def test_a_branch_that_no_sample_takes_is_named(out):
    model = build("""(float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Neg(x) },
        else_branch = b () => (float[2] q) { q = Exp(x) }> }""")
    result = Session(model, {"c": True}).fix(out=out, to="float16")
    assert result.not_checked[0] == "the else_branch of Y, which no sample runs"
