"""PyTorch's rules for the dtype of a result."""

from functools import reduce

import numpy as np

from ... import dtypes
from ...errors import OpError
from ...tracing.tensor import Tensor
from ...values import describe

_BOOL, _INTEGER, _FLOAT, _COMPLEX = range(4)


def promoted(*operands: Tensor) -> list[Tensor]:
    dtype = result_dtype(*operands)
    return [operand.astype(dtype) for operand in operands]


def result_dtype(*operands: Tensor) -> dtypes.DType:
    """The dtype of a result.

    A scalar counts only if it is of a higher kind than the other tensors.
    """
    if len({operand.dtype for operand in operands}) == 1:
        return operands[0].dtype
    shaped = [operand.dtype for operand in operands if operand.ndim]
    scalars = [operand.dtype for operand in operands if not operand.ndim]
    if not (shaped and scalars):
        return reduce(_common, shaped or scalars)
    wide, scalar = reduce(_common, shaped), reduce(_common, scalars)
    if _kind(scalar) <= _kind(wide):
        return wide
    return _common(wide, dtypes.BY_NAME["complex64"]) if _kind(wide) == _FLOAT else scalar


def floating(x: Tensor) -> Tensor:
    return x if _kind(x.dtype) >= _FLOAT else x.astype(dtypes.FLOAT32)


def require_float(x: Tensor) -> Tensor:
    if x.dtype not in dtypes.FLOATS:
        raise OpError(f"the op needs floating-point values, not {describe(x.value)}")
    return x


def require_real(x: Tensor) -> Tensor:
    if x.dtype in dtypes.COMPLEX:
        raise OpError(f"the op needs values that have an order, not {describe(x.value)}")
    return x


def _kind(dtype: dtypes.DType) -> int:
    if dtype == dtypes.STRING:
        raise OpError("the op needs numbers, not strings")
    families = ({dtypes.BOOL}, dtypes.INTEGERS, dtypes.FLOATS, dtypes.COMPLEX)
    return next(kind for kind, family in enumerate(families) if dtype in family)


def _common(a: dtypes.DType, b: dtypes.DType) -> dtypes.DType:
    low, high = sorted((a, b), key=_kind)
    if low == high or _kind(low) < min(_kind(high), _FLOAT):
        return high
    common = np.promote_types(dtypes.native(low), dtypes.native(high))
    if _kind(common) > _kind(high):
        raise OpError(f"no integer dtype holds both {a.name} and {b.name}")
    return common
