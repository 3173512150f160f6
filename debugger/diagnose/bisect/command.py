"""Sets a search up, and words what it found."""

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ....engine.errors import GraphdbgError
from ....engine.ir.cutting import Cutter, cutter_of
from ....engine.runtimes import default_engine, named_engine
from ....engine.runtimes.base import Compiler, Engine
from ...history.timeline import Reporter
from ...results.bisection import Bisected
from ...results.common import NodeInfo
from ...results.judgement import Finding, Judgement, located_at
from ...run import Run
from ...target import FilePath
from ...tensors.tolerance import Tolerance
from ..parts.judging import Judge
from ..parts.reference import Reference
from ..parts.reproducer import REPORT, REPRODUCER, SCRIPT, files_for
from ..parts.trials import Trials, default_seconds, trying
from .progress import Progress
from .report import tolerances, write_report
from .search import Search
from .stages import StageSearch

MAX_TIMEOUT = 86_400
_HEADLINES = {
    "precision": "{} computes this model in too little precision",
    "optimizer": "An optimiser breaks this model in {}",
    "kernel": "{} disagrees with graphdbg",
    "refused": "{} refuses this model",
    "crash": "{} crashes or hangs on this model",
}


def bisect(
    run: Run,
    named: FilePath | Engine | None,
    options: Mapping[str, str],
    out: FilePath | None,
    timeout: float | None,
    rtol: float | None,
    atol: float | None,
) -> Bisected:
    timeline, machine = run.timeline, run.now
    # Mistakes are refused before the long work.
    if timeout is not None and not 0 < timeout <= MAX_TIMEOUT:
        raise GraphdbgError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds")
    Tolerance(rtol, atol)
    engine = named_engine(named or default_engine(machine.model), options)
    engine, cutter = engine.ready_for(machine.dispatcher), cutter_of(machine.model)
    folder = None if out is None else Path(out).expanduser()
    files = (SCRIPT, *engine.saved_files) if isinstance(engine, Compiler) else files_for(cutter)
    output = folder and run.output(folder, REPRODUCER, expected=[*files, REPORT])

    reporter = Reporter(timeline, "running here")
    reference = Reference(machine.model, machine.inputs, machine.seed, reporter)
    seconds = timeout or default_seconds(engine, reference)
    with trying(timeline, seconds) as trials, closing(engine):
        judge = Judge(reference, trials, rtol, atol)
        if isinstance(engine, Compiler):
            search = StageSearch(engine, reference, trials, judge)
        else:
            search = Search(engine, reference, trials, judge)
        found, reproduced, is_finished = search.found, None, False
        with suppress(KeyboardInterrupt):
            search.run()
            if output and found.part:
                limits = {"RTOL": tolerances(reference, rtol), "ATOL": atol}
                limits["LEEWAY"] = _leeway(found, judge, trials)
                with output.draft() as draft:
                    shows_fault = write_report(draft.absolute(), found, trials, **limits)
                reproduced = shows_fault
            is_finished = True
    if len(machine.edits):
        found.notes.append("the edits do not apply here")
    if folder and reproduced is None:
        found.notes.append(f"nothing was written to {folder}")
    workaround = found.cure and found.cure.opening_code(_model_code(engine, cutter))
    cured = found.cure.options.items() if found.cure else ()
    result = Bisected(
        verdict=found.verdict,
        runtime=engine.title,
        symptom=found.symptom and found.symptom.sentence,
        error=(found.symptom and found.symptom.relative_l2) or None,
        error_elsewhere=found.error_elsewhere,
        level=found.level,
        optimizers=tuple(sorted(found.optimizers)),
        settings={key: value for key, value in cured if engine.options.get(key) != value},
        nodes=tuple(node.label for node in found.nodes),
        places=tuple(map(NodeInfo.of, found.nodes)),
        source=found.source,
        ops=tuple(op.name for op in found.ops if op.name),
        workaround=workaround,
        folder=None if reproduced is None else str(folder),
        files=tuple(file.name for file in output.written) if output else (),
        reproduced=reproduced,
        trials=trials.count,
        interrupted=not is_finished,
        notes=tuple(found.notes),
        judgement=_judgement(found, engine.title, workaround, is_finished),
    )
    return run.with_next_commands(result)


def _leeway(found: Progress, judge: Judge, trials: Trials) -> dict[str, float]:
    """How far each output of the faulty part may be off, once the fault is gone."""
    if not (judge.leeway and found.culprit and found.part):
        return {}
    apart = judge.differences(found.part, trials.run(found.culprit, found.part).outputs)
    return {name: one.leeway for name, one in apart.items() if one.leeway < math.inf}


def _model_code(engine: Engine, cutter: Cutter) -> str:
    if isinstance(engine, Compiler):
        return "model"
    return repr(str(file)) if (file := cutter.own_file()) else cutter.code_for_whole()


def _judgement(
    found: Progress, engine: str, workaround: str | None, is_finished: bool
) -> Judgement:
    if found.verdict is None:
        return Judgement(not_checked=(f"the model on {engine}: the search was interrupted",))
    checked = (f"the whole model on {engine}, on these inputs",)
    if found.verdict == "agrees" or not found.symptom:
        return Judgement(checked=checked, not_checked=tuple(found.gaps))
    # Once it is cut down, the part ends at the first wrong result.
    node = found.nodes[-1] if found.nodes and is_finished else None
    finding = Finding(
        "runtime",
        _HEADLINES[found.verdict].format(engine),
        f"on {engine}, {found.symptom.sentence}",
        **located_at(node),
        cure=workaround,
        commands=(f"until @{node.index}",) if node else (),
    )
    finding = replace(finding, source=found.source) if found.ops else finding
    return Judgement((finding,), checked=checked, not_checked=tuple(found.gaps))
