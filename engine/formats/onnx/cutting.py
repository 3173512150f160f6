"""Writes the parts of an ONNX model that engines run, and a reproducer's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from ... import dtypes
from ...ir.cutting import REPRODUCER_MARK, Cut, Cutter
from ...ir.graph import Model
from ...values import Array, Value
from .importer import Importer
from .parts import PartWriter, part_proto, probe_proto
from .runners.runtime import COMMON_IR_VERSION, binary_file, is_raw
from .weights import WeightStore

# Up to this, a part holds its weights itself, as not every engine reads external data.
_INLINE_BYTES, _REPRODUCER_INLINE_BYTES = 16 << 20, 1 << 30


class OnnxCutter(Cutter):
    suffix = ".onnx"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._writers: dict[Path, PartWriter] = {}

    def own_file(self) -> Path | None:
        return binary_file(self.model)

    def code_for_whole(self) -> str:
        return "model.SerializeToString()"

    def write(self, cut: Cut | None, file: Path) -> None:
        if file.parent not in self._writers:
            self._writers[file.parent] = PartWriter(self.model, file.parent, _INLINE_BYTES)
        self._writers[file.parent].write(self._proto(cut), file.name)

    def write_reproducer(
        self, cut: Cut | None, file: Path, inputs: Mapping[str, Value]
    ) -> Mapping[str, Value]:
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto(cut))
        proto.producer_name = REPRODUCER_MARK
        # NumPy cannot hand over bfloat16 and its kin, so those go in as weights and out as float32.
        inside = {
            name: value
            for name, value in inputs.items()
            if isinstance(value, np.ndarray) and is_raw(value.dtype)
        }
        proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, inside.values(), inside))
        _widen_outputs(proto.graph)
        PartWriter(self.model, file.parent, _REPRODUCER_INLINE_BYTES).write(proto, file.name)
        return {name: value for name, value in inputs.items() if name not in inside}

    def load(self, cut: Cut) -> Model:
        part = Importer(self._proto(cut), WeightStore.of(self.model)).model(self.model.format)
        part.graph.constants = self.model.graph.constants
        return part

    def listing(self, cut: Cut | None) -> str:
        """The nodes and ports as ONNX text. The weights are left out."""
        graph = (proto := self._proto(cut)).graph
        bare = onnx.ModelProto(ir_version=proto.ir_version, opset_import=proto.opset_import)
        bare.graph.CopyFrom(onnx.GraphProto(name="part", node=graph.node, input=graph.input))
        bare.graph.output.extend(graph.output)
        for node in bare.graph.node:
            del node.metadata_props[:]
        return onnx.printer.to_text(bare)

    def probe(self, weight: Array | None = None) -> Model:
        return Importer(probe_proto(self.model, weight), WeightStore(None)).model(self.model.format)

    def _proto(self, cut: Cut | None) -> onnx.ModelProto:
        if cut is None:
            return self.model.parsed
        proto = part_proto(self.model, cut.nodes, cut.inputs, cut.outputs, cut.weights)
        if cut.weights is not None:
            _tidy(proto, cut)
        return proto


def _tidy(proto: onnx.ModelProto, cut: Cut) -> None:
    """Removes what onnxruntime would refuse before it got to the fault."""
    proto.ir_version, graph, seen = min(proto.ir_version, COMMON_IR_VERSION), proto.graph, set()
    for node in graph.node:
        node.name = "" if node.name in seen else node.name
        seen.add(node.name)
        node.input[:] = ["" if name in cut.omitted else name for name in node.input]
    has_failed = all(value is None for value in cut.outputs.values())
    for port in graph.input if has_failed else ():  # So that the kernel fails, and names the sizes.
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()


def _widen_outputs(graph: onnx.GraphProto) -> None:
    for output in graph.output:
        dtype = dtypes.BY_ONNX_CODE.get(output.type.tensor_type.elem_type)
        if dtype is None or not is_raw(dtype):
            continue
        narrow = f"{output.name} as {dtype.name}"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [narrow if name == output.name else name for name in names]
        wide = output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph.node.append(onnx.helper.make_node("Cast", [narrow], [output.name], to=wide))
