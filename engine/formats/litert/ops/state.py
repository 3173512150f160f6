"""The ops on resource variables. `variables.py` has given each read its value."""

from .... import dtypes
from ....errors import OpError
from ....tracing.tensor import Tensor, literal
from .registry import op


@op("VAR_HANDLE")
def var_handle(*, shared_name: str = "") -> Tensor:
    return literal(shared_name, dtypes.STRING)


@op("ASSIGN_VARIABLE", on_codes=True)
def assign_variable(handle: Tensor, value: Tensor) -> list[Tensor]:
    return []


@op("READ_VARIABLE", on_codes=True)
def read_variable(handle: Tensor, value: Tensor | None = None) -> Tensor:
    if value is None:
        raise OpError(
            f"graphdbg does not know the value of the variable {handle.item()}: it is assigned in "
            "another signature, or on the other side of a loop or a branch; give it with "
            "`set $out = ...`"
        )
    return value
