"""Joins each op of the table to the code that runs it."""

from ...ir.control import Call
from ...ir.definition import Definition
from ...ir.graph import Node
from . import arithmetic, layout, networks
from .control_flow import BLOCKS, Exit, For, If, While
from .table import NATIVE_OPS

_RUNS = {
    **arithmetic.FUNCTIONS,
    **layout.FUNCTIONS,
    **networks.FUNCTIONS,
    **dict.fromkeys(("break", "continue", "return"), Exit()),
    "if": If(),
    "while": While(),
    "for": For(),
    "fused": Call(),
}
_BY_OP = {name: Definition(run, traits=NATIVE_OPS[name].traits) for name, run in _RUNS.items()}
_BY_BLOCK_KIND = {kind: Definition(control) for kind, control in BLOCKS.items()}


def definition_of(node: Node) -> Definition:
    return _BY_BLOCK_KIND[node.attrs["kind"]] if node.op == "block" else _BY_OP[node.op]
