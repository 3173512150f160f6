"""Judges two sides by their outputs alone, which takes one plain run of each."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ....engine.execution.walk import walk_to_end
from ....engine.values import Value
from ...history.timeline import Reporter, Timeline
from ...tensors.channels import lost_channels
from ...tensors.goals import default_goal
from ...tensors.metrics import output_error, same_class
from ...tensors.tolerance import Tolerance
from .choosing import is_conversion
from .opponents import Opponent
from .output_pairs import pair_outputs
from .request import Request


class Outcome(NamedTuple):
    output: str
    error: float  # Of that output, in the metric asked for. It is infinite if a side fails.
    is_off: bool  # Past the goal; or with no goal, past the tolerance.
    goal: float | None = None  # The error that is allowed, where the sides are meant to differ.
    same_class: tuple[int, int] = (0, 0)  # How many rows have the same top class, of how many.
    has_failed: tuple[bool, bool] = (False, False)  # Our run, and theirs.
    unpaired: tuple[str, ...] = ()  # Our outputs that the other side has nothing for.
    metric: str | None = None  # That of `error`, where it was measured.


def outcome_of(
    timeline: Timeline, side: Opponent, own: Mapping[str, Value], request: Request, mask: Value
) -> Outcome:
    """`own` are the other side's inputs, where those are not ours."""
    machine = timeline.now.restarted()
    has_failed = walk_to_end(machine, Reporter(timeline, "running")) is not None
    model, theirs = side.outputs(timeline, own)
    output = request.output or next(iter(machine.model.graph.outputs), "")
    has_limits = (request.rtol, request.atol) != (None, None)
    is_lossy = is_conversion(machine.model, model) and not has_limits
    metric, goal = request.measure, request.error
    if has_default := goal is None and is_lossy:
        goal = default_goal(output, None, request.metric)[1]
    if has_failed or not theirs:
        return Outcome(output, math.inf, True, goal, has_failed=(has_failed, not theirs))
    ours, tolerance = machine.outputs(), Tolerance(request.rtol, request.atol, mask)
    found = pair_outputs((machine.model, ours), (model, theirs), tolerance)
    pairs = {
        name: (ours[name], layout.apply(theirs[key]) if layout else theirs[key])
        for name, (key, layout) in found.items()
    }
    if output not in pairs:
        return Outcome(output, math.inf, True, goal)
    if has_default:
        metric, goal = default_goal(output, pairs[output][1], request.metric)
    error = output_error(*pairs[output], metric, mask)
    if goal is None:
        is_off = any(tolerance.judge(*pair)[1] for pair in pairs.values())
    else:
        is_off = error > goal or any(
            math.isinf(output_error(*pair, "l2", mask)) or lost_channels(name, *pair, mask)
            for name, pair in pairs.items()
        )
    same, unpaired = same_class(*pairs[output], mask), ours.keys() - pairs
    return Outcome(
        output, error, is_off, goal, same, unpaired=tuple(sorted(unpaired)), metric=metric
    )
