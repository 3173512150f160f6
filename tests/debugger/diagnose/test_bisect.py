import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.diagnose.bisect import optimizers, search
from graphdbg.debugger.diagnose.parts import judging, reference, trials
from support import runtime_faults as faults
from support.models import minilm_inputs, minilm_path, parse, run_onnxruntime, save

OPTIMISER_FAULTS = [
    "WRONG_PRODUCT",
    "MERGED_QUANTISERS",
    "LOST_TENSOR",
    "TWO_FUSIONS",
    "IN_A_BRANCH",
]
REFERENCE_RUNNER = """
from onnx.reference import ReferenceEvaluator

def run(model_path, inputs):
    print("a runner may talk")
    evaluator = ReferenceEvaluator(model_path)
    BEFORE
    return dict(zip(evaluator.output_names, evaluator.run(None, inputs)))
"""
# Before opset 13, Softmax flattens the axes from `axis` on. onnx.reference does not.
OLD_SOFTMAX = """g (float[2, 3, 4] x) => (float[2, 3, 4] y) {
    [first] a = Sin(x) [bad] b = Softmax<axis=1>(a) [third] c = Add(a, b) [last] y = Cos(c)
}"""


def runner(folder, before=""):
    (file := folder / "runner.py").write_text(REFERENCE_RUNNER.replace("BEFORE", before))
    return file


def inputs_of(proto, session):
    return {port.name: session.evaluate(port.name) for port in proto.graph.input}


def is_right(session, proto, inputs):
    expected = run_onnxruntime(proto, inputs)["y"]
    return np.allclose(session.run(["y"], inputs)[0], expected, 1e-4, 1e-5)


def is_right_without(disabled, proto, inputs):
    try:
        opened = onnxruntime.InferenceSession(
            proto.SerializeToString(), disabled_optimizers=disabled
        )
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument:
        return False
    return is_right(opened, proto, inputs)


def opened_by(workaround, **names):
    exec(workaround, names := {"onnxruntime": onnxruntime, **names})
    return names["session"]


def run_reproducer(folder):
    return subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)


@pytest.mark.parametrize("name", OPTIMISER_FAULTS)
def test_an_optimisers_fault_is_placed_and_the_workaround_mends_it(name, tmp_path):
    proto = getattr(faults, name)
    session = Session(save(proto, tmp_path, "it's.onnx"))
    found, inputs = session.bisect(out=tmp_path / "bug"), inputs_of(proto, session)
    assert found.verdict == "optimizer"
    assert len(found.nodes) >= 2
    assert all(node.startswith("bad") for node in found.nodes)
    assert len(found.optimizers) == (2 if name == "TWO_FUSIONS" else 1)
    for spared in found.optimizers:
        assert not is_right_without(set(found.optimizers) - {spared}, proto, inputs)
    assert is_right(opened_by(found.workaround), proto, inputs)

    assert found.reproduced
    assert "first" not in [node.name for node in onnx.load(tmp_path / "bug/model.onnx").graph.node]
    assert found.optimizers[0] in (tmp_path / "bug/report.md").read_text()


def test_the_reproducer_fails_while_the_fault_is_there_and_passes_without_it(tmp_path):
    Session(faults.WRONG_PRODUCT).bisect(out=tmp_path)
    assert "Mismatched elements" in run_reproducer(tmp_path).stderr
    script = tmp_path / "run.py"
    script.write_text(
        script.read_text().replace(
            "Provider'])", "Provider'], disabled_optimizers=['MatmulTransposeFusion'])"
        )
    )
    assert run_reproducer(tmp_path).returncode == 0


def test_the_level_is_the_lowest_and_a_rule_is_named_not_its_group():
    assert Session(faults.WRONG_PRODUCT).bisect().level == "extended"
    found = Session(faults.LOST_TENSOR).bisect()
    assert found.level == "basic"
    assert found.optimizers in [("CastElimination",), ("DivMulFusion",)]


def test_if_no_name_mends_it_the_workaround_lowers_the_level(monkeypatch):
    monkeypatch.setattr(optimizers.CureSearch, "_enough", lambda self: [])
    session = Session(proto := faults.WRONG_PRODUCT)
    found = session.bisect()
    assert (found.optimizers, found.nodes) == ((), ("bad_flip", "bad_product"))
    assert "ORT_ENABLE_BASIC" in found.workaround
    assert is_right(opened_by(found.workaround, model=proto), proto, inputs_of(proto, session))


def test_a_fault_behind_random_numbers_is_found_and_they_are_no_fault():
    graph = """g (float[4, 4] x, float[4] v) => (float[4] y) {
        [noise] a = RandomNormalLike(x) [flip] b = OP(a) [product] y = MatMul(b, v)
    }"""
    assert Session(parse(graph.replace("OP", "Abs"))).bisect().verdict == "agrees"
    found = Session(parse(graph.replace("OP", "Transpose<perm=[1, 0]>"))).bisect()
    assert (found.verdict, found.nodes) == ("optimizer", ("flip", "product"))


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_are_written_once_and_values_need_not_be_kept(
    external, tmp_path, monkeypatch
):
    monkeypatch.setattr("graphdbg.engine.formats.onnx.cutting._INLINE_BYTES", 0)
    monkeypatch.setattr("graphdbg.engine.formats.onnx.cutting._REPRODUCER_INLINE_BYTES", 0)
    monkeypatch.setattr(reference, "_KEPT_BYTES", 0)
    proto = parse(
        """g (float[80, 80] x, float[80] v) => (float[80] y) {
            a = MatMul(x, w) b = Sin(a) c = MatMul(b, w)
            [flip] d = Transpose<perm=[1, 0]>(c) [product] e = MatMul(d, v) y = Neg(e)
        }"""
    )
    weight = np.random.default_rng(0).random((80, 80), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(proto, path := tmp_path / "model.onnx", save_as_external_data=external)
    sizes, run = set(), trials.Trials.run

    def measuring(self, *arguments):
        sizes.update(file.stat().st_size for file in self.folder.glob("weights.bin"))
        return run(self, *arguments)

    monkeypatch.setattr(trials.Trials, "run", measuring)
    found = Session(path).bisect(out=tmp_path / "bug")
    assert (found.nodes, found.reproduced) == (("flip", "product"), True)
    assert sizes == {weight.nbytes}


@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm_raises_no_alarm(file):
    assert Session(minilm_path(file), minilm_inputs()).bisect().verdict == "agrees"


def test_a_fault_is_found_in_a_model_whose_rounding_would_hide_it(monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 4)
    monkeypatch.setattr(search, "_OVERLAP", 3)
    # The sine of so large a number depends on its last bit.
    graph = """g (float[4, 4] x, float[4] v) => (float[4] y) <float huge = {1e6}> {
        a = Mul(x, huge) b = Sin(a) c = Neg(b) d = Neg(c)
        [flip] e = OP(d) [product] f = MatMul(e, v) y = Tanh(f)
    }"""
    assert Session(parse(graph.replace("OP", "Abs"))).bisect().verdict == "agrees"
    session = Session(proto := parse(graph.replace("OP", "Transpose<perm=[1, 0]>")))
    found = session.bisect()
    assert (found.verdict, found.nodes) == ("optimizer", ("flip", "product"))
    assert "rounding alone moves it" in found.notes[0]
    assert is_right(opened_by(found.workaround, model=proto), proto, inputs_of(proto, session))


def test_a_tolerance_that_is_given_makes_no_allowance_for_rounding():
    session = Session(parse("g (float[500] x) => (float[500] y) { [wave] y = Tanh(x) }"))
    assert session.bisect().verdict == "agrees"
    assert session.bisect(rtol=0, atol=0).nodes == ("wave",)
    assert Session(faults.MERGED_QUANTISERS).bisect(atol=10).verdict == "agrees"


def test_the_float16_rounding_that_a_cpu_skips_is_a_note_and_no_fault():
    proto = parse("g (float16[2] x) => (float16[2] y) { s = Mul(x, x) y = Sqrt(s) }")
    inputs = {"x": np.float16([300, 2])}
    assert run_onnxruntime(proto, inputs)["y"][0] == 300  # Though its square is past float16.
    found = Session(proto, inputs).bisect()
    assert found.verdict == "agrees"
    assert "skips the float16 rounding" in found.notes[1]


def test_a_refusal_is_placed_at_its_node_or_at_the_file(tmp_path):
    graph = """g (double[1, 1, 3] x) => (double[1, 1, 1] y) {
        a = Neg(x) [conv] b = Conv(a, a) y = Neg(b)
    }"""
    found = Session(proto := parse(graph)).bisect(out=tmp_path)
    assert (found.verdict, found.nodes, found.workaround) == ("refused", ("conv",), None)
    assert "Could not find an implementation for Conv" in found.symptom
    assert "Could not find an implementation for Conv" in run_reproducer(tmp_path).stderr
    proto.ir_version = 99
    found = Session(proto).bisect()
    assert (found.verdict, found.nodes) == ("refused", ())


def test_inputs_that_fail_on_both_sides_are_placed():
    proto = parse(
        "g (float[3] x, int64 i) => (float y) { a = Neg(x) [pick] b = Gather(a, i) y = Neg(b) }"
    )
    found = Session(proto, {"i": np.array(7)}).bisect()
    assert (found.verdict, found.nodes) == ("refused", ("pick",))


def test_a_crash_is_a_verdict(tmp_path):
    found = Session(faults.CRASHING).bisect(out=tmp_path)
    assert (found.verdict, found.nodes, found.reproduced) == ("crash", ("bad_norm",), True)
    assert "SIGSEGV" in found.symptom


def test_a_runners_wrong_kernel_is_cut_out(tmp_path, capfd):
    file = runner(tmp_path)
    found = Session(parse(OLD_SOFTMAX, 11)).bisect(runner=file, out=tmp_path / "bug")
    assert (found.verdict, found.nodes, found.level) == ("kernel", ("bad",), None)
    assert capfd.readouterr() == ("", "")
    assert "Mismatched elements" in run_reproducer(tmp_path / "bug").stderr
    onnx.checker.check_model(tmp_path / "bug/model.onnx", full_check=True)
    stored = dict(np.load(tmp_path / "bug/inputs.npz"))
    expected = run_onnxruntime(tmp_path / "bug/model.onnx", stored)["b"]
    np.testing.assert_allclose(np.load(tmp_path / "bug/outputs.npz")["b"], expected, 1e-5)
    assert Session(parse(OLD_SOFTMAX, 13)).bisect(runner=file).verdict == "agrees"


@pytest.mark.parametrize(
    ("deed", "verdict", "symptom"),
    [
        ("import time; time.sleep(60)", "crash", "no answer in 4 s"),
        ("raise KeyError('no kernel')", "refused", "runner.py:7: KeyError: 'no kernel'"),
    ],
)
def test_a_runner_that_hangs_or_raises_is_a_verdict(tmp_path, deed, verdict, symptom):
    file = runner(tmp_path, f"if b'Cos' in open(model_path, 'rb').read(): {deed}")
    proto = parse("g (float x) => (float y) { a = Sin(x) [last] y = Cos(a) }")
    found = Session(proto).bisect(runner=file, timeout=4)
    assert (found.verdict, found.nodes) == (verdict, ("last",))
    assert symptom in found.symptom


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_engine", r"runner.py:1: ModuleNotFoundError"),
        ("def run(:", "SyntaxError"),
        ("x = 1", r"must define run\(model_path, inputs\)"),
        ("def run(path, inputs): return [1]", "dict of outputs by name, not a list"),
    ],
)
def test_a_broken_runner_is_bad_input(tmp_path, source, message):
    (file := tmp_path / "runner.py").write_text(source)
    with pytest.raises(GraphdbgError, match=message):
        Session("mlp").bisect(runner=file)


def test_bad_arguments_are_refused_before_the_search(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    for arguments, message in [
        ({"out": tmp_path}, "is not part of a reproducer"),
        ({"timeout": 0}, "above 0"),
        ({"provider": "abacus"}, "no provider abacus"),
        ({"runner": tmp_path / "absent.py"}, "no such file"),
        ({"runner": "tensorflow"}, "there is no engine tensorflow; give .*onnxruntime"),
        (
            {"runner": runner(tmp_path), "provider": "cpu"},
            r"must define run\(model_path, inputs, provider\)",
        ),
    ]:
        with pytest.raises(GraphdbgError, match=message):
            Session(faults.WRONG_PRODUCT).bisect(**arguments)
    with pytest.raises(GraphdbgError, match="needs an ONNX model"):
        Session("branch").bisect()


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_compare_ends_with_one_run_of_the_whole_optimised_model(backend):
    for proto, outcome in [(faults.WRONG_PRODUCT, "differs"), (faults.LOST_TENSOR, "fails")]:
        compared = Session(proto, backend=backend).compare("onnxruntime")
        assert (compared.first, compared.failures) == (None, ())
        assert (compared.whole_run.outcome, compared.has_finding) == (outcome, True)
    compared = Session("mlp", backend=backend).compare("onnxruntime")
    assert (compared.whole_run.outcome, compared.has_finding) == ("agrees", False)
    assert Session("mlp", backend=backend).compare("mlp").whole_run is None


def test_a_model_that_lacks_a_kernel_fails_as_a_whole_and_that_is_a_finding():
    proto = parse("g (double[1, 1, 3] x) => (double[1, 1, 1] y) { y = Conv(x, x) }")
    compared = Session(proto).compare("onnxruntime")
    assert (compared.unchecked, compared.whole_run.outcome) == (("Conv",), "fails")
    assert compared.has_finding


def test_a_pause_gets_out_of_a_trial_that_hangs(tmp_path):
    started = tmp_path / "started"
    file = runner(tmp_path, f"open({str(started)!r}, 'w'); import time; time.sleep(60)")
    session = Session("mlp", progress=lambda *_: started.exists() and session.pause())
    found = session.bisect(runner=file)
    assert (found.interrupted, found.verdict, found.trials) == (True, None, 1)


def test_a_pause_gives_what_is_known_so_far(tmp_path):
    def progress(activity, share):
        if "cutting" in activity:
            session.pause()

    session = Session(proto := faults.WRONG_PRODUCT, progress=progress)
    found = session.bisect(out=tmp_path / "bug")
    assert (found.interrupted, found.verdict, found.folder) == (True, "optimizer", None)
    assert is_right(opened_by(found.workaround, model=proto), proto, inputs_of(proto, session))
    assert os.listdir(tmp_path) == []


def test_a_map_that_python_cannot_hand_over_is_no_fault_of_the_model():
    node = 'ai.onnx.ml.DictVectorizer <string_vocabulary = ["a"]> (x)'
    session = Session(parse(f"g (map(string, int64) x) => (y) {{ y = {node} }}", ai_onnx_ml=1))
    assert not session.compare("onnxruntime").has_finding
    with pytest.raises(GraphdbgError, match="takes only maps of float32"):
        session.bisect()


def test_a_runners_fault_is_found_though_rounding_would_hide_it(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_STRETCH", 2)
    monkeypatch.setattr(search, "_OVERLAP", 1)
    graph = """g (float[2, 3, 4] x) => (float[2, 3, 4] y) <float huge = {1e6}> {
        a = Mul(x, huge) b = Sin(a) c = Neg(b) [bad] d = Softmax<axis=1>(c) y = Mul(d, b)
    }"""
    monkeypatch.setattr(judging, "MARGIN", 10)
    found = Session(parse(graph, 11)).bisect(engine=runner(tmp_path))
    assert "rounding alone moves it" in found.notes[0]
    assert (found.verdict, found.nodes) == ("kernel", ("bad",))


def test_a_dropout_in_training_mode_is_named_as_not_checked(tmp_path):
    graph = """g (float[40] x) => (float[40] y) <float half = {0.5}, bool training = {1}> {
        [drop] d = Dropout(x, half, training) y = Neg(d)
    }"""
    session = Session(parse(graph))
    assert session.compare("onnxruntime").whole_run.outcome == "runs"
    assert not session.compare(runner(tmp_path)).has_finding
    assert session.bisect().not_checked[0].startswith("drop (Dropout in training mode)")
