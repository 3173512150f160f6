"""Joins each op of the table to the code that runs it, and to its traits."""

from ...ir.control import Call
from ...ir.definition import Definition
from ...ir.graph import Node
from ...ir.traits import NO_TRAITS, Traits
from ...ops.registry import find_traits
from . import arithmetic, layout, networks
from .control_flow import BLOCKS, Exit, For, If, While
from .table import NATIVE_OPS, NativeOp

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


def _traits(op: NativeOp) -> Traits:
    """The traits of the op's ONNX twin, less those that describe ONNX's operands, plus its own."""
    twin = find_traits(op.onnx_twins[0]) if op.onnx_twins else NO_TRAITS
    shared = twin._replace(labels=op.traits, product=None, recodes=None, slices=False)
    return shared._replace(**op.own_traits)


_BY_OP = {name: Definition(run, traits=_traits(NATIVE_OPS[name])) for name, run in _RUNS.items()}
_BY_BLOCK_KIND = {kind: Definition(control) for kind, control in BLOCKS.items()}


def definition_of(node: Node) -> Definition:
    return _BY_BLOCK_KIND[node.attrs["kind"]] if node.op == "block" else _BY_OP[node.op]
