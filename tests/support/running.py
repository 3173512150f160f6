"""Loads and runs small ONNX models on the engine."""

import numpy as np

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats.onnx import model_from_proto
from support.models import parse


def floats(*numbers):
    return np.array(numbers, np.float32)


def model_of(graph_text, opset=18, **other_opsets):
    return model_from_proto(parse(graph_text, opset, **other_opsets))


def machine_for(model, inputs, backend="numpy"):
    return Machine(Dispatcher(model, backend), inputs)


def runners(machine):
    """Who runs each node, by index."""
    return [machine.dispatcher.definition(node).runs_on for node in machine.model.nodes]


def primitives(machine):
    """The current node's instructions, by name."""
    return [instruction.primitive.name for instruction in machine.trace().instructions]
