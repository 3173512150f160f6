"""`diverge`: what `compare` finds, against the other side or a generation without its cache."""

from ...results.judgement import Judgement
from .evidence.case import Case


def check(case: Case) -> Judgement:
    if case.compare is None:
        return Judgement()
    case.compared = case.compare()
    return case.compared.judgement
