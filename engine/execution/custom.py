"""Ops that users write in NumPy. Each runs as one `extension` instruction."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError, OpError, did_you_mean
from ..ir.definition import Definition
from ..ops.registry import find_traits
from ..storage.user_code import UserCode, located
from ..tracing.tensor import Tensor, primitive
from ..values import Array, Value, read_only

Function = TypeVar("Function", bound=Callable[..., Any])

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
# Attributes that would clash with the parameters of `extension` travel under another name.
_ALIASES = {"name": "name_", "omitted": "omitted_"}
_ATTRIBUTES = {alias: attribute for attribute, alias in _ALIASES.items()}


def custom_op(name: str, *, domain: str = "") -> Callable[[Function], Function]:
    """Registers a function as the op `name`, in place of any other meaning that the op has.

    The function takes the inputs as read-only NumPy arrays (None where one is omitted) and the
    attributes as keywords. It returns an array, or a tuple of them.
    """
    if not isinstance(name, str) or not name:
        raise GraphdbgError('custom_op needs the name of the op: @custom_op("MyOp")')

    def register(function: Function) -> Function:
        _FUNCTIONS[_qualified(name, domain)] = function
        return function

    return register


def custom_names() -> list[str]:
    return sorted(_FUNCTIONS)


def custom_function(name: str) -> Callable[..., Any] | None:
    return _FUNCTIONS.get(name)


def find_custom(name: str, domain: str = "") -> Definition | None:
    qualified = _qualified(name, domain)
    if qualified not in _FUNCTIONS:
        return None

    def run(*inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        params: dict[str, Any] = {"name": qualified}
        if omitted := tuple(at for at, operand in enumerate(inputs) if operand is None):
            params["omitted"] = omitted
        params |= {_ALIASES.get(key, key): value for key, value in attrs.items()}
        return extension.results([x for x in inputs if x is not None], params)

    return Definition(run, "custom", find_traits(name))


def load_ops_file(path: Path) -> None:
    """Runs a Python file for the ops that it registers."""
    before = dict(_FUNCTIONS)
    try:
        UserCode(path)
    except GraphdbgError:
        _FUNCTIONS.clear()
        _FUNCTIONS.update(before)
        raise
    if not _FUNCTIONS:
        raise GraphdbgError(f'{path} registers no op; put @custom_op("MyOp") above a function')


@primitive("library", sized_by_values=True)
def extension(
    *operands: Value, name: str, omitted: Sequence[int] = (), **attrs: Any
) -> tuple[Array, ...]:
    """Calls a registered custom op"""
    if name not in _FUNCTIONS:
        hint = did_you_mean(name, _FUNCTIONS) or "; load its file with --ops FILE.py"
        raise OpError(f"no custom op is named {name}{hint}")
    function, arguments = _FUNCTIONS[name], [read_only(operand) for operand in operands]
    for position in omitted:
        arguments.insert(position, None)
    keywords = {_ATTRIBUTES.get(key, key): value for key, value in attrs.items()}
    try:
        with redirect_stdout(sys.stderr):
            returned = function(*arguments, **keywords)
    except (Exception, SystemExit) as error:
        filename = getattr(getattr(function, "__code__", None), "co_filename", name)
        raise OpError(located(error, filename)) from error
    results = returned if isinstance(returned, tuple | list) else [returned]
    return tuple(_owned(result, name) for result in results)


def _qualified(name: str, domain: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def _owned(result: Any, name: str) -> Array:
    """Checks and copies a custom op's result, which the function may overwrite on its next call."""
    array = np.array(result, order="C")
    if array.dtype.kind == "U":
        return array.astype(dtypes.STRING)
    has_objects = array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat)
    if has_objects or array.dtype not in dtypes.ONNX_CODE:
        what = f"an array of {array.dtype}" if array.ndim else type(result).__name__
        raise OpError(f"the custom op {name} must return numbers or strings, not {what}")
    return array
