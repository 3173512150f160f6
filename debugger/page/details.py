"""What the page shows of the node that was clicked."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.formats.program.listing import list_trace
from ...engine.ir.graph import Node
from ...engine.values import Array, Value, describe, is_numeric
from ..results.common import Shown, callers_of
from ..results.pictures import Heatmap
from ..structure.listing import declared_type
from ..tensors.distributions import histogram
from ..tensors.heatmaps import heatmap
from .derivation import Derivation

_BINS = 32
_ROWS, _COLUMNS = 28, 56
_SHADES = "abcdefghijklmnopqrstuvwxy"  # From the most negative, through zero, to the most positive.
_MOST_ITEMS = 16
_MOST_PICTURES = 2
_LONGEST_TEXT = 200


def details(node: Node, machine: Machine | None, derivation: Derivation | None) -> dict[str, Any]:
    """`machine` stands before the node, or is None if the run does not get there.

    For a report, `derivation` knows the tensors of which only the type may be told.
    """
    is_private = derivation is not None
    data: dict[str, Any] = {
        "attributes": [
            [name, _attribute(value, is_private and (node.traits.stored or _is_list(value)))]
            for name, value in node.attrs.items()
            if value is not None
        ],
        "source": node.origin.source and [str(node.origin.source), node.origin.source.code],
        "bodies": [[role, body.nodes[0].index] for role, body in node.bodies.items() if body.nodes],
    }
    inputs, outputs = {}, {}
    if machine is not None:
        data["frames"] = [*map(str, callers_of(machine))]
        inputs = dict(zip(node.inputs, machine.node_inputs()))
        try:
            evaluation = machine.evaluate()
        except NodeError as error:
            data["note"] = f"It fails: {error.reason}"
        else:
            if isinstance(evaluation.outcome, tuple):
                outputs = dict(zip(node.outputs, evaluation.outcome))
            # An instruction's text may spell out an attribute.
            names = [name for name, _ in evaluation.primitive_seconds]
            steps = names if is_private or not names else _instructions(node, machine)
            data["instructions"] = steps[: 4 * _MOST_ITEMS]

    def tensor(name: str, values: dict[str, Value], is_drawn: bool) -> dict[str, Any]:
        writers = node.graph.producers.get(name, ())
        is_literal = is_private and name in node.graph.literals
        known = {"name": "a literal" if is_literal else name}
        known |= {"writer": writers[0].index if writers else None}
        if name not in values:
            return known | {"type": declared_type(node.graph, name)}
        if derivation and not derivation.may_describe(node.graph, name, values[name]):
            return known | {"type": describe(values[name]), "is_withheld": True}
        return known | tensor_figures(name, values[name], is_drawn, is_private)

    data["inputs"] = [tensor(name, inputs, False) for name in node.inputs[:_MOST_ITEMS] if name]
    results = enumerate(filter(None, node.outputs[:_MOST_ITEMS]))
    data["outputs"] = [tensor(name, outputs, at < _MOST_PICTURES) for at, name in results]
    return data


def _instructions(node: Node, machine: Machine) -> list[str]:
    return [line.text[:_LONGEST_TEXT] for line in list_trace(node, machine.trace()).lines]


def _is_list(value: object) -> bool:
    """Classical models keep their weights in lists. A short one of integers is axes or sizes."""
    return isinstance(value, np.ndarray) or (
        isinstance(value, list | tuple) and not all(isinstance(item, int) for item in value)
    )


def _attribute(value: object, is_withheld: bool) -> str:
    if isinstance(value, np.ndarray):
        is_shown = not is_withheld and value.size <= _MOST_ITEMS
        return describe(value) + (f" {value.tolist()}" if is_shown else "")
    if isinstance(value, list | tuple):
        is_shown = not is_withheld and len(value) <= _MOST_ITEMS
        return str(list(value))[:_LONGEST_TEXT] if is_shown else f"{len(value):,} values"
    return "left out" if is_withheld else str(value)[:_LONGEST_TEXT]


def tensor_figures(
    name: str, value: Value, is_drawn: bool, is_shared: bool = False
) -> dict[str, Any]:
    shown = Shown(name, value)
    data: dict[str, Any] = {"type": describe(value)}
    if shown.summary is None or not is_numeric(value) or not value.size:
        return data
    data |= asdict(shown.summary)
    if is_drawn and value.size > 1:
        counted = histogram(shown, _BINS)
        data["histogram"] = {
            "counts": [found.count for found in counted.bins],
            "low": counted.spread.min,
            "high": counted.spread.max,
            "masked": counted.spread.huge,
        }
        data["heatmap"] = _picture(heatmap(shown, _ROWS, _COLUMNS))
    return data


def _picture(drawn: Heatmap) -> dict[str, Any]:
    """A letter for each cell: a shade, or else N for NaN, I for Inf and M for a mask's value."""
    low, high = drawn.spread.min or 0, drawn.spread.max or 0
    cells: Array = np.array([tile.cells for tile in drawn.tiles], float)
    middle = len(_SHADES) // 2
    shares = np.nan_to_num(cells).clip(low, high) / (max(-low, high) or 1)
    # By the square root, so that a few spikes do not leave the rest blank.
    shades = np.rint(np.sign(shares) * np.sqrt(abs(shares)) * middle).astype(int) + middle
    special = [np.isnan(cells), np.isinf(cells), (cells < low) | (cells > high)]
    letters = np.select(special, ["N", "I", "M"], np.array([*_SHADES])[shades])
    return {"across": drawn.across, "tiles": [[*map("".join, tile)] for tile in letters.tolist()]}
