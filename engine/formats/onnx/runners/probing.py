"""Runs a whole model on onnxruntime, with a probe on each tensor. Use it only in a child process.

A probe reduces its tensor to three numbers inside the graph, so no tensor outlives its last use.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from .... import dtypes
from ....errors import OpError
from ....host.threads import thread_count
from ....ir.graph import Model
from ....values import Value
from ..parts import PartWriter
from . import runtime

_OURS = "graphdbg probe"
# The sum shows a NaN, which onnxruntime's minimum and maximum may skip.
_REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceSum")
# onnxruntime's spellings. On a CPU it does not round narrower floats, so they cannot be probed.
_DTYPES = {
    f"tensor({sign}int{bits})": f"{sign}int{bits}"
    for sign in ("", "u")
    for bits in (4, 8, 16, 32, 64)
}
_DTYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}
_NO_NUMBERS = ("tensor(bool)", "tensor(string)")


class Probed(NamedTuple):
    ends: dict[str, list[float]]  # The least and the greatest value. If empty, inf and -inf.
    has_nan: bool
    values: dict[str, Value]  # Of the tensors that were asked for whole.


class ProbedModel:
    """Raises OpError if onnxruntime refuses the model, or some tensor cannot be probed."""

    def __init__(self, model: Model, names: Collection[str], whole: Collection[str]) -> None:
        types = _types(model)
        if not all(kind in _DTYPES or kind in _NO_NUMBERS for kind in types.values()):
            raise OpError("a tensor has a type that cannot be probed")
        self.dtypes = {name: _DTYPES[kind] for name, kind in types.items() if kind in _DTYPES}
        self._names, self._whole = [name for name in names if name in self.dtypes], list(whole)
        with TemporaryDirectory(prefix="graphdbg-", ignore_cleanup_errors=True) as folder:
            file = PartWriter(model, Path(folder), 0).write(self._with_probes(model), "probed.onnx")
            self._session = _open(str(file))

    def _with_probes(self, model: Model) -> onnx.ModelProto:
        proto, probed = _without_outputs(model), set(self._names)
        graph = proto.graph
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1]), f"{_OURS} shape"))
        del graph.node[:]
        for name in probed.intersection(model.graph.inputs):
            graph.node.extend(self._probe(name))
        for node in model.graph.nodes:
            graph.node.append(node.parsed)
            for name in probed.intersection(node.outputs):
                graph.node.extend(self._probe(name))
        readings = [f"{_OURS} reading {name}" for name in self._names]
        graph.node.append(helper.make_node("Concat", readings, [_OURS], axis=0))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in (_OURS, *self._whole))
        return proto

    def _probe(self, name: str) -> list[onnx.NodeProto]:
        nodes = []

        def add(op: str, inputs: list[str], label: str, **attributes: Any) -> str:
            nodes.append(helper.make_node(op, inputs, [f"{_OURS} {label} {name}"], **attributes))
            return nodes[-1].output[0]

        numbers, dtype = name, dtypes.BY_NAME[self.dtypes[name]]
        if dtype in dtypes.INTEGERS:
            wide = TensorProto.DOUBLE if dtype.itemsize > 2 else TensorProto.FLOAT
            numbers = add("Cast", [name], "numbers", to=wide)
        flat = add("Reshape", [numbers, f"{_OURS} shape"], "flat")
        three = add("Concat", [add(op, [flat], op) for op in _REDUCTIONS], "three", axis=0)
        add("Cast", [three], "reading", to=TensorProto.DOUBLE)
        return nodes

    def run(self, feeds: Mapping[str, Value]) -> Probed:
        try:
            readings, *whole = self._session.run(None, dict(feeds))
        except Exception as error:  # Its errors have no common base.
            raise OpError(runtime.explained(error)) from None
        ends = dict(zip(self._names, readings.reshape(-1, 3)[:, :2].tolist()))
        return Probed(ends, bool(np.isnan(readings).any()), dict(zip(self._whole, whole)))


def _without_outputs(model: Model) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.parsed)
    del proto.graph.output[:]
    return proto


def _types(model: Model) -> dict[str, str]:
    """The type of each input and result, as onnxruntime infers it. That needs no large weight."""
    proto = _without_outputs(model)
    graph, declared = proto.graph, set(model.graph.inputs)
    for at in reversed(range(len(graph.initializer))):
        if (weight := graph.initializer[at]).data_location == TensorProto.EXTERNAL:
            if weight.name not in declared:
                graph.input.append(
                    helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                )
            del graph.initializer[at]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in model.graph.producers)
    with TemporaryDirectory(prefix="graphdbg-", ignore_cleanup_errors=True) as folder:
        session = _open(str(PartWriter(model, Path(folder), 0).write(proto, "types.onnx")))
    return {port.name: port.type for port in (*session.get_inputs(), *session.get_outputs())}


def _open(file: str) -> Any:
    onnxruntime = runtime.import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # That is the file's order, in which each probe comes right after its tensor.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level, options.intra_op_num_threads = runtime.ONLY_FATAL, thread_count()
    options.enable_mem_pattern = False  # It would keep a plan for each set of sizes.
    return runtime.open_session(file, options, runtime.CPU)
