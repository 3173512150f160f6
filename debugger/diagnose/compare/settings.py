"""Finds the attributes and constants in which some nodes of the two sides differ."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ....engine.ir.graph import Node
from ..fixed import weight_named
from .difference import CONSTANT, SETTING, Difference
from .gradients import is_real
from .lookalikes import op_kind
from .relations import MASK
from .trail import Computed

_SYNONYMS = {"eps": "epsilon", "negative_slope": "alpha", "dim": "axis"}
_UNSET, _OPERAND = "not set", "the constant"
_COMMONPLACE = (0, 1, 2, 0.5, -1, -0.5)


def attributes_of(run: Computed) -> dict[str, Any]:
    """With their defaults: each as its key and value, under a name that all formats share."""
    defaults = getattr(run.dispatcher.definition(run.node).run, "__kwdefaults__", None) or {}
    given = {**defaults, **run.node.attrs}
    return {_SYNONYMS.get(key) or str(key): (key, value) for key, value in given.items()}


def in_attributes(run: Computed, twin: Computed) -> Iterator[Difference]:
    if apart := list(_differing_attributes(run, twin)):
        told = "; ".join(f"{name} is {here} here and {there} there" for name, here, there in apart)
        steps = (
            f"leave {name} unset" if there == _UNSET else f"set {name} to {there}"
            for name, _, there in apart
        )
        text, cure = f"{run.node.op}: {told}", f"{' and '.join(steps)} here"
        title = CONSTANT if apart[0][0] == _OPERAND else SETTING
        yield Difference(text, run.node, twin.node, cure=cure, title=title)


def _differing_attributes(run: Computed, twin: Computed) -> Iterator[tuple[str, str, str]]:
    ours, theirs = attributes_of(run), attributes_of(twin)
    is_one_op = run.node.qualified_op == twin.node.qualified_op
    keys = (
        [*{**ours, **theirs}]
        if is_one_op
        else [x for x in ours if _is_spelt_alike(x, ours, theirs)]
    )
    # A size may be given in two ways, each of which leaves the other unset.
    given = [x for x in keys if all(side.get(x, (x, 0))[1] is not None for side in (ours, theirs))]
    for key in given if len(keys) - len(given) == 2 else keys:
        here, there = (shown(side[key][1]) if key in side else _UNSET for side in (ours, theirs))
        is_one_axis = key == "axis" and _axis(run, here) == _axis(twin, there)
        is_alike = here == there or is_one_axis or {here, there} == {_UNSET, "None"}
        if not is_alike and "$in" not in here + there:
            name = _OPERAND if key == "other" else (ours.get(key) or theirs[key])[0]
            yield name, here, there


def _is_spelt_alike(key: str, ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """One format's padding is SAME where another's is [1, 1]."""
    return key in theirs and isinstance(ours[key][1], str) == isinstance(theirs[key][1], str)


def _axis(run: Computed, text: str) -> object:
    rank = np.ndim(next(iter(run.operands.values()), 0))
    return int(text) % rank if rank and text.lstrip("-").isdecimal() else text


def numbers_in(runs: Sequence[Computed], *, in_tables: bool = False) -> list[tuple[float, Node]]:
    """The fractions among their attributes and constant operands.

    `in_tables` adds those of the nodes that compute from the weights alone.
    """
    found = []
    for run in (run for run in runs if in_tables or run.varies == runs[-1].varies):
        makers = {name: run.parents.get(name) for name in run.operands}
        stored = [run.operands[name] for name, x in makers.items() if not (x and x.varies)]
        numbers = [float(x.item()) for x in stored if is_real(x) and x.size == 1]
        numbers += _fractions(run.node)
        found += [(number, run.node) for number in numbers if number not in _COMMONPLACE]
    return [(number, node) for number, node in found if number > MASK]


def _fractions(node: Node) -> list[float]:
    return [x for key, x in node.attrs.items() if isinstance(x, float) and key != "momentum"]


def fixed_numbers(node: Node | None) -> list[tuple[float, Node]]:
    """For a node whose run is no longer at hand."""
    if node is None:
        return []
    stored = [weight_named(name, [node.graph]) for name in node.inputs]
    numbers = [float(x.item()) for x in stored if is_real(x) and x.size == 1]
    return [(x, node) for x in (*numbers, *_fractions(node)) if x not in _COMMONPLACE]


def has_too(node: Node | None, runs: Sequence[Computed]) -> bool:
    """Whether it is the other side's one op, with a constant too small to have shown."""
    is_alike = node and len(runs) == 1 and op_kind(node) == op_kind(runs[0].node)
    return bool(is_alike) and len(fixed_numbers(node)) == 1 == len(numbers_in(runs))


def only_in(
    numbers: list[tuple[float, Node]], others: list[tuple[float, Node]]
) -> list[tuple[float, Node]]:
    """One side may divide where the other multiplies."""
    known = [x for other, _ in others for x in (other, 1 / other if other else 0)]
    return [pair for pair in numbers if not np.isclose(pair[0], known, 1e-5, 0).any()]


def shown(value: object) -> str:
    if isinstance(value, np.ndarray):
        value = value.item() if value.size == 1 else value.ravel()[:8].tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(shown, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)
