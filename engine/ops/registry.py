"""Our own ONNX ops, each registered for a closed range of opsets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..ir.control import Control
from ..ir.definition import Definition, OpFunction

NEWEST_OPSET = 29


ONNX_OPS: dict[str, list[tuple[range, Definition]]] = {}

Run = TypeVar("Run", bound=OpFunction | Control)


def op(name: str, since: int = 1, until: int = NEWEST_OPSET) -> Callable[[Run], Run]:
    """Registers the meaning of a standard op from opset `since` to `until`, both included."""

    def register(run: Run) -> Run:
        ONNX_OPS.setdefault(name, []).append((range(since, until + 1), Definition(run)))
        return run

    return register


def find_op(name: str, opset: int) -> Definition | None:
    if opset > NEWEST_OPSET:
        opset = _schema_version(name, opset)
    return next((found for opsets, found in ONNX_OPS.get(name, ()) if opset in opsets), None)


def _schema_version(name: str, opset: int) -> int:
    """Past the opsets that we know, our definition holds only if the op has not changed."""
    from onnx import defs

    return defs.get_schema(name, opset).since_version if defs.has(name, opset) else opset
