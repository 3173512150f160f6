"""Folds like findings into groups, such as "15 Pow in *layer_norm"."""

import re
from collections.abc import Sequence
from itertools import takewhile

from ...results.scan import NonfiniteGroup
from .findings import Origin

_SHORTEST_WORD = 4  # `layernorm` and `norm` share one.


def group_findings(origins: Sequence[Origin]) -> tuple[NonfiniteGroup, ...]:
    """The harmful first, then those that count against the model, each in execution order."""
    alike: dict[object, list[Origin]] = {}
    for origin in origins:
        finding = origin.finding()
        fate = finding.harmful, finding.harmless, finding.reaches_output, bool(origin.nans)
        alike.setdefault((origin.likeness, fate), []).append(origin)
    groups = map(_group, alike.values())
    return tuple(sorted(groups, key=lambda group: (not group.harmful, group.first.harmless)))


def _group(origins: Sequence[Origin]) -> NonfiniteGroup:
    first = origins[0].finding()
    return NonfiniteGroup(
        kind=first.kind,
        op=first.op,
        module=module_pattern([origin.first.module for origin in origins]),
        count=len(origins),
        harmful=first.harmful,
        nodes=tuple(origin.first.node for origin in origins),
        first=first,
    )


def module_pattern(modules: Sequence[str]) -> str:
    """A glob for what the paths have in common: their end, or else their start."""
    if len({*modules}) == 1:
        return modules[0]
    words = [re.split(r"(?<=[._])", module) for module in modules]
    letters = _shared_start([list(module[::-1]) for module in modules])
    end = _shared_start([path[::-1] for path in words])
    if end := end or (letters if len(letters) >= _SHORTEST_WORD else []):
        return "*" + "".join(end[::-1])
    start = _shared_start(words)
    return "".join(start) + "*" if start else ""


def _shared_start(paths: Sequence[list[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len({*words}) == 1, zip(*paths))]
