"""Ops that rescale a tensor by its own statistics, or by stored ones."""

import math
from collections.abc import Sequence
from typing import Any

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_axes, checked_axis, require_same_dtype
from ..primitives.elementwise import abs_, pow_, rsqrt, select, sqrt
from ..primitives.reductions import reduce_sum
from ..primitives.windows import reduce_window
from ..tracing.tensor import Tensor
from .channels import per_channel, require_rank
from .reductions import reduce_mean
from .registry import op
from .shape import require_broadcasts_to

_PARAMETERS = ("the scale", "the bias", "the mean", "the variance")


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_mean(x, tuple(axes), True)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, x less the mean, and the variance. Taken in two passes, it is never negative."""
    mean = _mean(x, axes)
    centred = x - mean
    return mean, centred, _mean(centred * centred, axes)


def _stashed(x: Tensor, stash_type: int) -> Tensor:
    """Converts x to the dtype that statistics are taken in, which is at least float32."""
    if dtypes.BY_ONNX_CODE.get(stash_type) not in dtypes.FLOATS:
        raise OpError(f"stash_type {stash_type} is no floating-point type")
    return x.astype(dtypes.FLOAT64) if stash_type == 11 else x.widened()


def _channel_parameters(x: Tensor, *parameters: Tensor) -> list[Tensor]:
    named = zip(_PARAMETERS, parameters)
    return [per_channel(name, values, x).astype(x.dtype) for name, values in named]


@op("BatchNormalization", since=14, fusion="joins", normalises=True, statistics_at=3)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    """Training also gives the running mean and variance, and the batch's mean and 1 / std."""
    wide = (x if x.ndim > 1 else x.reshape((x.size, 1))).widened()
    gain, shift, old_mean, old_variance = _channel_parameters(wide, scale, bias, mean, variance)
    if not training_mode:
        # Folding the parameters first leaves two passes over the large tensor.
        factor = gain * rsqrt(old_variance + epsilon)
        offset = shift - old_mean * factor
        return ((wide * factor + offset).astype(x.dtype).reshape(x.shape),)
    batch_mean, centred, batch_variance = _moments(wide, (0, *range(2, wide.ndim)))
    inverse = rsqrt(batch_variance + epsilon)
    y = (centred * (gain * inverse) + shift).astype(x.dtype).reshape(x.shape)
    statistics = (
        old_mean * momentum + batch_mean * (1 - momentum),
        old_variance * momentum + batch_variance * (1 - momentum),
        batch_mean,
        inverse,
    )
    return y, *[statistic.reshape(mean.shape).astype(mean.dtype) for statistic in statistics]


@op("BatchNormalization", since=7, until=13)
def _batch_normalization_7(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    output_count: int = 1,
) -> tuple[Tensor, ...]:
    """Asking for more than one output means training."""
    operands = (x, scale, bias, mean, variance)
    require_same_dtype(*operands)
    if not spatial:  # Every element of a sample is a channel of its own.
        require_rank("the input", x, 2)
        samples = x.reshape((x.shape[0], math.prod(x.shape[1:])))
        operands = (samples, *[operand.reshape((operand.size,)) for operand in operands[1:]])
    y, *statistics = batch_normalization(
        *operands, epsilon=epsilon, momentum=momentum, training_mode=output_count > 1
    )
    return y.reshape(x.shape), *[statistic.reshape(mean.shape) for statistic in statistics]


@op("BatchNormalization", until=6)
def _batch_normalization_1(
    *operands: Tensor,
    consumed_inputs: Sequence[int] = (),
    is_test: int = 0,
    output_count: int = 1,
    **attrs: Any,
) -> tuple[Tensor, ...]:
    return _batch_normalization_7(*operands, output_count=1 if is_test else output_count, **attrs)


@op("InstanceNormalization", since=6, normalises=True)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    require_rank("the input", x, 3)
    require_same_dtype(x, scale, bias)
    wide = x.widened()
    gain, shift = _channel_parameters(wide, scale, bias)
    _, centred, variance = _moments(wide, range(2, x.ndim))
    return (centred * (gain * rsqrt(variance + epsilon)) + shift).astype(x.dtype)


def _grouped(x: Tensor, groups: int) -> Tensor:
    require_rank("the input", x, 2)
    if groups < 1 or x.shape[1] % groups:
        raise OpError(f"the input's {x.shape[1]} channels do not divide into {groups} groups")
    return x.reshape((x.shape[0], groups, math.prod(x.shape[1:]) // groups))


@op("GroupNormalization", since=21, normalises=True)
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    require_same_dtype(x, scale, bias)
    _, centred, variance = _moments(_grouped(_stashed(x, stash_type), num_groups), (2,))
    normalized = (centred * rsqrt(variance + epsilon)).reshape(x.shape)
    gain, shift = _channel_parameters(normalized, scale, bias)
    return (normalized * gain + shift).astype(x.dtype)


@op("GroupNormalization", since=18, until=20)
def _group_normalization_18(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5
) -> Tensor:
    """Scale and bias have a value for each group, not for each channel."""
    groups = _grouped(x, num_groups)
    return instance_normalization(groups, scale, bias, epsilon=epsilon).reshape(x.shape)


def _fitted(name: str, values: Tensor, x: Tensor) -> Tensor:
    require_broadcasts_to(name, values, x.shape)
    return values.astype(x.dtype)


# onnxruntime's optimiser writes it into older models.
@op("LayerNormalization", until=16, normalises=True)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(checked_axis(axis, x.ndim), x.ndim)
    mean, centred, variance = _moments(_stashed(x, stash_type), axes)
    inverse = rsqrt(variance + epsilon)
    y = centred * inverse * _fitted("the scale", scale, centred)
    if bias is not None:
        y = y + _fitted("the bias", bias, centred)
    stash = dtypes.BY_ONNX_CODE[stash_type]
    return y.astype(x.dtype), mean.astype(stash), inverse.astype(stash)


@op("LayerNormalization", since=17)
def _layer_normalization_17(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    require_same_dtype(x, scale, x if bias is None else bias)
    return layer_normalization(x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)


@op("RMSNormalization", since=23, normalises=True)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return rms_normalized(x, scale, axis, epsilon, stash_type)[0].astype(scale.dtype)


def rms_normalized(
    x: Tensor, scale: Tensor, axis: int, epsilon: float, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """The result, still wide, and 1 over the root of the mean square."""
    axes = range(checked_axis(axis, x.ndim), x.ndim)
    wide = _stashed(x, stash_type)
    inverse = rsqrt(_mean(wide * wide, axes) + epsilon)
    return wide * inverse * _fitted("the scale", scale, wide), inverse


@op("MeanVarianceNormalization", since=9, normalises=True)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    _, centred, variance = _moments(x.widened(), checked_axes(axes, x.ndim) or range(x.ndim))
    return (centred / (sqrt(variance) + epsilon)).astype(x.dtype)


@op("LpNormalization", normalises=True)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    if p not in (1, 2):
        raise OpError(f"p is {p}, not 1 or 2")
    wide = x.widened()
    total = reduce_sum(abs_(wide) if p == 1 else wide * wide, axes=(axis,), keepdims=True)
    norm = total if p == 1 else sqrt(total)
    return (wide / select(norm.equals(0), 1, norm)).astype(x.dtype)


@op("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require_rank("the input", x, 2)
    wide, space = x.widened(), x.ndim - 2
    energy = reduce_window(
        wide * wide,
        reducer="add",
        window_dimensions=(1, size, *[1] * space),
        padding=((0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * space),
    )
    return (wide * pow_(energy * (alpha / size) + bias, -beta)).astype(x.dtype)
