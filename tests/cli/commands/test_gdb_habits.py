"""What gdb's users type out of habit. The expected behaviour and text are gdb 13's."""

import numpy as np
import pytest

from graphdbg.cli.config import Config
from graphdbg.cli.output.streams import TextOutput
from graphdbg.cli.prompt.completion import complete
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell
from graphdbg.debugger import GraphdbgError, Session
from support.command_line import batch, graphdbg
from support.exported_models import chain
from support.graphs import model_file
from support.models import parse

# In iteration k, `doubled` is 2 ** (k + 1) and `w` is that plus 0.
LOOP = """
g () => (float y) <int64 trips = {8}, bool go = {1}, float one = {1}, float zero = {0}> {
  [loop] last = Loop(trips, go, one) <body = b (int64 i, bool c, float v) => (bool d, float w) {
    [keep] d = Identity(c)
    [double] doubled = Add(v, v)
    [spoil] bad = Div(zero, zero)
    [end] w = Add(doubled, zero)
  }>
  [after] y = Neg(last)
}"""


@pytest.fixture
def loop():
    return Session(model_file(LOOP))


def where(stop):
    return stop.node, stop.frames[-1].iteration if stop.frames else None


def last(*commands, model=None):
    done = batch(model or model_file(LOOP), *commands)
    assert len(done.replies) == len(commands), done.out
    return done.replies[-1]


@pytest.mark.parametrize("points", [["b double"], ["b double", "b Add if $iter < 0", "b double"]])
def test_continue_n_stops_at_the_nth_hit_from_here(points):
    assert last(*points, "c", "c 3")["stop"]["frames"][0]["iteration"] == 3
    assert last(*points, "c", "c 3", "c", "c 0", "c 1")["stop"]["frames"][0]["iteration"] == 6


@pytest.mark.parametrize("point", ["watch doubled", "catch nan"])
def test_continue_n_counts_watches_and_catches_too(point):
    assert last(point, "c", "c 3")["stop"]["frames"][0]["iteration"] == 3


def test_continue_n_works_after_going_back():
    assert last("b double", "c", "c 2", "rc", "c 4")["stop"]["frames"][0]["iteration"] == 5


def test_continue_n_elsewhere_is_a_plain_continue_with_a_warning():
    done = batch(model_file(LOOP), "b double", "c 3")
    assert done.replies[-1]["stop"]["frames"][0]["iteration"] == 0
    assert "the count is ignored" in done.err


def test_a_condition_can_be_set_replaced_and_removed(loop):
    loop.break_("double", "$iter == 1")
    assert loop.condition(1, "$iter == 4").condition == "$iter == 4"
    with pytest.raises(GraphdbgError, match="no tensor is named typo"):
        loop.condition(1, "typo > 0")
    assert where(loop.continue_()) == ("double", 4)
    assert loop.condition(1).condition is None
    assert where(loop.continue_()) == ("double", 5)


def test_a_catch_takes_a_condition_and_a_display_does_not():
    assert last("catch nan", "cond 1 $iter == 2", "c")["stop"]["frames"][0]["iteration"] == 2
    assert "has no condition" in last("display one", "condition 1 true")["error"]


@pytest.mark.parametrize("condition", ["doubled > 20", "v > 10", "$iter >= 4"])
def test_a_watch_stops_only_where_its_condition_holds(loop, condition):
    loop.watch("doubled", condition)
    [change] = loop.continue_().changes
    assert (change.old.value, change.new.value) == (16, 32)
    assert loop.watches()[0].point.hits == 1
    assert where(loop.reverse_continue()) == ("double", 4)
    assert loop.reverse_continue().reason == "start"


def test_a_watch_says_why_its_condition_fails():
    assert "its condition failed" in last("watch doubled if doubled[3]", "c")["stop"]["message"]


@pytest.mark.parametrize(
    ("typed", "what", "condition"),
    [
        ("one if go else zero", "one if go else zero", None),
        ("(one if go else zero) + 1 if go", "(one if go else zero) + 1", "go"),
        ("one if (go if go else zero)", "one", "(go if go else zero)"),
    ],
)
def test_an_if_with_an_else_is_part_of_the_expression(typed, what, condition):
    point = last(f"watch {typed}")["watch"]["point"]
    assert (point["what"], point["condition"]) == (what, condition)


def test_clear_deletes_every_breakpoint_with_a_node_there(loop):
    for location in ("double", "Add", "end", "keep"):
        loop.break_(location)
    assert [point.id for point in loop.clear("double")] == [1, 2]
    with pytest.raises(GraphdbgError, match="no breakpoint at double"):
        loop.clear("double")
    loop.continue_()
    assert [point.id for point in loop.clear()] == [4]


def test_frame_shows_or_selects(loop):
    loop.until("double")
    assert (loop.frame().node, loop.frame(1).node, loop.frame().level) == ("double", "loop", 1)
    assert loop.evaluate("$in0") == 8
    for level in (2, -1):
        with pytest.raises(GraphdbgError, match=f"no frame {level}"):
            loop.frame(level)
    assert last("until double", "up", "f 0")["frame"]["node"] == "double"


def test_a_bare_until_is_next_but_leaves_a_loop_at_its_end(loop):
    loop.until("spoil")
    assert where(loop.until()) == ("end", 0)
    assert where(loop.until()) == ("after", None)
    assert loop.until().reason == loop.until().reason == "finished"


def test_a_bare_until_passes_a_jump_back(loop, tmp_path):
    loop.lower(tmp_path / "loop.gir")
    program = Session(tmp_path / "loop.gir")
    length = program.position.total
    visited = [program.until().index for _ in range(length)]
    running = [index for index in visited if index is not None]
    assert running == sorted(set(running))
    assert program.outputs()["y"] == -256


@pytest.mark.parametrize("command", ["d", "disable", "enable"])
def test_a_range_stands_for_the_points_in_it(command):
    setting = ["b keep", "b double", "watch w", "b end", "b after", "d 2"]
    for typed, expected in {"1-3 5": [1, 3, 5], "4-99999999999999": [4, 5]}.items():
        assert [point["id"] for point in last(*setting, f"{command} {typed}")["points"]] == expected
    assert "inverted" in last(*setting, f"{command} 3-1")["error"]
    assert "from 7 to 9" in last(*setting, f"{command} 7-9")["error"]


def test_i_is_info():
    assert last("b keep", "i b")["breakpoints"][0]["what"] == "keep"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("p/x float32(-1.5)", "0xbfc00000"),
        ("p /x 1.5", "0x3ff8000000000000"),
        ("print/x int32([-2, 255])", ["0xfffffffe", "0xff"]),
        ("p/x bfloat16(1)", "0x3f80"),
        ("p/x float8_e4m3fn(1)", "0x38"),
        ("p/t int4([-1, 2])", ["1111", "10"]),
        ("p/z int32(10)", "0x0000000a"),
        ("p/o int32([10, 0])", ["012", "0"]),
        ("p/d float32(-1.5)", "-1077936128"),
        ("p/u int32(-2)", "4294967294"),
        ("p/c [65, 255, 0, 39]", ["65 'A'", "-1 '\\377'", "0 '\\000'", "39 '\\''"]),
        ("p/f int32(1)", "1.40129846e-45"),
        ("p/x true", "0x1"),
    ],
)
def test_formats(typed, expected):
    assert last(typed)["value"]["formatted"] == expected
    text = batch("mlp", typed, as_json=False).out
    assert all(element in text for element in np.atleast_1d(expected))


def test_a_format_that_does_not_fit_is_refused():
    assert "there is no format /q" in last("p/q 1")["error"]
    assert "is for real numbers" in last("p/x 1j")["error"]


@pytest.mark.parametrize("name", ["present.0.key", "0.weight", "h.1.2", "block.in.3b", "/x"])
def test_names_with_numbered_parts_need_no_backticks(tmp_path, name):
    session = Session(chain(tmp_path, [name]))
    session.continue_()
    value = session.evaluate(f"`{name}`")
    assert last("c", f"p {name}", model=chain(tmp_path, [name]))["value"]["data"] == value.tolist()
    if name != "/x":
        assert session.evaluate(f"{name}[0, 1] + 1.e-1 * 1_0.5 * 0") == value[0, 1]
        assert session.evaluate(f"{name}.max() + {name}.size") == value.max() + value.size
        session.set(f"{name}[0] = 7")
        assert session.evaluate(f"{name}[0, 1]") == 7


def test_they_are_recorded_and_replayed(tmp_path):
    recording = tmp_path / "run.jsonl"
    commands = ["b double", "cond 1 $iter > 0", "c", "c 2", "f 1", "p/x $in0", "clear double"]
    commands += ["watch w if w > 40", "c", "i b", "d 1-2", "until"]
    assert batch(model_file(LOOP), *commands, options=["--record", recording]).code == 0
    assert "12 commands agree" in graphdbg("replay", recording).out


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("p/x $in", "$in0"), ("clear Soft", "Softmax"), ("cond 1 prob", "probs"), ("cond ", "1")],
)
def test_their_arguments_are_completed(typed, offered):
    shell = Shell(Launch(), TextOutput(Config()))
    shell.open(Launch("mlp"))
    shell.run("break fc1")
    assert offered in [match.name for match in complete(shell, typed)]


def test_flags(tmp_path):
    (script := tmp_path / "script").write_text("p 2\n")
    steps = ["-eval-command", "p 1", f"--command={script}", "--ex", "p 3", "-ex", "p 4"]
    done = graphdbg("-q", "-nx", "-batch", *steps, "mlp")
    assert (done.code, [row[0] for row in done.out.splitlines()]) == (0, [*"1234"])
    for flag in ("-help", "-version"):
        assert graphdbg(flag).out == graphdbg(f"-{flag}").out != ""


@pytest.mark.parametrize(
    ("typed", "told"),
    [
        ("p/x", "give an expression, as in print/x $in0"),
        ('set "x" = 1', "a tensor's name goes in backticks: `x`"),
        ("set 'x'[0] += 1", "a tensor's name goes in backticks: `x`"),
        ("set x + 1 = 1", "only a tensor or a slice can be set"),
        ("set 3 *= 1", "only a tensor or a slice can be set"),
    ],
)
def test_a_slip_is_told_in_the_debugger_s_words(typed, told):
    assert told in batch("mlp", typed).out


@pytest.mark.parametrize("kind", ["nan", "inf"])
def test_a_catch_stops_for_what_an_edit_puts_into_a_loop_s_result(kind):
    session = Session(parse(LOOP.replace("Div(zero", "Mul(zero")))
    session.set(f"$out = {kind}")
    session.continue_()
    session.catch(kind)
    stop = session.reverse_continue()
    assert (stop.reason, session.position.node) == (kind, "loop")
    assert session.continue_().reason == "finished"


def test_naming_a_watch_does_not_evaluate_it(monkeypatch):
    monkeypatch.setattr(Session, "watches", None)
    done = batch("mlp", "watch x", "watch w1", "b *", "disable 1-3", "unwatch x", "unwatch 1-3")
    assert [[point["id"] for point in reply["points"]] for reply in done.replies[-2:]] == [[1], [2]]
