"""graphdbg as a standard ONNX backend: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from . import dtypes
from .errors import InputError
from .execution.dispatch import Dispatcher
from .execution.machine import Machine
from .formats.onnx import model_from_proto
from .values import Value

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes inputs by name or in order. The outputs can be indexed by position or name."""
        graph = self.dispatcher.model.graph
        required = [name for name in graph.inputs if name not in graph.constants]
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            if len(given) > len(graph.inputs):
                raise InputError(f"the model has {len(graph.inputs)} inputs, not {len(given)}")
            inputs = dict(zip(graph.inputs if len(given) > len(required) else required, given))
        if unknown := [name for name in inputs if name not in graph.inputs]:
            raise InputError(f"the model has no input {', '.join(unknown)}")
        if missing := [name for name in required if name not in inputs]:
            raise InputError(f"no value is given for the input {', '.join(missing)}")
        values = {name: _as_value(value) for name, value in inputs.items()}
        outputs = Machine(self.dispatcher, values).run()
        return namedtupledict("Outputs", graph.outputs)(*[outputs[name] for name in graph.outputs])


def _as_value(given: Any) -> Value:
    if isinstance(given, onnx.TensorProto):
        given = onnx.numpy_helper.to_array(given)
    if isinstance(given, list):
        return [_as_value(item) for item in given]
    if given is None or isinstance(given, dict):
        return given
    array = np.asarray(given)
    return array.astype(dtypes.STRING) if array.dtype.kind == "U" else array


class GraphdbgBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        return PreparedModel(Dispatcher(model_from_proto(model)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        def untyped(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
            return [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]

        graph = onnx.helper.make_graph([node], "node", untyped(node.input), untyped(node.output))
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        if node.domain and onnx.defs.has(node.op_type, node.domain):
            opset = onnx.defs.get_schema(node.op_type, domain=node.domain).since_version
        opsets = [onnx.helper.make_opsetid(node.domain, opset)]
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs))
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=opsets)).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = GraphdbgBackend.is_compatible
prepare = GraphdbgBackend.prepare
run_model = GraphdbgBackend.run_model
run_node = GraphdbgBackend.run_node
supports_device = GraphdbgBackend.supports_device
