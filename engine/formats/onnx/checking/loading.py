"""Has onnxruntime load a model without its weights, or one node of it, in the child process."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from .... import dtypes
from ....errors import GraphdbgError
from ....host.child import run_script
from ....ir.graph import Model, Node
from ....values import Array, Dim
from ..importer import opsets_of
from ..runners import runtime
from ..weights import WeightStore, stored_size
from .type_names import as_proto
from .type_walk import Use

_SCRIPT = Path(__file__).with_name("load_script.py")
_ZEROS = "zeros.bin"
_SECONDS = 300
# Shape inference and kernels read small constants, such as axes, while the model loads.
_LARGE_TENSOR = 1 << 14


class Refusal(NamedTuple):
    reason: str
    lacks_kernel: bool


class Loader:
    """Writes what it loads into a scratch folder."""

    def __init__(self, model: Model, provider: str, folder: Path) -> None:
        self._model, self._provider, self._folder = model, provider, folder
        self._store = WeightStore.of(model)
        self._answers: dict[bytes, Refusal | None] = {}

    def whole(self, *, labelled: bool = False) -> Refusal | None:
        """Each large weight is a reference to one file of zeros, which takes no room on disk.

        With `labelled`, nameless nodes get their labels, so that a refusal can name them.
        """
        proto, largest = onnx.ModelProto(), 0
        proto.CopyFrom(self._model.parsed)
        for node, ours in zip(proto.graph.node, self._model.nodes if labelled else ()):
            node.name = ours.label
        for tensor, is_weight in _external_tensors(proto):
            size = stored_size(dtypes.BY_ONNX_CODE[tensor.data_type], tensor.dims)
            if size < _LARGE_TENSOR or not is_weight:
                self._read_in(tensor)
                continue
            largest = max(largest, size)
            del tensor.external_data[:]
            tensor.external_data.add(key="location", value=_ZEROS)
            tensor.external_data.add(key="length", value=str(size))
        with (self._folder / _ZEROS).open("wb") as file:
            file.truncate(largest)
        return self._load(proto.SerializeToString())

    def versions(self, ir_version: int, opsets: Mapping[str, int]) -> Refusal | None:
        """A model that has nothing but these versions to object to."""
        port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
        graph = helper.make_graph([], "versions", [port], [port])
        return self._load_once(graph, ir_version, opsets)

    def node(
        self,
        use: Use,
        shapes: Mapping[str, tuple[Dim, ...] | None],
        ir_version: int,
        opsets: Mapping[str, int],
    ) -> Refusal | None:
        """The node alone, whose inputs must all have known types. Equal nodes are loaded once."""
        node, graph = use.node, onnx.GraphProto(name="node")
        alone = graph.node.add(op_type=node.op, domain=node.domain, attribute=node.parsed.attribute)
        for position, (name, kind) in enumerate(zip(node.inputs, use.inputs)):
            alone.input.append(alias := name and f"$in{position}")
            if (value := small_constant(self._model, node, name)) is not None:
                graph.initializer.append(onnx.numpy_helper.from_array(value, alias))
            elif kind:
                shape = shapes.get(name)
                sizes = [size if isinstance(size, int) else None for size in shape or ()]
                port = as_proto(kind, None if shape is None else sizes)
                graph.input.append(helper.make_value_info(alias, port))
        for position, name in enumerate(node.outputs):
            alone.output.append(alias := name and f"$out{position}")
            kind = use.outputs[position] if position < len(use.outputs) else None
            if name:
                graph.output.add(name=alias, type=as_proto(kind) if kind else None)
        for attribute in alone.attribute:
            if attribute.t.data_location == TensorProto.EXTERNAL:
                self._read_in(attribute.t)
        return self._load_once(graph, ir_version, opsets)

    def _read_in(self, tensor: TensorProto) -> None:
        array = self._store.reader(tensor, f"the tensor {tensor.name}")()
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))

    def _load_once(
        self, graph: onnx.GraphProto, ir_version: int, opsets: Mapping[str, int]
    ) -> Refusal | None:
        imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        proto = onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph=graph)
        if (data := proto.SerializeToString()) not in self._answers:
            self._answers[data] = self._load(data)
        return self._answers[data]

    def _load(self, data: bytes) -> Refusal | None:
        (file := self._folder / "model.onnx").write_bytes(data)
        failure = run_script(runtime.child, _SCRIPT, str(file), self._provider, seconds=_SECONDS)
        if failure is None:
            return None
        kind, _, reason = failure.partition(": ")
        if kind in ("ImportError", "ModuleNotFoundError"):
            raise GraphdbgError(f"onnxruntime does not start: {reason}")
        reason = runtime.explained(Exception(reason or failure)).removeprefix("onnxruntime: ")
        return Refusal(reason, lacks_kernel=kind == "NotImplemented")


def imported_opsets(model: Model) -> dict[str, int]:
    return opsets_of(model.parsed.opset_import)


def small_constant(model: Model, node: Node, name: str) -> Array | None:
    """The value of one of the node's inputs, if the file holds it and it is small."""
    graph = node.graph if node.graph.defines(name) else model.graph
    if name in graph.constants:
        declared = graph.types[name]
        assert declared.dtype is not None
        size = stored_size(declared.dtype, [int(size or 0) for size in declared.shape or ()])
        return graph.constants[name] if size < _LARGE_TENSOR else None
    writers = graph.producers.get(name)
    value = writers[0].attrs.get("value") if writers and writers[0].is_constant else None
    return value if isinstance(value, np.ndarray) and value.nbytes < _LARGE_TENSOR else None


def _external_tensors(proto: onnx.ModelProto) -> Iterator[tuple[TensorProto, bool]]:
    """Each with whether it is a weight, as opposed to an attribute that a kernel reads."""
    graphs, nodes = [proto.graph], [node for function in proto.functions for node in function.node]
    found: list[tuple[TensorProto, bool]] = []
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            nodes += graph.node
            found += [(tensor, True) for tensor in graph.initializer]
            for sparse in graph.sparse_initializer:
                found += [(sparse.values, False), (sparse.indices, False)]
            continue
        node = nodes.pop()
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                graphs.append(attribute.g)
            elif attribute.type == attribute.TENSOR:
                found.append((attribute.t, node.op_type == "Constant"))
    return (
        (tensor, is_weight)
        for tensor, is_weight in found
        if tensor.data_location == TensorProto.EXTERNAL and tensor.data_type in dtypes.BY_ONNX_CODE
    )
