"""Tries an export at a second size of its dynamic axes, where a baked-in length shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....engine.errors import GraphdbgError
from ....engine.ir.graph import Model
from ....engine.values import Value
from ...history.timeline import Timeline
from ...results.comparison import Compared
from ...results.judgement import Judgement
from .samples import Contest

_MOST_ALONE = 4
_Axes = Mapping[str, list[tuple[str, int]]]  # For each dimension, the inputs' axes that have it.


def with_other_sizes(contest: Contest, report: Compared, timeline: Timeline) -> Compared:
    """The report for another size if that shows a fault; else this one, and what was tried."""
    run, side, inputs = contest.run, contest.side, timeline.now.inputs
    is_export = run.model.format.is_exported_from != side.model.format.is_exported_from
    is_export &= not contest.is_of_conversion  # It has no graph in which to bake a size.
    if not is_export or report.has_finding or run.now.edits or contest.has_own_inputs:
        return report
    if run.model.format.is_exported_from:
        names = side.by_our_names({name: name for name in side.model.graph.inputs})
        axes = _dynamic_axes(side.model, {theirs: ours for ours, theirs in names.items()}, inputs)
    else:
        axes = _dynamic_axes(run.model, {name: name for name in inputs}, inputs)
    open_ = [dim for dim in axes if dim not in run.target.options.dims]
    tried: dict[str, int] = {}
    for dims in _groups(open_):
        if tried.keys() >= set(dims):
            continue
        sizes = {dim: _next_size(inputs[axes[dim][0][0]].shape[axes[dim][0][1]]) for dim in dims}
        try:
            resized = side.on_inputs([_resized(inputs, axes, sizes)])
            outcome = contest.outcome(resized)
        except GraphdbgError:  # A side takes no such size.
            continue
        if outcome.has_failed[not run.model.format.is_exported_from]:  # Nor does the source.
            continue
        if outcome.is_off and (found := contest.examine(resized)[0]).has_finding:
            return _found_at(contest, found, sizes)
        tried |= sizes
    checked = [f"the outputs at {_spelt(tried)} too"] * bool(tried)
    left = [dim for dim in open_ if dim not in tried]
    gaps = [f"other sizes of {', '.join(left)}, as the next one does not run; try --dim"] * bool(
        left
    )
    return replace(report, judgement=report.judgement + Judgement((), (), (*checked,), (*gaps,)))


def _dynamic_axes(export: Model, names: Mapping[str, str], inputs: Mapping[str, Value]) -> _Axes:
    """`names` has our name for each of the export's inputs."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for name, ours in names.items():
        declared = export.graph.types.get(name)
        for axis, dim in enumerate((declared and declared.shape) or ()):
            given = inputs.get(ours)
            if (
                isinstance(dim, str)
                and isinstance(given, np.ndarray)
                and given.ndim > axis
                and given.size
            ):
                axes.setdefault(dim, []).append((ours, axis))
    return axes


def _groups(dims: Sequence[str]) -> Iterator[Sequence[str]]:
    """All at once, as two may have to stay equal; and each alone, as one may be fixed after all."""
    yield dims
    yield from ([dim] for dim in dims[:_MOST_ALONE] if len(dims) > 1)


def _next_size(size: int) -> int:
    return size - 1 if size > 2 else size + 1


def _resized(
    inputs: Mapping[str, Value], axes: _Axes, sizes: Mapping[str, int]
) -> dict[str, Value]:
    """Cut, or with their start repeated, so that ids and masks stay valid."""
    values = dict(inputs)
    for dim, size in sizes.items():
        for name, axis in axes[dim]:
            values[name] = values[name].take(range(size), axis, mode="wrap")
    return values


def _found_at(contest: Contest, report: Compared, sizes: Mapping[str, int]) -> Compared:
    run, lead = contest.run, f"they agree at the first sizes, but not at {_spelt(sizes)}"
    cure = "compute that size from the input's shape, not with len() or int(), and export again"
    findings = [
        replace(found, message=f"{lead}: {found.message}", cure=cure)
        for found in report.judgement.findings
    ]
    verdict = replace(report.judgement, findings=tuple(findings))
    faults = tuple(replace(fault, cure=cure) for fault in report.faults)
    report = replace(report, notes=(lead, *report.notes), faults=faults, judgement=verdict)
    if run.model.format.is_exported_from:
        return report
    dims = [word for dim, size in sizes.items() for word in ("--dim", f"{dim}={size}")]
    return run.with_next_commands(report, (opening := run.target.arguments(())) and opening + dims)


def _spelt(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes.items())
