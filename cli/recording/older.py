"""Keeps the recordings of 0.1.0 verifiable, where a result has since been corrected."""

from typing import Any

# The trail of `why` ended at these.
_NOW_EXPLAINED = (
    "Scaler",
    "TreeEnsemble",
    "TreeEnsembleClassifier",
    "TreeEnsembleRegressor",
    "ZipMap",
)


def drop_corrected_facts(digest: dict[str, Any]) -> None:
    """0.1.0 counted no weights in Constant nodes, and had no shape rules for RNNs or trees."""
    digest.pop("modules", None)  # `tree` folds modules by their counts, so its rows change too.
    if any(link.get("op") in _NOW_EXPLAINED for link in digest.get("chain") or ()):
        del digest["chain"]
    if isinstance(graph := digest.get("graph"), dict):
        graph.pop("parameters", None)
    if isinstance(memory := digest.get("memory"), dict):
        memory.pop("weights", None)
    if isinstance(shapes := digest.get("shapes"), dict):
        digest.pop("constraints", None)
        known = {name: dims for name, dims in shapes.items() if isinstance(dims, list)}
        digest["shapes"] = {name: dims for name, dims in known.items() if None not in dims}
