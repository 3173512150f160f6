"""The program language: what loads, what the validator refuses, and what a run checks."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine import dtypes
from graphdbg.engine.errors import GraphdbgError, LoadError
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.execution.frames import MAX_DEPTH
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.program import liveness
from graphdbg.engine.formats.program.spelling import quoted, spell_literal, spell_name
from graphdbg.engine.inputs import bind_inputs
from graphdbg.engine.ir.graph import ValueType
from support.paths import FIXTURES, REFERENCE, SAMPLES
from support.programs import bits, load, main, run, start

VERSION_1 = (FIXTURES / "version_1.gir").read_text()
INPUTS = {"x": np.ones((2, 2), np.float32), "n times": np.array(3)}
FACTORIAL = (SAMPLES / "factorial.gir").read_text()
KEYWORDS = r"\b(version|func|weight|add|call|free|return|float32|false|br|store|alloca)\b"


@pytest.mark.parametrize(
    "text",
    [
        VERSION_1,
        "\ufeff" + VERSION_1.replace("\n", "\r\n"),
        VERSION_1.replace("\n", " \n\n").replace("  ", "\t").rstrip(),
        re.sub(KEYWORDS, lambda found: found[0].upper(), VERSION_1),
    ],
    ids=["clean", "windows", "spacing", "capitals"],
)
def test_version_1_however_it_is_saved(text):
    outputs = start(load(text), INPUTS).run()
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "y": [[24, 20], [40, 36]],
        "the count": 3,
        "firsts": [0, 1],
    }


def test_the_samples():
    assert run(FACTORIAL, n=7) == [math.factorial(10)] * 2
    model = load_model(SAMPLES / "complex_contraction.gir")
    inputs = bind_inputs(model).values
    outputs, rows = start(model, inputs).run(), inputs["amplitudes"]
    np.testing.assert_allclose(
        outputs["overlaps"], [[np.vdot(a, b) for b in rows] for a in rows], rtol=1e-5
    )
    np.testing.assert_allclose(outputs["norms"], np.linalg.norm(rows, axis=1), rtol=1e-5)


def test_an_instruction_is_a_node():
    model = load(FACTORIAL)
    node = next(node for node in model.nodes if node.name == "factorial:3")
    assert (node.op, node.inputs, node.outputs) == ("subtract", ("n", "int64(1)"), ("%1",))
    assert (node.origin.text, node.origin.line) == ("%1 = subtract $n, int64(1)", 19)
    assert model.description.startswith("A recursive program")
    assert (model.graph.inputs, model.graph.outputs) == (("n",), ("by_recursion", "by_loop"))


def test_last_uses_are_found_unless_they_are_declared():
    lines = ["%0 = abs $x", "%1 = abs %0", "%2 = abs %0", "return %1"]
    assert [n.frees for n in load(main(*lines)).nodes] == [(), (), ("%0", "%2"), ()]
    lines[0] += " free $x"
    assert [n.frees for n in load(main(*lines)).nodes] == [("x",), (), (), ()]


def test_a_slot_that_a_loop_reads_again_is_not_freed():
    text = main(
        *("%0 = abs $x", "%1 = abs $x", "again:", "%1 = add %1, %0"),
        *("%2 = compare %1, int64(10), direction=LT", "cond_br %2, again, done"),
        *("done:", "return %1"),
    )
    assert run(text, x=3) == [12]


BRANCH = ("cond_br $x, a, b", "a:")


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        (["%0 = abs %7"], 3, "slot %7 is out of range: main writes slots up to %0"),
        (["%99999999999 = abs $x"], 3, "out of range"),
        (["%-1 = abs $x"], 3, "expected a numbered slot"),
        (["%0 = abs %1", "%1 = abs $x"], 3, "%1 is read before it is written"),
        (["%2 = abs %1"], 3, "%1 is read before it is written"),
        ([*BRANCH, "%0 = abs $x", "b:", "%1 = abs %0"], 7, "%0 is read before it is written"),
        (["%0 = abs $x free $x"], 4, r"\$x is read after its last use: line 3 frees it"),
        (["%0 = abs $x", "a:", "%1 = abs %0 free %0", *BRANCH[:1], "b:"], 5, "after its last use"),
        (["%0 = abs $x", "%1 = abs $x free %0"], 4, "not its operand or result"),
        (["%0 = abs int8(1) free int8(1)"], 3, "not a slot or a parameter"),
        (["%0 = add $x"], 3, "add takes 2 operands, not 1"),
        (["%0 = abs $x, $x"], 3, "abs takes 1 operand, not 2"),
        (["%0 = dynamic_update_slice $x"], 3, "at least 2 operands"),
        (["abs $x"], 3, "abs has no result slot"),
        (["%0 = nop"], 3, "nop has no result"),
        (["%0 = abs $x : int8, int8"], 3, "1 result but 2 types"),
        (["%0 = call main($x, $x)"], 3, "main takes 1 input, but is given 2"),
        (["call main($x)"], 3, "main has 1 output, but the call 0 result slots"),
        ([*BRANCH, "return $x, $x", "b:"], 7, "2 outputs, but this returns 1"),
        (["%0 = constant value=int8(300)"], 3, "data does not fit int8: 300"),
        (["%0 = constant value=int32(1.5)"], 3, "data does not fit int32"),
        (["%0 = constant value=float16(1e6)"], 3, "data does not fit float16"),
        (["%0 = constant value=float32(1j)"], 3, "data does not fit float32"),
        (['%0 = constant value=float32("1")'], 3, "data does not fit float32"),
        (["%0 = constant value=int8[2, 2]([1, 2, 3])"], 3, "it has 3 elements"),
        (["%0 = constant value=int8([[1], [2, 3]])"], 3, "rows differ in length"),
        (["%0 = constant value=int8([1]) : int8[2]"], 3, r"does not fit int8\[2\]"),
        (["%0 = constant value=int8[2000](...)"], 3, "the listing left out"),
        (["br nowhere", "somewhere:"], 3, "unknown label nowhere; did you mean somewhere"),
        (["cond_br $x, a", "a:"], 3, "takes 2 labels, not 1"),
        (["a:", "nop", "a:", "nop"], 4, "label a is defined twice"),
        (["%0 = call mian($x)"], 3, "unknown function mian; did you mean main"),
        (["%0 = mul $x, $x"], 3, "unknown primitive mul; did you mean multiply"),
        (["%0 = abs $y"], 3, "neither a parameter nor a weight"),
        (["%0 = add $x, 1"], 3, "expected an operand"),
        (["%0 = reduce_sum $x"], 3, "needs the parameter axes"),
        (["%0 = reduce_sum $x, axis=[0]"], 3, "no parameter axis; did you mean axes"),
        (["%0 = reduce_sum $x, axes=0"], 3, "axes must be a list"),
        (["%0 = reduce_sum $x, axes=[0], keepdims=no"], 3, "must be true or false, not no"),
        (["%0 = convert $x, dtype=float"], 3, "must be a dtype"),
        (["%0 = constant value=[1]"], 3, "must be a literal"),
        (["%0 = reshape $x, shape=" + "[" * 5000 + "]" * 5000], 3, "nested too deep"),
        (["%0 = reshape $x, shape=[1"], 3, "bracket is not closed"),
        (["%0 = alloca", "%1 = load %0"], 4, "before it is written by a store"),
        (["%0 = alloca", *BRANCH, "store $x, %0", "b:", "%1 = load %0"], 8, "by a store"),
        (["%0 = alloca", "%1 = abs %0"], 4, "a cell, not a value"),
        (["%0 = alloca", "%0 = abs $x"], 4, "write to it with store"),
        (["%0 = load $x"], 3, "not a cell"),
        (["return $x"], 4, "follows a return"),
        (["a:", "b:"], 4, "block a before this line has no instructions"),
    ],
)
def test_a_fault_names_its_line_and_instruction(lines, line, message):
    text = main(*lines, "return $x")
    with pytest.raises(LoadError, match=f"program.gir: line {line}: .*{message}") as caught:
        load(text)
    assert text.split("\n")[line - 1][:200] in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "no function"),
        ("func main() {\nreturn\n}", "starts with the line: version 1"),
        ("\x1b[32mversion 1", "colour code"),
        ("version 2", "has version 2"),
        (main("nop"), "must end with return"),
        (main("return").replace("}", ""), "line 2: the function is not closed"),
        (main("return") + "func main() {\nreturn\n}", "main is defined twice"),
        (main("return", parameters="$`%0`"), "reads as a slot"),
        ('version 1\nweights "../w.npz"', "beside the program"),
        ('version 1\nweights "missing.npz"', "line 2: .*missing.npz: No such file"),
    ],
)
def test_a_broken_file(text, message):
    with pytest.raises(LoadError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["%0 = abs $x : int64[3]"], r"%0 is declared int64\[3\], but is int64\[2\]"),
        (["%0 = abs $x : int32[n]"], r"declared int32\[n\]"),
        (["%0 = abs $x : float64[...]"], "declared float64"),
        (["%0 = alloca : int64", "store $x, %0"], r"%0 is declared int64\[\]"),
        (["%0 = call scalar($x)"], r"n is declared int64\[\]"),
        (["%0 = call scalar(int64(1))"], r"r is declared bool\[\]"),
        (["%0, %1 = abs $x"], "number of results is 1"),
        ([*BRANCH, "nop", "b:"], "must be a single bool"),
    ],
)
def test_declared_types_are_checked_as_it_runs(lines, message):
    text = main(*lines, "return $x") + "func scalar($n: int64) -> (r: bool) {\nreturn $n\n}"
    with pytest.raises(NodeError, match=message):
        run(text, x=[1, 2])


def test_runaway_recursion_stops_at_the_stated_depth():
    machine = start(load(main("%0 = call main($x)", "return %0")), {"x": np.array(1)})
    with pytest.raises(NodeError, match=f"nested {MAX_DEPTH} deep"):
        machine.run()
    assert len(machine.frames) == MAX_DEPTH


def test_the_work_of_following_slots_is_linear_and_bounded(monkeypatch):
    count = 2000
    chain = [f"b{at}:\n%{at + 1} = add %{at}, %0" for at in range(count)]
    text = main("%0 = abs $x", *chain, f"return %{count}")
    monkeypatch.setattr(liveness, "MAX_VISITS", 3 * count)
    assert run(text, x=1) == [count + 1]
    monkeypatch.setattr(liveness, "MAX_VISITS", count)
    with pytest.raises(LoadError, match="too many slots live"):
        load(text)


@pytest.mark.parametrize("name", sorted(dtypes.BY_NAME.keys() - {"string", "bool"}))
def test_literals_keep_every_bit(name):
    dtype = dtypes.BY_NAME[name]
    patterns = np.random.default_rng(0).integers(0, 256, 400 * dtype.itemsize, np.uint8)
    width = re.search(r"\d+", name)[0]
    value = (patterns % 2 ** int(width) if int(width) < 8 else patterns).view(dtype)
    if dtype in dtypes.COMPLEX:
        value = np.append(value[~np.isnan(value)], np.array([complex(-0.0, -np.inf)], dtype))
    assert bits(run(main(f"return {spell_literal(value)}"), x=0)) == bits([value])


@given(st.text(min_size=1).filter(lambda name: not name.startswith("%")), st.text())
def test_any_name_and_string_can_be_written(name, text):
    source = main(
        f"return ${spell_name(name)}, string({quoted(text)})", parameters=f"${spell_name(name)}"
    )
    outputs = start(load(source), {name: np.array(1)}).run()
    assert [value.item() for value in outputs.values()] == [1, text]


PIECES = re.findall(r"\s+|[%$]?\w+|.", VERSION_1)
INTRUDERS = ["", "-1", "1e999", "9" * 30, "nan", '"', "`", "\\", "\0", "%²", "%٣", "none()", "é"]


@settings(max_examples=400)
@given(st.data())
def test_a_mutated_program_gives_a_clean_error_or_a_valid_graph(data):
    pieces = list(PIECES)
    for _ in range(data.draw(st.integers(1, 2))):
        at = data.draw(st.integers(0, len(pieces) - 1))
        alike = [piece for piece in PIECES if piece[0] == pieces[at][:1]]
        pieces[at] = data.draw(
            st.sampled_from(alike or PIECES) | st.sampled_from(PIECES + INTRUDERS)
        )
    try:
        model = load("".join(pieces))
    except GraphdbgError:
        return
    machine = start(model, dict(zip(model.graph.inputs, [*INPUTS.values(), *INPUTS.values()])))
    try:
        while not machine.finished and machine.clock < 200:
            machine.step()
    except NodeError as error:
        assert not isinstance(error.cause, KeyError), "the validator let a dead slot through"


def test_the_example_in_the_manual():
    example = (REFERENCE / "program-format.md").read_text().split("```")[1]
    assert run(example, x=np.full((1, 4), 3, np.float32))[0].tolist() == [[192] * 4]


@pytest.mark.parametrize(
    "params", ["contracting=[[0]]", "contracting=[[0], [0]], conjugate=[true]"]
)
def test_a_pair_has_two_items(params):
    with pytest.raises(LoadError, match=r"line 3: con\w+ must be a list of 2"):
        load(main(f"%0 = dot_general $x, $x, {params}", "return %0"))


def test_float64_is_not_the_same_as_no_dtype():
    model = load(main("%0 = negate $x : float64[...]", "%0 = negate %0", "return %0"))
    assert "%0" not in model.graph.types
    assert ValueType(dtypes.FLOAT64) != ValueType()
