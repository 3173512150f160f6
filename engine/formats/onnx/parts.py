"""Makes a model of some nodes of a main graph, as close to the original as a part can be.

An optimiser acts on what it sees, so a part keeps the file's versions, declared types, constants
and functions. Its large weights stay references until a `PartWriter` saves it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from ... import dtypes
from ...errors import GraphdbgError
from ...ir.graph import Model, Node
from ...values import Value
from .exporter import type_proto
from .importer import Importer, function_key, functions_by_key, opsets_of
from .weights import WeightStore, stored_size, text_of

WEIGHTS_FILE = "weights.bin"
# Shape inference reads small constants, and can do so only inside the model.
_LARGE_TENSOR = 1024
_ALIGNMENT = 64


def part_proto(
    model: Model,
    nodes: Sequence[Node],
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
) -> onnx.ModelProto:
    """`inputs` holds what the nodes read, weights aside. None marks an output of unknown type."""
    whole = model.parsed.graph
    proto = _empty_like(model)
    graph = proto.graph
    graph.node.extend(node.parsed for node in nodes)
    read = {name for node in nodes for name in node.reads} | set(outputs)
    written = {name for node in nodes for name in node.outputs}
    graph.initializer.extend(tensor for tensor in whole.initializer if text_of(tensor.name) in read)
    graph.sparse_initializer.extend(
        tensor for tensor in whole.sparse_initializer if text_of(tensor.values.name) in read
    )
    graph.input.extend(port for port in whole.input if text_of(port.name) in read)
    graph.input.extend(
        helper.make_value_info(name, type_proto(value, model.graph.types.get(name)))
        for name, value in inputs.items()
        if name not in model.graph.inputs
    )
    declared = {text_of(info.name): info for info in (*whole.value_info, *whole.output)}
    for name, value in outputs.items():
        port = graph.output.add(name=name)
        if name in declared:
            port.type.CopyFrom(declared[name].type)
        elif value is not None:
            port.type.CopyFrom(type_proto(value, sized=False))
    inner = written - set(outputs)
    graph.value_info.extend(info for name, info in declared.items() if name in inner)
    functions, pending = functions_by_key(model.parsed), list(nested_nodes(graph.node))
    for node in pending:
        if function := functions.pop(function_key(node.domain, node.op_type, node), None):
            proto.functions.append(function)
            pending += nested_nodes(function.node)
    return proto


def trivial_proto(model: Model) -> onnx.ModelProto:
    """The model's versions around one Identity, from the float scalar `x` to `y`."""
    proto = _empty_like(model)
    if "" not in opsets_of(proto.opset_import):
        proto.opset_import.add(domain="", version=13)
    proto.graph.node.add(op_type="Identity", input=["x"], output=["y"])
    proto.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, []))
    proto.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, []))
    return proto


def _empty_like(model: Model) -> onnx.ModelProto:
    original = model.parsed
    proto = onnx.ModelProto(ir_version=original.ir_version, opset_import=original.opset_import)
    proto.graph.name = "part"
    return proto


def load_part(model: Model, proto: onnx.ModelProto) -> Model:
    """The part as a model that graphdbg can run. It shares the weights that `model` has read."""
    part = Importer(proto, WeightStore.of(model)).model(model.format)
    part.graph.constants = model.graph.constants
    return part


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from nested_nodes(attribute.g.node)


class PartWriter:
    """Saves parts of one model in one folder.

    A part with more than `inline_bytes` of weights refers to a file beside it. All parts share that
    file, so each weight is written once, and protobuf's limit of 2 GB does not apply.
    """

    def __init__(self, model: Model, folder: Path, inline_bytes: int) -> None:
        self._store, self._folder, self._inline_bytes = WeightStore.of(model), folder, inline_bytes
        self._offsets: dict[object, int] = {}

    def write(self, proto: onnx.ModelProto, name: str) -> Path:
        saved = onnx.ModelProto()
        saved.CopyFrom(proto)
        tensors = [(tensor, _size(tensor)) for tensor in _tensors(saved)]
        is_small = sum(size for _, size in tensors) <= self._inline_bytes
        try:
            for tensor, size in tensors:
                if tensor.data_location != TensorProto.EXTERNAL:
                    continue
                if is_small or size < _LARGE_TENSOR:
                    tensor.CopyFrom(onnx.numpy_helper.from_array(self._read(tensor), tensor.name))
                else:
                    self._refer_to_shared_file(tensor, size)
            (self._folder / name).write_bytes(saved.SerializeToString())
        except OSError as error:
            raise GraphdbgError(f"cannot write in {self._folder}: {error.strerror}") from None
        return self._folder / name

    def _read(self, tensor: TensorProto) -> Value:
        return self._store.reader(tensor, f"the tensor {tensor.name}")()

    def _refer_to_shared_file(self, tensor: TensorProto, size: int) -> None:
        origin = size, *((entry.key, entry.value) for entry in tensor.external_data)
        if origin not in self._offsets:
            array = self._read(tensor)
            is_packed = size < array.nbytes
            data = onnx.numpy_helper.from_array(array).raw_data if is_packed else array
            with (self._folder / WEIGHTS_FILE).open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._offsets[origin] = file.tell()
                file.write(data if isinstance(data, bytes) else data.reshape(-1).view("u1").data)
        del tensor.external_data[:]
        entries = {"location": WEIGHTS_FILE, "offset": self._offsets[origin], "length": size}
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))


def _size(tensor: TensorProto) -> int:
    dtype = dtypes.BY_ONNX_CODE.get(tensor.data_type)
    return 0 if dtype is None else stored_size(dtype, tensor.dims)


def _tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from proto.graph.initializer
    for owner in (proto.graph, *proto.functions):
        for node in nested_nodes(owner.node):
            for attribute in node.attribute:
                yield from (attribute.t, *attribute.tensors, *attribute.g.initializer)
