"""An operator's name, and its options under the schema's names, with words for its enums."""

import re
import struct
from contextlib import suppress
from functools import cache
from typing import Any, cast

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from .reading import File, names_of, text_of

_TYPE_OPTIONS = "output_type out_type idx_out_type in_data_type out_data_type quantized_bias_type"
_WORDS = {
    "padding": names_of(schema.Padding),
    "fused_activation_function": names_of(schema.ActivationFunctionType),
    "weights_format": names_of(schema.FullyConnectedOptionsWeightsFormat),
    "mode": names_of(schema.MirrorPadMode),
    **dict.fromkeys(_TYPE_OPTIONS.split(), names_of(schema.TensorType)),
}
_COMPUTATIONS = ("body_subgraph_index", "update_computation_subgraph_index")
_BUILTIN_OPS = names_of(schema.BuiltinOperator)


def op_of(file: File, operator: Any) -> str:
    code = file.tree.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    name = _BUILTIN_OPS.get(number, f"BUILTIN_{number}")
    return text_of(code.customCode) or name if name == "CUSTOM" else name


def attributes_of(file: File, operator: Any) -> dict[str, Any]:
    op, options = op_of(file, operator), operator.builtinOptions or operator.builtinOptions2
    if options is None:
        return _custom_attributes(op, _custom_options(file, operator))
    attrs = {}
    for field, value in vars(options).items():
        name = _snake_case(field)
        if name == "composite_attributes":
            attrs |= _flexible(file.some(value).tobytes()) | attrs
        elif name in _COMPUTATIONS and op in ("STABLEHLO_REDUCE_WINDOW", "STABLEHLO_SCATTER"):
            inner = file.tree.subgraphs[value].operators or ()
            attrs["computation"] = ", ".join(op_of(file, member) for member in inner)
        elif value is not None and name != "composite_attributes_format":
            attrs[name] = _WORDS.get(name, {}).get(plain := _plain(value), plain)
    return attrs


@cache
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", r"_\g<0>", name).lower()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | list):
        return tuple(map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    return text_of(value) if isinstance(value, bytes) else value


def _custom_options(file: File, operator: Any) -> bytes:
    if operator.largeCustomOptionsOffset > 1:
        data = file.part(operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize)
        return data.tobytes()
    return file.some(operator.customOptions).tobytes()


def _custom_attributes(op: str, data: bytes) -> dict[str, Any]:
    """A custom op's options are its own business, but most are a FlexBuffer's map."""
    if op == "Convolution2DTransposeBias" and len(data) >= 12:
        padding, across, down = struct.unpack_from("<3i", data)
        return {
            "padding": "SAME" if padding == 1 else "VALID",
            "stride_w": across,
            "stride_h": down,
        }
    return _flexible(data)


def _flexible(data: bytes) -> dict[str, Any]:
    with suppress(Exception):  # Bytes of another kind fail in many ways.
        if (root := cast(Any, flexbuffers.GetRoot(data))).IsMap:
            return {key: _plain(value) for key, value in root.Value.items()}
    return {}
