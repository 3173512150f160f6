"""Matrix products."""

from ..errors import OpError
from ..primitives.checks import broadcast_shape, require_same_dtype
from ..primitives.contraction import dot_general
from ..primitives.structure import broadcast_in_dim
from ..registry import op
from ..tensor import Tensor


def _with_batch(x: Tensor, batch: tuple[int, ...], kept: int) -> Tensor:
    shape = (*batch, *x.shape[x.ndim - kept :])
    if shape == x.shape:
        return x
    dimensions = tuple(range(len(shape) - x.ndim, len(shape)))
    return broadcast_in_dim(x, shape=shape, dimensions=dimensions)


@op("MatMul")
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
        _with_batch(a, batch, 2),
        _with_batch(b, batch, 2),
        contracting=((len(batch) + 1,), (len(batch),)),
        batch=(axes, axes),
    )
    return product.astype(dtype)
