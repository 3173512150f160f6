"""Four times the size must take about four times the work. Work is counted, not timed."""

import sys

import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.history import timeline
from support.graphs import open_graph

RECURSION = """version 1
func main($n: int64) -> (total) {
  %0 = call down($n, int64(0))
  return %0
}
func down($n, $depth) -> (total) {
  %0 = compare $n, int64(0), direction=EQ
  cond_br %0, bottom, more
bottom:
  return $depth
more:
  %1 = subtract $n, int64(1)
  %2 = add $depth, int64(1)
  %3 = call down(%1, %2)
  %4 = add %2, %3
  return %4
}"""

LOOP = """g (int64 n, float x) => (float y) { start = Neg(x)
    y = Loop(n, "", start) <body = b (int64 i, bool c, float v) => (bool c, float w) {
        [neg] u = Neg(v)  w = Abs(u) }> }"""


@pytest.fixture
def recursion(tmp_path):
    (file := tmp_path / "recursion.gir").write_text(RECURSION)
    return lambda depth: Session(file, {"n": depth}, history=0)


def loop(count):
    return open_graph(LOOP, {"n": count, "x": 1.0}, history=0)


@pytest.fixture
def grows_linearly(monkeypatch):
    monkeypatch.setattr(timeline, "CHECKPOINT_INTERVAL", 1e9)

    def lines_run(action):
        count, outer = 0, sys.gettrace()

        def tally(*_):
            nonlocal count
            count += 1
            return tally

        sys.settrace(tally)
        try:
            action()
        finally:
            sys.settrace(outer)
        return count

    def check(prepare):
        prepare(2)()  # Imports are no part of the work.
        assert lines_run(prepare(200)) < 4.6 * lines_run(prepare(50))

    return check


def test_why_through_a_recursion(recursion, grows_linearly):
    def prepare(depth):
        session = recursion(depth)
        session.break_("return")
        session.continue_()
        assert session.why("depth").chain[-1].op == "literal"
        return lambda: session.why("depth")

    grows_linearly(prepare)


@pytest.mark.parametrize("move", ["continue_", "reverse_continue"])
def test_a_condition_on_the_result_of_a_recursive_call(move, recursion, grows_linearly):
    def prepare(depth):
        session = recursion(depth)
        if move == "reverse_continue":
            session.continue_()
        session.break_("call", "$out < 0")
        return getattr(session, move)

    grows_linearly(prepare)


def test_each_recursive_call_has_its_own_result_also_after_an_edit(recursion):
    session = recursion(30)
    session.break_("call", "$in1 == 5 and $out == 30 + sum(arange(6, 31))")
    assert session.continue_().reason == "breakpoint"
    session.step()
    session.set("n = 10")
    session.run()
    assert session.stop.reason == "finished"
    session.undo()
    assert session.run().reason == "breakpoint"


def test_an_edit_in_a_recursion(recursion, grows_linearly):
    def prepare(depth):
        session = recursion(depth)
        session.step()
        session.set("$out = false")
        return session.run

    grows_linearly(prepare)


@pytest.mark.parametrize("watched", [None, "start + v"])
def test_an_edit_in_every_iteration(watched, grows_linearly):
    def prepare(count):
        session = loop(count)
        session.until("neg")
        for _ in range(count):
            session.set("v = 3")
            session.step(2)
        if watched:
            session.ignore(session.watch(watched).point.id, 10**6)
        return session.run

    grows_linearly(prepare)


@pytest.mark.parametrize("move", ["run", "reverse_continue"])
def test_many_watches_that_a_loop_does_not_touch(move, grows_linearly):
    def prepare(count):
        session = loop(count)
        session.break_("neg", f"$iter == {count - 1}", temporary=True)
        session.continue_()
        for number in range(count):
            session.watch(f"y + {number}")
        return getattr(session, move)

    grows_linearly(prepare)
