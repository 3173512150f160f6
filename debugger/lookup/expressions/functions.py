"""All that an expression can call. Each function is also a method of its first argument."""

from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError, did_you_mean
from ....engine.generation.companions import Companions
from ....engine.host.memory import ensure_fits
from ....engine.primitives.checks import broadcast_shape
from ....engine.values import Array, describe

DTYPES = {**dtypes.BY_NAME, "int": dtypes.INT64, "float": dtypes.FLOAT64}
CONSTANTS: dict[str, Any] = {"nan": np.nan, "inf": np.inf, "pi": np.pi, "newaxis": None}
CONSTANTS |= {"true": True, "false": False, **DTYPES}


def as_dtype(name: Any) -> dtypes.DType:
    if isinstance(name, np.dtype):
        return name
    if not isinstance(name, str) or name.lower() not in DTYPES:
        raise GraphdbgError(f"{name} is not a dtype{did_you_mean(str(name), DTYPES)}")
    return DTYPES[name.lower()]


def _wide(x: Any) -> Array:
    """Sums of narrow floats would stall, and NumPy lacks much for the narrowest types."""
    x = np.asarray(x)
    return x.astype(dtypes.native(x.dtype), copy=False)


def ensure_broadcast_fits(*operands: Any) -> None:
    ensure_fits(broadcast_shape(*map(np.shape, operands)), dtypes.FLOAT64)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axis = tuple(axis) if isinstance(axis, list) else axis
        return function(_wide(x), axis=axis, keepdims=keepdims)

    return reduce


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """A single number has no axis, so `max(a, b)` of numbers is Python's."""
    reduce = _reduction(function)

    def choose(x: Any, *others: Any, **keywords: Any) -> Any:
        if others and not any(map(np.ndim, (x, *others))):
            return reduce([x, *others], **keywords)
        return reduce(x, *others, **keywords)

    return choose


def _along_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=-1: function(_wide(x), axis=axis)


def _elementwise(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        # A further argument would be NumPy's `out`, which writes to a tensor.
        if len(operands) != arity:
            raise TypeError(f"it takes {arity} arguments, not {len(operands)}")
        ensure_broadcast_fits(*operands)
        return function(*operands)

    return apply


def _closeness(function: Callable[..., Any]) -> Callable[..., Any]:
    def compare(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
        ensure_broadcast_fits(a, b)
        return function(_wide(a), _wide(b), rtol, atol, equal_nan)

    return compare


def _full(shape: Any, value: Any, dtype: Any = "float32") -> Array:
    sizes = np.ravel(shape).tolist()
    ensure_fits(sizes, as_dtype(dtype))
    return np.full(sizes, value, as_dtype(dtype))


def _arange(first: Any, stop: Any = None, step: Any = 1) -> Array:
    first, stop = (0, first) if stop is None else (first, stop)
    ensure_fits([int((stop - first) / step)], dtypes.INT64)
    return np.arange(first, stop, step)


def _numbers(arguments: tuple[Any, ...]) -> list[int]:
    """Both `f(2, 3)` and `f((2, 3))`."""
    return np.ravel(arguments).tolist()


def _softmax(x: Any, axis: int = -1) -> Array:
    powers = np.exp(_wide(x) - _wide(x).max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _norm(x: Array, axis: Any, keepdims: bool) -> Array:
    return np.sqrt(np.square(np.abs(x), dtype=np.float64).sum(axis, keepdims=keepdims))


def topk(x: Any, k: Any = 5) -> Array:
    """The positions of the largest values on the last axis, best first. As in argmax, NaN wins."""
    scores = np.atleast_1d(_wide(x))
    if index(k) < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    # Sorted in reverse, and then reversed: so the first of equal values stays the first.
    from_the_end = np.argsort(scores[..., ::-1], kind="stable")[..., ::-1]
    return scores.shape[-1] - 1 - from_the_end[..., : index(k)]


def _diff(edited: Any, unedited: Any) -> Array:
    """The evaluator gives it its one argument from both runs. Equal infinities differ by 0."""
    new, old = _wide(edited), _wide(unedited)
    if new.shape != old.shape:
        raise ValueError(f"it is {describe(new)}, and {describe(old)} in the unedited run")
    if new.dtype.kind in "bu":
        new, old = new.astype(dtypes.INT64), old.astype(dtypes.INT64)
    return np.where((new == old) | ((new != new) & (old != old)), 0, new - old)


def _text(ids: Any, *, companions: Companions) -> Array:
    """One string for each row of ids."""
    ids = np.atleast_1d(ids)
    if ids.dtype not in dtypes.INTEGERS and ids.size:
        hint = "for logits, write text(argmax(logits, -1))"
        raise GraphdbgError(f"text takes ids, not {describe(ids)}; {hint}")
    texts = [companions.decode(ids[row].tolist()) for row in np.ndindex(ids.shape[:-1])]
    return np.array(texts, dtypes.STRING).reshape(ids.shape[:-1])


_REDUCTIONS = "sum prod mean std var median any all argmax argmin count_nonzero"
_REDUCTIONS += " nanmax nanmin nansum nanmean"
_ELEMENTWISE = "abs isnan isinf isfinite sqrt exp log log2 log10 tanh sin cos sign floor ceil conj"

# These are also given `how` their operand is quantised.
OF_QUANTISED: dict[str, Callable[..., Any]] = {
    "codes": lambda x, *, how: how.codes(x),
    "scale": lambda x, *, how: how.scale,
    "zero_point": lambda x, *, how: how.zero_point,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **OF_QUANTISED,
    **{name: _reduction(getattr(np, name)) for name in _REDUCTIONS.split()},
    **{name: _elementwise(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{name: _along_axis(getattr(np, name)) for name in ("sort", "argsort", "cumsum")},
    "max": _extreme(np.max),
    "min": _extreme(np.min),
    "norm": _reduction(_norm),
    "maximum": _elementwise(np.maximum, 2),
    "minimum": _elementwise(np.minimum, 2),
    "where": _elementwise(np.where, 3),
    "clip": _elementwise(np.clip, 3),
    "allclose": _closeness(np.allclose),
    "isclose": _closeness(np.isclose),
    "array_equal": lambda a, b, equal_nan=False: np.array_equal(a, b, equal_nan),
    "round": lambda x, decimals=0: np.round(_wide(x), decimals),
    "nan_to_num": lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(
        _wide(x), nan=nan, posinf=posinf, neginf=neginf
    ),
    "square": lambda x: np.square(_wide(x)),
    "softmax": _softmax,
    "topk": topk,
    "text": _text,
    "diff": _diff,
    "unique": lambda x: np.unique(_wide(x)),
    "argwhere": lambda x: np.argwhere(x),
    "len": lambda x: len(x),
    "item": lambda x: np.asarray(x).reshape(()),
    "tolist": lambda x: np.asarray(x),
    "astype": lambda x, dtype: np.asarray(x).astype(as_dtype(dtype)),
    "array": lambda x, dtype=None: np.array(x, None if dtype is None else as_dtype(dtype)),
    "reshape": lambda x, *shape: np.reshape(x, _numbers(shape)),
    "transpose": lambda x, *axes: np.transpose(x, _numbers(axes) or None),
    "squeeze": lambda x, axis=None: np.squeeze(x, axis),
    "flatten": lambda x: np.ravel(x),
    "ravel": lambda x: np.ravel(x),
    "concatenate": lambda parts, axis=0: np.concatenate(parts, axis),
    "full": _full,
    "zeros": lambda shape, dtype="float32": _full(shape, 0, dtype),
    "ones": lambda shape, dtype="float32": _full(shape, 1, dtype),
    "zeros_like": lambda x: np.zeros_like(x),
    "ones_like": lambda x: np.ones_like(x),
    "arange": _arange,
}

ATTRIBUTES = frozenset({"shape", "dtype", "ndim", "size", "nbytes", "T", "real", "imag"})
