"""Gives `profile` and `info plan`."""

from ...engine.errors import GraphdbgError
from ...engine.fusion.memory_plan import plan_memory
from ...engine.fusion.plan import Group
from ...engine.host.threads import thread_count
from ...engine.shapes import infer_shapes
from ..results.facts import GroupInfo, PlanInfo
from ..results.timing import Profile
from ..run import Run
from ..target import FilePath
from .chrome_trace import TRACE, ChromeTrace
from .measuring import measure_runtime, measure_steps
from .table import ROWS_BY, tabulate

DEFAULT_RUNS = 5
MAX_RUNS = 10_000


def profile(run: Run, runs: int, by: str, trace: FilePath | None, runtime: bool) -> Profile:
    if not 1 <= runs <= MAX_RUNS:
        raise GraphdbgError(f"the number of runs must be from 1 to {MAX_RUNS}, not {runs}")
    if by not in ROWS_BY:
        raise GraphdbgError(f"a profile is by op, node or module, not by {by[:80]}")
    output = None if trace is None else run.output(trace, TRACE)
    events = ChromeTrace()
    measured = (measure_runtime if runtime else measure_steps)(run, runs, output and events)
    if output:
        events.write(output)
    total, rows = tabulate(measured.parts, by, runs)
    return Profile(
        by=by,
        runs=runs,
        fused=run.target.options.fuse and not runtime and bool(run.target.plan.groups),
        runtime=runtime,
        kernels=measured.kernels,
        provider=run.now.dispatcher.provider,
        threads=thread_count(),
        total=total,
        rows=rows,
        failure=measured.failure,
        trace=output and str(output.path),
        events_left_out=events.left_out,
        notes=tuple(measured.notes),
    )


def info_plan(run: Run) -> PlanInfo:
    model, backend = run.model, run.now.dispatcher.backend
    shapes = infer_shapes(model, run.inputs.values, run.target.options.dims)
    fused, unfused = (
        plan_memory(model.graph, shapes, groups, has_views=backend == "numpy")
        for groups in (run.target.plan.group_of, {})
    )
    groups = tuple(map(_group_info, run.target.plan.groups))
    return PlanInfo(run.target.options.fuse, backend, groups, len(model.graphs) - 1, fused, unfused)


def _group_info(group: Group) -> GroupInfo:
    labels, indices = zip(*[(node.label, node.index) for node in group.nodes])
    return GroupInfo(group.number, labels, indices, group.ops)
