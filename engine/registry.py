"""Our own ONNX ops, each registered for a closed range of opsets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from .control import Control

NEWEST_OPSET = 29

# Tensors positional (None where omitted), attributes as keywords; returns a tensor or several.
OpFunction: TypeAlias = Callable[..., Any]
RunsOn: TypeAlias = Literal["instructions", "onnxruntime", "reference", "custom", "nothing"]


@dataclass(slots=True)
class Definition:
    """What a node does, and whose code that is.

    A function with the keyword `output_count` is told how many outputs its node has.
    """

    run: OpFunction | Control
    runs_on: RunsOn = "instructions"
    traits: tuple[str, ...] = ()
    wants_output_count: bool = field(init=False)

    def __post_init__(self) -> None:
        code = getattr(self.run, "__code__", None)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        self.wants_output_count = "output_count" in names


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
