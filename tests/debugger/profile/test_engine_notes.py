"""What an engine's run leaves out is said: edits, and nodes that a provider leaves to the CPU."""

from graphdbg.debugger import Session
from support.command_line import graphdbg

LEFT = "on Azure, which leaves them to the CPU"  # That provider has no kernel for these ops.


def test_the_profile_of_an_engine_says_that_it_ignores_edits():
    session = Session("mlp")
    assert session.profile(runtime=True, runs=1).notes == ()
    session.set("x = 0")
    assert session.profile(runtime=True, runs=1).notes == ("the edits do not apply here",)


def test_a_fallback_to_the_cpu_is_named():
    session = Session("mlp", backend="onnxruntime", provider="azure")
    assert LEFT in session.profile(runtime=True, runs=1).notes[0]
    assert LEFT in session.bisect().not_checked[0]
    session.continue_()
    assert {use.runs_on for use in session.info_ops()} == {"onnxruntime on the CPU"}
    assert LEFT in " ".join(
        graphdbg("compare", "mlp", "onnxruntime", "--provider", "azure").out.split()
    )


def test_a_sweep_shows_no_table_of_limits_that_nothing_comes_near():
    assert "limit" not in graphdbg("sweep", "mlp", "--random", 2, "--jobs", 1).out
