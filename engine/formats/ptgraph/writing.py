"""Writes a recorded graph, with each node's computation as data."""

import json
import math
from pathlib import Path
from typing import Any

import torch

from ... import dtypes
from ...errors import GraphdbgError
from ...ir.graph import Model, Node
from ...ir.origin import Source
from ...storage.tensor_files import write_tensors
from ..pytorch.arrays import to_array
from ..pytorch.calls import Call, Computation, Operand, Series, WriteBack, Written, mapped
from ..pytorch.packing import Packing
from ..pytorch.recording import Raise
from . import NAME, TRAINING_FORMAT, VERSION


def write_model(model: Model, path: Path) -> None:
    """The tensors go first, so that the graph's file is never there without them."""
    graph, writer = model.graph, _Writer()
    nodes = list(map(writer.node, graph.nodes))
    used = {*graph.inputs, *graph.outputs, *graph.consumers, *graph.producers}
    weights = [name for name in graph.constants if name in used]
    types = {
        name: [dtypes.name_of(kind.dtype), kind.shape]
        for name, kind in graph.types.items()
        if name in used and kind.dtype is not None
    }
    content = {"format": NAME, "version": VERSION, "name": graph.name, "types": types}
    content |= {"inputs": graph.inputs, "outputs": graph.outputs, "weights": weights}
    content |= {"loss": model.loss, "gradients": model.gradients}
    content["is_training"] = model.format is TRAINING_FORMAT
    content |= {"lines": [[x.file, x.line, x.code] for x in writer.lines], "nodes": nodes}
    tensors = {name: graph.constants[name] for name in weights} | writer.tensors
    write_tensors(path.with_suffix(".npz"), tensors)
    path.write_text(json.dumps(content, allow_nan=False))


class _Writer:
    def __init__(self) -> None:
        self.lines: dict[Source, int] = {}
        self.tensors: dict[str, Any] = {}  # Those inside computations, such as a generator's state.

    def _stored(self, tensor: torch.Tensor) -> str:
        self.tensors[name := f"inner/{len(self.tensors)}"] = to_array(tensor)
        return name

    def node(self, node: Node) -> dict[str, Any]:
        origin = node.origin
        return {
            "name": node.name,
            "op": node.qualified_op,
            "inputs": node.inputs,
            "outputs": node.outputs,
            "module": origin.module,
            "stack": [self.lines.setdefault(line, len(self.lines)) for line in origin.stack],
            "gradient_of": origin.gradient_of,
            "saved_outputs": node.saved_outputs,
            "does": self._computation(node.parsed),
        }

    def _computation(self, computation: Computation) -> dict[str, Any]:
        match computation:
            case Call():
                return self._call(computation)
            case WriteBack(view, base, output):
                return {"write_back": self._call(view), "base": base, "output": output}
            case Series(inputs, steps, outputs):
                series = [[self._computation(step), *names] for step, *names in steps]
                return {"series": series, "inputs": inputs, "outputs": outputs}
            case Written(values):
                return {"written": self._stored(values)}
            case Raise(message):
                return {"raise": message}
        raise GraphdbgError(f"a node of the kind {type(computation).__name__} cannot be stored")

    def _call(self, call: Call) -> dict[str, Any]:
        arguments = {name: mapped(_argument, value) for name, value in call.arguments.items()}
        stored = {"call": str(call.function), "arguments": arguments}
        if call.generator_state is not None:
            stored["draws"] = self._stored(call.generator_state)
        extras = {
            "autocast": _argument(call.autocast),
            "storage_offset": call.storage_offset,
            "has_failed": call.has_failed,
            "differentiable": call.saved and call.differentiable,
            "saved": call.saved,
        }
        return stored | {key: value for key, value in extras.items() if value}


def _argument(value: Any) -> Any:
    match value:
        case Operand(position, packing=Packing("to_sparse", form)):
            return {"sparse": [position, {key: mapped(_argument, form[key]) for key in form}]}
        case Operand(packing=Packing()):
            raise GraphdbgError("a quantised or very large sparse tensor cannot be stored")
        case Operand(position, is_number):
            return {"number" if is_number else "tensor": position}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case complex():
            return {"complex": str(value)}
        case torch.dtype() | torch.layout() | torch.memory_format():
            return {"torch": str(value).removeprefix("torch.")}
        case torch.device():
            return {"device": "cpu"}
    raise GraphdbgError(f"an argument of the type {type(value).__name__} cannot be stored")
