"""Reads a stored graph. Nothing in it is evaluated, imported or unpickled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ... import dtypes
from ...errors import LoadError
from ...ir.graph import Format, Model, ValueType
from ...ir.origin import NodeOrigin, Source
from ...ir.scheduling import require_closed
from ...storage.files import read_text
from ...storage.manifests import parse_manifest
from ...storage.tensor_files import read_tensors
from ...values import Value, freeze
from ..pytorch.arrays import to_tensor
from ..pytorch.building import Builder
from ..pytorch.calls import Call, Computation, Operand, Series, WriteBack, Written, mapped
from ..pytorch.operators import find_function
from ..pytorch.packing import Packing
from ..pytorch.recording import Raise
from . import NAME, VERSION

_BRANCHES = (
    "this is a recorded run: an edit changes the values that follow, "
    "but not a number that Python had read, or a branch that it had taken"
)


class _ForeignOp(Exception):
    """An op that is not PyTorch's own, and whose code the file does not hold."""


def read_graph(path: Path, of_call: Format, of_step: Format) -> Model:
    content = parse_manifest(read_text(path), path, NAME, VERSION, {})
    tensors = read_tensors(tensor_file := path.with_suffix(".npz"))
    try:
        builder = _filled(content, tensors)
        graph = builder.graph(
            str(content["name"]), _names(content["inputs"]), _names(content["outputs"])
        )
        gradients = {
            name: str(content["gradients"][name])
            for name in graph.outputs
            if name in content["gradients"]
        }
        loss = content["loss"] if content["loss"] in graph.outputs else None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise LoadError(f"it is damaged: {type(error).__name__}: {str(error)[:200]}") from None
    require_closed(graph)
    kind = of_step if content.get("is_training") else of_call
    return Model(
        graph, kind, (path, tensor_file), edit_caveat=_BRANCHES, loss=loss, gradients=gradients
    )


def _filled(content: Mapping[str, Any], tensors: Mapping[str, Value]) -> Builder:
    builder = Builder()
    for name, (dtype, shape) in content["types"].items():
        builder.types[name] = ValueType(dtypes.BY_NAME[dtype], tuple(map(int, shape)))
    for name in content["weights"]:
        builder.constants[name] = weight = freeze(tensors[name])
        builder.types[name] = ValueType(weight.dtype, weight.shape)
    lines = [Source(str(file), int(line), str(code)) for file, line, code in content["lines"]]
    for node in content["nodes"]:
        stack, forward = tuple(lines[at] for at in node["stack"]), node["gradient_of"]
        origin = NodeOrigin(str(node["module"]), stack, gradient_of=forward and str(forward))
        try:
            computation = _computation(node["does"], tensors)
        except _ForeignOp as error:
            computation = Raise(f"{error} is not an op of PyTorch's own, so a file cannot run it")
        ends = _names(node["inputs"]), _names(node["outputs"])
        added = builder.node(str(node["name"]), node["op"], *ends, origin, computation)
        added.saved_outputs = int(node["saved_outputs"])
    return builder


def _names(stored: list[Any]) -> tuple[str, ...]:
    return tuple(map(str, stored))


def _computation(stored: Mapping[str, Any], tensors: Mapping[str, Value]) -> Computation:
    if "series" in stored:
        steps = [(_computation(step, tensors), read, made) for step, read, made in stored["series"]]
        return Series(stored["inputs"], steps, stored["outputs"])
    if "write_back" in stored:
        view = _call(stored["write_back"], tensors)
        return WriteBack(view, int(stored["base"]), int(stored["output"]))
    if "written" in stored:
        return Written(to_tensor(tensors[stored["written"]]))
    return Raise(str(stored["raise"])) if "raise" in stored else _call(stored, tensors)


def _call(stored: Mapping[str, Any], tensors: Mapping[str, Value]) -> Call:
    if (function := find_function(f"torch.ops.{stored['call']}", is_trusted=False)) is None:
        raise _ForeignOp(stored["call"][:120])
    return Call(
        function,
        {name: mapped(_argument, value) for name, value in stored["arguments"].items()},
        autocast=_argument(stored.get("autocast")),
        generator_state=torch.tensor(tensors[stored["draws"]]) if "draws" in stored else None,
        storage_offset=int(stored.get("storage_offset", 0)),
        has_failed=bool(stored.get("has_failed")),
        differentiable=tuple(stored.get("differentiable", ())),
        saved=list(stored.get("saved", ())),
    )


def _argument(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    [(kind, value)] = stored.items()
    match kind:
        case "tensor" | "number":
            return Operand(int(value), kind == "number")
        case "sparse":
            form = {key: mapped(_argument, item) for key, item in value[1].items()}
            return Operand(int(value[0]), packing=Packing("to_sparse", form))
        case "float":
            return float(value)
        case "complex":
            return complex(value)
        case "device":
            return torch.device("cpu")
        case "torch" if isinstance(
            vars(torch)[value], torch.dtype | torch.layout | torch.memory_format
        ):
            return vars(torch)[value]
    raise ValueError(f"an argument is {stored}")
