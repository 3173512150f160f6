"""The rules of `why`, one for each primitive, tried through every op that has generated cases."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.why import elements as why_elements
from graphdbg.debugger.diagnose.why import node as why_node
from graphdbg.debugger.diagnose.why import sizes as why_sizes
from graphdbg.engine.tracing.tensor import PRIMITIVES
from support import core_op_cases, layout_op_cases, network_op_cases, programs
from support.models import save
from support.op_comparison import Draw

EXAMPLES = 2
TABLES = core_op_cases.TABLE, layout_op_cases.TABLE, network_op_cases.TABLE
NEWEST_ROWS = list({row.op: row for table in TABLES for row in table.rows()}.values())


def test_every_primitive_has_a_rule():
    # Control primitives never run as instructions, and a new cell is empty.
    needed = {name for name, each in PRIMITIVES.items() if each.kind != "control"} - {"alloca"}
    needed -= why_node.HANDING_ON | why_node.FOREIGN
    assert set(why_elements.RULES) == needed
    assert set(why_sizes.RULES) == needed - {"shape_of", "sequence_length", "is_none"}  # Scalars.


def finished(call, row, folder):
    session = Session(save(call.model(row.op, row.opset), folder), call.feeds)
    return session if session.continue_().reason == "finished" else None


def tensors_of(session):
    for name, value in session.outputs().items():
        for at, array in enumerate(value) if isinstance(value, list) else [(None, value)]:
            if array is not None:
                yield name if at is None else f"{name}[{at}]", array


def spelled(name, index):
    return f"{name}{list(map(int, index))}" if len(index) else name


@pytest.mark.parametrize("row", NEWEST_ROWS, ids=str)
def test_every_size_and_element_has_a_trail(row, tmp_path):
    draw = Draw(row.op, row.opset)
    for _ in range(EXAMPLES):
        session = finished(row.generate(draw), row, tmp_path)
        for name, array in tensors_of(session):
            questions = [f"{name}.shape[{axis}]" for axis in range(array.ndim)]
            if array.size:
                questions.append(spelled(name, draw.rng.integers(array.shape, size=array.ndim)))
            for question in questions:
                chain = session.why(question).chain
                assert (chain[0].op, chain[-1].is_last) == (row.op, True)
                assert not any("None" in link.text or link.op == "edit" for link in chain)


@pytest.mark.parametrize("row", NEWEST_ROWS, ids=str)
def test_a_nan_is_traced_to_the_element_where_it_was_planted(row, tmp_path):
    draw = Draw(row.op, row.opset)
    for _ in range(EXAMPLES):
        call = row.generate(draw)
        floats = [x for x in call.feeds.items() if getattr(x[1], "dtype", None) == np.float32]
        floats = [(name, array) for name, array in floats if array.size]
        outputs = [array for _, array in tensors_of(finished(call, row, tmp_path))]
        if not floats or any(x.dtype.kind == "f" and not np.isfinite(x).all() for x in outputs):
            continue
        source, array = draw.choice(*floats)
        if np.isnan(array).any() or any(np.isnan(each).any() for _, each in floats):
            continue
        planted = tuple(draw.rng.integers(array.shape, size=array.ndim))
        call.inputs[int(source[1:])] = array = array.copy()
        array[planted] = np.nan
        session = finished(call, row, tmp_path)
        for name, output in tensors_of(session) if session else ():
            for index in np.argwhere(output != output)[-2:]:
                origin = session.why(spelled(name, index)).chain[-1]
                assert origin.text.startswith(f"{spelled(source, planted)} = nan"), call


X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    "instruction",
    [
        "reverse $x, axes=[0, 1]",
        "tril $x",
        "extract_diag $x, a=0, b=1",
        "embed_diag $x, a=0, b=2",
        "pad $x, float32(0), low=[1, -1], high=[0, 2], interior=[1, 0]",
        "dynamic_slice $x, $one, $one, slice_sizes=[2, 2]",
        "dynamic_update_slice $zeros, $x, $one, $one",
        "dynamic_truncate $x, $one, axis=1",
        "pad_to_match $x, $zeros, axis=1",
        "gather $x, $rows, slice_sizes=[1, 4], start_index_map=[0], offset_dims=[1], "
        "collapsed_slice_dims=[0]",
        "scatter $zeros, $rows, $x, scatter_dims_to_operand_dims=[0], update_window_dims=[1], "
        "inserted_window_dims=[0]",
    ],
    ids=lambda text: text.split()[0],
)
def test_a_moved_element_is_traced_to_where_it_was(instruction, tmp_path):
    inputs = {"x": X + 1, "one": np.array(1), "zeros": np.zeros((5, 6), np.float32)}
    inputs["rows"] = np.array([[2], [0], [1]])
    path = tmp_path / "moves.gir"
    lines = f"%0 = {instruction}", "return %0"
    path.write_text(programs.main(*lines, parameters="$x, $one, $zeros, $rows"))
    session = Session(path, inputs)
    session.continue_()
    result = session.evaluate("out0")
    assert result.any()
    for index in np.argwhere(result):
        number = int(result[tuple(index)])
        origin = session.why(spelled("out0", index)).chain[-1]
        assert origin.text.startswith(f"{spelled('x', divmod(number - 1, 4))} = {number}")
    for axis, length in enumerate(result.shape):
        assert f"= {length}" in session.why(f"out0.shape[{axis}]").chain[1].text
