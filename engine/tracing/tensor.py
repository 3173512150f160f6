"""What an op computes with: a wrapper whose only operations are primitives."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..ir.traits import Traits
from ..values import Array, Value, describe


class ActiveTape(Protocol):
    """What tensors and primitives ask of the tape that runs their op."""

    @property
    def keeps_instructions(self) -> bool: ...
    @property
    def widens_matrices(self) -> bool: ...
    def apply(self, primitive: Primitive, operands: Any, params: Any) -> list[Tensor]: ...
    def note_read(self, tensor: Tensor) -> None: ...
    def widen_matrix(self, halves: Tensor) -> Tensor: ...


ACTIVE_TAPE: ContextVar[ActiveTape] = ContextVar("tape")
PRIMITIVES: dict[str, Primitive] = {}
# Twins of primitives, whose last operand is the float16 matrix in place of its `Widened`.
ON_HALF_WEIGHTS: dict[str, Primitive] = {}

Operand: TypeAlias = "Tensor | complex"
Computation: TypeAlias = Callable[..., Any]  # From a primitive's operands to its result.


def _operator(name: str, *, swapped: bool = False, **params: str) -> Callable[..., Tensor]:
    def apply(*operands: Operand) -> Tensor:
        return PRIMITIVES[name](*(operands[::-1] if swapped else operands), **params)

    return apply


class Tensor:
    """A value inside an op. `source` is `$in0` or `%3` on a recording tape, None for a literal.

    Only tapes touch `value`. An op that needs numbers on the host (a shape, an axis) calls
    `read`, `ints` or `item`, so that `lower` and `why` learn what its instructions depend on.
    """

    __slots__ = ("label", "source", "value")
    __array_ufunc__ = None

    def __init__(self, value: Value, source: str | None = None) -> None:
        self.value = value
        self.source = source
        self.label: str | None = None

    def labelled(self, label: str) -> Tensor:
        """Gives an instruction's result a name, such as `$probs`, that holds in every form."""
        self.label = label
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def dtype(self) -> dtypes.DType:
        return self.value.dtype

    def read(self) -> Value:
        ACTIVE_TAPE.get().note_read(self)
        return self.value

    def ints(self) -> list[int]:
        if self.dtype not in dtypes.INTEGERS:
            raise OpError(f"expected integers, got {describe(self.value)}")
        return self.read().ravel().tolist()

    def item(self) -> Any:
        if self.size != 1:
            raise OpError(f"expected a single value, got {describe(self.value)}")
        return self.read().item()

    def astype(self, dtype: dtypes.DType) -> Tensor:
        return self if self.dtype == dtype else PRIMITIVES["convert"](self, dtype=dtype)

    def widened(self) -> Tensor:
        """The tensor in float32 if it is a narrower float, ready for sums and products."""
        if self.dtype not in dtypes.NARROW_FLOATS:
            return self
        if self.ndim == 2 and self.dtype == dtypes.FLOAT16:
            return ACTIVE_TAPE.get().widen_matrix(self)
        return self.astype(dtypes.FLOAT32)

    def reshape(self, shape: Sequence[int]) -> Tensor:
        shape = tuple(shape)
        return self if shape == self.shape else PRIMITIVES["reshape"](self, shape=shape)

    def transpose(self, permutation: Sequence[int]) -> Tensor:
        order = tuple(permutation)
        if order == tuple(range(self.ndim)):
            return self
        return PRIMITIVES["transpose"](self, permutation=order)

    __add__ = _operator("add")
    __radd__ = _operator("add", swapped=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swapped=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", swapped=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __neg__ = _operator("negate")
    __invert__ = _operator("not")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lt__ = _operator("compare", direction="LT")
    __le__ = _operator("compare", direction="LE")
    __gt__ = _operator("compare", direction="GT")
    __ge__ = _operator("compare", direction="GE")
    equals = _operator("compare", direction="EQ")
    differs = _operator("compare", direction="NE")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("an op computes through primitives, not NumPy")

    def __bool__(self) -> NoReturn:
        raise TypeError("use item() to branch on a tensor")


class Postponed(Tensor):
    """A result whose type is known, and whose value is computed only if something reads it."""

    __slots__ = ("_dtype", "_shape", "is_computed")

    def __init__(self, shape: tuple[int, ...], dtype: dtypes.DType) -> None:
        self._shape, self._dtype = shape, dtype
        self.source = self.label = None
        self.is_computed = False

    def compute(self) -> Array:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Array:
        """Python calls this only while the slot `value` is empty."""
        if name != "value":
            raise AttributeError(name)
        self.value, self.is_computed = self.compute(), True
        return self.value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def dtype(self) -> dtypes.DType:
        return self._dtype


class Widened(Postponed):
    """A float16 matrix as float32. A product reads the original, which is half the size."""

    __slots__ = ("halves",)

    def __init__(self, halves: Tensor) -> None:
        super().__init__(halves.shape, dtypes.FLOAT32)
        self.halves, self.source = halves, halves.source

    def compute(self) -> Array:
        return PRIMITIVES["convert"].kernel(self.halves.value, dtype=dtypes.FLOAT32)


def literal(number: complex | str, dtype: dtypes.DType) -> Tensor:
    """A scalar written into an instruction."""
    return Tensor(np.array(number, dtype))


@dataclass(frozen=True, slots=True)
class Primitive:
    """A row of the primitives table. Arrays are positional, parameters are keywords.

    A Python number among the operands takes the dtype of the last tensor.
    """

    name: str
    kind: str
    arity: int | None  # None for any number.
    kernel: Callable[..., Any]
    summary: str
    traits: Traits

    def __call__(self, *operands: Operand, **params: Any) -> Tensor:
        for operand in operands:
            if type(operand) is not Tensor:
                return self.results(operands, params)[0]
        return ACTIVE_TAPE.get().apply(self, operands, params)[0]

    def results(self, operands: Sequence[Any], params: dict[str, Any]) -> list[Tensor]:
        """Runs the primitive and gives all of its results, where a call gives only the first."""
        tape, last = ACTIVE_TAPE.get(), operands[-1] if operands else None
        if type(last) is Widened and self.name in ON_HALF_WEIGHTS:
            return tape.apply(ON_HALF_WEIGHTS[self.name], [*operands[:-1], last.halves], params)
        for operand in operands:
            if not isinstance(operand, Tensor):
                return tape.apply(self, _with_literals(operands), params)
        return tape.apply(self, operands, params)

    def prepared(self, operands: Sequence[Array], params: dict[str, Any]) -> Computation:
        """The kernel, for any operands that have the types of these."""
        if first_stage := getattr(self.kernel, "first_stage", None):
            return first_stage(*operands, **params)
        return partial(self.kernel, **params)


def staged(first_stage: Callable[..., Computation]) -> Callable[..., Any]:
    """Makes a kernel of a function that checks the operands, and gives what computes on them.

    A recipe calls that function only once. So it may look at dtypes and shapes, but not at values
    or strides, and what it gives must not keep the operands.
    """

    @wraps(first_stage)
    def kernel(*operands: Array, **params: Any) -> Any:
        return first_stage(*operands, **params)(*operands)

    vars(kernel)["first_stage"] = first_stage
    return kernel


def _with_literals(operands: Sequence[Operand]) -> list[Tensor]:
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Tensor))
    return [x if isinstance(x, Tensor) else literal(x, dtype) for x in operands]


def define_primitive(
    name: str, kind: str, arity: int | None, kernel: Callable[..., Any], summary: str, **traits: Any
) -> Primitive:
    PRIMITIVES[name] = Primitive(name, kind, arity, kernel, summary, Traits(**traits))
    return PRIMITIVES[name]


def primitive(kind: str, **traits: Any) -> Callable[[Callable[..., Array | Any]], Primitive]:
    """Enters a kernel in the table under its own name, with its docstring's first line."""

    def register(kernel: Callable[..., Any]) -> Primitive:
        code = inspect.unwrap(kernel).__code__
        is_variadic = code.co_flags & 0x04
        summary = (kernel.__doc__ or "").partition("\n")[0]
        arity = None if is_variadic else code.co_argcount
        return define_primitive(kernel.__name__.rstrip("_"), kind, arity, kernel, summary, **traits)

    return register
