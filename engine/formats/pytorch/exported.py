"""Opens an exported program: from a .pt2, whose weights stay in the file, or from memory."""

import io
import json
import pickle
import re
import struct
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ...errors import LoadError, OpError
from ...ir.graph import Format, Model
from ...ir.scheduling import require_closed
from ...values import Array, freeze
from .archive import Archive
from .arrays import to_array, to_tensor
from .blocks import build_main
from .calls import leaves
from .formulas import hint_of
from .kernels import reason_of
from .outputs import Result, keys_in_spec
from .program import Announce, Label, Program
from .statements import GRAD_MODE, INLINED, Block, Reader, type_in

_SCHEMA_VERSION = 8
_STORED = ("parameter", "buffer", "tensor_constant")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error)


class Exported(Program):
    def __init__(self, content: Any, stored: Mapping[str, Array], *, is_trusted: bool) -> None:
        """`content` is the program's JSON, and `stored` has its weights by their paths."""
        if (version := content["schema_version"]["major"]) != _SCHEMA_VERSION:
            raise LoadError(
                f"its graph has version {version}, and graphdbg reads {_SCHEMA_VERSION}; "
                "export it with torch 2.13"
            )
        graph = content["graph_module"]["graph"]
        signature = content["graph_module"]["signature"]
        reader = Reader(is_trusted=is_trusted)
        self.block, self._notes = reader.block("main", graph), reader.notes
        self.arguments: list[str] = []  # As the module takes them; a fixed one has no name.
        self.paths: dict[str, str] = {}  # The weight that each of the other inputs is.
        self.stored: dict[str, Array] = {}
        first_paths: dict[int, str] = {}  # Tied weights are one array.
        for name, spec in zip(self.block.inputs, signature["input_specs"], strict=True):
            [(kind, fields)] = spec.items()
            if kind in _STORED:
                path = str(fields[f"{kind}_name"])
                if path not in stored:
                    raise LoadError(f"it lacks the weight {path}")
                self.paths[name] = path = first_paths.setdefault(id(stored[path]), path)
                self.stored[path] = stored[path]
            else:
                self.arguments.append(name)
        # Buffers that the program updates are among its outputs, but not among the module's.
        kinds = [next(iter(spec)) for spec in signature["output_specs"]]
        outputs = zip(self.block.outputs, kinds, strict=True)
        returned = [name for name, kind in outputs if "mutation" not in kind]
        keys = _keys(content["graph_module"].get("module_call_graph"), len(returned))
        self.block.keys = [key for key, name in zip(keys, returned) if name]
        self.block.outputs = [name for name in returned if name]
        self.differentiable_inputs = frozenset(filter(self._needs_gradient, self.arguments))
        self.ranges = content["range_constraints"]

    def _needs_gradient(self, name: str) -> bool:
        return bool(self.block.layouts.get(name, {}).get("requires_grad"))

    @cached_property
    def _weights(self) -> dict[str, torch.Tensor]:
        learned = {path for name, path in self.paths.items() if self._needs_gradient(name)}
        return {
            path: to_tensor(array).requires_grad_(path in learned)
            for path, array in self.stored.items()
        }

    def weights(self) -> dict[str, torch.Tensor]:
        return self._weights

    def run(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Result]:
        given = {name: self._weights[path] for name, path in self.paths.items()} | dict(inputs)
        results = _interpret(self.block, [given.get(name) for name in self.block.inputs], announce)
        return list(map(Result, self.block.keys, results))

    def model(self, kind: Format, example: Any, notes: list[str], **facts: Any) -> Model:
        graph = build_main(self.block, self.paths, self.stored)
        require_closed(graph)
        samples, limits = _samples(self.arguments, example), _constraints(self.ranges)
        notes = [*notes, *self._notes]
        return Model(
            graph, kind, constraints=limits, parsed=self, samples=samples, notes=notes, **facts
        )


def _keys(calls: Any, count: int) -> list[str]:
    signature = calls and calls[0]["signature"]
    keys = list(keys_in_spec(json.loads(signature["out_spec"])[1])) if signature else []
    return keys if len(keys) == count else [""] * count


def _samples(names: list[str], example: Any) -> dict[str, Array]:
    return {
        name: to_array(value) if torch.is_tensor(value) else np.asarray(value)
        for name, value in zip(names, pytree.tree_leaves(example))
        if name and value is not None
    }


def _constraints(ranges: dict[str, Any]) -> tuple[str, ...]:
    """torch gives every dynamic size a lower bound of 2, which the graph does not need."""
    found = []
    for symbol, bounds in ranges.items():
        if symbol.isidentifier() and not re.fullmatch(r"z?uf?\d+", symbol):
            low, high = bounds["min_val"], bounds["max_val"]
            found += [f"{symbol} >= {int(low)}"] if low is not None and low > 2 else []
            found += [f"{symbol} <= {int(high)}"] if high is not None else []
    return tuple(found)


def _interpret(block: Block, arguments: list[Any], announce: Announce) -> list[Any]:
    values = dict(zip(block.inputs, arguments)) | block.numbers
    for statement in block.statements:
        inputs, bodies = [values[name] for name in statement.inputs], statement.bodies
        if statement.call.function is not None:
            filled = statement.call.filled(inputs)
            announce(Label(statement.name, statement.outputs, statement.origin))
            results = statement.call.invoke(filled)
        elif statement.higher_order in INLINED:
            is_on = statement.higher_order != GRAD_MODE or statement.call.arguments["arg0"]
            with torch.set_grad_enabled(torch.is_grad_enabled() and is_on):
                results = _interpret(bodies[0], inputs, announce)
        elif statement.higher_order == "cond":
            announce(Label(statement.name, (), statement.origin))
            results = _interpret(bodies[0 if inputs[0] else 1], inputs[1:], announce)
        elif statement.higher_order == "while_loop":
            results = inputs[: len(statement.outputs)]
            while _interpret(bodies[0], results + inputs[len(results) :], announce)[0]:
                results = _interpret(bodies[1], results + inputs[len(results) :], announce)
        else:
            raise OpError(f"nothing can run the op {statement.qualified_op}")
        values.update(zip(statement.outputs, leaves(results)))
    return [values.get(name) for name in block.outputs]


def model_from_archive(archive: Archive, kind: Format) -> Model:
    try:
        content = archive.read_json(f"models/{archive.program}.json")
        program = Exported(content, _stored_in(archive), is_trusted=False)
        notes: list[str] = []
        example = _sample_inputs(archive, notes)
        description = f"exported by torch {content.get('torch_version', '')}"
        return program.model(kind, example, notes, files=(archive.path,), description=description)
    except (*_MALFORMED, RecursionError, StopIteration) as error:
        raise LoadError(f"its graph is damaged ({type(error).__name__}: {error})") from None
    except OpError as error:
        raise LoadError(str(error)) from None


def _stored_in(archive: Archive) -> dict[str, Array]:
    stored, arrays = {}, {}
    for kind in ("weights", "constants"):
        for path, payload in archive.payloads(kind).items():
            if payload["use_pickle"]:
                raise LoadError(
                    f"{path} is stored as a pickle, and unpickling can run code. "
                    "If you trust the file, pass torch.export.load(FILE) to graphdbg's Session"
                )
            member, layout = f"data/{kind}/{payload['path_name']}", payload["tensor_meta"]
            key = member, json.dumps(layout)
            if key not in arrays:
                arrays[key] = _weight(path, archive.mapped(member), layout)
            stored[path] = arrays[key]
    return stored


def _weight(path: str, data: Array, layout: Any) -> Array:
    dtype, shape = type_in(layout).dtype, [hint_of(size) for size in layout["sizes"]]
    if dtype is None:
        raise LoadError(f"the weight {path} has a dtype that graphdbg lacks")
    if 0 in shape:
        return freeze(np.empty(shape, dtype))
    strides = [hint_of(stride) * dtype.itemsize for stride in layout["strides"]]
    start = hint_of(layout["storage_offset"]) * dtype.itemsize
    end = start + sum((size - 1) * stride for size, stride in zip(shape, strides)) + dtype.itemsize
    if min(start, *shape, *strides, 0) < 0 or end > data.size:
        raise LoadError(f"the weight {path} needs {end} bytes, but the file has {data.size} for it")
    return freeze(np.ndarray(shape, dtype, data, start, strides))


def _sample_inputs(archive: Archive, notes: list[str]) -> Any:
    """torch's restricted unpickler builds only tensors and plain containers."""
    member = f"data/sample_inputs/{archive.program}.pt"
    if member not in archive or not (data := archive.read(member)):
        return ()
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL (\S+)", str(error))
        reason = f"unpickling them would run {named[1] if named else 'code'}"
    except Exception:
        reason = "they are damaged"
    notes.append(f"warning: its sample inputs are left out, as {reason}")
    return ()


def model_from_program(exported: torch.export.ExportedProgram, example: Any, kind: Format) -> Model:
    """By way of the JSON that a .pt2 would hold. The weights are shared with the program."""
    from torch._export.serde import schema, serialize

    try:
        writer = serialize.GraphModuleSerializer(exported.graph_signature, [])
        graph_module: Any = serialize._dataclass_to_dict(writer.serialize(exported.graph_module))
        with suppress(NotImplementedError):  # A class of results that has no name in a file.
            nesting = pytree.treespec_dumps(exported.call_spec.out_spec)  # pyright: ignore
            graph_module["module_call_graph"] = [{"signature": {"out_spec": nesting}}]
        ranges = serialize.serialize_range_constraints(exported.range_constraints)
        content = {
            "schema_version": {"major": schema.SCHEMA_VERSION[0]},
            "graph_module": json.loads(json.dumps(graph_module, cls=serialize.EnumEncoder)),
            "range_constraints": serialize._dataclass_to_dict(ranges),
        }
        tensors = {**exported.state_dict, **exported.constants}
        arrays = {id(x): freeze(to_array(x)) for x in tensors.values() if torch.is_tensor(x)}
        stored = {path: arrays[id(x)] for path, x in tensors.items() if id(x) in arrays}
        model = Exported(content, stored, is_trusted=True).model(kind, exported.example_inputs, [])
        if isinstance(example, Mapping):
            unknown = [name for name in example if name not in model.graph.inputs]
            if unknown:
                raise LoadError(
                    f"it has no input {unknown[0]}, only {', '.join(model.graph.inputs)}"
                )
            model.samples = {**model.samples, **_samples(list(example), list(example.values()))}
        else:
            model.samples = {**model.samples, **_samples(model.parsed.arguments, example)}
        return model
    except (RuntimeError, OpError) as error:
        raise LoadError(f"the exported program cannot be read: {reason_of(error)}") from None
