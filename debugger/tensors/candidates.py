"""Reads one row of logits as tokens."""

from collections.abc import Iterable

import numpy as np

from ...engine import dtypes
from ...engine.generation.companions import Companions
from ...engine.values import Array
from ..results.tokens import Candidate


@np.errstate(all="ignore")
def candidates(logits: Array, ids: Iterable[int], companions: Companions) -> tuple[Candidate, ...]:
    scores = logits.astype(dtypes.FLOAT64)
    powers = np.exp(scores - scores.max())
    shares = powers / powers.sum()
    return tuple(
        Candidate(token, companions.spell([token]), scores.item(token), shares.item(token))
        for token in map(int, ids)
    )
