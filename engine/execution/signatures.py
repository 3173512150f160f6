"""Says in the user's terms why a node does not fit its op's function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import OpError, did_you_mean
from ..values import Value


def explain_call_error(
    function: Callable[..., Any], inputs: Sequence[Value], attrs: Mapping[str, Any]
) -> None:
    """Raises OpError if inputs or attributes are missing or surplus. Only run after a failure."""
    parameters = inspect.signature(function).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    operands = [param for param in parameters if param.kind <= param.POSITIONAL_OR_KEYWORD]
    keywords = {param.name: param for param in parameters if param.kind == param.KEYWORD_ONLY}

    if len(inputs) > len(operands) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        raise OpError(f"the op takes at most {len(operands)} inputs, not {len(inputs)}")
    for position, operand in enumerate(operands):
        absent = position >= len(inputs) or inputs[position] is None
        if absent and operand.default is operand.empty:
            raise OpError(f"input {position} ({operand.name}) is required")
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        for name in attrs:
            if name in (operand.name for operand in operands):
                raise OpError(f"at this opset {name} is an input, not an attribute")
            if name not in keywords:
                raise OpError(f"the op has no attribute {name}{did_you_mean(name, keywords)}")
    for name, keyword in keywords.items():
        if name not in attrs and keyword.default is keyword.empty:
            raise OpError(f"the attribute {name} is required")
