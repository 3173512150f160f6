"""Ranks quantised weights by what their rounding does to the output, and says which to keep."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .....engine.ir.conversion import Conversion
from ....results.conversion import ComparedConversion, RankedWeight
from ..measured import Measured
from ..request import Request
from .makings import Shape

_MOST_KEPT = 10
_ENOUGH = 0.5  # Of the error.


def with_ranking(
    result: ComparedConversion,
    tensors: Iterable[Measured],
    sides: tuple[Conversion, Conversion],
    shapes: Mapping[str, Shape],
    request: Request,
) -> ComparedConversion:
    """Its `top` says how many to keep precise. By default, the few that make half of the error."""
    coarse, fine = sorted(sides, key=lambda side: sum(x.bits for x in side.weights.values()))
    # Independent errors add up in their squares, and the other metrics are such squares.
    top, power = request.top, 2 if request.measure in ("l2", "classes") else 1
    uses: dict[str, list[Measured]] = defaultdict(list)
    for tensor in tensors:
        for name in tensor.node.inputs if tensor.node and tensor.impact else ():
            if name in coarse.weights and coarse.weights[name] != fine.weights.get(name):
                uses[name].append(tensor)
    weights = [
        RankedWeight(
            name,
            coarse.weights[name].type,
            sum((tensor.impact or 0) ** power for tensor in some) ** (1 / power),
            any(tensor.is_estimated for tensor in some),
        )
        for name, some in uses.items()
    ]
    weights.sort(key=lambda weight: -weight.impact)
    left, kept = _ENOUGH * sum(weight.impact**power for weight in weights), {}
    for weight in weights:
        storage = coarse.more_precise(weight.name, fine)
        if storage and (len(kept) < top if top else len(kept) < _MOST_KEPT and left > 0):
            kept[weight.name] = storage
            left -= weight.impact**power
    bits = (math.prod(shapes[x]) * (new.bits - coarse.weights[x].bits) for x, new in kept.items())
    return replace(
        result,
        ranked_weights=tuple(weights),
        kept_precise=tuple(kept),
        added_bytes=round(sum(bits) / 8),
        quantize_command=shlex.join(coarse.quantising(fine, kept)) if kept else None,
    )
