"""Finds the size at which a failure of generated inputs starts, by bisection."""

from collections.abc import Callable, Mapping

from ..results.sweep import Boundary
from .data import generated
from .ranges import Span
from .tally import Group
from .work import Case, Outcome


def narrow(
    group: Group,
    ranges: Mapping[str, tuple[int, int]],
    passing: Mapping[str, Span],
    examine: Callable[[Case], Outcome],
) -> tuple[Boundary, ...]:
    """Takes one dimension at a time, and leaves the group with the smallest case that fails."""

    def fails(dim: str, size: int, *, adopt: bool) -> bool:
        case = generated({**group.case.dims, dim: size}, group.case.seed or 0)
        alike = [fault for fault in examine(case).faults if fault.likeness == group.fault.likeness]
        if alike and adopt:
            group.case, group.fault = case, alike[0]
        return bool(alike)

    boundaries = []
    for dim, (least, greatest) in ranges.items():
        bad = group.case.dims[dim]
        is_too_large = not fails(dim, least, adopt=True)
        if not is_too_large and fails(dim, greatest, adopt=False):
            continue  # This dimension is not the cause.
        good = least if is_too_large else greatest
        while abs(good - bad) > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if fails(dim, middle, adopt=is_too_large) else (middle, bad)
        _, low, high = passing.get(dim, ("", good, good))
        boundaries.append(Boundary(dim, good, bad, high < bad if is_too_large else low > bad))
    return tuple(boundaries)
