"""Compares a model with onnxruntime one node at a time, so that no difference can build up."""

import onnx

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model

from .models import run_onnxruntime


def outputs_on_equal_inputs(path, inputs):
    """Yields (node, ours, onnxruntime's) for each output, given onnxruntime's values as inputs."""
    exposed = onnx.load(path)
    names = [name for node in exposed.graph.node for name in node.output if name]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    expected = run_onnxruntime(exposed, inputs)

    machine = Machine(Dispatcher(load_model(path)), inputs)
    while (node := machine.node) is not None:
        live = machine.frames[0].values
        live.update({name: expected[name] for name in node.inputs if name in expected})
        for name, value in zip(node.outputs, machine.step().outcome):
            if name:
                yield node, value, expected[name]
