"""Where LiteRT fails on a node's operands, so does graphdbg: the fault must not look healthy."""

import numpy as np
import pytest

from support.command_line import batch
from support.litert_files import Out, Subgraph, run_on_litert, write_tflite

TABLE = np.arange(8, dtype="float32").reshape(4, 2)
ROW, ONE = TABLE[:, 0].copy(), np.ones((), "float32")
OUTSIDE = "index -1 at position"


def ints(*numbers):
    return np.array(numbers, "int32")


def one_op(folder, op, operands, **options):
    net, inputs = Subgraph(), {f"x{at}": np.asarray(x) for at, x in enumerate(operands)}
    given = [net.input(name, x.shape, x.dtype) for name, x in inputs.items()]
    y = net.op(op, given, Out("y", (1,), "int32" if op == "POW" else "float32"), **options)
    np.savez(folder / "x.npz", **inputs)
    return write_tflite(folder / "m.tflite", net.returning(y)), inputs


@pytest.mark.parametrize(
    ("op", "operands", "options", "reason"),
    [
        ("GATHER", [TABLE, ints(-1)], {"axis": 1}, f"{OUTSIDE} [0] is out of range: axis 1"),
        ("GATHER", [TABLE, ints([0], [-1], [0], [0])], {"axis": 1, "batch_dims": 1}, OUTSIDE),
        ("GATHER_ND", [TABLE, ints([0, -1])], {}, f"{OUTSIDE} [0, 1]"),
        ("EMBEDDING_LOOKUP", [ints(-1), TABLE], {}, OUTSIDE),
        ("SCATTER_ND", [ints([-1]), ROW[:1], ints(4)], {}, OUTSIDE),
        ("PAD", [ROW, ints([-1, 0])], {}, "must not be negative"),
        ("BROADCAST_TO", [ROW, ints(1)], {}, "cannot broadcast"),
        ("RANGE", [5 * ONE, 0 * ONE, ONE], {}, "never lead"),
        ("FLOOR_DIV", [ROW, ROW], {}, "division by zero"),
        ("POW", [ints(4), ints(-1)], {}, "negative power"),
    ],
)
def test_a_node_fails_where_it_does_on_litert(tmp_path, op, operands, options, reason):
    path, inputs = one_op(tmp_path, op, operands, **options)
    with pytest.raises(RuntimeError):
        run_on_litert(path, inputs, "builtin")
    done = batch(path, "continue", options=["-i", tmp_path / "x.npz"], as_json=False)
    assert done.code == 1 and reason in done.out


def test_why_leads_to_the_negative_index(tmp_path):
    path, _ = one_op(tmp_path, "GATHER", [TABLE, ints(2, -1)], axis=0)
    done = batch(path, "continue", "why", options=["-i", tmp_path / "x.npz"], as_json=False)
    assert "x1[1] = -1" in done.out


def test_the_banner_says_that_a_state_starts_anew(tmp_path):
    net = Subgraph()
    state = net.declare(Out("state", (2,)))
    net.table.tensors[state].isVariable = True
    y = net.op("ADD", [net.input("x", (2,)), state], Out("y", (2,)))
    done = batch(write_tflite(tmp_path / "m.tflite", net.returning(y)), as_json=False)
    assert "like LiteRT's first" in done.out + done.err
