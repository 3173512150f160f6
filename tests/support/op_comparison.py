"""Compares our ops with an outside judge at every opset revision, on generated nodes.

    TABLE = Table()

    @TABLE.add("Softmax", "Hardmax")
    def _(draw):
        shape = draw.shape()
        return Call(draw.floats(shape), axis=draw.axis(len(shape)))

    @pytest.mark.parametrize("row", TABLE.rows(), ids=str)
    def test_matches(row):
        row.check()

The judge is onnxruntime. Past its newest opset, and at the revisions that a row lists as
`reference`, it is onnx.reference. A call that carries a `formula` is judged by that.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from graphdbg.engine import dtypes, onnx_backend
from graphdbg.engine.ops.registry import NEWEST_OPSET, find_op
from support.models import run_onnxruntime

OLDEST_OPSET = 7
NEWEST_ONNXRUNTIME_OPSET = 28
EVERY_OPSET = range(OLDEST_OPSET, NEWEST_OPSET + 1)


class Call:
    """One node: its inputs (a list is a sequence) and attributes. None stands for omitted."""

    def __init__(self, *inputs, outputs=1, formula=None, **attrs):
        self.inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()
        self.outputs = outputs
        self.formula = formula  # The expected outputs, as a list.
        self.attrs = {name: value for name, value in attrs.items() if value is not None}

    @property
    def feeds(self):
        return {f"x{at}": value for at, value in enumerate(self.inputs) if value is not None}

    def model(self, op, opset):
        inputs = ["" if value is None else f"x{at}" for at, value in enumerate(self.inputs)]
        outputs = [f"y{at}" for at in range(self.outputs)]
        domain, _, name = op.rpartition(".")
        opsets = [helper.make_opsetid(*pair) for pair in ({domain: 1} | {"": opset}).items()]
        graph = helper.make_graph(
            [helper.make_node(name, inputs, outputs, domain=domain, **self.attrs)],
            op,
            [_declaration(name, value) for name, value in self.feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
        )
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def ours(self, op, opset):
        return list(onnx_backend.prepare(self.model(op, opset)).run(self.feeds))

    def onnxruntime(self, op, opset):
        return list(run_onnxruntime(self.model(op, opset), self.feeds).values())

    def reference(self, op, opset):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.model(op, opset)).run(None, self.feeds)

    def __repr__(self):
        return f"Call(inputs={self.inputs}, attrs={self.attrs})"


def _declaration(name, value):
    if isinstance(value, list):
        code = dtypes.ONNX_CODE[value[0].dtype] if value else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, code, None)
    return helper.make_tensor_value_info(name, dtypes.ONNX_CODE[value.dtype], value.shape)


class Draw:
    """Seeded random choices for one op at one opset."""

    def __init__(self, op, opset):
        self.op, self.opset = op, opset
        self.rng = np.random.default_rng(zlib.crc32(f"{op}-{opset}".encode()))

    def integer(self, low, high):
        """Both ends included, here and in `ints` and `shape`."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def maybe(self, value, since=0):
        """The value or None; always None before the opset `since`."""
        return self.choice(value, None) if self.opset >= since else None

    def flag(self, since=0):
        return self.choice(0, 1, 1, None) if self.opset >= since else None

    def shape(self, min_rank=1, max_rank=4, min_size=1, max_size=4):
        rank = self.integer(min_rank, max_rank)
        return tuple(self.integer(min_size, max_size) for _ in range(rank))

    def axis(self, rank):
        """Negative axes came with opset 11."""
        return self.integer(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        """At least one, all different, in any order."""
        chosen = self.rng.permutation(rank)[: self.integer(1, rank)].tolist()
        return [axis - rank * self.integer(0, self.opset >= 11) for axis in chosen]

    def floats(self, shape, dtype=np.float32, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, dtype)

    def ints(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)


def assert_same(actual, expected, rtol, atol):
    """Strict on kind, dtype and shape. The tolerances apply to floating-point values only."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        assert len(actual) == len(expected)
        for item, expected_item in zip(actual, expected):
            assert_same(item, expected_item, rtol, atol)
    else:
        expected = np.asarray(expected)
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        assert isinstance(actual, np.ndarray)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype in dtypes.INEXACT:
            wide = np.complex128 if expected.dtype in dtypes.COMPLEX else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)
        else:
            assert actual.tolist() == expected.tolist()


def revisions(op):
    """The first opset, from 7 on, of each version of the op that we define."""
    versions = {
        max(onnx.defs.get_schema(op, opset).since_version, OLDEST_OPSET)
        for opset in EVERY_OPSET
        if onnx.defs.has(op, opset) and not onnx.defs.get_schema(op, opset).deprecated
    }
    return [opset for opset in sorted(versions) if find_op(op, opset)]


@dataclass
class Row:
    op: str
    opset: int
    generate: Callable[[Draw], Call]
    on_reference: bool
    examples: int
    rtol: float
    atol: float

    def __str__(self):
        return f"{self.op}-{self.opset}"

    def check(self):
        draw = Draw(self.op, self.opset)
        for _ in range(self.examples):
            call = self.generate(draw)
            try:
                judge = call.reference if self.on_reference else call.onnxruntime
                expected = call.formula or judge(self.op, self.opset)
                assert_same(call.ours(self.op, self.opset), list(expected), self.rtol, self.atol)
            except Exception as error:
                error.add_note(repr(call))
                raise


class Table:
    def __init__(self):
        self._rows = []

    def add(self, *ops, reference=(), examples=12, rtol=1e-5, atol=1e-6):
        """Registers a generator. `reference` lists the opsets at which onnxruntime lacks the op."""

        def register(generate):
            for op in ops:
                for opset in revisions(op):
                    on_reference = opset in reference or opset > NEWEST_ONNXRUNTIME_OPSET
                    self._rows.append(Row(op, opset, generate, on_reference, examples, rtol, atol))
            return generate

        return register

    def rows(self):
        return list(self._rows)

    def ops(self):
        return {row.op for row in self._rows}
