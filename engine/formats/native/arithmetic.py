"""Elementwise ops, reductions and matrix products: the shared ops, with PyTorch's dtypes."""

from collections.abc import Callable, Sequence

from ... import dtypes
from ...errors import OpError
from ...ir.definition import OpFunction
from ...ops import activations, linear_algebra, reductions
from ...primitives import elementwise as prim
from ...primitives.checks import checked_axes
from ...tracing.tensor import Tensor
from ...values import format_shape
from .promotion import floating, promoted, require_float, require_real, result_dtype


def _unary(function: OpFunction, operand: Callable[[Tensor], Tensor]) -> OpFunction:
    return lambda x: function(operand(x))


def _binary(function: OpFunction) -> OpFunction:
    return lambda a, b: function(*promoted(a, b))


def _ordering(function: OpFunction) -> OpFunction:
    return lambda a, b: function(*promoted(require_real(a), require_real(b)))


def _scaling(function: OpFunction) -> OpFunction:
    """Wraps a product so that a scalar factor is not first rounded to float16.

    There 1e5 would overflow, and 1e-8 vanish.
    """

    def run(a: Tensor, b: Tensor) -> Tensor:
        dtype = result_dtype(a, b)
        if b.ndim or b.dtype == dtype or dtype not in dtypes.NARROW_FLOATS:
            return function(a.astype(dtype), b.astype(dtype))
        return function(a.astype(dtypes.FLOAT32), b.astype(dtypes.FLOAT32)).astype(dtype)

    return run


def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + prim.exp(-x)) if x.dtype in dtypes.COMPLEX else activations.sigmoid(floating(x))


def _along_dim(function: OpFunction) -> OpFunction:
    def run(x: Tensor, *, dim: int) -> Tensor:
        return function(require_float(x).reshape(x.shape or (1,)), axis=dim).reshape(x.shape)

    return run


def _over_dims(function: reductions.Reduction) -> OpFunction:
    def run(x: Tensor, *, dims: Sequence[int] | None, keepdim: bool) -> Tensor:
        # A scalar may be reduced over axis 0 or -1.
        axes = checked_axes(dims or range(x.ndim), max(x.ndim, 1))
        return function(x, tuple(sorted(axes))[: x.ndim], keepdim)

    return run


def _sum(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    counted = x if x.dtype in dtypes.INEXACT else x.astype(dtypes.INT64)
    return reductions.reduce_sum(counted, axes, keepdim)


def _mean(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
    return reductions.reduce_mean(
        x if x.dtype in dtypes.COMPLEX else require_float(x), axes, keepdim
    )


def _of_some(function: reductions.Reduction) -> reductions.Reduction:
    def run(x: Tensor, axes: tuple[int, ...], keepdim: bool) -> Tensor:
        for axis in axes:
            if x.shape[axis] == 0:
                raise OpError(f"axis {axis} is empty, so no element can be chosen")
        return function(require_real(x), axes, keepdim)

    return run


def _batch_matmul(a: Tensor, b: Tensor) -> Tensor:
    if max(a.ndim, b.ndim) < 3:
        raise OpError(
            f"neither {format_shape(a.shape)} nor {format_shape(b.shape)} is a batch of matrices; "
            "use matmul"
        )
    return linear_algebra.matmul(a, b)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise OpError(
            f"the input {format_shape(x.shape)} and the weight {format_shape(weight.shape)} must "
            "end in the same size: the weight is [out_features, in_features]"
        )
    if weight.ndim == 1:
        return _linear(x, weight.reshape((1, weight.size)), bias).reshape(x.shape[:-1])
    return linear_algebra.gemm(x, weight, bias, transB=1)


FUNCTIONS: dict[str, OpFunction] = {
    "neg": lambda x: -x,
    "abs": lambda x: prim.abs_(x),
    "exp": _unary(prim.exp, floating),
    "log": _unary(prim.log, floating),
    "sqrt": _unary(prim.sqrt, floating),
    "sin": _unary(prim.sin, floating),
    "cos": _unary(prim.cos, floating),
    "tanh": _unary(prim.tanh, floating),
    "sigmoid": _sigmoid,
    "relu": _unary(activations.relu, require_real),
    "gelu": _unary(activations.gelu, require_float),
    "silu": _unary(activations.swish, require_float),
    "softmax": _along_dim(activations.softmax),
    "log_softmax": _along_dim(activations.log_softmax),
    "add": _binary(prim.add),
    "sub": _binary(prim.subtract),
    "mul": _scaling(prim.multiply),
    "div": _scaling(lambda a, b: floating(a) / floating(b)),
    "pow": _binary(prim.pow_),
    "maximum": _ordering(prim.maximum),
    "minimum": _ordering(prim.minimum),
    "eq": _binary(Tensor.equals),
    "ne": _binary(Tensor.differs),
    "lt": _ordering(Tensor.__lt__),
    "le": _ordering(Tensor.__le__),
    "gt": _ordering(Tensor.__gt__),
    "ge": _ordering(Tensor.__ge__),
    "sum": _over_dims(_sum),
    "mean": _over_dims(_mean),
    "max": _over_dims(_of_some(reductions.reduce_max)),
    "min": _over_dims(_of_some(reductions.reduce_min)),
    "matmul": linear_algebra.matmul,
    "batch_matmul": _batch_matmul,
    "linear": _linear,
}
