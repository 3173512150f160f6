"""Writes some operators of a .tflite file as a file of their own, which gives the same bits."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ... import dtypes
from ...errors import OpError
from ...ir.cutting import REPRODUCER_MARK, Cut, Cutter
from ...ir.graph import Model, Node
from ...storage.mapped_files import MOST_COPIED
from ...values import Array, Value
from .reading import File, integers, text_of
from .tensors import unique_names

_ALIGNMENT = 16
# A flatbuffer ends at 2 GB. Past this, the weights follow it, which older runtimes cannot read.
_INLINE_BYTES = 1 << 30
_UNPACKING = ("DEQUANTIZE", "DENSIFY")
_HANDLING = ("VAR_HANDLE", "CALL_ONCE", "HASHTABLE")
_STATEFUL = (*_HANDLING, "READ_VARIABLE", "ASSIGN_VARIABLE", "HASHTABLE_FIND")


class LiteRtCutter(Cutter):
    suffix = ".tflite"

    def own_file(self) -> Path | None:
        file, graph = self.model.parsed, self.model.graph
        first = file.tree.subgraphs[0]
        ports = [first.tensors[at] for at in (*integers(first.inputs), *integers(first.outputs))]
        has_our_names = {text_of(port.name) for port in ports} == {*graph.inputs, *graph.outputs}
        if file.subgraph_of[graph] or not has_our_names or not file.path.is_file():
            return None
        # A small file was copied as it was opened, so nothing else notices that it has changed.
        is_same = file.content.size > MOST_COPIED or file.path.read_bytes() == file.content.data
        return file.path if is_same else None

    def is_weight(self, node: Node) -> bool:
        """XNNPACK unpacks weights as it loads, and takes no convolution whose filter is fed."""
        if node.op not in _UNPACKING:
            return node.is_constant
        makers = node.graph.producers.get(node.inputs[0])
        return self.is_weight(makers[0]) if makers else node.inputs[0] in node.graph.constants

    def write(self, cut: Cut | None, file: Path) -> None:
        file.write_bytes(self.content(cut))

    def write_reproducer(
        self, cut: Cut | None, file: Path, inputs: Mapping[str, Value]
    ) -> Mapping[str, Value]:
        file.write_bytes(self.content(cut, REPRODUCER_MARK))
        return inputs

    def probe(self, weight: Array | None = None) -> Model | None:
        with TemporaryDirectory(prefix="graphdbg-") as folder:
            (file := Path(folder, "probe.tflite")).write_bytes(_probe(weight))
            return self.model.format.load(file)

    def content(self, cut: Cut | None, description: str = "") -> bytes:
        graph = self.model.graph
        cut = cut or Cut(graph.nodes, dict.fromkeys(graph.inputs), dict.fromkeys(graph.outputs))
        if _stateful(cut.nodes) not in (set(), _stateful(graph.nodes)):
            raise OpError("the ops that share a variable cannot be cut apart")
        return flatbuffer_of(self.model.parsed, cut, description)


def _stateful(nodes: Iterable[Node]) -> set[Node]:
    return {node for node in nodes if node.op in _STATEFUL}


def flatbuffer_of(file: File, cut: Cut, description: str = "") -> bytes:
    """Its tensors have our names. Any among the cut's inputs is one, though it were a weight."""
    subgraph = file.subgraph_of[cut.nodes[0].graph] if cut.nodes else 0
    index_of = {name: index for index, name in enumerate(file.names[subgraph])}
    values = {
        index_of[name]: value for name, value in {**cut.inputs, **(cut.weights or {})}.items()
    }
    # Python can read neither a variable's handle, nor what graphdbg has added to carry its state.
    handles = {name for node in cut.nodes if node.op in _HANDLING for name in node.outputs}
    excerpt = _Excerpt(file)
    excerpt.add(
        subgraph,
        [node.parsed.table for node in cut.nodes],
        [index_of[name] for name in cut.inputs],
        [index_of[name] for name in cut.outputs if name not in handles],
        values,
    )
    return excerpt.to_bytes(description)


class _Excerpt:
    """A new file, made of pieces of an old one. The indices that it is given are the old one's."""

    def __init__(self, file: File) -> None:
        self._file, self._subgraphs = file, []
        self._data: list[Array] = []  # Of each buffer but the first, which stays empty.
        self._new_buffers: dict[int, int] = {}
        self._new_codes: dict[int, int] = {}
        self._new_subgraphs: dict[int, int] = {}

    def add(
        self,
        subgraph: int,
        operators: Iterable[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        values: Mapping[int, Value],
    ) -> None:
        """The first one added is the main graph. `values` are weights, or tell an input's shape."""
        source, graph = self._file.tree.subgraphs[subgraph], schema.SubGraphT()
        self._subgraphs.append(graph)
        new: dict[int, int] = {}

        def renumbered(tensors: Any) -> list[int]:
            return [at if at < 0 else new.setdefault(at, len(new)) for at in integers(tensors)]

        graph.name, graph.inputs = source.name, renumbered(inputs)
        graph.operators = list(map(self._copied_operator, operators))
        for op in graph.operators:
            op.inputs, op.outputs = renumbered(op.inputs), renumbered(op.outputs)
            op.intermediates = renumbered(op.intermediates) or None
        graph.outputs = renumbered(outputs)
        graph.tensors = [copy(source.tensors[index]) for index in new]
        fed, names = (
            set(inputs),
            self._file.names.get(subgraph) or unique_names(source.tensors or []),
        )
        for index, tensor in zip(new, graph.tensors):
            tensor.name, value = names[index], values.get(index)
            if value is not None:
                tensor.sparsity = None
                if value.shape != integers(tensor.shape):
                    tensor.shape, tensor.shapeSignature = list(value.shape), None
            if index in fed:
                tensor.buffer = 0
            elif value is not None:
                tensor.buffer = self._buffer_for(_stored(tensor.name, value))
            else:
                tensor.buffer = self._copied_buffer(tensor.buffer)

    def _copied_operator(self, source: Any) -> Any:
        op = copy(source)
        op.opcodeIndex = self._new_codes.setdefault(op.opcodeIndex, len(self._new_codes))
        op.builtinOptions = self._copied_options(op.builtinOptions)
        op.builtinOptions2 = self._copied_options(op.builtinOptions2)
        op.debugMetadataIndex = -1
        if (offset := op.largeCustomOptionsOffset) > 1:
            op.customOptions = self._file.part(offset, op.largeCustomOptionsSize)
            op.largeCustomOptionsOffset = op.largeCustomOptionsSize = 0
        return op

    def _copied_options(self, source: Any) -> Any:
        options = copy(source)
        for key, called in vars(source).items() if source else ():
            if key.endswith("SubgraphIndex"):
                setattr(options, key, self._copied_subgraph(called))
            elif key.endswith("SubgraphIndices"):
                setattr(options, key, list(map(self._copied_subgraph, integers(called))))
        return options

    def _copied_subgraph(self, index: int) -> int:
        if index not in self._new_subgraphs:
            self._new_subgraphs[index] = len(self._subgraphs)
            graph = self._file.tree.subgraphs[index]
            ports = integers(graph.inputs), integers(graph.outputs)
            self.add(index, graph.operators or (), *ports, {})
        return self._new_subgraphs[index]

    def _copied_buffer(self, index: int) -> int:
        if index not in self._new_buffers:
            data = self._file.data_of(index)
            self._new_buffers[index] = self._buffer_for(data) if data.size else 0
        return self._new_buffers[index]

    def _buffer_for(self, data: Array) -> int:
        self._data.append(data)
        return len(self._data)

    def to_bytes(self, description: str) -> bytes:
        source, model = self._file.tree, schema.ModelT()
        model.version, model.subgraphs = source.version, self._subgraphs
        model.description = description or None
        model.operatorCodes = [source.operatorCodes[index] for index in self._new_codes]
        if sum(data.size for data in self._data) <= _INLINE_BYTES:
            return _packed(model, map(_InlineBuffer, self._data))
        end = len(_packed(model, (_outside(2, data) for data in self._data)))
        buffers, pieces = [], []
        for data in self._data:
            padding = bytes(-end % _ALIGNMENT)
            buffers.append(_outside(end + len(padding), data))
            pieces += [padding, data]
            end += len(padding) + data.size
        return b"".join([_packed(model, buffers), *pieces])


class _InlineBuffer(schema.BufferT):
    """The generated code does not align a buffer as the schema asks."""

    def __init__(self, data: Array) -> None:
        super().__init__()
        self.data: Any = np.asarray(data)

    def Pack(self, builder: Any) -> Any:
        builder.Prep(_ALIGNMENT, self.data.size)
        return super().Pack(builder)


def _outside(offset: int, data: Array) -> Any:
    buffer = schema.BufferT()
    buffer.offset, buffer.size = offset, data.size
    return buffer


def _packed(model: Any, buffers: Iterable[Any]) -> bytes:
    model.buffers, builder = [schema.BufferT(), *buffers], flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _probe(weight: Array | None) -> bytes:
    """`y = x @ weight`, where all are square and float32; or else a cast that changes nothing."""
    ops, model = schema.BuiltinOperator, schema.ModelT(3, [code := schema.OperatorCodeT()])
    op, operands, shape, buffers = ops.CAST, [0], [], []
    if weight is not None:
        op, operands, shape = ops.FULLY_CONNECTED, [0, 2, -1], list(weight.shape)
        buffers = [_InlineBuffer(_stored("weight", weight.T))]
    code.builtinCode = code.deprecatedBuiltinCode = op
    tensors = [schema.TensorT(shape, name=name) for name in "xy"]
    tensors += [schema.TensorT(shape, buffer=1, name="weight") for _ in buffers]
    model.subgraphs = [schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(0, operands, [1])])]
    return _packed(model, buffers)


def _stored(name: str, value: Array) -> Array:
    if value.dtype == dtypes.STRING or value.dtype in dtypes.SUB_BYTE_INTEGERS:
        raise OpError(f"the weight {name} cannot be written as {dtypes.name_of(value.dtype)}")
    return np.ascontiguousarray(value).reshape(-1).view(np.uint8)
