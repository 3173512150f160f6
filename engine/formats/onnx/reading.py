"""Parses an ONNX file, and says what the file is when it is not one."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ...errors import LoadError
from ...storage.files import read_text
from .weights import WeightStore

_GRAPH_FIELD, _INITIALIZER_FIELD, _RAW_DATA_FIELD = 7, 5, 9
_ELEMENT_TYPE_TAG = 0x10
_LARGE_TENSOR = 1 << 14
_TOO_DEEP = "its bodies are nested deeper than protobuf reads, which is about 30 levels"

_OTHER_FORMATS = (
    (0, b"PK\x03\x04", "a zip archive (a PyTorch checkpoint or an .npz), not an ONNX model"),
    (0, b"\x80", "a Python pickle (a PyTorch checkpoint?), not an ONNX model"),
    (0, b"GGUF", "a GGUF file, not an ONNX model"),
    (0, b"\x89HDF", "an HDF5 (Keras) file, not an ONNX model"),
    (0, b"\x93NUMPY", "a NumPy array, not an ONNX model"),
    (0, b"\x1f\x8b", "gzip-compressed; unpack it first"),
    (4, b"TFL3", "a TensorFlow Lite file, not an ONNX model"),
    (4, b"ORTM", "in onnxruntime's .ort format, not an ONNX model"),
    (8, b'{"', "a safetensors file, which has weights but no graph"),
    (0, b"<", "HTML or ONNX text, not a binary ONNX model (ONNX text ends in .onnxtxt)"),
    (0, b"{", "JSON, not a binary ONNX model (JSON ends in .json)"),
    (0, b"ir_version", "protobuf text, not a binary ONNX model (such text ends in .textproto)"),
)


def read_text_model(path: Path) -> onnx.ModelProto:
    return _TEXT_PARSERS[path.suffix.lower()](read_text(path))


def _parse_textproto(text: str) -> onnx.ModelProto:
    from google.protobuf import text_format

    return _parse_with(text_format.Parse, text_format.Error, text, "protobuf text")


def _parse_json(text: str) -> onnx.ModelProto:
    from google.protobuf import json_format

    return _parse_with(json_format.Parse, json_format.Error, text, "JSON")


def _parse_with(
    parse: Callable[[str, onnx.ModelProto], onnx.ModelProto],
    failure: type[Exception],
    text: str,
    form: str,
) -> onnx.ModelProto:
    try:
        # Through the binary form, so that every file has the same limit on nesting.
        return onnx.ModelProto.FromString(parse(text, onnx.ModelProto()).SerializeToString())
    except (failure, DecodeError, ValueError, RecursionError) as error:
        if isinstance(error, DecodeError | RecursionError) or "recursion depth" in str(error):
            raise LoadError(_TOO_DEEP) from None
        raise LoadError(f"not an ONNX model in {form}: {_shortened(str(error))}") from None


def _parse_onnx_text(text: str) -> onnx.ModelProto:
    try:
        return onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, DecodeError, RuntimeError, ValueError, IndexError) as error:
        if "MaxDepth" in str(error):
            raise LoadError(_TOO_DEEP) from None
        reason = error.args[0]
        text = reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)
        raise LoadError(f"not valid ONNX text: {_shortened(text)}") from None


_TEXT_PARSERS = {
    **dict.fromkeys((".onnxtxt", ".onnxtext"), _parse_onnx_text),
    **dict.fromkeys((".textproto", ".txtpb", ".pbtxt", ".prototxt"), _parse_textproto),
    **dict.fromkeys((".onnxjson", ".json"), _parse_json),
}
TEXT_SUFFIXES = tuple(_TEXT_PARSERS)


def _shortened(message: str) -> str:
    """Cuts a parser's message down. It quotes the whole line of the file, which may be huge."""
    lines = [" ".join(line.split()) for line in message.splitlines() if line.strip()]
    return " ".join(line if len(line) < 200 else f"{line[:200]}..." for line in lines[:5])


def read_binary(path: Path, store: WeightStore) -> onnx.ModelProto:
    """Parses a binary model. Large weights stay in the file, and `store` is told where they are."""
    with _mapped(path) as data:
        for offset, magic, what in _OTHER_FORMATS:
            if data[offset : offset + len(magic)] == magic and data[0] != 0x08:
                raise LoadError(f"the file is {what}")
        if path.suffix.lower() == ".pb" and is_test_data(path):
            raise LoadError("the file is an ONNX tensor, not a model; give it with -i")
        try:
            return _parse_model(data, store)
        except (DecodeError, IndexError) as error:
            if "MaxDepth" in str(error):
                raise LoadError(_TOO_DEEP) from None
            # Field 1, the IR version, opens every ONNX file.
            cause = "cut short (truncated) or corrupt" if data[0] == 0x08 else "not an ONNX model"
            raise LoadError(f"the file is {cause}") from None


def is_test_data(path: Path) -> bool:
    """Whether a file holds an ONNX tensor, sequence or optional.

    Their second field is a number, the element type. A model's is the name of its producer.
    """
    with suppress(OSError, ValueError, DecodeError, IndexError), _mapped(path) as data:
        return any(data[start] == _ELEMENT_TYPE_TAG for _, start, *_ in _fields(data, 0, len(data)))
    return False


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _parse_model(data: mmap.mmap, store: WeightStore) -> onnx.ModelProto:
    model = onnx.ModelProto()
    for number, start, body, end in _fields(data, 0, len(data)):
        if number == _GRAPH_FIELD:
            _parse_graph(model.graph, data, body, end, store)
        else:
            model.MergeFromString(data[start:end])
    return model


def _parse_graph(
    graph: onnx.GraphProto, data: mmap.mmap, begin: int, stop: int, store: WeightStore
) -> None:
    graph.SetInParent()
    for number, start, body, end in _fields(data, begin, stop):
        if number != _INITIALIZER_FIELD or end - body < _LARGE_TENSOR:
            continue
        graph.MergeFromString(data[begin:start])
        begin = end
        tensor, extent = graph.initializer.add(), None
        for inner_number, inner_start, inner_body, inner_end in _fields(data, body, end):
            if inner_number == _RAW_DATA_FIELD:
                extent = (inner_body, inner_end - inner_body)
            else:
                tensor.MergeFromString(data[inner_start:inner_end])
        if extent:
            store.leave_in_file(tensor, *extent)
    graph.MergeFromString(data[begin:stop])


def _fields(data: mmap.mmap, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each protobuf field's number, and the offsets of its tag, its content and its end."""
    while at < stop:
        tag, body = _varint(data, at)
        match tag & 7:
            case 0:
                end = _varint(data, body)[1]
            case 1 | 5:
                end = body + (8 if tag & 7 == 1 else 4)
            case 2:
                length, body = _varint(data, body)
                end = body + length
            case _:
                raise DecodeError
        if end > stop or tag < 8:
            raise DecodeError
        yield tag >> 3, at, body, end
        at = end


def _varint(data: mmap.mmap, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number, at
    raise DecodeError
