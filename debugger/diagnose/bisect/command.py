"""Sets a search up, and words what it found."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ....engine.errors import GraphdbgError
from ....engine.formats.onnx.runners import runtime
from ....engine.formats.onnx.runners.whole_model import RuntimeSetup, UserRunner
from ....engine.host.child import Child
from ....engine.ir.graph import Model
from ...history.timeline import Reporter
from ...results.bisection import Bisected
from ...results.common import NodeInfo
from ...run import Run
from ...target import FilePath
from ...tensors.tolerance import Tolerance
from ..repro.files import require_free
from . import reproducer
from .judging import Judge
from .reference import Reference
from .search import Findings, Search
from .trials import Trials, default_seconds
from .wording import level_name, name_of, workaround

MAX_TIMEOUT = 86_400


def bisect(
    run: Run,
    provider: str | None,
    runner: FilePath | None,
    out: FilePath | None,
    timeout: float | None,
    rtol: float | None,
    atol: float | None,
) -> Bisected:
    timeline, machine = run.timeline, run.now
    model = machine.model
    # Mistakes are refused before the long work.
    if not model.format.runs_on_onnxruntime:
        raise GraphdbgError(f"bisect needs an ONNX model, and this is {model.format.noun}")
    if timeout is not None and not 0 < timeout <= MAX_TIMEOUT:
        raise GraphdbgError(f"the timeout must be above 0 and at most {MAX_TIMEOUT} seconds")
    Tolerance(rtol, atol)
    folder = None if out is None else Path(out).expanduser()
    if folder:
        for name in reproducer.FILES:
            run.writable(folder / name)
        require_free(folder, reproducer.FILES)
    target = _target(provider or (None if runner else machine.dispatcher.provider), runner)

    reference = Reference(model, machine.inputs, machine.seed, Reporter(timeline, "running here"))
    seconds = timeout or default_seconds(target, reference)
    # A runner's modules and threads should not outlive the search, so it gets its own child.
    with TemporaryDirectory(prefix="graphdbg-") as scratch, Child() as own_child:
        child = own_child if runner else runtime.child
        trials = Trials(reference, child, Path(scratch), seconds, timeline)
        search = Search(reference, trials, Judge(reference, rtol, atol))
        found, reproduced, is_finished = search.found, None, False
        with suppress(KeyboardInterrupt):
            search.run(target)
            if folder and found.part:
                tolerances = reproducer.tolerances(reference, rtol, atol)
                reproduced = reproducer.write(folder, found, tolerances, child, seconds)
            is_finished = True
    if len(machine.edits):
        found.notes.append("the edits do not apply here")
    if folder and reproduced is None:
        found.notes.append(f"nothing was written to {folder}")
    return Bisected(
        verdict=found.verdict,
        runtime=name_of(target),
        symptom=found.symptom and found.symptom.sentence,
        level=found.level and level_name(found.level),
        optimizers=tuple(sorted(found.cure.disabled)) if found.cure else (),
        nodes=tuple(node.label for node in found.nodes),
        places=tuple(map(NodeInfo.of, found.nodes)),
        workaround=_workaround(found, model),
        folder=None if reproduced is None else str(folder),
        reproduced=reproduced,
        trials=trials.count,
        interrupted=not is_finished,
        notes=tuple(found.notes),
    )


def _target(provider: str | None, runner: FilePath | None) -> RuntimeSetup | UserRunner:
    if runner is None:
        return RuntimeSetup(runtime.resolve_provider(provider))
    if provider:
        raise GraphdbgError("give a provider or a runner, not both")
    file = Path(runner).expanduser()
    if file.suffix.lower() != ".py" or not file.is_file():
        raise GraphdbgError(f"{runner}: a runner is a .py file that exists")
    return UserRunner(file)


def _workaround(found: Findings, model: Model) -> str | None:
    file = runtime.binary_file(model)
    source = repr(str(file)) if file else "model.SerializeToString()"
    return found.cure and workaround(found.cure, source)
