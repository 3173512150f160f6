"""Tells the paths through a node's decision trees that led to one of its results."""

import math

import numpy as np

from ....engine.ir.graph import Node
from ....engine.values import Array
from .forests import Decision, Forest, Path
from .parts import Index, Number, Part, spell

_MOST_TREES = 5
_MOST_MEMBERS = 8


def paths_behind(node: Node, x: Array, index: Index, number: Number) -> tuple[str, Index | None]:
    """The paths, and the element of x that came closest to sending one of them another way.

    `index` is a row for a classifier's label, and a row and a column for a score.
    """
    forest, row = Forest(node.attrs), index[:1] if x.ndim > 1 else ()
    target = index[1] if len(index) > 1 else _position_of(number, forest.labels)
    is_binary = len(forest.labels) == 2 and len(forest.targets) == 1
    if is_binary:  # One score decides between the two classes.
        [target] = forest.targets
    votes = [(path.votes[target], path) for path in forest.paths(x[row]) if target in path.votes]
    votes.sort(key=lambda vote: -abs(vote[0]) if _adds_up(forest) else vote[0])
    if forest.aggregate == "MAX":
        votes.reverse()
    whom = f" for {forest.labels[1 if is_binary else target]!r}" if forest.labels else ""
    lines = [_total(forest, len(votes), whom, target)]
    for weight, path in votes[:_MOST_TREES]:
        lines += _path(path, weight, node.inputs[0], x, row)
    if rest := [weight for weight, _ in votes[_MOST_TREES:]]:
        lines.append(f"{len(rest)} more give from {spell(min(rest))} to {spell(max(rest))}")
    decisions = [decision for _, path in votes[:_MOST_TREES] for decision in path.decisions]
    closest = min(decisions, key=lambda decision: _margin(decision, x[row]), default=None)
    return "; ".join(lines), (*row, closest.feature) if closest else None


def _margin(decision: Decision, features: Array) -> float:
    """A NaN or an Inf is the likeliest culprit, and a test of membership the least likely."""
    value = features.item(decision.feature)
    if not math.isfinite(value):
        return -1
    return math.inf if isinstance(decision.threshold, list) else abs(value - decision.threshold)


def _position_of(label: Number, labels: list[Number]) -> int:
    return labels.index(label) if label in labels else 0


def _adds_up(forest: Forest) -> bool:
    return forest.aggregate in ("SUM", "AVERAGE")


def _total(forest: Forest, count: int, whom: str, target: int) -> str:
    text = f"the {forest.aggregate.lower()} of {count} trees' votes"
    text = {0: "no tree's vote", 1: "one tree's vote"}.get(count, text) + whom
    if any(base := forest.base_values[target : target + 1]):
        text += f", plus {spell(base[0])}"
    return text if forest.transform == "NONE" else f"{text}, through {forest.transform.lower()}"


def _path(path: Path, weight: float, name: str, x: Array, row: Index) -> list[str]:
    def told(decision: Decision) -> str:
        index = (*row, decision.feature)
        value, threshold = x.item(index), decision.threshold
        if isinstance(threshold, list):
            members = [*map(_exact, threshold[:_MOST_MEMBERS]), "..."][: len(threshold)]
            test = f"{decision.sign} {{{', '.join(members)}}}"
        else:
            test = f"{decision.sign} {_exact(threshold, x.dtype == np.float64)}"
        sent = ", sent the way of" if math.isnan(value) else ""
        return f"{Part(index).of(name)} = {_exact(value, x.dtype == np.float64)}{sent} {test}"

    heading = f"tree {path.tree} gives {spell(weight)} at leaf {path.leaf}"
    return [heading + (", as" if path.decisions else ""), *[f"  {told(d)}" for d in path.decisions]]


def _exact(number: float, is_double: bool = False) -> str:
    """With all the digits that it takes, since the last bit may decide the way."""
    is_single = isinstance(number, float) and not is_double and float(np.float32(number)) == number
    return str(np.float32(number) if is_single else number).removesuffix(".0")
