"""Keeps the recordings of 0.1.0 verifiable, where a result has since been corrected."""

from typing import Any


def drop_corrected_facts(digest: dict[str, Any]) -> None:
    """0.1.0 counted no weights in Constant nodes, and had no shape rules for RNNs or trees."""
    rows = digest.get("modules")
    for part in (digest.get("graph"), *(rows if isinstance(rows, list) else ())):
        if isinstance(part, dict):
            part.pop("parameters", None)
    if isinstance(memory := digest.get("memory"), dict):
        memory.pop("weights", None)
    if isinstance(shapes := digest.get("shapes"), dict):
        digest.pop("constraints", None)
        known = {name: dims for name, dims in shapes.items() if isinstance(dims, list)}
        digest["shapes"] = {name: dims for name, dims in known.items() if None not in dims}
