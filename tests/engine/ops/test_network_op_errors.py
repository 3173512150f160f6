"""A neural-network node that cannot run names the numbers that conflict."""

import numpy as np
import pytest

from graphdbg.engine.execution.failures import NodeError
from support.op_comparison import Call


def f(*shape):
    return np.ones(shape, np.float32)


def u8(*shape):
    return np.ones(shape, np.uint8)


IMAGE = f(1, 4, 5, 5)
SEQUENCE = (f(3, 2, 5), f(1, 6, 5), f(1, 6, 6))

# onnxruntime refuses each of these too.
REFUSED = [
    ("Conv", Call(IMAGE, f(8, 3, 3, 3)), "has 4 channels, but the weight [8, 3, 3, 3] expects 3"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), group=2), "expects 8 (2 groups of 4)"),
    ("Conv", Call(IMAGE, f(7, 2, 3, 3), group=2), "7 filters do not divide into 2 groups"),
    ("Conv", Call(IMAGE, f(8, 4, 3)), "has rank 4 and the weight [8, 4, 3] has rank 3"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 7)), "it spans 7, but axis 3 has size 5"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), dilations=[3, 1]), "spans 7 (3 with dilation 3)"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), f(6)), "bias has shape [6], but there are 8 channels"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), kernel_shape=[2, 2]), "is [2, 2], but the weight"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), strides=[0, 1]), "strides [0, 1] must be positive"),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), pads=[1, 1]), "2 entries; 2 axes need 4"),
    ("ConvTranspose", Call(IMAGE, f(6, 2, 3, 3)), "4 channels, but the weight [6, 2, 3, 3]"),
    ("ConvTranspose", Call(IMAGE, f(4, 2, 3, 3), output_shape=[7, 20]), "20, but an axis of 5"),
    ("ConvTranspose", Call(IMAGE, f(4, 2, 3, 3), output_padding=[0, 2]), "output_padding 2"),
    ("MaxPool", Call(IMAGE, kernel_shape=[9, 2]), "it spans 9, but axis 2 has size 5"),
    ("MaxPool", Call(IMAGE, kernel_shape=[2]), "the kernel [2] has 1 entries for 2 axes"),
    ("AveragePool", Call(IMAGE, kernel_shape=[2, 2], pads=[3] * 4), "padded by 3 and 3"),
    ("GlobalAveragePool", Call(f(2, 3)), "has rank 2; it needs at least 3"),
    ("BatchNormalization", Call(IMAGE, f(4), f(4), f(3), f(4)), "mean has shape [3], but there"),
    ("InstanceNormalization", Call(IMAGE, f(5), f(4)), "[5], but there are 4 channels"),
    (
        "GroupNormalization",
        Call(IMAGE, f(4), f(4), num_groups=3),
        "4 channels do not divide into 3",
    ),
    ("LayerNormalization", Call(f(2, 8), f(6)), "is [6], which does not broadcast to [2, 8]"),
    ("QuantizeLinear", Call(IMAGE, f(3), u8(3)), "[3], not [4] (axis 1 of [1, 4, 5, 5])"),
    ("DequantizeLinear", Call(u8(2, 8), f(2, 3), block_size=4), "[2, 3], not [2, 2]"),
    ("MatMulInteger", Call(u8(2, 3), u8(4, 5)), "3 and 4"),
    ("Resize", Call(IMAGE, None, f(2)), "scales has 2 entries, but the resized axes need 4"),
    ("Resize", Call(IMAGE, None, -f(4)), "must be positive"),
    ("Resize", Call(IMAGE), "exactly one of scales and sizes"),
    ("RNN", Call(f(3, 2, 4), *SEQUENCE[1:], hidden_size=6), "[1, 6, 5], not [1, 6, 4]"),
    ("LSTM", Call(*SEQUENCE, hidden_size=6), "not [1, 24, 5] (directions, 4 x hidden size 6"),
    ("RNN", Call(*SEQUENCE, None, None, f(1, 3, 6), hidden_size=6), "[1, 3, 6], not [1, 2, 6]"),
    ("RNN", Call(*SEQUENCE, None, np.int32([1, 7]), hidden_size=6), "7, but the input has 3 steps"),
    ("Attention", Call(f(1, 3, 2, 4), f(1, 2, 2, 4), f(1, 2, 2, 4)), "3 heads of Q"),
    ("Attention", Call(*f(3, 1, 2, 8), q_num_heads=3, kv_num_heads=3), "hidden size 8 of Q"),
    ("Attention", Call(*f(3, 1, 1, 2, 4), f(3, 2)), "attn_mask is [3, 2]"),
    ("RotaryEmbedding", Call(f(1, 1, 2, 8), *f(2, 1, 2, 3)), "[1, 2, 3], but 4 pairs"),
    ("GridSample", Call(IMAGE, f(2, 3, 3, 2)), "the grid has shape [2, 3, 3, 2]"),
    ("SoftmaxCrossEntropyLoss", Call(f(2, 3), np.array([0, 7])), "index 7"),
    ("DFT", Call(f(1, 8, 3)), "is 3, not 1 (real) or 2 (complex)"),
    ("STFT", Call(f(1, 3, 1), np.int64(2), f(4)), "frames of 4, 2 apart, from 3 samples"),
]
TOO_LARGE = [
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), pads=[10**7] * 4)),
    ("Conv", Call(IMAGE, f(8, 4, 3, 3), pads=[10**7] * 4, strides=[10**7] * 2)),
    ("ConvTranspose", Call(IMAGE, f(4, 2, 3, 3), strides=[10**7] * 2)),
    ("Resize", Call(IMAGE, None, np.float32([1, 1, 1e7, 1e7]))),
    ("DFT", Call(f(1, 8, 1), np.int64(10**14))),
]


@pytest.mark.parametrize(("op", "call", "message"), REFUSED, ids=[case[0] for case in REFUSED])
def test_the_message_has_the_conflict(op, call, message):
    with pytest.raises(NodeError) as failure:
        call.ours(op, 23)
    assert message in failure.value.reason
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        call.onnxruntime(op, 23)


@pytest.mark.parametrize(("op", "call"), TOO_LARGE, ids=[case[0] for case in TOO_LARGE])
def test_a_huge_result_is_refused_with_its_size(op, call):
    with pytest.raises(NodeError, match=r"needs .* bytes\) of memory"):
        call.ours(op, 23)
