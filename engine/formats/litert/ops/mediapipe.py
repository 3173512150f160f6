"""MediaPipe's custom ops, which LiteRT alone has no kernels for."""

from collections.abc import Sequence

import numpy as np

from .... import dtypes
from ....host.memory import ensure_fits
from ....ir.graph import Node, ValueType
from ....ops.elementwise import sum_
from ....ops.linear_algebra import matmul
from ....ops.slicing import concat, pad, slice_axis, split_sizes
from ....primitives.elementwise import cos, floor, minimum, select, sin
from ....primitives.indexing import take
from ....primitives.reductions import reduce_max, reduce_min
from ....primitives.structure import constant
from ....tracing.tensor import Tensor
from .elementwise import atan2
from .products import transposed
from .registry import op


@op("Convolution2DTransposeBias", like="ConvTranspose", channels_last=True)
def transpose_conv_with_bias(
    x: Tensor, w: Tensor, bias: Tensor, *, padding: str, stride_h: int, stride_w: int
) -> Tensor:
    lengths, strides = [], (stride_h, stride_w)
    for size, taps, stride in zip(x.shape[1:3], w.shape[1:3], strides):
        cut = max(taps - 1 - (size - 1) % stride, 0) if padding == "SAME" else 0
        lengths.append((size - 1) * stride + taps - cut)
    return transposed(x, w, bias, (None, None), lengths, padding, strides)


@op("Landmarks2TransformMatrix")
def landmarks_to_transform_matrix(
    landmarks: Tensor,
    *,
    left_rotation_idx: int,
    right_rotation_idx: int,
    subset_idxs: Sequence[int],
    output_height: int,
    output_width: int,
    scale_x: float,
    scale_y: float,
    target_rotation_radians: float = 0.0,
) -> Tensor:
    """The map from the pixels of a crop to the image. The crop is a turned box around a subset."""
    points = slice_axis(landmarks.reshape((landmarks.size // 3, 3)), 1, 0, 2)

    def chosen(indices: Sequence[int] | int) -> Tensor:
        return take(points, constant(value=np.array(indices, dtypes.INT64)), axis=0)

    across, down = split_sizes(chosen(right_rotation_idx) - chosen(left_rotation_idx), (1, 1), 0)
    angle = atan2(down, across) - target_rotation_radians
    cosine, sine = cos(angle), sin(angle)
    turn = concat(cosine, -sine, sine, cosine, axis=0).reshape((2, 2))
    upright = matmul(chosen(subset_idxs), turn)
    low, high = reduce_min(upright, axes=(0,)), reduce_max(upright, axes=(0,))
    extent = (high - low) * constant(value=np.array([scale_x, scale_y], np.float32))
    linear = turn * (extent / constant(value=np.array([output_width, output_height], np.float32)))
    corner = matmul(turn, (low + high - extent) / 2).reshape((2, 1))
    rows = concat(pad(linear, (0, 0), (0, 1)), corner, axis=1)
    return concat(rows, constant(value=np.eye(2, 4, 2, np.float32)), axis=0).reshape((1, 4, 4))


def _mapped(points: Tensor, matrix: Tensor) -> Tensor:
    """Each point is a last axis of x and y."""
    rows = slice_axis(matrix.reshape((4, 4)), 0, 0, 2)
    linear, _, shift = split_sizes(rows.transpose((1, 0)), (2, 1, 1), 0)
    return matmul(points, linear) + shift.reshape((2,))


def _is_second_version(node: Node, types: list[ValueType]) -> bool:
    return len(types[0].shape or ()) == 3


@op("TransformLandmarks", covers=_is_second_version)
def transform_landmarks(landmarks: Tensor, matrix: Tensor) -> Tensor:
    plane, depth = split_sizes(landmarks, (2, landmarks.shape[-1] - 2), -1)
    return concat(_mapped(plane, matrix), depth, axis=-1)


@op("TransformTensorBilinear")
def transform_tensor_bilinear(
    x: Tensor, matrix: Tensor, *, output_height: int, output_width: int
) -> Tensor:
    """Samples x where the matrix takes the centre of each pixel. Outside x, that gives zero."""
    _, height, width, channels = x.shape
    ensure_fits((output_height, output_width, channels), dtypes.INT64)
    centres = np.indices((output_height, output_width), np.float32)[::-1].transpose(1, 2, 0) + 0.5
    across, down = split_sizes(_mapped(constant(value=centres), matrix) - 0.5, (1, 1), 2)
    is_inside = (across >= 0) & (across <= width - 1) & (down >= 0) & (down <= height - 1)
    pixels = x.reshape((height * width, channels))
    terms = [
        take(pixels, (row * width + column).reshape(centres.shape[:2]), axis=0) * (tall * wide)
        for row, tall in _neighbours(down, height, is_inside)
        for column, wide in _neighbours(across, width, is_inside)
    ]
    return select(is_inside, sum_(*terms), 0).reshape((1, output_height, output_width, channels))


def _neighbours(at: Tensor, size: int, is_inside: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The index on either side of each position, with its weight."""
    before = floor(at := select(is_inside, at, 0))
    index, share = before.astype(dtypes.INT64), at - before
    return [(index, 1 - share), (minimum(index + 1, size - 1), share)]
