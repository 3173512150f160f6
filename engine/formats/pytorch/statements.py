"""Reads an exported graph from its JSON. Nothing in it is evaluated, imported or unpickled."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch

from ...errors import LoadError
from ...ir.graph import MAX_NESTING, ValueType
from ...ir.origin import NodeOrigin, python_frames
from .arrays import NUMPY_DTYPES
from .calls import Call, Operand, leaves
from .formulas import dim_of, formula, hint_of
from .operators import find_function

HIGHER_ORDER = "torch.ops.higher_order."
_AUTOCAST, GRAD_MODE = "wrap_with_autocast", "wrap_with_set_grad_enabled"
INLINED = (_AUTOCAST, GRAD_MODE)

# The codes of torch._export.serde.schema, which takes a second to import.
_FIRST_DTYPES = "uint8 int8 int16 int32 int64 half float double chalf cfloat cdouble bool bfloat16"
_LATER_DTYPES = """
    uint16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu uint32 uint64
"""
DTYPES: dict[int, torch.dtype] = {
    code: getattr(torch, name)
    for first, names in ((1, _FIRST_DTYPES), (28, _LATER_DTYPES))
    for code, name in enumerate(names.split(), first)
}
_STRIDED = 7
_MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
_NUMBER_TYPES = {"int": torch.int64, "bool": torch.bool, "float": torch.float64}


@dataclass(eq=False)
class Statement:
    """A node of the exported graph. Its call's function is None unless torch may run it."""

    name: str
    target: str
    call: Call
    inputs: list[str]
    outputs: list[str]  # With the empty name for a result that is None.
    origin: NodeOrigin
    bodies: list[Block]

    @property
    def qualified_op(self) -> str:
        return ".".join(self.target.removeprefix("torch.ops.").split(".")[:2])

    @property
    def higher_order(self) -> str | None:
        is_one = self.target.startswith(HIGHER_ORDER)
        return self.target.removeprefix(HIGHER_ORDER) if is_one else None


@dataclass(eq=False)
class Block:
    """A graph. A fixed number that it passes to a body, or returns, has a name in `numbers`."""

    name: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # Under which the module returns each output.
    statements: list[Statement] = field(default_factory=list)
    types: dict[str, ValueType] = field(default_factory=dict)
    layouts: dict[str, Any] = field(default_factory=dict)  # What the file says of each tensor.
    numbers: dict[str, Any] = field(default_factory=dict)
    hints: dict[str, int] = field(default_factory=dict)  # The sizes that the export saw.


class Reader:
    def __init__(self, *, is_trusted: bool) -> None:
        self._is_trusted = is_trusted
        self.notes: dict[str, None] = {}
        self._autocast_devices: frozenset[str] = frozenset()  # Other than the CPU.

    def block(
        self, name: str, graph: Any, depth: int = 0, autocast: torch.dtype | None = None
    ) -> Block:
        if depth > MAX_NESTING:
            raise LoadError(f"its bodies are nested more than {MAX_NESTING} deep")
        block = Block(name, layouts=graph["tensor_values"])
        for tensor, layout in block.layouts.items():
            block.types[tensor] = type_in(layout)
        for kind, dtype in _NUMBER_TYPES.items():
            for number, value in graph.get(f"sym_{kind}_values", {}).items():
                block.types[number] = ValueType(NUMPY_DTYPES[dtype], ())
                block.hints[number] = hint_of(value)
                if "as_expr" in value:
                    formula(value["as_expr"]["expr_str"])
        block.inputs = _names(graph["inputs"])
        block.outputs = _names(graph["outputs"], block.numbers)
        block.statements = [
            self._statement(node, block, depth, autocast) for node in graph["nodes"]
        ]
        return block

    def _statement(
        self, node: Any, block: Block, depth: int, autocast: torch.dtype | None
    ) -> Statement:
        target, inputs, arguments, graphs = node["target"], [], {}, []
        for at, given in enumerate(node["inputs"]):
            if "as_graph" in given["arg"]:
                graphs.append(given["arg"]["as_graph"])
            else:
                arguments[given["name"] or f"arg{at}"] = _argument(given["arg"], inputs)
        inner, devices = autocast, self._autocast_devices
        if target == HIGHER_ORDER + _AUTOCAST:
            device, dtype, is_enabled = list(arguments.values())[:3]
            if device == "cpu":
                inner = (dtype or torch.bfloat16) if is_enabled else None
            else:
                self._autocast_devices = devices | {device} if is_enabled else devices - {device}
        bodies = [self.block(body["name"], body["graph"], depth + 1, inner) for body in graphs]
        self._autocast_devices = devices
        if target in (f"{HIGHER_ORDER}cond", f"{HIGHER_ORDER}while_loop"):
            passed = [given["arg"] for given in node["inputs"] if "as_graph" not in given["arg"]]
            inputs = _names(passed, block.numbers)
        is_op = not target.startswith(HIGHER_ORDER)
        function = find_function(target, is_trusted=self._is_trusted) if is_op else None
        outputs = _names(node["outputs"])
        name = node.get("name") or next(filter(None, outputs), target.split(".")[-2])
        metadata = node["metadata"]
        origin = _origin(metadata.get("nn_module_stack", ""), metadata.get("stack_trace", ""))
        call = Call(function, arguments, autocast)
        if inputs and inputs[0] in block.layouts:
            call.storage_offset = hint_of(block.layouts[inputs[0]]["storage_offset"])
        if devices and hasattr(function, "_schema") and outputs and outputs[0] in block.layouts:
            self._follow_autocast(call, block.layouts[outputs[0]], devices)
        return Statement(str(name), target, call, inputs, outputs, origin, bodies)

    def _follow_autocast(self, call: Call, result: Any, devices: frozenset[str]) -> None:
        """A GPU's autocast has rules of its own. The result's dtype tells what they did."""
        device, dtype = result["device"]["type"], DTYPES[result["dtype"]]
        if device not in devices:
            self.notes[
                f"warning: it was exported on the {device}, where its autocast for "
                f"{' and '.join(sorted(devices))} does nothing; so that part keeps its precision"
            ] = None
            return
        self.notes[
            f"its autocast for {device} runs on the CPU's kernels, in the dtypes of the export"
        ] = None
        is_view = any(returned.alias_info for returned in call.function._schema.returns)
        call.cast_to = dtype if dtype.is_floating_point and not is_view else None


def type_in(layout: Any) -> ValueType:
    for size in (*layout["strides"], layout["storage_offset"]):
        dim_of(size)  # Code is refused wherever it stands.
    shape = tuple(map(dim_of, layout["sizes"]))
    return ValueType(NUMPY_DTYPES.get(DTYPES[layout["dtype"]]), shape)


def _names(arguments: list[Any], numbers: dict[str, Any] | None = None) -> list[str]:
    """One name for each value. A fixed number is entered in `numbers`, or has the empty name."""
    read: list[str] = []
    names = []
    for value in leaves([_argument(argument, read) for argument in arguments]):
        if numbers is not None and isinstance(value, int | float):
            names.append(f"number_{len(numbers)}")
            numbers[names[-1]] = value
        else:
            names.append(read[value.position] if isinstance(value, Operand) else "")
    return names


def _argument(argument: dict[str, Any], inputs: list[str]) -> Any:
    """Appends to `inputs` the names that the argument reads, and has an Operand for each."""

    def operand(name: str, is_number: bool = False) -> Operand:
        inputs.append(str(name))
        return Operand(len(inputs) - 1, is_number)

    def items_as(kind: str, items: list[Any]) -> list[Any]:
        return [_argument({kind: item}, inputs) for item in items]

    [(kind, value)] = argument.items()
    match kind:
        case "as_none":
            return None
        case "as_tensor":
            return operand(value["name"])
        case "as_name":
            return operand(value, is_number=True)
        case "as_int":
            return int(value)
        case "as_float":
            return float(value)  # Infinities and NaN are written as words.
        case "as_bool":
            return bool(value)
        case "as_string" | "as_operator":
            return str(value)
        case "as_complex":
            return complex(float(value["real"]), float(value["imag"]))
        case "as_scalar_type":
            return DTYPES[value]
        case "as_memory_format":
            return _MEMORY_FORMATS[value]
        case "as_layout" if value == _STRIDED:
            return torch.strided
        case "as_layout":
            raise LoadError("it makes a sparse tensor, and graphdbg shows only dense ones")
        case "as_device":
            return torch.device("cpu")
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _argument(value, inputs)
        case "as_nested_tensors":
            return items_as("as_tensors", value)
        case "as_int_lists" | "as_float_lists":
            return items_as(kind.replace("_list", ""), value)
        case "as_string_to_argument":
            return [[str(key), _argument(item, inputs)] for key, item in value.items()]
        case "as_custom_obj":
            raise LoadError(f"{value['name']} is a pickled object, and unpickling can run code")
        case _ if kind.endswith("s"):
            return items_as(kind.removesuffix("s"), value)
    raise LoadError(f"it has an argument of the unknown kind {kind}; upgrade graphdbg")


@lru_cache(maxsize=64)  # Neighbouring nodes mostly share one.
def _origin(modules: str, stack_trace: str) -> NodeOrigin:
    """Each of the `modules` is written as KEY,PATH,CLASS."""
    paths = tuple("".join(entry.split(",")[1:2]) for entry in modules.split(";"))
    if paths[-1].startswith("_empty_nn_module_stack"):
        paths = ("",)
    return NodeOrigin(paths[-1], python_frames(stack_trace), modules=paths)
