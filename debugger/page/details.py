"""What the page shows of the node that was clicked."""

from typing import Any

import numpy as np

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.formats.program.listing import list_trace
from ...engine.ir.graph import Node
from ...engine.values import Value, describe, is_packed, outline_of
from ..results.common import callers_of
from ..run import Run
from ..structure.listing import declared_type
from .derivation import Derivation
from .figures import tensor_figures, withheld_figures
from .numerals import is_round
from .sources import source_of, variables_at

_MOST_ITEMS = 16
_MOST_PICTURES = 2
_LONGEST_TEXT = 200
_MOST_WIDENED = 1 << 24


def details(
    run: Run,
    node: Node,
    machine: Machine | None = None,
    depth: int = 0,
    derivation: Derivation | None = None,
) -> dict[str, Any]:
    """The node is that of the machine's frame at `depth`. With no machine, there are no values.

    For a report, `derivation` knows the tensors of which only the type may be told.
    """
    is_shared = derivation is not None
    data: dict[str, Any] = {
        "attributes": [
            [name, _attribute(value, is_shared and (node.traits.stored or _may_be_trained(value)))]
            for name, value in node.attrs.items()
            if value is not None
        ],
        "source": source_of(node, is_shared),
        "bodies": [[role, body.nodes[0].index] for role, body in node.bodies.items() if body.nodes],
    }
    inputs, outputs = {}, {}
    if machine is not None:
        data["frames"] = [*map(str, callers_of(machine)[:depth])]
        data["variables"] = variables_at(run, machine, depth, is_shared)
    if machine is not None and depth < machine.depth:
        inputs = {name: machine.read(name, depth) for name in node.inputs if name}
        data["note"] = f"The run stands inside {callers_of(machine)[depth]}: it has no result yet."
    elif machine is not None:
        inputs = dict(zip(node.inputs, machine.node_inputs(packed=True)))
        try:
            evaluation = machine.evaluate()
        except NodeError as error:
            data["note"] = f"It fails: {error.reason}"
        else:
            if isinstance(evaluation.outcome, tuple):
                outputs = dict(zip(node.outputs, evaluation.outcome))
            # An instruction's text may spell out an attribute.
            names = [name for name, _ in evaluation.primitive_seconds]
            is_listed = names and not is_shared and not any(map(_is_bulky, inputs.values()))
            steps = _instructions(node, machine) if is_listed else names
            data["instructions"] = steps[: 4 * _MOST_ITEMS]

    def tensor(name: str, values: dict[str, Value], is_drawn: bool) -> dict[str, Any]:
        writers = node.graph.producers.get(name, ())
        is_literal = is_shared and name in node.graph.literals
        known: dict[str, Any] = {"name": "a literal" if is_literal else name}
        known |= {"writer": writers[0].index if writers else None}
        if machine is None or name not in values:
            return known | {"type": declared_type(node.graph, name)}
        value = values[name]
        is_exact = derivation is None or derivation.holds_sizes(machine, name, value)
        if derivation and not is_exact and not derivation.may_describe(node.graph, name):
            return known | withheld_figures(value, is_counted=bool(writers))
        numbers = node.graph.numbers(name, value)
        if numbers is not value and not is_shared:
            known["quantisation"] = str(node.graph.quantisation_of(name))
        figures = tensor_figures(name, numbers, is_drawn, is_shared=not is_exact)
        return known | figures | {"type": describe(value)}

    data["inputs"] = [tensor(name, inputs, False) for name in node.inputs[:_MOST_ITEMS] if name]
    results = enumerate(filter(None, node.outputs[:_MOST_ITEMS]))
    data["outputs"] = [tensor(name, outputs, at < _MOST_PICTURES) for at, name in results]
    return data


def _is_bulky(value: Value) -> bool:
    """Whether listing the instructions would make a huge float32 copy of it."""
    is_narrow = isinstance(value, np.ndarray) and (is_packed(value) or value.itemsize < 4)
    return is_narrow and outline_of(value).size > _MOST_WIDENED


def _instructions(node: Node, machine: Machine) -> list[str]:
    return [line.text[:_LONGEST_TEXT] for line in list_trace(node, machine.trace()).lines]


def _may_be_trained(value: object) -> bool:
    """Classical models keep their weights in lists, and `.item()` bakes one in as a number.

    A short list of integers is axes or sizes.
    """
    if isinstance(value, float):
        return not is_round(f"{value:.6g}")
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
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return "left out" if is_withheld else text[:_LONGEST_TEXT]
