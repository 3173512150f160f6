"""`diverge`: what `compare` finds, if there is an other side."""

from ...results.judgement import Judgement
from ..compare.judging import with_comparison
from .evidence.case import Case


def check(case: Case) -> Judgement:
    if case.compare is None:
        loop = case.run.target.generation.loop
        is_cached = bool(loop and loop.wiring.ids and loop.wiring.is_cached)
        gap = "the cache: give `uncached` as the other side, which takes a long run for each step"
        return Judgement(not_checked=(gap,) * is_cached)
    case.compared = case.compare()
    case.found = with_comparison(case.found, case.compared)
    return Judgement()
