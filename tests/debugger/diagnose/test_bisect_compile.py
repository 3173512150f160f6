"""`bisect --engine compile`. Compiles are slow, so the tests share one child process and cache."""

import os
import runpy
import shutil
from importlib.util import find_spec

import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.runtimes.compile import Compile
from support.command_line import graphdbg

torch = pytest.importorskip("torch")

FILE = find_spec("support.miscompiled").origin
WITHOUT_INDUCTOR = {"backend": "aot_eager"}
needs_compiler = pytest.mark.skipif(
    not shutil.which("g++") and not os.environ.get("GRAPHDBG_CI"), reason="Inductor needs g++"
)


@pytest.fixture(scope="module")
def bisect(tmp_path_factory):
    caches = tmp_path_factory.mktemp("caches")
    engine = Compile()

    def bisect(name, options=WITHOUT_INDUCTOR, backward=False, **more):
        session = Session(f"{FILE}:{name}", backward=backward)
        return session.bisect(engine=engine, engine_options=options, **more)

    bisect.caches = caches
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(caches / "ours"))
        patch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")  # It would compile a test for each.
        with patch.context() as only_there:
            only_there.setenv("TORCHINDUCTOR_CACHE_DIR", str(caches / "users"))
            engine.child.start()
        patch.setattr(Compile, "close", lambda self: None)
        yield bisect
    engine.close()


@needs_compiler
def test_a_fault_of_inductor_behind_a_graph_break_is_placed_and_cured(bisect, tmp_path):
    found = bisect("inductor", {}, out=tmp_path)
    assert (found.verdict, found.level) == ("optimizer", "Inductor")
    assert "addcdiv_" in found.source.code and found.judgement.findings[0].source == found.source
    assert found.settings == {"fx_graph_cache": "False"}
    assert found.workaround == "torch.compile(model, options={'fx_graph_cache': False})"
    assert found.trials <= 20
    assert found.reproduced and "fma" in (tmp_path / "parts.py").read_text()
    assert any((bisect.caches / "ours/graphdbg").rglob("*.so"))
    assert not (bisect.caches / "users").exists()


@needs_compiler
def test_a_small_cnn_raises_no_alarm_with_autograd_on_or_off(bisect):
    found = bisect("cnn", {})
    assert (found.verdict, found.trials) == ("agrees", 4)
    assert "the gradients; add --backward" in found.not_checked


@needs_compiler
def test_rounding_that_inductor_skips_is_precision(bisect):
    found = bisect("cancelling", {})
    assert (found.verdict, found.ops) == ("precision", ("add", "sub"))
    assert found.settings == {"emulate_precision_casts": "True"}


def test_a_fault_of_aotautograd_is_one_op_and_the_workaround_mends_it(bisect, tmp_path):
    found = bisect("aot", out=tmp_path)
    assert (found.level, found.ops, found.source.code) == ("AOTAutograd", ("bump",), "bump(first)")
    model, example = runpy.run_path(FILE)["aot"]()
    torch.testing.assert_close(eval(found.workaround)(*example), model(*example))
    # The op alone needs the file that defines it, so the script builds the whole module.
    assert (found.files, found.reproduced) == (("report.md", "run.py"), True)


def test_a_fault_of_dynamo_is_placed_at_its_first_wrong_result(bisect):
    found = bisect("dynamo")
    assert (found.level, found.nodes, found.workaround) == ("Dynamo", ("mul",), None)
    assert "is_compiling" in found.source.code


def test_a_failure_to_compile_has_its_line(bisect):
    found = bisect("aot", WITHOUT_INDUCTOR | {"fullgraph": "true"})
    assert (found.level, found.source.code) == ("Dynamo", "torch._dynamo.graph_break()")
    assert found.symptom.startswith("the run fails")


def test_a_fault_that_only_a_second_call_shows(bisect):
    found = bisect("stateful")
    assert found.symptom.startswith("on a second call")
    assert found.source.code == "note(self.count)"


def test_gradients_are_checked_with_backward(bisect):
    assert bisect("gradient").verdict == "agrees"
    found = bisect("gradient", backward=True)
    assert (found.level, found.ops) == ("AOTAutograd", ("autograd_function_apply",))
    assert "layers.0" in found.symptom and "Doubling.apply" in found.source.code


def test_a_last_bit_that_decides_an_integer_is_not_excused(bisect):
    found = bisect("on_an_edge", {})
    assert (found.verdict, found.ops) == ("precision", ("div",))


def test_a_module_that_compiles_itself_keeps_its_backend(bisect):
    found = bisect("own_backend", {})
    assert (found.level, found.ops, found.nodes) == ("the backend", ("tanh",), ("tanh",))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("uncompiled", WITHOUT_INDUCTOR, "compiled nothing here"),
        ("cnn", {"patern_matcher": "false"}, "did you mean pattern_matcher"),
        ("cnn", {"dynamic": "perhaps"}, "true or false"),
        ("cnn", {"backend": "abacus"}, "refuses backend=abacus"),
        ("own_backend", {"dynamic": "true"}, "so set dynamic there"),
    ],
)
def test_what_cannot_be_checked_is_refused(bisect, name, options, message):
    with pytest.raises(GraphdbgError, match=message):
        bisect(name, options)


def test_compare_and_diagnose_point_here_for_a_compiled_module():
    session = Session(f"{FILE}:own_backend")
    assert "--engine compile" in session.compare(f"{FILE}:gradient").judgement.findings[0].cure
    assert any("--engine compile" in gap for gap in session.diagnose().not_checked)


def test_a_module_in_memory_is_refused():
    with pytest.raises(GraphdbgError, match=r"as FILE\.py:NAME"):
        Session((torch.nn.Tanh(), torch.ones(2))).bisect(engine="compile")


@pytest.mark.parametrize(
    "command", ["bisect {} --engine", "compare {}", "sweep {} --random 1 --against"]
)
@pytest.mark.parametrize(("model", "engine"), [("mlp", "compile"), (f"{FILE}:cnn", "openvino")])
def test_each_command_refuses_an_engine_for_another_kind_of_model(command, model, engine):
    done = graphdbg(*(word.format(model) for word in command.split()), engine)
    assert (done.code, engine in done.err) == (2, True)


@pytest.mark.parametrize("command", ["compare {}", "sweep {} --random 1 --against"])
def test_commands_that_compare_tensors_point_to_bisect(command):
    done = graphdbg(*(word.format(f"{FILE}:cnn") for word in command.split()), "compile")
    assert (done.code, "use `bisect --engine compile`" in done.err) == (2, True)
