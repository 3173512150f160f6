"""Writes a blend or a requantised model, with its weights in a second file if need be."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import starmap
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx
from onnx import helper

from .... import dtypes
from ....errors import GraphdbgError
from ....ir.graph import Graph, Model, Node
from ....pairing.pairing import Named
from ....values import Array
from ..exporter import (
    FIRST_IR_WITH_CONSTANTS,
    array_of,
    is_large,
    split_tensor,
    stored_tensor,
    tensors_in,
)
from ..importer import opsets_of
from ..weights import WeightStore, text_of
from .blending import SAVED_AS, Blend, BlendNode, Bridge, Ref, Scope, bridge_attributes, unique
from .requantising import VENDOR, Requantised

MOST_INLINE_BYTES = 1900 << 20  # Protobuf stops at 2 GB, and the graph needs some of it.

_Pieces: TypeAlias = list[bytes | memoryview]


def data_file_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def save_blend(blend: Blend, path: Path) -> list[Path]:
    def pieces(data: BinaryIO | None) -> _Pieces:
        return _Writer(blend, data).pieces(path.name)

    return _save(path, blend.sites.converted.model, blend.weight_bytes, pieces)


def save_requantised(made: Requantised, converted: Model, path: Path) -> list[Path]:
    """It takes the place of `converted`, and has its metadata and outputs."""
    original = made.side.model
    source, store = original.parsed.graph, WeightStore.of(original)

    def pieces(data: BinaryIO | None) -> _Pieces:
        proto, weights = _header(converted, original, path.name), []
        if VENDOR in {node.domain for node in made.nodes} - opsets_of(proto.opset_import).keys():
            proto.opset_import.append(helper.make_opsetid(VENDOR, 1))
        graph = onnx.GraphProto(name=source.name or "graph", node=made.nodes, input=made.inputs)
        ports = {port.name: port for port in source.output}
        graph.output.extend(ports[name] for name in converted.graph.outputs)
        for tensor in tensors_in(whole := onnx.ModelProto(graph=graph)):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                tensor.CopyFrom(stored_tensor(array_of(tensor, store), tensor.name, data))
        for name, array in made.weights.items():
            weights += _initializer(array, name, data)
        return _joined(proto, whole.graph, weights)

    return _save(path, converted, made.weight_bytes, pieces)


def _save(
    path: Path, converted: Model, weight_bytes: int, pieces: Callable[[BinaryIO | None], _Pieces]
) -> list[Path]:
    """Returns the files. Weights go beside the model if they were there before, or do not fit."""
    is_inline = len(converted.files) <= 1 and weight_bytes <= MOST_INLINE_BYTES
    try:
        with nullcontext() if is_inline else data_file_of(path).open("wb") as data:
            contents = pieces(data)
        with path.open("wb") as file:
            file.writelines(contents)
        return [path] if is_inline else [path, data_file_of(path)]
    except OSError as error:
        raise GraphdbgError(f"cannot write {path.name}: {error.strerror}") from None


def _header(converted: Model, original: Model, file_name: str) -> onnx.ModelProto:
    """All but the graph."""
    ours, theirs = converted.parsed, original.parsed
    proto = onnx.ModelProto(
        ir_version=max(ours.ir_version, theirs.ir_version, FIRST_IR_WITH_CONSTANTS),
        producer_name=ours.producer_name,
        producer_version=ours.producer_version,
        domain=ours.domain,
        model_version=ours.model_version,
        doc_string=ours.doc_string,
        metadata_props=[entry for entry in ours.metadata_props if entry.key != SAVED_AS],
    )
    proto.metadata_props.add(key=SAVED_AS, value=file_name)
    opsets = opsets_of(theirs.opset_import) | opsets_of(ours.opset_import)
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    return proto


def _initializer(array: Array, name: str, data: BinaryIO | None) -> _Pieces:
    """A weight of the main graph. A large one is not copied into protobuf and out again."""
    if data is None and is_large(array):
        tensor, raw = split_tensor(array, name)
        contents = [tensor.SerializeToString(), *_field(tensor.RAW_DATA_FIELD_NUMBER, [raw])]
    else:
        contents = [stored_tensor(array, name, data).SerializeToString()]
    return _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, contents)


def _joined(header: onnx.ModelProto, graph: onnx.GraphProto, weights: _Pieces) -> _Pieces:
    contents = [graph.SerializeToString(), *weights]
    return [header.SerializeToString(), *_field(header.GRAPH_FIELD_NUMBER, contents)]


class _Writer:
    def __init__(self, blend: Blend, data: BinaryIO | None) -> None:
        self._blend, self._names, self._data = blend, blend.names, data
        self._converted, self._original = blend.sites.converted, blend.sites.original
        self._weights: _Pieces = []  # The main graph's initializers.
        self._protos: dict[Graph, onnx.GraphProto] = {}
        self._declared: dict[Named, onnx.ValueInfoProto] = {}
        for side in (self._converted, self._original):
            self._index(side.model.graph, side.model.parsed.graph)
        nodes = (step.origin for step in blend.steps if isinstance(step.origin, Node))
        self._node_names = {node.name for node in nodes if self._is_kept(node)}

    def _index(self, graph: Graph, proto: onnx.GraphProto) -> None:
        self._protos[graph] = proto
        self._declared |= {Named(graph, text_of(info.name)): info for info in proto.value_info}
        for node in graph.nodes:
            for attribute in node.parsed.attribute if node.bodies else ():
                if body := node.bodies.get(text_of(attribute.name)):
                    self._index(body, attribute.g)

    def _is_kept(self, node: Node) -> bool:
        return self._blend.side_of(node.graph) is self._converted

    def pieces(self, file_name: str) -> _Pieces:
        self._fill(graph := onnx.GraphProto(), self._blend.main)
        header = _header(self._converted.model, self._original.model, file_name)
        return _joined(header, graph, self._weights)

    def _fill(self, proto: onnx.GraphProto, scope: Scope) -> None:
        source, graph = self._protos[scope.graph], scope.graph
        proto.name, proto.doc_string = graph.name or "graph", source.doc_string
        proto.metadata_props.extend(source.metadata_props)
        has_defaults = self._converted.model.parsed.ir_version >= FIRST_IR_WITH_CONSTANTS
        for port in source.input:
            given = Named(graph, text_of(port.name))
            if given in scope.done and (given.name not in graph.constants or has_defaults):
                self._declare(proto.input.add(), port, given)
        for port, ref in zip(source.output, scope.results):
            self._declare(proto.output.add(), port, ref)
        for weight in scope.weights:
            array, name = weight.graph.constants[weight.name], self._names[weight]
            if scope is self._blend.main:
                self._weights += _initializer(array, name, self._data)
            else:
                proto.initializer.append(stored_tensor(array, name, self._data))
        for step in scope.steps:
            self._add_node(proto.node.add(), step)
        results = set(scope.results)
        for tensor in self._truly_declared(ref for step in scope.steps for ref in step.outputs):
            if tensor not in results:
                self._declare(proto.value_info.add(), self._declared[tensor], tensor)

    def _truly_declared(self, refs: Iterable[Ref | None]) -> Iterable[Named]:
        """Converters leave stale types behind, which a runtime would refuse."""
        for ref in refs:
            if isinstance(ref, Named) and (info := self._declared.get(ref)):
                declared = dtypes.BY_ONNX_CODE.get(info.type.tensor_type.elem_type)
                if declared is None or declared.name == self._blend.side_of(ref.graph).type_name(
                    ref
                ):
                    yield ref

    def _declare(self, info: onnx.ValueInfoProto, source: onnx.ValueInfoProto, ref: Ref) -> None:
        info.CopyFrom(source)
        info.name = self._names[ref]

    def _add_node(self, proto: onnx.NodeProto, step: BlendNode) -> None:
        origin = step.origin
        inputs, outputs = (
            [self._names[ref] for ref in refs] for refs in (step.inputs, step.outputs)
        )
        if isinstance(origin, Bridge):
            name = unique(f"{outputs[0]}_{origin.op}", self._node_names, origin.dtype)
            proto.CopyFrom(helper.make_node(origin.op, inputs, outputs, name))
            proto.attribute.extend(
                starmap(helper.make_attribute, bridge_attributes(origin).items())
            )
            return
        proto.CopyFrom(origin.parsed)
        proto.input[:], proto.output[:] = inputs[: len(origin.parsed.input)], outputs
        if origin.name and not self._is_kept(origin):
            proto.name = unique(origin.name, self._node_names, "restored")
        for attribute in proto.attribute:
            key = text_of(attribute.name)
            if key in step.bodies:
                attribute.g.Clear()
                self._fill(attribute.g, step.bodies[key])
            elif attribute.type == onnx.AttributeProto.TENSOR:
                attribute.t.CopyFrom(stored_tensor(origin.attrs[key], attribute.t.name, self._data))


def _field(number: int, contents: Sequence[bytes | memoryview]) -> _Pieces:
    """Protobuf's tag, then the length in groups of 7 bits, then the contents."""
    header, length = [number << 3 | 2], sum(map(len, contents))
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*header, length]), *contents]
