"""Branches, loops and blocks in graph files."""

from importlib.resources import files

import numpy as np
import pytest

from graphdbg.engine.errors import LoadError
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from support.graph_files import body, constant, graph, load, node, run, start

ADD_INDEX = node("add", "x i", "y")


def for_loop(*nodes, **attrs):
    return node("for", "x", "y", "loop", attrs=attrs, body=body(*nodes))


def block(kind, *nodes, outputs="y", **attrs):
    return node("block", "x", outputs, attrs={"kind": kind, **attrs}, body=body(*nodes))


def when(op, inputs, condition):
    return node(op, inputs, attrs={"condition": condition})


def sample(name):
    return load_model(files("graphdbg.sample_graphs") / f"{name}.json")


@pytest.mark.parametrize("bounds", [(0, 5, 1), (2, 11, 3), (5, -1, -2), (3, 3, 1), (4, 0, 1)])
def test_for_follows_range_with_bounds_as_attributes_or_values(bounds):
    fixed = for_loop(ADD_INDEX, **dict(zip(("start", "end", "step"), bounds)))
    named = for_loop(ADD_INDEX, start="a", end="b", step="c")
    expected = 100 + sum(range(*bounds))
    assert run(graph(fixed), x=100)["y"] == expected
    assert run(graph(named, inputs="x a b c"), x=100, **dict(zip("abc", bounds)))["y"] == expected


@pytest.mark.parametrize(("step", "message"), [(0, "the step is 0"), (0.5, "must be an integer")])
def test_a_bad_bound_fails_at_the_loop(step, message):
    with pytest.raises(NodeError, match=message):
        run(graph(for_loop(ADD_INDEX, end=3, step="s"), inputs="x s"), x=0, s=step)


def test_break_and_continue_act_on_the_innermost_loop():
    inner = node(
        "for",
        "x",
        "y",
        attrs={"end": 100, "index": "j"},
        body=body(
            node("eq", "j one", "skip"),
            when("continue", "x", "skip"),
            node("gt", "j i", "past"),
            node("if", "past", then=body(node("break", "x"))),
            node("add", "x j", "y"),
        ),
    )
    expected = sum(j for i in range(6) for j in range(i + 1) if j != 1)
    assert run(graph(constant("one", 1), for_loop(inner, end=6)), x=0)["y"] == expected


def fibonacci(**attrs):
    test = body(node("lt", "b limit", "go"), outputs="go")
    step = body(node("add", "a b", "c"), outputs="b c")
    loop = node("while", "a b", "y z", "grow", attrs=attrs, condition=test, body=step)
    return graph(loop, inputs="a b limit", outputs="y z")


@pytest.mark.parametrize(("limit", "expected"), [(50, [34, 55]), (0, [0, 1])])
def test_while_tests_before_each_iteration(limit, expected):
    assert list(run(fibonacci(), a=0, b=1, limit=limit).values()) == expected


def test_a_loop_may_use_all_of_max_iterations_but_fails_rather_than_go_on():
    assert run(fibonacci(max_iterations=9), a=0, b=1, limit=50)["z"] == 55
    with pytest.raises(NodeError, match=r"grow \(while\) failed: .* max_iterations, which is 8"):
        run(fibonacci(max_iterations=8), a=0, b=1, limit=50)


@pytest.mark.parametrize(("x", "expected"), [(0, 0), (5, -5)])
def test_return_ends_the_graph(x, expected):
    nodes = node("neg", "x", "minus"), when("return", "minus", "x"), node("abs", "x", "y")
    assert run(graph(*nodes), x=x)["y"] == expected


def test_return_leaves_only_the_function_through_its_loops():
    search = for_loop(node("ge", "i x", "found"), when("return", "i", "found"), ADD_INDEX, end=9)
    function = node("block", "x", "r", attrs={"kind": "function"}, body=body(search, outputs="y"))
    assert run(graph(function, node("sub", "r x", "y")), x=1)["y"] == 0
    assert run(graph(function, node("sub", "r x", "y")), x=20)["y"] == sum(range(9))


@pytest.mark.parametrize(("c", "expected"), [(True, -2), (False, 2)])
def test_phi_takes_the_block_that_ran(c, expected):
    maybe = block("conditional", node("neg", "x", "m"), outputs="m", condition="c")
    merged = node("merge", "m x", "y", attrs={"mode": "phi"})
    assert run(graph(maybe, merged, inputs="x c"), x=2, c=c)["y"] == expected


def test_parallel_and_loop_blocks():
    both = block("parallel", node("neg", "x", "y"), node("abs", "x", "z"), outputs="y z")
    assert list(run(graph(both, outputs="y z"), x=3).values()) == [-3, 3]
    steps = node("mul", "x x", "y"), node("gt", "y limit", "done"), when("break", "y", "done")
    assert run(graph(constant("limit", 99), block("loop", *steps)), x=2)["y"] == 256


def test_a_step_enters_a_fused_node():
    inner = body(node("neg", "x", "h", "first"), node("relu", "h", "y", "second"))
    machine = start(load(graph(node("fused", "x", "y", "pair", body=inner))), x=1)
    machine.step()
    assert (machine.node.name, [caller.name for caller, _ in machine.callers()]) == (
        "first",
        ["pair"],
    )


def test_dropout_draws_anew_in_each_iteration():
    thinned = run(graph(for_loop(node("dropout", "x", "y"), end=3)), x=np.ones(8000, np.float32))
    assert abs((thinned["y"] != 0).mean() - 1 / 8) < 0.02


def test_unsorted_nodes_run_unless_they_would_cross_an_exit():
    late = node("neg", "h", "y", "early"), node("abs", "x", "h")
    assert run(graph(*late), x=-2)["y"] == -2
    assert (
        run(graph(node("neg", "y", "z"), block("loop", node("break", "x")), outputs="z"), x=2)["z"]
        == -2
    )
    with pytest.raises(LoadError, match=r"node early .* a graph with break must list"):
        load(graph(for_loop(late[0], when("break", "x", "x"), late[1], end=2)))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (node("break", "x"), "break can only leave the body of a loop"),
        (for_loop(block("function", node("continue", "x")), end=1), "continue can only leave"),
        (
            for_loop(node("break"), end=1),
            r"loop \(for\): body: nodes\[0\] \(break\): inputs: it needs 1",
        ),
        (node("return", "x x"), r"it needs 1 \(results\), not 2"),
        (for_loop(ADD_INDEX), "the attribute end is missing"),
        (for_loop(ADD_INDEX, end="n"), "dangling input n"),
        (for_loop(ADD_INDEX, end=3, step=0), "step is 0"),
        (for_loop(ADD_INDEX, end=3, index="x"), "x is declared twice"),
        (for_loop(end=1), "none of its nodes gives y"),
        (node("while", "x", "y z", body=body()), "carries 1 value, not 2"),
        (node("while", "x", "y", condition=body()), "condition: the field outputs is missing"),
        (node("if", "x", "y", then=body(outputs="x")), "the field else is missing"),
        (
            node("if", "x", "y", then=body(outputs="x x")),
            "then: outputs: it must give 1 value, not 2",
        ),
        (node("fused", "x", "y", body=body(inputs="a b")), "it is given 1 value, not 2"),
        (node("relu", "x", "y", body=body()), "no body called body"),
        (node("return", "x", condition="x"), "it goes in attrs"),
        (block("conditional"), "the attribute condition is missing"),
        (block("sequential", max_iterations=3), "goes with the kind loop"),
        (
            block("parallel", node("neg", "x", "h"), node("neg", "h", "y")),
            "parallel, but .* reads h",
        ),
    ],
)
def test_control_flow_is_checked_on_load(written, message):
    with pytest.raises(LoadError, match=message):
        load(graph(written))


def test_bodies_nest_up_to_the_limit():
    nested = node("neg", "x", "y")
    for _ in range(64):
        nested = block("sequential", nested)
    assert run(graph(nested), x=1)["y"] == -1
    with pytest.raises(LoadError, match="more than 64 deep"):
        load(graph(block("sequential", nested)))


def test_the_loop_sample_breaks_early_with_the_square_root():
    machine, iterations = start(sample("loop_break"), x=np.float32([4, -2, 0.25, 9])), set()
    while not machine.finished:
        iterations |= {iteration for _, iteration in machine.callers()}
        machine.step()
    np.testing.assert_allclose(machine.outputs()["root"], [2, 2**0.5, 0.5, 3], rtol=1e-6)
    assert 2 < len(iterations) < 10


@pytest.mark.parametrize("size", [0.1, 3.0])
def test_the_branch_sample_clips_only_a_long_gradient(size):
    clipped = start(sample("branch"), gradient=np.full(8, size, np.float32)).run()["clipped"]
    np.testing.assert_allclose(clipped, min(size, 8**-0.5), rtol=1e-6)


def test_the_dynamic_batch_sample_classifies_pairs():
    model = sample("dynamic_batch")
    y = start(model, x=np.ones((6, 4), np.float32)).run()["y"]
    np.testing.assert_allclose(y.sum(1), np.ones(3, np.float32), rtol=1e-6, strict=True)
    assert model.constraints == ("batch % 2 == 0", "batch <= 64")


def test_a_typo_in_a_body_suggests_the_names_of_that_body():
    inner = body(node("neg", "x", "flipped"), node("neg", "fliped", "z"), outputs="z")
    with pytest.raises(LoadError, match="did you mean flipped"):
        load(graph(node("block", "", "y", body=inner)))
