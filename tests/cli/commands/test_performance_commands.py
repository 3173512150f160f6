"""`profile`, `info plan` and `info` on the command line."""

import json

import pytest

from graphdbg.cli.render.lines import View, plain
from graphdbg.cli.render.performance import ShownPlan, ShownProfile, show_plan, show_profile
from graphdbg.debugger import Session
from support.command_line import batch, graphdbg
from support.graphs import model_file
from support.models import minilm_inputs, minilm_path


def test_info_plan_lists_groups_by_node_name():
    for options, is_in_use in (([], False), (["--fuse"], True)):
        [reply] = batch("mlp", "info plan", options=options).replies
        assert [group["nodes"] for group in reply["groups"]] == [["fc1", "bias1", "relu"]]
        text = batch("mlp", "info plan", options=options, as_json=False).out
        assert (reply["fuse"], "without --fuse" not in text) == (is_in_use, is_in_use)


def test_a_stop_names_its_group():
    text = batch("mlp", "step", options=["--fuse"], as_json=False).out
    assert "fused group 1, node 2 of MatMul+Add+Relu" in text


def test_info_says_what_computes():
    text = batch("mlp", "info", as_json=False).out
    assert all(word in text for word in ("mlp", "backend", "SIMD", "BLAS", "threads", "plan"))


def test_the_profile_subcommand(tmp_path):
    trace = tmp_path / "a trace.json"
    done = graphdbg("profile", "mlp", "--json", "--runs", 2, "--by", "node", "--trace", trace)
    [reply] = done.replies
    assert (done.code, reply["runs"], len(reply["rows"])) == (0, 2, 5)
    assert len(json.loads(trace.read_text())["traceEvents"]) == 2 * 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "own kernels"),
        (["--fuse"], "fused"),
        (["--backend", "onnxruntime"], "single-threaded"),
        (["--runtime"], "optimised model"),
    ],
)
def test_the_table_says_whose_kernels_were_timed(options, words):
    assert words in graphdbg("profile", "mlp", *options).out


def test_a_failing_model_is_a_finding():
    done = graphdbg("profile", model_file("g (float[2] x) => (float[2] y) { y = Unknown(x) }"))
    assert done.code == 1
    assert "up to that node" in done.out


@pytest.mark.parametrize(
    "command",
    ["profile --runs 0", "profile --runs x", "profile --by layer", "profile 3", "info plan 3"],
)
def test_bad_usage(command):
    done = batch("mlp", command)
    assert (done.code, done.replies[0]["ok"]) == (2, False)


def test_a_real_model_fits_80_columns_with_its_numbers_whole():
    session, view = Session(minilm_path(), minilm_inputs(), fuse=True), View(80)
    plan = show_plan(ShownPlan(**vars(session.info_plan()), in_full=False), view)
    assert len(plan) <= 24
    for by in ("op", "node", "module"):
        lines = show_profile(ShownProfile(**vars(session.profile(1, by)), in_full=False), view)
        assert max(len(plain(each)) for each in plan + lines) <= 80
        assert plain(lines[2]).endswith("GFLOP/s")
