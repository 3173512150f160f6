"""`runtime`: the format's engine must give our outputs for the model. If not, `bisect` says why."""

from dataclasses import replace

from ....engine.runtimes import default_engine, named_engine
from ...results.judgement import Judgement
from ..parts.whole_run import run_whole
from .evidence.case import CannotCheck, Case


def check(case: Case) -> Judgement:
    provider, captured = case.options.provider, case.capture.engine_options if case.capture else {}
    options = captured | ({"provider": provider} if provider else {})
    engine = named_engine(default_engine(case.model), options)
    if engine.format != case.model.format.name:
        gap = "the module as compiled, which is slow; `bisect --engine compile` checks that"
        return Judgement(not_checked=(gap,) * bool(case.model.as_shipped))
    if case.has_found("invalid"):
        raise CannotCheck("the model is not valid")
    case.require_outputs()
    ran, whole = run_whole(engine, case.once.timeline, None, None, None)
    if ran.outcome == "fails" and engine.read_failure(ran.message or "")[1]:
        # The model is for a build of the engine that has more ops, as MediaPipe's are.
        raise CannotCheck(f"on {engine.name} as it comes, {ran.message}")
    if not whole.has_finding:
        return whole
    from ..bisect.command import bisect

    bisected = bisect(case.once, engine, {}, None, None, None, None)
    if bisected.interrupted:
        case.found += whole
        raise KeyboardInterrupt
    # A fault that shows in the whole model stands, even if the search cannot place it.
    return bisected.judgement if bisected.has_finding else replace(whole, checked=())
