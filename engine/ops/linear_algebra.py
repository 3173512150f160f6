"""Matrix products."""

from typing import Any

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import broadcast_shape, require_same_dtype
from ..primitives.contraction import dot_general
from ..tracing.tensor import Tensor
from .registry import op
from .shape import broadcast_to, require_broadcasts_to


@op("MatMul", fusion="starts", product="matmul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        raise OpError("a matrix product takes no scalars")
    require_same_dtype(a, b)
    dtype, a, b = a.dtype, a.widened(), b.widened()
    if a.ndim == 1 or b.ndim <= 2:
        product = dot_general(a, b, contracting=((a.ndim - 1,), (max(b.ndim - 2, 0),)))
        return product.astype(dtype)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    axes = tuple(range(len(batch)))
    product = dot_general(
        broadcast_to(a, (*batch, *a.shape[-2:])),
        broadcast_to(b, (*batch, *b.shape[-2:])),
        contracting=((len(batch) + 1,), (len(batch),)),
        batch=(axes, axes),
    )
    return product.astype(dtype)


@op("Gemm", 7, 28, fusion="starts", product="gemm")
def _gemm_7(a: Tensor, b: Tensor, c: Tensor | None = None, **attrs: Any) -> Tensor:
    if a.ndim != 2:
        raise OpError(f"A must be a matrix, but it has rank {a.ndim}")
    return gemm(a, b, c, **attrs)


@op("Gemm", 29)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.ndim != 2:
        raise OpError(f"B must be a matrix, but it has rank {b.ndim}")
    require_same_dtype(a, b, a if c is None else c)
    inner = max(a.ndim - 2, 0) if transA else a.ndim - 1
    product = dot_general(a.widened(), b.widened(), contracting=((inner,), (1 if transB else 0,)))
    if a.dtype in dtypes.INTEGERS and (alpha % 1 or beta % 1):
        product = product.astype(dtypes.FLOAT64)
    result = _scaled(product, alpha)
    if c is not None and beta != 0:
        require_broadcasts_to("C", c, result.shape)
        result = result + _scaled(c.astype(result.dtype), beta)
    return result.astype(a.dtype)


@op("Gemm", 1, 6)
def _gemm_1(a: Tensor, b: Tensor, c: Tensor, *, broadcast: int = 0, **attrs: Any) -> Tensor:
    return _gemm_7(a, b, c, **attrs)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
