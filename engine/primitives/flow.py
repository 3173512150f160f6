"""Memory and control in programs. The machine moves; these kernels say what is passed on."""

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..tracing.tensor import primitive
from ..values import Array, Value, describe


@primitive("memory")
def alloca() -> None:
    """A new cell, empty until the first store"""


@primitive("memory")
def load(cell: Value) -> Value:
    """The value last stored in a cell"""
    return cell


@primitive("memory", overwrites_input=True)
def store(value: Value, cell: Value) -> Value:
    """Makes a value the content of a cell"""
    return value


@primitive("control")
def br() -> tuple[()]:
    """Goes on at a label"""
    return ()


@primitive("control")
def cond_br(condition: Value) -> bool:
    """Goes on at the first label if the condition is true, else at the second"""
    if not isinstance(condition, np.ndarray) or (condition.dtype, condition.size) != (
        dtypes.BOOL,
        1,
    ):
        raise OpError(f"the condition must be a single bool, not {describe(condition)}")
    return condition.item()


@primitive("control")
def call(*arguments: Value) -> tuple[Value, ...]:
    """Runs a function in a new frame"""
    return arguments


@primitive("control")
def return_(*results: Value) -> tuple[Value, ...]:
    """Leaves the function with these results"""
    return results


@primitive("control")
def assert_(condition: Value, *, message: str = "the assertion does not hold") -> tuple[()]:
    """Fails unless the condition is true"""
    if not cond_br.kernel(condition):
        raise OpError(message)
    return ()


@primitive("host")
def is_none(x: Value) -> Array:
    """Whether an optional value is empty"""
    return np.array(x is None)


@primitive("control")
def nop() -> tuple[()]:
    """Does nothing"""
    return ()
