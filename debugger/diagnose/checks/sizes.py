"""Other sizes: an axis that the file declares as dynamic must work at more than one size."""

from collections.abc import Mapping, Sequence

from ....engine.errors import GraphdbgError
from ....engine.execution.failures import NodeError
from ...lookup.names import quoted
from ...results.judgement import Judgement
from .evidence.case import CannotCheck, Case, Variant, named
from .evidence.roles import arrays_of, part

_Axes = Sequence[tuple[str, int]]  # Inputs, each with one of its axes.


def check(case: Case) -> Judgement:
    by_symbol: dict[str, list[tuple[str, int]]] = {}
    for name, value in () if case.is_recorded else arrays_of(case).items():
        for axis, size in enumerate(value.shape):
            if size and isinstance(dim := case.declared_dim(name, axis), str):
                by_symbol.setdefault(dim, []).append((name, axis))
    # A cache's length is left as it is, so that the mask over it grows with the new tokens.
    # A sequence cannot be cut.
    lists = [name for name, value in case.inputs.items() if isinstance(value, list)]
    fixed = {dim for name in lists for dim in case.model.graph.types[name].shape or ()}
    by_symbol = {
        dim: axes for dim, axes in by_symbol.items() if not (_is_past(dim) or dim in fixed)
    }
    if not by_symbol:
        return Judgement()
    case.require_outputs()
    if case.has_backward_pass:
        raise CannotCheck("a backward pass holds only for the sizes that it was recorded on")
    verdict = Judgement(checked=(f"other sizes of {', '.join(by_symbol)}",))
    if not _failure(case, _resized(case, by_symbol, list(by_symbol), None)):
        return verdict
    for dim in by_symbol:
        verdict += _of_symbol(case, by_symbol, dim)
        if verdict.findings:
            break
    return verdict


def _is_past(dim: str) -> bool:
    return "past" in dim.lower() and "+" not in dim


def _size(case: Case, axes: _Axes) -> int:
    name, axis = axes[0]
    return case.inputs[name].shape[axis]


def _resized(
    case: Case, by_symbol: Mapping[str, _Axes], dims: Sequence[str], step: int | None
) -> Variant:
    """Cuts the inputs, or repeats their start. By default each size is the next that is cheap."""
    assignments = []
    for dim in dims:
        size = _size(case, by_symbol[dim])
        change = step or (-1 if size > 2 else 1)
        for name, axis in by_symbol[dim]:
            text, start = quoted(name), part(name, {axis: f":{change}"})
            longer = f"concatenate([{text}, {start}], axis={axis})"
            assignments.append(f"{text} = {start if change < 0 else longer}")
    return case.variant(assignments)


def _failure(case: Case, variant: Variant) -> NodeError | None:
    try:
        case.outputs_of(variant)
    except NodeError as error:
        return error
    return None


def _of_symbol(case: Case, by_symbol: Mapping[str, _Axes], dim: str) -> Judgement:
    """A size may have to be a multiple of something, or to keep in step with another's."""
    size = _size(case, by_symbol[dim])
    alike = [other for other in by_symbol if _size(case, by_symbol[other]) == size]
    lengths = [other for other, axes in by_symbol.items() if axes[0][1]]
    groups = dict.fromkeys(tuple(group) for group in ([dim], alike, lengths) if dim in group)
    steps = dict.fromkeys(step for step in (-(size // 2), 1, size) if step)
    first = None
    for group in groups:
        for step in steps:
            try:
                variant = _resized(case, by_symbol, group, step)
            except GraphdbgError:
                continue
            if (error := _failure(case, variant)) is None:
                return Judgement()
            first = first or (variant, error, size + step)
    if first is None:
        return Judgement()
    variant, error, other = first
    tried = ", ".join(str(size + step) for step in steps)
    message = (
        f"{dim} is declared dynamic, and the model runs at {size} but at none of {tried}. "
        f"At {other}, {named(error.node)} fails: {error.reason}"
    )
    cure = f"compute that size from the input's shape, or declare {dim} as fixed at {size}"
    commands = [*variant.commands, "continue", "why"]
    headline = f"The run fails at other sizes of {dim}"
    return Judgement((case.finding("error", headline, message, error.node, cure, commands),))
