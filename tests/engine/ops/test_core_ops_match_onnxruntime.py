import pytest

from graphdbg.engine.ir.control import Control
from graphdbg.engine.ops.registry import ONNX_OPS
from support import core_op_cases, layout_op_cases, network_op_cases

ROWS = core_op_cases.TABLE.rows() + layout_op_cases.TABLE.rows()


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_matches_at_each_revision(row):
    row.check()


def test_every_op_is_compared():
    compared = {row.op for row in ROWS} | network_op_cases.TABLE.ops()
    # Ops with bodies are compared in test_onnx_control_flow.py.
    plain = {name for name, ranges in ONNX_OPS.items() if not isinstance(ranges[0][1].run, Control)}
    assert plain == compared
