"""Runs the source once, for the tensors that both sides have, and for its settings."""

from collections.abc import Collection, Iterator

import numpy as np

from .....engine import dtypes
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer
from .....engine.ir.graph import Graph, Node
from .....engine.pairing.sides import values_at
from .....engine.values import Array, Value
from ...fixed import weight_named
from ..gradients import is_real
from ..lookalikes import is_product, op_kind
from ..trail import varying_names

_MOST_EPSILON = 0.2


class Keeper(Observer):
    """Keeps some tensors of the main graph as they go by."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self.values: dict[str, Value] = {}

    def before(self, machine: Machine, node: Node) -> None:
        if not machine.depth:
            made = values_at(machine, node)
            self.values |= {name: value for (_, name), value in made if name in self._names}


class RotaryTables(Observer):
    """Tells them by their values, as a model may store them, or compute them in any way."""

    def __init__(self) -> None:
        self.frequencies: list[tuple[Array, Node]] = []

    def before(self, machine: Machine, node: Node) -> None:
        for value in machine.evaluate().inputs:
            found = _frequencies(value)
            if found is not None and not any(_are_same(found, x) for x, _ in self.frequencies):
                self.frequencies.append((found, node))


def _are_same(first: Array, second: Array) -> bool:
    """A table of angles comes first, and its sines may be less precise."""
    return first.shape == second.shape and np.allclose(first, second, 0.05, 0)


@np.errstate(all="ignore")
def _frequencies(value: Value) -> Array | None:
    """Of a table of angles, sines or complex turns, with a row for each position from 0."""
    if not isinstance(value, np.ndarray) or value.dtype not in dtypes.INEXACT or value.size < 6:
        return None
    table = value.squeeze()
    if table.ndim == 3 and table.shape[-1] == 2:  # Cosines and sines, side by side.
        table = table[..., 1]
    if table.ndim != 2 or len(table) < 3 or table[0, 0] not in (0, 1):
        return None
    rows = np.angle(table[:3]) if table.dtype in dtypes.COMPLEX else table[:3].astype(float)
    if rows[0].any() or not (rows[1] > 0).all():
        return None
    is_angles = np.allclose(rows[2], 2 * rows[1], 1e-5, 0)
    angles = rows[1] if is_angles else np.arcsin(rows[1])
    if not (is_angles or np.allclose(rows[2], np.sin(2 * angles), 0.03, 0)):
        return None
    frequencies = np.unique(angles)[::-1]
    return frequencies if len(frequencies) > 1 else None


def epsilons(graph: Graph) -> Iterator[tuple[float, Node]]:
    """A norm's attribute, or the small number that is added just before a root."""
    for node in graph.nodes:
        numbers = [node.attrs.get("eps"), node.attrs.get("epsilon")]
        readers = (x for name in node.outputs for x in graph.consumers.get(name, ()))
        if op_kind(node) == "add" and any(op_kind(x) in ("sqrt", "rsqrt", "pow") for x in readers):
            stored = (weight_named(name, [graph]) for name in node.inputs)
            numbers += [node.attrs.get("other")]
            numbers += [float(x.item()) for x in stored if is_real(x) and x.size == 1]
        yield from ((x, node) for x in numbers if isinstance(x, float) and x < _MOST_EPSILON)


def readers_of(weight: str, graph: Graph) -> Iterator[Node]:
    """The nodes at which it meets what is computed from the inputs."""
    varying, names = varying_names(graph), [weight]
    for name in names:
        for node in graph.consumers.get(name, ()):
            if not varying.isdisjoint(node.reads):
                yield node
            elif not node.traits.reads_only:
                names += node.outputs


def multiplied_by(weight: str, graph: Graph) -> str | None:
    """The tensor that a matrix is applied to, if there is just one."""
    products = (x for x in readers_of(weight, graph) if is_product(x) or op_kind(x) == "addmm")
    operands = {name for node in products for name in node.inputs if name in varying_names(graph)}
    return operands.pop() if len(operands) == 1 else None
