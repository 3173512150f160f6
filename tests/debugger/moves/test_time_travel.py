import tracemalloc

import numpy as np
import onnx
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.history import timeline
from support.graphs import CHAIN, NESTED, NOISY, X, model_file, open_graph, where
from support.models import minilm_inputs, minilm_path, relative_l2, run_onnxruntime

W = np.array([1, 2, 3], np.float32)


def bits_at(stop):
    return [each.value.tobytes() for each in stop.values if each.value is not None]


@pytest.mark.parametrize("history", [0, "1MB"])
@pytest.mark.parametrize(
    ("forward", "back"), [("step", "reverse_step"), ("stepi", "reverse_stepi")]
)
@pytest.mark.parametrize("model", [NESTED, NOISY, "factorial", "loop_break"], ids=lambda m: m[:6])
def test_going_back_retraces_the_way(model, forward, back, history):
    session = Session(model_file(model) if "{" in model else model, history=history)

    def seen(stop):
        return (
            where(stop),
            stop.instruction,
            bits_at(stop),
        )

    path = [seen(session.stop)]
    while session.stop.reason != "finished":
        path.append(seen(getattr(session, forward)()))
    assert [seen(getattr(session, back)()) for _ in path[1:]] == path[-2::-1]
    assert getattr(session, back)().reason == "start"
    getattr(session, forward)(len(path) - 1)
    assert seen(getattr(session, back)(7)) == path[-8]


def test_reverse_next_steps_over_bodies():
    session = open_graph(NESTED)
    session.continue_()
    assert [session.reverse_next().node for _ in range(3)] == ["end", "loop", "before"]


def test_reverse_continue_finds_breakpoints_and_changes_no_count():
    session = open_graph(NESTED)
    session.continue_()
    session.break_("sum", "$iter != 2")
    before = session.stats()
    found = [where(session.reverse_continue()) for _ in range(4)]
    assert found == [("sum", 3), ("sum", 1), ("sum", 0), ("before",)]
    assert session.stop.reason == "start"
    assert session.stats() == before
    assert session.breakpoints()[0].hits == 0


def test_reverse_continue_stops_before_the_node_that_changed_a_watch():
    session = open_graph(NESTED)
    session.continue_()
    session.watch("b[0, 0]")
    stop = session.reverse_continue()
    assert (stop.reason, *where(stop)) == ("watch", "sum", 3)
    assert (stop.changes[0].old.value, stop.changes[0].new.value) == (-12, -6)
    assert where(session.reverse_continue()) == ("sum", 2)


def test_goto_goes_either_way():
    session = open_graph(NESTED)
    session.break_("keep")
    assert where(session.goto("bumped")) == ("bump", 1)
    assert where(session.goto("y")) == ("end",)
    assert where(session.goto("doubled")) == ("call", 3)
    assert where(session.goto("acc")) == ("keep", 3)
    assert session.goto("x").reason == "start"


@pytest.mark.parametrize("history", [0, "1MB"])
def test_any_past_tensor_can_be_printed(history):
    session = open_graph(NESTED, history=history)
    session.continue_()
    np.testing.assert_array_equal(session.evaluate("start"), -X)
    np.testing.assert_array_equal(session.evaluate("acc"), -8 * X + 2)
    assert "iteration 3" in session.print("acc").note
    np.testing.assert_array_equal(session.evaluate("same"), -8 * X + 2)
    session.goto("same")
    np.testing.assert_array_equal(session.evaluate("same"), -2 * X)


def test_history_keeps_to_its_budget(monkeypatch):
    monkeypatch.setattr(timeline, "CHECKPOINT_INTERVAL", 0)
    session = open_graph(NESTED, {"x": np.ones((10_000, 3), np.float32)}, history="1MB")
    while session.step().reason != "finished":
        assert session.info_memory().history <= 1 << 20
    memory = session.info_memory()
    assert memory.checkpoints > 2
    assert (memory.inputs, memory.live, memory.weights) == (120_000, 120_000, 16)
    assert 3 * 120_000 <= memory.peak <= 5 * 120_000


def test_a_long_loop_does_not_grow_memory():
    def held_after(iterations):
        session = open_graph(
            """g (int64 n, float x) => (float y) { y = Loop(n, "", x) <body =
                b (int64 i, bool c, float v) => (bool c, float w) { w = Neg(v) }> }""",
            {"n": iterations, "x": 1.0},
            history="20KB",
        )
        tracemalloc.start()
        session.continue_()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held

    assert held_after(10_000) < held_after(2_000) + 100_000


def test_an_edit_belongs_to_its_position():
    session = open_graph(CHAIN)
    session.until("relu")
    session.set("shifted[0] = 7")
    assert session.evaluate("$out[0]").tolist() == [7, 7, 7]
    session.reverse_step()
    assert not session.edits()[0].applied
    np.testing.assert_array_equal(session.evaluate("$out"), X * W + 1)
    session.run()
    assert session.evaluate("shifted[0]").tolist() == [7, 7, 7]
    assert session.diff("hidden").changed == 3
    session.undo()
    assert session.stop.reason == "finished"
    np.testing.assert_array_equal(session.evaluate("hidden"), np.maximum(X * W + 1, 0))
    assert session.diff("y").equal


@pytest.mark.parametrize(
    ("edit", "scaled"),
    [
        ("x = 2", np.full_like(X, 2) * W),
        ("x = x[:1]", X[:1] * W),
        ("x[0][1] = 9", np.array([[1, 9, 3], X[1]]) * W),
        ("x[x < 0] = 0", np.maximum(X, 0) * W),
        ("w *= 2", X * W * 2),
        ("$in1 = [0, 1, 0]", X * [0, 1, 0]),
        ("$out = nan", X * np.nan),
        ("scaled[:, 0] = [5, 6]", np.array([[5, -4, 9], [6, 10, -18]])),
        ("%0 = -%0", -X * W),
    ],
)
def test_what_can_be_set(edit, scaled):
    content = model_file(CHAIN).read_bytes()
    session = open_graph(CHAIN)
    session.set(edit)
    session.continue_()
    np.testing.assert_array_equal(session.evaluate("shifted"), np.float32(scaled + 1), strict=True)
    assert model_file(CHAIN).read_bytes() == content


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("x = [1, 2]", "has the shape \\[2, 3\\]"),
        ("w = zeros(4)", "has the shape \\[3\\]"),
        ("x[0] = [1, 2]", "has the shape \\[3\\]"),
        ("x[9] = 0", "out of bounds"),
        ("x = 1e60", "beyond float32"),
        ("hidden = 0", "goto hidden"),
        ("x + 1 = 0", "cannot read"),
        ("x", "TARGET = EXPR"),
    ],
)
def test_an_edit_that_cannot_be_meant_is_refused(edit, message):
    session = open_graph(CHAIN)
    with pytest.raises(GraphdbgError, match=message):
        session.set(edit)
    assert session.edits() == ()


def test_a_string_can_be_set():
    session = open_graph("g (string[2] x) => (string[2] y) { y = Identity(x) }", {"x": ["a", "b"]})
    session.set("x[0] = 'c'")
    assert [type(item) for item in session.evaluate("$out")] == [str, str]
    assert session.evaluate("$out").tolist() == ["c", "b"]


def test_an_edit_after_the_consumers_ran_says_so():
    session = open_graph(CHAIN)
    session.until("softmax")
    [note] = session.set("shifted[0, 0] = 5").notes
    assert "relu" in note
    assert "goto shifted" in note
    assert session.evaluate("shifted[0, 0]") == 5


def test_an_edit_in_a_loop_belongs_to_one_iteration():
    session = open_graph(NESTED)
    session.break_("call", "$iter == 2", temporary=True)
    session.continue_()
    session.set("$out = 0")
    session.run()
    assert session.evaluate("y").tolist() == [[1, 1, 1], [1, 1, 1]]


def test_an_edited_slot_flows_on_through_the_node():
    session = open_graph(CHAIN)
    session.until("softmax")
    session.stepi(3)
    session.set("%2 = 1")
    session.continue_()
    np.testing.assert_array_equal(session.evaluate("y"), np.full_like(X, 1 / 3))


@pytest.mark.parametrize("cure", ["$in1 = [3, 2]", "$out = $in0.reshape(3, 2)"])
def test_an_edit_lets_a_failed_run_go_on(cure):
    session = open_graph("""g (float[N, 3] x) => (float[A, B] y) <int64[2] target = {4, 2}> {
        [fold] folded = Reshape(x, target)
        [neg] y = Neg(folded)
    }""")
    assert session.continue_().reason == "error"
    session.set(cure)
    assert session.continue_().reason == session.run().reason == "finished"
    np.testing.assert_array_equal(session.evaluate("y"), -X.reshape(3, 2))
    assert not session.diff("y").old.available
    session.undo()
    assert (session.stop.reason, session.stop.node) == ("error", "fold")
    assert "cannot reshape" in session.stop.message


def test_silencing_a_head_of_minilm_matches_onnxruntime_on_an_edited_model():
    name, inputs = "/encoder/layer.1/attention/self/Softmax", minilm_inputs()
    session = Session(minilm_path(), inputs)
    session.until(name)
    session.set("$out[:, 2] = 0")
    session.continue_()

    model = onnx.load(minilm_path())
    at, softmax = next(pair for pair in enumerate(model.graph.node) if pair[1].name == name)
    gate = np.float32(np.arange(12) != 2).reshape(12, 1, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(gate, "gate"))
    model.graph.node.insert(at + 1, onnx.helper.make_node("Mul", ["all", "gate"], softmax.output))
    softmax.output[0] = "all"
    expected = run_onnxruntime(model, inputs)["last_hidden_state"]
    assert relative_l2(session.evaluate("last_hidden_state"), expected) < 1e-4
    assert session.diff("last_hidden_state").relative_l2 > 1e-2


def test_undoing_the_way_into_a_branch_stands_before_it():
    session = open_graph(NESTED)
    session.until("choose")
    session.set("is_odd = true")
    assert where(session.step()) == ("bump", 0)
    session.undo()
    assert where(session.stop) == ("choose", 0)
    assert where(session.step()) == ("pass", 0)


def test_undoing_a_loops_extra_passes_stands_before_it():
    session = open_graph(NESTED)
    session.set("n = 9")
    session.break_("sum", "$iter == 6")
    session.continue_()
    session.undo()
    assert (session.stop.reason, where(session.stop)) == ("step", ("loop",))


@pytest.mark.parametrize(
    ("command", "patience"), [(Session.undo, 0), (lambda session: session.reverse_stepi(12), 3)]
)
def test_an_interrupted_way_back_changes_nothing(command, patience, monkeypatch):
    session = open_graph(NESTED, history=0)
    session.set("x = 1")
    session.step(20)
    before = session.position
    steps = iter(range(patience * before.clock))

    def pace(*_, **__):
        if next(steps, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(timeline.Reporter, "after", pace)
        command(session)
    assert session.position == before
    assert (session.evaluate("start") == -1).all()


def test_goto_says_when_the_run_never_computes_the_tensor():
    session = open_graph(NESTED)
    session.set("n = 1")
    assert session.goto("bumped").message == "this run never computed bumped"


def test_an_edited_constant_prints_as_edited():
    session = open_graph(CHAIN)
    session.goto("c")
    session.set("c = 5")
    assert session.evaluate("c") == 5


@pytest.mark.parametrize(
    ("dtype", "typed", "expected"),
    [("float16", "1", "float16"), ("int32", "1", "int32"), ("int32", "0.5", "float32")],
)
def test_plain_numbers_at_a_failed_node_follow_its_input(dtype, typed, expected):
    text = f"g ({dtype}[2] x) => (float y) {{ a = local.Unknown(x)  y = Cast<to = 1>(a) }}"
    session = open_graph(text, {})
    assert session.continue_().reason == "error"
    session.set(f"$out = {typed}")
    assert session.evaluate("$out").dtype == expected


def test_edits_of_a_freed_tensor_count_in_the_order_of_the_run():
    session = open_graph("""g (float[2, 3] x) => (float[2, 3] y) {
        a = Neg(x)  [early] b = Abs(a)  [late] c = Add(a, b)  y = Neg(c) }""")
    session.until("late")
    session.set("a[0, 0] = 5")
    session.reverse_step()
    session.set("a[0] = 5")
    session.set("a[0, 0] = 7")
    session.continue_()
    assert session.evaluate("c[0, 0]") == 5 + 7
    assert session.evaluate("a[0, 0]") == 5
    assert "(edit 1:" in session.why("a[0, 0]").chain[-1].text


def test_an_edit_is_not_shown_in_a_namesake_of_another_body():
    session = open_graph("""g (float[2, 3] x) => (float[2, 3] y) { a = local.F(x)  y = local.G(a) }
        <domain: "local", opset_import: ["": 18]> F (v) => (w) { t = Neg(v)  [f] w = Abs(t) }
        <domain: "local", opset_import: ["": 18]> G (v) => (w) { t = Abs(v)  [g] w = Neg(t) }""")
    session.until("f")
    session.display("t")
    session.until("g")
    session.set("t = 0")
    np.testing.assert_array_equal(session.continue_().displays[0].value, -X)
