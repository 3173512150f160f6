"""Our own ONNX ops, each registered for a closed range of opsets."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..ir.control import Control
from ..ir.definition import Definition, OpFunction
from ..ir.graph import Node
from ..ir.traits import Traits

NEWEST_OPSET = 29

ONNX_OPS: dict[str, list[tuple[range, Definition]]] = {}
ONNX_TRAITS: dict[str, Traits] = {}

Run = TypeVar("Run", bound=OpFunction | Control)


def op(name: str, since: int = 1, until: int = NEWEST_OPSET, **traits: Any) -> Callable[[Run], Run]:
    """Registers the meaning of a standard op from opset `since` to `until`, both included.

    The keywords are fields of `Traits`. The op's first registration gives them for all opsets.
    """
    assert not (traits and name in ONNX_TRAITS), f"the traits of {name} are already declared"
    declared = ONNX_TRAITS.setdefault(name, Traits(**traits))

    def register(run: Run) -> Run:
        definition = Definition(run, traits=declared, is_transparent=not isinstance(run, Control))
        ONNX_OPS.setdefault(name, []).append((range(since, until + 1), definition))
        return run

    return register


def find_traits(name: str) -> Traits:
    """The traits of the op of this name, in any opset or domain.

    Nobody has declared those of a user's op or of most vendors' ops, so their names must tell.
    """
    return ONNX_TRAITS.get(name) or Traits(
        random=name.startswith("Random"),
        takes_mask=name.lower().endswith(("softmax", "attention", "exp")),
    )


def own_definition(node: Node) -> Definition | None:
    """What the node means to us, leaving custom ops and other runners aside."""
    return node.definition or (None if node.domain else find_op(node.op, node.opset))


def find_op(name: str, opset: int) -> Definition | None:
    if opset > NEWEST_OPSET:
        opset = _schema_version(name, opset)
    return next((found for opsets, found in ONNX_OPS.get(name, ()) if opset in opsets), None)


def _schema_version(name: str, opset: int) -> int:
    """The opset in which the op last changed, which tells whether our definition still holds."""
    from onnx import defs

    return defs.get_schema(name, opset).since_version if defs.has(name, opset) else opset
