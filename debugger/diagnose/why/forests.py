"""Reads the decision trees of `ai.onnx.ml`, to tell which way a row goes. onnxruntime runs them."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....engine import dtypes
from ....engine.values import Array

# In the order of TreeEnsemble's codes: each test, its sign, and the sign of its opposite.
_MODES = {
    "BRANCH_LEQ": (operator.le, "<=", ">"),
    "BRANCH_LT": (operator.lt, "<", ">="),
    "BRANCH_GTE": (operator.ge, ">=", "<"),
    "BRANCH_GT": (operator.gt, ">", "<="),
    "BRANCH_EQ": (operator.eq, "==", "!="),
    "BRANCH_NEQ": (operator.ne, "!=", "=="),
    "BRANCH_MEMBER": (lambda x, members: x in members, "in", "not in"),
}
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


class Decision(NamedTuple):
    """What held at one branch, as in `x[feature] sign threshold`."""

    feature: int
    sign: str  # For a NaN, that of the way which it was sent.
    threshold: Any  # A number, or a list of the members.


class Path(NamedTuple):
    tree: int
    decisions: list[Decision]
    leaf: int
    votes: dict[int, float]  # By target or class.


class Forest:
    """The trees in a node's attributes. TreeEnsemble lays them out in another way than the rest."""

    def __init__(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = attrs
        self.labels = self._list("classlabels_strings") or self._list("classlabels_int64s")
        self.base_values = self._list("base_values")
        self.aggregate = _named(attrs.get("aggregate_function", "SUM"), _AGGREGATES)
        self.transform = _named(attrs.get("post_transform", "NONE"), _TRANSFORMS)
        self._modes = [_named(mode, [*_MODES]) for mode in self._list("nodes_modes")]
        self._thresholds = self._list("nodes_values") or self._list("nodes_splits")
        self._takes_nan = self._list("nodes_missing_value_tracks_true") or [0] * len(self._modes)
        members = iter(self._list("membership_values"))
        for at, mode in enumerate(self._modes):
            if mode == "BRANCH_MEMBER":  # Each set ends with a NaN.
                self._thresholds[at] = [*_until_nan(members)]

    def _list(self, name: str) -> list[Any]:
        values = self._attrs.get(name, self._attrs.get(f"{name}_as_tensor", ()))
        return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)

    @property
    def targets(self) -> set[int]:
        """Those that some leaf votes for."""
        return {*self._list("target_ids"), *self._list("class_ids"), *self._list("leaf_targetids")}

    def paths(self, row: Array) -> list[Path]:
        """One for each tree. Integers are compared as float32."""
        features = (row if row.dtype in dtypes.FLOATS else row.astype(dtypes.FLOAT32)).tolist()
        walk = self._by_position if "tree_roots" in self._attrs else self._by_id
        return list(walk(features))

    def _decide(self, at: int, features: Sequence[float], decisions: list[Decision]) -> str:
        """Notes the decision, and gives the way that it leads: `true` or `false`."""
        feature, threshold = self._attrs["nodes_featureids"][at], self._thresholds[at]
        (test, sign, opposite), x = _MODES[self._modes[at]], features[feature]
        holds = test(x, threshold) or (self._takes_nan[at] and math.isnan(x))
        decisions.append(Decision(feature, sign if holds else opposite, threshold))
        return "true" if holds else "false"

    def _by_id(self, features: Sequence[float]) -> Iterator[Path]:
        attrs, kind = self._attrs, "class" if self.labels else "target"
        ids = list(zip(attrs["nodes_treeids"], attrs["nodes_nodeids"]))
        positions, roots, paths = {key: at for at, key in enumerate(ids)}, {}, {}
        for at, (tree, _) in enumerate(ids):
            roots.setdefault(tree, at)
        for tree, at in roots.items():
            decisions: list[Decision] = []
            while self._modes[at] != "LEAF" and len(decisions) < len(ids):
                way = self._decide(at, features, decisions)
                at = positions[tree, attrs[f"nodes_{way}nodeids"][at]]
            paths[ids[at]] = Path(tree, decisions, ids[at][1], {})
        columns = [
            self._list(f"{kind}_{name}") for name in ("treeids", "nodeids", "ids", "weights")
        ]
        for tree, leaf, target, weight in zip(*columns):
            if path := paths.get((tree, leaf)):
                path.votes[target] = path.votes.get(target, 0) + weight
        yield from paths.values()

    def _by_position(self, features: Sequence[float]) -> Iterator[Path]:
        attrs = self._attrs
        for tree, at in enumerate(attrs["tree_roots"]):
            decisions, is_leaf = [], False
            while not is_leaf and len(decisions) < len(self._modes):
                way = self._decide(at, features, decisions)
                is_leaf, at = attrs[f"nodes_{way}leafs"][at], attrs[f"nodes_{way}nodeids"][at]
            votes = {attrs["leaf_targetids"][at]: attrs["leaf_weights"].item(at)}
            yield Path(tree, decisions, at, votes)


def _named(choice: int | str, names: Sequence[str]) -> str:
    return choice if isinstance(choice, str) else names[choice]


def _until_nan(numbers: Iterator[float]) -> Iterator[float]:
    while not math.isnan(number := next(numbers, math.nan)):
        yield number
