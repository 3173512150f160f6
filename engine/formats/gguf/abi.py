"""The installed build of llama.cpp, with its structs laid out as its own headers say.

`ggml_tensor` changes between builds. So its layout is read from the `ggml.h` that is installed with
the library, and then tried on tensors of known content. A build that fails that is refused.
"""

import ctypes
import re
import struct
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import LoadError

_C_TYPES = {"int32_t": ctypes.c_int32, "int64_t": c_int64, "size_t": c_size_t, "int": c_int}
_C_TYPES |= {"char": ctypes.c_char, "bool": c_bool, "float": c_float}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_FIELD = re.compile(r"(?P<type>.*?)(?P<name>\w+)\s*(?:\[(?P<length>.*)\])?", re.DOTALL)
_TENSOR_FIELDS = "type ne nb op op_params flags src view_src view_offs data name"
# The bindings declare these themselves, and they are passed by value.
_BOUND_STRUCTS = ("llama_model_params", "llama_context_params", "llama_batch")


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class Build(NamedTuple):
    llama: Any  # The module `llama_cpp`.
    ggml: ctypes.CDLL
    tensor: Any  # `struct ggml_tensor`, with plain numbers for its pointers.
    compute_flag: int  # A node without it belongs to a branch that is not taken.

    def function(self, name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *parameters)((name, self.ggml))


@cache
def installed_build() -> Build:
    try:
        llama_cpp = import_module("llama_cpp")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise LoadError(
            f"llama-cpp-python does not load: {error}; pip install 'graphdbg[llama]'"
        ) from None
    try:
        return _checked_build(llama_cpp)
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise LoadError(
            f"graphdbg cannot read the graphs of this llama-cpp-python {llama_cpp.__version__}: "
            f"{error}. pip install --force-reinstall llama-cpp-python==0.3.38 gives one that it can"
        ) from None


def _checked_build(llama_cpp: Any) -> Build:
    library = Path(llama_cpp.llama_cpp._lib._name)
    # LLAMA_CPP_LIB_PATH may name another build, which must then have its own headers.
    prefix = library.parent.parent
    include = (prefix.parent if prefix == Path(llama_cpp.__file__).parent else prefix) / "include"
    ggml_h, llama_h = (
        _COMMENT.sub("", (include / name).read_text("utf-8")) for name in ("ggml.h", "llama.h")
    )
    for name in _BOUND_STRUCTS:
        bound = [field[0] for field in getattr(llama_cpp, name)._fields_]
        if bound != [field["name"] for field in _fields(llama_h, name)]:
            raise ValueError(f"its bindings and its llama.h differ on {name}")
    ggml = ctypes.CDLL(str(library.with_name(library.name.replace("llama", "ggml-base"))))
    if not (flag := re.search(r"GGML_TENSOR_FLAG_COMPUTE\s*=\s*(\d+)", ggml_h)):
        raise ValueError("its ggml.h has no GGML_TENSOR_FLAG_COMPUTE")
    build = Build(llama_cpp, ggml, tensor_struct(ggml_h), int(flag[1]))
    try_layout(build)
    return build


def _fields(header: str, name: str) -> list[re.Match[str]]:
    if not (body := re.search(rf"struct\s+{name}\s*{{([^{{}}]*)}}", header)):
        raise ValueError(f"its headers have no plain struct {name}")
    fields = [_FIELD.fullmatch(text.strip()) for text in body[1].split(";")[:-1]]
    if not all(fields):
        raise ValueError(f"its {name} has a field of an unknown form")
    return [field for field in fields if field]


def tensor_struct(header: str) -> Any:
    """From the text of a ggml.h, without its comments."""
    numbers = dict(re.findall(r"#\s*define\s+(\w+)\s+(\d+)\s*$", header, re.MULTILINE))
    numbers |= {f"sizeof({name})": ctypes.sizeof(kind) for name, kind in _C_TYPES.items()}
    fields = []
    for field in _fields(header, "ggml_tensor"):
        words = field["type"].split()
        kind = c_void_p if "*" in field["type"] else c_int if "enum" in words else None
        kind = kind or _C_TYPES[" ".join(words)]
        if field["length"]:
            terms = [term.strip() for term in field["length"].split("/")]
            length, *divisor = (int(numbers.get(term, term)) for term in terms)
            kind *= length // divisor[0] if divisor else length
        fields.append((field["name"], kind))
    if missing := set(_TENSOR_FIELDS.split()).difference(dict(fields)):
        raise ValueError(f"its ggml_tensor has no {min(missing)}")
    return type("ggml_tensor", (ctypes.Structure,), {"_fields_": fields})


def try_layout(build: Build) -> None:
    """Has the library make a few tensors, and raises ValueError unless they read as they should.

    Numbers are compared, and no pointer is followed. No header says where an op keeps its
    parameters, so that is tried on ROPE, which has the most.
    """
    function, pointer = build.function, c_void_p
    context = function("ggml_init", pointer, InitParams)(InitParams(1 << 16))
    new = function("ggml_new_tensor_3d", pointer, pointer, c_int, *[c_int64] * 3)
    x = new(context, 1, 8, 3, 5)  # Of float16.
    function("ggml_set_name", pointer, pointer, c_char_p)(x, b"known")
    function("ggml_set_output", None, pointer)(x)
    view = function("ggml_view_1d", pointer, pointer, pointer, c_int64, c_size_t)(context, x, 4, 6)
    positions = new(context, 26, 5, 1, 1)  # Of int32.
    settings = 6, 2, 77, 500.0, 0.25, 0.5, 1.5, 32.0, 2.0
    rotate = function("ggml_rope_ext", pointer, *[pointer] * 4, *[c_int] * 3, *[c_float] * 6)
    rope = rotate(context, x, positions, None, *settings)
    data = function("ggml_get_data", pointer, pointer)(x)

    plain, part, turned = map(build.tensor.from_address, (x, view, rope))
    is_as_made = (
        (plain.type, plain.ne[:], plain.nb[:]) == (1, [8, 3, 5, 1], [2, 16, 48, 240])
        and (plain.name, plain.data, plain.op, plain.flags) == (b"known", data, 0, 2)
        and (part.view_src, part.view_offs, part.data) == (x, 6, data + 6)
        and turned.src[:3] == [x, positions, None]
        and struct.unpack_from("4x2i4xi6f", bytes(turned.op_params)) == settings
    )
    function("ggml_free", None, pointer)(context)
    if not is_as_made:
        raise ValueError("its library does not lay tensors out as its ggml.h says")
