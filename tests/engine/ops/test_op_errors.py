"""A failed node's message holds the numbers that conflict."""

import numpy as np
import pytest

from graphdbg.engine.execution.failures import NodeError
from support.op_comparison import Call


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


X = ones(2, 3)
HUGE = 10**7
FAILURES = [
    ("Add", Call(X, ones(4)), "axis 1 is 3 in one and 4 in the other"),
    ("Add", Call(X, ints(1)), "float32 and int64"),
    ("And", Call(ints(2), ints(1)), "needs bool values, not int64[1]"),
    ("Not", Call(X), "needs bool values, not float32[2, 3]"),
    ("BitwiseOr", Call(X, X), "needs integer values, not float32[2, 3]"),
    ("Reciprocal", Call(ints(4)), "needs floating-point values, not int64[1]"),
    ("LeakyRelu", Call(ints(-4)), "needs floating-point values, not int64[1]"),
    ("LayerNormalization", Call(X.astype(np.float16), ones(3)), "float16 and float32"),
    ("InstanceNormalization", Call(ones(1, 1, 2), ones(1), ints(0)), "float32 and int64"),
    ("RNN", Call(ones(1, 1, 1).astype(np.float16), *ones(2, 1, 1, 1)), "float16 and float32"),
    ("ReduceMean", Call(X, axes=[1]), "axes is an input, not an attribute"),
    ("Concat", Call(X, X), "the attribute axis is required"),
    ("Transpose", Call(X, perm=[0, 2, 1]), "3 entries, but float32[2, 3] has rank 2"),
    ("Div", Call(ints(1, 2), ints(1, 0)), "division by zero at position [1]"),
    ("Clip", Call(X, ones(2)), "min must be a single value, not of shape [2]"),
    ("Gelu", Call(X, approximate="fast"), "fast, not one of none, tanh"),
    ("Softmax", Call(X, axis=2), "axis 2 is out of range for rank 2"),
    ("Cast", Call(X, to=99), "99 is not an ONNX element type"),
    ("Cast", Call(np.array(["1", "x"], object), to=1), "'x' at position [1] as float32"),
    ("BitCast", Call(X, to=7), "float32 has 32 bits, but int64 has 64"),
    ("Reshape", Call(X, ints(4, -1)), "6 does not divide by 4"),
    ("Reshape", Call(X, ints(4, 2)), "(6 elements) into [4, 2] (8 elements)"),
    ("Reshape", Call(X, ints(-1, -1)), "[-1, -1] may have one -1"),
    ("Reshape", Call(X, ints(2, 3, 0)), "a 0 in [2, 3, 0] copies an axis that [2, 3] lacks"),
    ("Squeeze", Call(X, ints(1)), "axis 1 of [2, 3]: its size is 3"),
    ("Unsqueeze", Call(X, ints(0, -4)), "[0, -4] name one axis twice"),
    ("Expand", Call(X, ints(2, 5)), "axis 1 is 3 in one and 5 in the other"),
    ("Tile", Call(X, ints(2)), "[2] must be one count for each of the 2 axes"),
    (
        "DepthToSpace",
        Call(ones(1, 6, 1, 1), blocksize=2),
        "6 channels do not divide into blocks of 4",
    ),
    ("SpaceToDepth", Call(ones(1, 1, 4, 5), blocksize=2), "4 x 5 does not divide into blocks of 2"),
    ("Concat", Call(X, ones(2, 4), axis=0), "axis 1 is 3 and 4"),
    ("Split", Call(X, ints(1, 3), axis=1, outputs=2), "adds up to 4, but axis 1 has size 3"),
    ("Split", Call(X, ints(1, 2), axis=1, outputs=3), "2 parts for 3 outputs"),
    ("Split", Call(ones(5), num_outputs=4, outputs=4), "size 5 has no 4 parts of 2"),
    ("Slice", Call(X, ints(0), ints(1), ints(1), ints(0)), "the step on axis 1 is 0"),
    ("Slice", Call(X, ints(0, 0), ints(1)), "2 starts, 1 ends"),
    ("Pad", Call(X, ints(1, 1)), "2 axes need 4 pads, but there are 2"),
    ("Pad", Call(ones(0), ints(1, 1), mode="edge"), "axis 0 of size 0 by 1 and 1"),
    ("Gather", Call(X, np.int64(2)), "index 2 is out of range: axis 0 has 2 rows"),
    ("GatherElements", Call(X, ints([0, -4]), axis=1), "index -4 at position [0, 1]"),
    (
        "GatherND",
        Call(X, ints([1, 3])),
        "index 3 at position [0, 1] is out of range: axis 1 has size 3",
    ),
    ("GatherND", Call(X, ints(0, 0, 0)), "address 3 axes, but the data has only 2"),
    ("ScatterND", Call(X, ints([2]), ones(1, 3)), "index 2 at position [0, 0]"),
    ("ScatterND", Call(X, ints([1]), ones(1, 4)), "[1, 4], but the indices [1, 1] select [1, 3]"),
    ("ScatterElements", Call(X, ints([5]), ones(1, 1)), "index 5 at position [0, 0]"),
    ("TensorScatter", Call(X, ones(2, 2), ints(0, 2), axis=1), "index 3 at position [1, 1]"),
    ("TensorScatter", Call(X, ones(2, 2), ints(0, -1), axis=1), "write index -1 is negative"),
    ("ReverseSequence", Call(X, ints(1, 2, 3)), "length 3 is not between 0 and 2"),
    ("Range", Call(*ints(0, 5, 0)), "from 0 to 5 with a delta of 0"),
    ("OneHot", Call(ints(0), np.int64(0), ones(2)), "positive, not 0"),
    ("TopK", Call(X, ints(4), outputs=2), "k is 4, but axis 1 has 3 elements"),
    ("MatMul", Call(X, ones(4, 2)), "inner dimensions differ, 3 and 4"),
    ("Gemm", Call(X, ones(3, 5), transB=1), "inner dimensions differ, 3 and 5"),
    ("Gemm", Call(X, ones(3, 1), ones(4)), "C is [4], which does not broadcast to [2, 1]"),
    ("Einsum", Call(X, ones(4, 2), equation="ij,jk"), "j has size 3 in one place and 4"),
    ("Einsum", Call(X, equation="ii"), "equal sizes, not 2 and 3"),
    ("Einsum", Call(X, equation="ijk"), "names 3 axes, but its operand has rank 2"),
    ("Einsum", Call(X, equation="ij->k"), "label k must occur in an operand"),
    ("SequenceAt", Call([X, X], np.int64(2)), "position 2 is out of range for a sequence of 2"),
    ("SequenceErase", Call([]), "position -1 is out of range for a sequence of 0"),
    ("SequenceInsert", Call([X], ints(1)), "float32 and int64"),
    ("SequenceLength", Call(X), "expected a sequence, got float32[2, 3]"),
    ("OptionalGetElement", Call(), "the optional is empty"),
    ("ConstantOfShape", Call(ints(HUGE, HUGE)), "400000000000000 bytes"),
    ("Expand", Call(ones(1), ints(HUGE, HUGE)), "400000000000000 bytes"),
    ("Tile", Call(ones(1, 1), ints(HUGE, HUGE)), "400000000000000 bytes"),
    ("Pad", Call(ones(1), ints(0, HUGE**2 - 1)), "400000000000000 bytes"),
    ("Range", Call(*ints(0, HUGE**2, 1)), "800000000000000 bytes"),
    ("RandomNormal", Call(shape=[HUGE, HUGE]), "800000000000000 bytes"),
]


@pytest.mark.parametrize(("op", "call", "words"), FAILURES, ids=[row[0] for row in FAILURES])
def test_the_message_names_the_conflict(op, call, words):
    with pytest.raises(NodeError) as failure:
        call.ours(op, 28)
    assert words in failure.value.reason
