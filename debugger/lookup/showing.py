"""The variables of a call, as `locals` and a stop show them."""

from collections.abc import Container

from ...engine.errors import GraphdbgError
from ...engine.ir.variables import HeldModule, Unrecorded, tensors_in
from ...engine.values import read_only
from ..results.common import Shown
from .expressions.evaluation import as_value
from .scope import Scope
from .variables import Found

_MOST_TENSORS = 16  # In a list that is shown unasked. Each may have to be computed again.


def shown_variables(scope: Scope, wanted: Container[str] | None = None) -> list[Shown]:
    line, variables, shown = scope.line, scope.variables, []
    for name, held in line.variables.items() if line else ():
        if (wanted is not None and name not in wanted) or name in ("self", "__class__"):
            continue
        if isinstance(held, HeldModule | Unrecorded) or len([*tensors_in(held)]) > _MOST_TENSORS:
            shown.append(Shown(name, note=variables.kind(held), available=False))
            continue
        try:
            value = as_value(variables.value(Found(held, name, line, name)))
            shown.append(Shown(name, read_only(value)))
        except GraphdbgError as error:
            shown.append(Shown(name, note=str(error), available=False))
    return shown
