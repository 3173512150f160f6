"""Types as schemas and kernels spell them, such as `seq(tensor(float))`, and as users read them."""

import re
from collections.abc import Iterable
from functools import cache

import onnx
from onnx import TensorProto, helper

from .... import dtypes
from ....ir.graph import ValueType

_ELEMENTS = {code: name.lower() for name, code in TensorProto.DataType.items() if code}
_CODES = {name: code for code, name in _ELEMENTS.items()}
_MOST_LISTED = 8


def tensor_of(code: int) -> str | None:
    return f"tensor({_ELEMENTS[code]})" if code in _ELEMENTS else None


def spelt(declared: ValueType | None) -> str | None:
    """None if the declaration leaves it open."""
    if declared is None or declared.dtype is None:
        return None
    name = tensor_of(dtypes.ONNX_CODE[declared.dtype])
    name = name and f"seq({name})" if declared.kind == "sequence" else name
    return name and f"optional({name})" if declared.optional else name


def element_of(name: str) -> str:
    """What a sequence or an optional holds."""
    return name.partition("(")[2][:-1]


def as_proto(name: str, shape: Iterable[int | None] | None = None) -> onnx.TypeProto:
    inner = element_of(name)
    match name.partition("(")[0]:
        case "seq":
            return helper.make_sequence_type_proto(as_proto(inner))
        case "optional":
            return helper.make_optional_type_proto(as_proto(inner))
        case "map":
            key, _, item = inner.partition(",")
            return helper.make_map_type_proto(_CODES[key], as_proto(item.strip()))
    code = _CODES.get(inner or name, TensorProto.UNDEFINED)
    return helper.make_tensor_type_proto(code, None if shape is None else list(shape))


@cache
def in_words(name: str) -> str:
    """`seq(tensor(double))` gives `sequence of float64`."""
    kind, inner = name.partition("(")[0], element_of(name)
    if kind == "tensor" and _CODES.get(inner) in dtypes.BY_ONNX_CODE:
        return dtypes.name_of(dtypes.BY_ONNX_CODE[_CODES[inner]])
    prefix = {"seq": "sequence of ", "optional": "optional "}.get(kind)
    return prefix + in_words(inner) if prefix else name


def listed(names: Iterable[str]) -> str:
    """Some types as a choice, with the usual ones first."""
    words = sorted(set(map(in_words, names)), key=_rank)
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1} more"]
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _rank(word: str) -> tuple[bool, bool, bool, str]:
    is_usual = re.fullmatch(r"float(16|32|64)|int(32|64)|bool", word)
    return " " in word, word != "float32", not is_usual, word
