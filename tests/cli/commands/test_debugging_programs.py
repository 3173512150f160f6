"""The commands on a program, as its author reads and types it."""

import numpy as np
import pytest

from graphdbg.engine.execution import custom
from support.command_line import batch

PROGRAM = """version 1
weight $w = int64([1, 2, 3])
func main($x: int64) -> (y) {
  %0 = call outer($x)
  %1 = add %0, $w
  return %1
}
func outer($in0) {
  %0 = add $in0, int64(1) : int64
  %1 = call scale(%0)
  return %1
}
func scale($v) {
  br `the end`
`the end`:
  %0 = multiply $v, $w : int64[3]
  return %0
}
"""


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "program.gir"
    path.write_text(PROGRAM)
    return path


def replies(path, *commands, options=("-i", "x=4")):
    done = batch(path, *commands, options=options)
    assert done.code == 0, done.out
    return done.replies


def data(path, *commands, **options):
    return replies(path, *commands, **options)[-1]["value"]["data"]


def test_names_are_typed_as_the_program_spells_them(program):
    assert data(program, "print $x * $w") == [4, 8, 12]
    assert data(program, "break scale if $v == 5", "c", "set $v = 0", "c", "print y") == [1, 2, 3]
    assert replies(program, "watch $v", "c")[-1]["stop"]["node"] == "scale:0"
    assert data(program, "until outer:1", "print [$in0, in0]") == [5, 4]


def test_an_edit_of_a_weight_reaches_every_function(program):
    assert data(program, "set $w = [1, 0, 0]", "c", "print y") == [6, 0, 0]
    assert data(program, "until scale", "set $w = [1, 0, 0]", "c", "print y") == [6, 0, 0]


def test_a_parameter_hides_a_weight_only_in_its_own_function(program):
    program.write_text(PROGRAM.replace("$in0", "$w"))
    assert data(program, "c", "print y") == [6, 12, 18]


def test_literals_are_not_weights_and_a_weight_counts_once(program):
    graph, shapes, found = replies(program, "info graph", "shapes", "find int64")
    assert graph["graph"]["parameters"] == 3
    assert "int64(1)" not in shapes["shapes"]
    assert found["tensors"] == []


def test_shapes_tells_the_slots_of_functions_apart(program):
    shapes = replies(program, "shapes")[0]["shapes"]
    assert (shapes["outer:%0"], shapes["scale:%0"]) == ([], [3])


@pytest.mark.parametrize(
    ("function", "given", "result"), [("main", "x=4", "y"), ("outer", "in0=5", "out0")]
)
def test_the_listing_of_a_function_loads(program, function, given, result):
    listing = program.with_name("listing.gir")
    text = batch(program, f"disasm {function}", as_json=False).out
    listing.write_text(text[text.index("version 1") :].replace("($in0)", "($in0: int64)"))
    found = data(listing, "c", f"print {result}", options=("-i", given))
    np.testing.assert_array_equal(found, [6, 12, 18])


def test_help_explains_an_op_as_the_open_model_means_it(program):
    assert "slice_sizes, " in batch(program, "help gather", as_json=False).out
    assert "slice_sizes" not in batch("branch", "help gather", as_json=False).out


def test_help_explains_a_custom_op(program, monkeypatch):
    def twice(x, *, k=2):
        """Scales by k."""

    monkeypatch.setitem(custom._FUNCTIONS, "twice", twice)
    shown = batch(program, "help twice", as_json=False).out
    assert "twice(x, *, k=2): a custom op\n  Scales by k." in shown
