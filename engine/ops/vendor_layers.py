"""The normalisations, activations and products into which onnxruntime fuses several nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes
from ..errors import OpError
from ..ir.traits import Index
from ..primitives.checks import of_kind, require_same_dtype
from ..primitives.elementwise import clamp, tanh
from ..primitives.indexing import take
from ..primitives.reductions import reduce_sum
from ..primitives.structure import iota
from ..tracing.tensor import Tensor
from ..values import Array, format_shape
from .activations import gelu, hard_sigmoid, leaky_relu, relu, sigmoid, swish
from .channels import require_rank, require_shape
from .constants import full
from .convolution import conv
from .linear_algebra import gemm, matmul
from .normalization import layer_normalization, rms_normalized
from .shape import require_broadcasts_to
from .slicing import split_sizes
from .vendors import has_shape, vendor_op


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    """x, widened, plus a value for each feature."""
    if bias is None:
        return x.widened()
    require_shape("the bias", bias, x.shape[-1:], "one for each feature")
    return x.widened() + bias.widened()


# Normalisations.


@vendor_op("SimplifiedLayerNormalization", domain="", outputs=2, normalises=True)
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """Divides by the root of the mean square, and scales: RMSNormalization by an older name."""
    y, inverse = rms_normalized(x, scale, axis, epsilon, stash_type)
    return y.astype(scale.dtype), inverse.astype(dtypes.BY_ONNX_CODE[stash_type])


def _with_skip(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    require_same_dtype(x, skip)
    require_broadcasts_to("skip", skip, x.shape)
    return biased(of_kind("floating-point", x).widened() + skip.widened(), bias)


def _is_plain_skip(x: Array, skip: Array, gamma: Array, epsilon: float, **others: Any) -> bool:
    rows, features = x.shape[-2:], x.shape[-1:]
    is_fitting = has_shape(gamma, features) and has_shape(others.get("beta"), features)
    return (
        x.ndim in (2, 3)
        and has_shape(skip, x.shape, rows, (1, *rows)[-x.ndim :])
        and is_fitting
        and epsilon >= 0
    )


@vendor_op(
    "SkipLayerNormalization", outputs=4, covers=_is_plain_skip, by_types=True, normalises=True
)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    """LayerNormalization of x + skip + bias. The fourth output is that sum."""
    total = _with_skip(x, skip, bias)
    y, mean, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return y.astype(x.dtype), mean, inverse, total.astype(x.dtype)


@vendor_op(
    "SkipSimplifiedLayerNormalization",
    outputs=4,
    covers=_is_plain_skip,
    by_types=True,
    normalises=True,
)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    """RMSNormalization of x + skip + bias. The fourth output is that sum."""
    total = _with_skip(x, skip, bias)
    y, inverse = rms_normalized(total, gamma, -1, epsilon)
    mean = full(inverse.shape, 0, inverse.dtype)
    return y.astype(x.dtype), mean, inverse, total.astype(x.dtype)


def none_negative(*indices: Array | None) -> bool:
    """onnxruntime refuses a negative index here, which `take` would count from the end."""
    return all(ids is None or ids.min(initial=0) >= 0 for ids in indices)


def _is_plain_embedding(
    input_ids: Array, segment_ids: Array | None, position_ids: Array | None, **others: Any
) -> bool:
    gamma, beta = others["gamma"], others["beta"]
    tables = [others[f"{kind}_embedding"] for kind in ("word", "position", "segment")]
    return (
        gamma is not None
        and beta is not None
        and beta.shape == gamma.shape == (gamma.size,)
        and all(table is None or table.shape[1:] == gamma.shape for table in tables)
        and (segment_ids is None) == (tables[2] is None)
        and has_shape(position_ids, input_ids.shape, (1, *input_ids.shape[1:]))
        and none_negative(input_ids, segment_ids, position_ids)
        and others["epsilon"] >= 0
    )


@vendor_op(
    "EmbedLayerNormalization",
    outputs=3,
    covers=_is_plain_embedding,
    indices=(Index(0, table=2), Index(1, table=4)),
)
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """LayerNormalization of the sum of BERT's embeddings. It also counts the ones in each mask."""
    if word_embedding is None or position_embedding is None or gamma is None:
        raise OpError("word_embedding, position_embedding and gamma are required")
    if input_ids.ndim != 2:
        raise OpError(f"input_ids is {format_shape(input_ids.shape)}, not [batch, tokens]")
    if position_ids is None:
        position_ids = iota(length=input_ids.shape[1], dtype=dtypes.INT64)
    total = take(word_embedding, input_ids, axis=0).widened()
    total = total + take(position_embedding, position_ids, axis=0).widened()
    if segment_ids is not None and segment_embedding is not None:
        require_shape("segment_ids", segment_ids, input_ids.shape, "as input_ids")
        total = total + take(segment_embedding, segment_ids, axis=0).widened()
    y, _, _ = layer_normalization(total, gamma, beta, epsilon=epsilon)
    if mask is None:
        lengths = full(input_ids.shape[:1], 0, dtypes.INT32)
    else:
        require_shape("the mask", mask, input_ids.shape, "as input_ids")
        lengths = reduce_sum(mask.equals(1).astype(dtypes.INT32), axes=(1,))
    return y.astype(gamma.dtype), lengths, total.astype(gamma.dtype)


# The Gelu family.


@vendor_op("Gelu")
def plain_gelu(x: Tensor) -> Tensor:
    """x times the normal distribution's probability of a value below x."""
    return gelu(x)


@vendor_op("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """Gelu of x + bias."""
    return gelu(biased(x, bias)).astype(x.dtype)


@vendor_op("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """Gelu of x + bias, approximated with tanh."""
    require_rank("the input", x, 1)
    return gelu(biased(x, bias), approximate="tanh").astype(x.dtype)


@vendor_op("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x times the sigmoid of alpha * x."""
    return swish(x, alpha=alpha)


@vendor_op("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    """The first half of x + bias, times Gelu of the second half."""
    require_rank("the input", x, 1)
    value, gate = split_sizes(biased(x, bias), [x.shape[-1] // 2] * 2, -1)
    return (value * gelu(gate)).astype(x.dtype)


# Products.


def _as_matrices(x: Tensor, rows_come_first: int, transposed: int) -> Tensor:
    if x.ndim < 2:
        return x
    *batch, rows, columns = range(x.ndim)
    if rows_come_first:
        batch, rows = range(1, columns), 0
    return x.transpose((*batch, columns, rows) if transposed else (*batch, rows, columns))


def _transposes_only_matrices(a: Array, b: Array, **attrs: Any) -> bool:
    if attrs["transBatchA"] or attrs["transBatchB"]:
        return a.ndim == b.ndim >= 3
    return min(a.ndim, b.ndim) >= 1 + bool(attrs["transA"])


@vendor_op("FusedMatMul", covers=_transposes_only_matrices, by_types=True, product="matmul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """MatMul of operands that it first transposes, times alpha."""
    require_same_dtype(of_kind("floating-point", a), b)
    left, right = _as_matrices(a, transBatchA, transA), _as_matrices(b, transBatchB, transB)
    product = matmul(left.widened(), right.widened())
    return (product if alpha == 1 else product * alpha).astype(a.dtype)


# Each with the number of parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    "": (lambda x: x, 0),
    "Relu": (relu, 0),
    "Tanh": (tanh, 0),
    "Sigmoid": (sigmoid, 0),
    "LeakyRelu": (lambda x, alpha: leaky_relu(x, alpha=alpha), 1),
    "HardSigmoid": (lambda x, alpha, beta: hard_sigmoid(x, alpha=alpha, beta=beta), 2),
    "Clip": (lambda x, low, high: clamp(low, x, high), 2),
}


def _is_known(activation: str, activation_params: Sequence[float], **_: Any) -> bool:
    return activation in _ACTIVATIONS and len(activation_params) == _ACTIVATIONS[activation][1]


@vendor_op("FusedConv", covers=_is_known, by_types=True, product="conv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    z: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """Conv, plus Z, through an activation."""
    require_same_dtype(x, w)
    window: Any = {"dilations": dilations, "kernel_shape": kernel_shape, "strides": strides}
    y = conv(x.widened(), w.widened(), bias, auto_pad=auto_pad, group=group, pads=pads, **window)
    if z is not None:
        require_shape("Z", z, y.shape, "as the result")
        y = y + z.widened()
    return _ACTIVATIONS[activation][0](y, *activation_params).astype(x.dtype)


def _given(*parameters: float | None) -> list[float]:
    return [parameter for parameter in parameters if parameter is not None]


def _is_known_to_gemm(
    a: Array,
    activation: str,
    activation_alpha: float | None,
    activation_beta: float | None,
    **_: Any,
) -> bool:
    return a.ndim == 2 and _is_known(activation, _given(activation_alpha, activation_beta))


@vendor_op("FusedGemm", covers=_is_known_to_gemm, by_types=True, product="gemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Gemm through an activation."""
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _ACTIVATIONS[activation][0](y, *_given(activation_alpha, activation_beta))
