"""Rules for ONNX's convolutions, poolings, resamplings, normalisations and attention."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ....shapes import rules
from ....shapes.facts import Fact
from ....shapes.requirements import require_divisible, require_equal
from ....shapes.windows import Window, convolution, require_channels
from ....sizes.arithmetic import UNKNOWN, Shape, Size
from .rules import Operand, axes_in, changed, rule, sizes_in


def _window(attrs: Mapping[str, Any], *, pools: bool = False) -> Window:
    keys = attrs.keys() & {"strides", "dilations", "pads", "auto_pad", "ceil_mode"}
    return Window(**{key: attrs[key] for key in keys}, pools=pools)


@rule("MaxPool AveragePool LpPool")
def _pool(x: Fact, *, kernel_shape: Shape, attrs: Mapping[str, Any]) -> Shape:
    return _window(attrs, pools=True).slide(x.dims, kernel_shape)


@rule("Conv")
def _conv(x: Fact, w: Fact, b: Fact | None = None, *, attrs: Mapping[str, Any]) -> Shape:
    return convolution(x.dims, w.dims, b and b.shape, attrs.get("group", 1), _window(attrs))


rule("ConvInteger")(lambda x, w, *_, attrs: _conv(x, w, attrs=attrs))
rule("QLinearConv")(lambda x, _scale, _zero, w, *_, attrs: _conv(x, w, attrs=attrs))


@rule("ConvTranspose")
def _conv_transpose(
    x: Fact,
    w: Fact,
    *_: Fact,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    attrs: Mapping[str, Any],
) -> Shape:
    rules.require_rank(w.dims, "the weight", x.rank)
    require_channels(x.dims[1], w.dims[0])
    sizes = output_shape[2 - x.rank :] or _window(attrs).spread(
        x.dims[2:], w.dims[2:], output_padding
    )
    return (x.dims[0], w.dims[1] * group, *sizes)


@rule("BatchNormalization InstanceNormalization")
def _normalise_channels(x: Fact, *parameters: Fact, spatial: int = 1) -> None:
    if spatial and x.rank > 1:
        rules.require_per_channel(x.dims, *[fact.shape for fact in parameters])


@rule("LayerNormalization RMSNormalization")
def _normalise_layer(x: Fact, *parameters: Fact | None) -> None:
    rules.broadcast(x.dims, *[fact.shape for fact in parameters if fact and fact.shape])


@rule("PRelu")
def _prelu(x: Fact, slope: Fact, *, opset: int) -> Shape:
    return rules.broadcast(x.dims, slope.dims) if opset >= 7 else x.dims


rule("MeanVarianceNormalization GroupNormalization")(lambda x, *_: x.dims)


@rule("Resize")
def _resize(
    x: Fact,
    *operands: Fact | None,
    axes: Operand = None,
    keep_aspect_ratio_policy: str = "stretch",
    coordinate_transformation_mode: str = "",
    opset: int,
) -> Shape:
    scales, sizes = (*operands[opset > 10 :], None, None)[:2]
    along = axes_in(axes, x.rank)
    new: Sequence[Size] = [UNKNOWN] * len(along)
    if sizes_in(sizes):
        new = sizes_in(sizes) if keep_aspect_ratio_policy == "stretch" else new
    elif coordinate_transformation_mode != "tf_crop_and_resize":
        new = [_scaled(x.dims[a], scale) for a, scale in zip(along, sizes_in(scales), strict=True)]
    return changed(x.dims, along, new)


@rule("Upsample")
def _upsample(x: Fact, scales: Operand) -> Shape:
    return tuple(_scaled(*pair) for pair in zip(x.dims, sizes_in(scales), strict=True))


def _scaled(size: Size, scale: Any) -> Size:
    if scale is UNKNOWN:
        return UNKNOWN
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale)  # Only a short binary fraction multiplies without rounding.
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 64 else UNKNOWN


@rule("DepthToSpace")
def _depth_to_space(x: Fact, *, blocksize: int) -> Shape:
    batch, channels, height, width = x.dims
    return batch, _blocks(channels, blocksize**2), height * blocksize, width * blocksize


@rule("SpaceToDepth")
def _space_to_depth(x: Fact, *, blocksize: int) -> Shape:
    batch, channels, height, width = x.dims
    return batch, channels * blocksize**2, _blocks(height, blocksize), _blocks(width, blocksize)


def _blocks(size: Size, block: int) -> Size:
    return require_divisible(size, block, lambda: f"{size} does not divide into blocks of {block}")


@rule("STFT")
def _stft(
    signal: Fact,
    step: Fact,
    window: Fact | None = None,
    length: Fact | None = None,
    *,
    onesided: int = 1,
) -> Shape:
    frame = length.scalar() if length else window.dims[0] if window else UNKNOWN
    frames = (signal.dims[1] - frame) // step.scalar() + 1
    return signal.dims[0], frames, frame // 2 + 1 if onesided else frame, 2


@rule("RNN GRU LSTM")
def _recurrent(x: Fact, w: Fact, *rest: Fact | None, layout: int = 0) -> None:
    if x.shape is None or w.shape is None or x.rank != 3:
        return  # onnx can still tell the hidden size.
    batch, features, wanted = x.dims[1 - layout], x.dims[2], w.dims[2]
    require_equal(features, wanted, lambda: f"the weights take {wanted} features, not {features}")
    for state in filter(None, rest[3:5]):
        if state.shape is not None and state.rank == 3:
            _require_batch(state.dims[1 - layout], batch)


def _require_batch(size: Size, batch: Size) -> None:
    require_equal(size, batch, lambda: f"the state has a batch of {size}, the input of {batch}")


@rule("Attention")
def _attention(
    q: Fact,
    k: Fact,
    v: Fact,
    _mask: Fact | None = None,
    past: Fact | None = None,
    *_: Fact | None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[Shape]:
    batch, heads, queries, features = by_head(q, q_num_heads)
    groups, keys, key_features = by_head(k, kv_num_heads)[1:]
    width = by_head(v, kv_num_heads)[3]
    require_equal(features, key_features, lambda: f"head sizes differ: {features}, {key_features}")
    keys += 0 if past is None else past.dims[2]
    return [
        (batch, queries, heads * width) if q.rank == 3 else (batch, heads, queries, width),
        (batch, groups, keys, features),
        (batch, groups, keys, width),
        (batch, heads, queries, keys),
    ]


def by_head(x: Fact, heads: int) -> Shape:
    if x.rank == 4:
        return x.dims
    batch, positions, hidden = x.dims
    return batch, heads, positions, _blocks(hidden, heads)
