"""ggml's views of memory, as ops on values. NumPy's views of one buffer are the oracle."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from graphdbg.engine.formats.gguf.ops.registry import OPS
from graphdbg.engine.formats.gguf.probing import Probe, Seen
from graphdbg.engine.formats.gguf.steps import Steps
from graphdbg.engine.tracing.tape import Tape

SIZE = 720
SHAPES = st.tuples(*[st.integers(1, 4)] * 4)
STRIDES = st.tuples(*[st.sampled_from([1, 2, 3, 4, 6, 12, 24, 48])] * 4)


def tensor(op, shape, strides, offset=0, sources=(), root="root", parameters=b""):
    return Seen(op, "F32", shape, strides, offset, root, sources, parameters.ljust(64, b"\0"), None)


def run(tensors):
    steps = Steps(Probe((), 0, tensors, frozenset()), ())
    values = {"root": np.arange(SIZE, dtype=np.float32).reshape(1, 1, 1, SIZE)}
    for name, step in steps.by_name.items():
        if step.op:
            op, inputs = OPS[step.op], [values[source] for source in step.inputs]
            shape = {"shape": step.shape} if "shape" in op.keywords else {}
            values[name] = Tape().run(op.definition.run, inputs, step.attrs | shape)[0].value
    return values[steps.output]


def window(memory, seen):
    return as_strided(memory[seen.offset :], seen.shape, [4 * step for step in seen.strides])


ROOT = tensor("", (1, 1, 1, SIZE), (SIZE, SIZE, SIZE, 1))


@settings(max_examples=300, derandomize=True)
@given(SHAPES, STRIDES, st.integers(0, 30), SHAPES, STRIDES, st.integers(0, 30))
def test_a_view_of_a_view(shape, strides, offset, inner_shape, inner_strides, further):
    outer = tensor("VIEW", shape, strides, offset, ("root",))
    inner = tensor("VIEW", inner_shape, inner_strides, offset + further, ("outer",))
    ours = run({"root": ROOT, "outer": outer, "inner": inner})
    np.testing.assert_array_equal(ours, window(np.arange(SIZE, dtype=np.float32), inner))


@settings(max_examples=50, derandomize=True)
@given(SHAPES, st.integers(0, 30), SHAPES, STRIDES)
def test_a_write_shows_in_a_view_that_was_taken_before_it(shape, offset, seen_shape, seen_strides):
    strides = tuple(2 * math.prod(shape[at + 1 :]) for at in range(4))
    earlier = tensor("VIEW", seen_shape, seen_strides, 0, ("root",))
    part = tensor("VIEW", shape, strides, offset, ("root",))
    negated = part._replace(op="NEG", sources=("part",))
    doubled = tensor("ADD", seen_shape, (0,) * 4, sources=("earlier", "earlier"), root="sum")
    ours = run({"root": ROOT, "earlier": earlier, "part": part, "neg": negated, "sum": doubled})
    memory = np.arange(SIZE, dtype=np.float32)
    window(memory, part)[...] *= -1
    np.testing.assert_array_equal(ours, 2 * window(memory, earlier))
