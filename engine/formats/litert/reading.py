"""Reads the tables of a .tflite file, and leaves its weights where they are."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ...errors import LoadError
from ...ir.graph import Graph
from ...storage.mapped_files import MOST_COPIED, WeightFile
from ...values import Array, freeze

_BUNDLE = "; graphdbg opens the .tflite files inside"
_OTHER_FILES = {
    b"PK\x03\x04": f"a zip archive, as a MediaPipe task or a Keras model is{_BUNDLE} a task",
    b"\0\0PK\x03\x04": f"a MediaPipe task, which is a zip archive{_BUNDLE} it",
    b"LITERTLM": f"a LiteRT-LM bundle{_BUNDLE} it",
    b"GGUF": "a GGUF file; name it FILE.gguf",
    b"\x89HDF": "a Keras model in HDF5; convert it to .tflite first",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x08": "a protocol buffer, as an ONNX model or a SavedModel is; name ONNX models FILE.onnx",
    b"\x80": "a pickle",
    b"<": "a web page or XML, as a failed download leaves",
    b"{": "JSON",
}


@dataclass(eq=False)
class File:
    """An open .tflite file. `tree` is the schema's ModelT, whose buffers view `content`."""

    path: Path  # Absolute, as a child process may stand in another folder.
    content: Array
    tree: Any
    # Filled as subgraphs are imported.
    names: dict[int, list[str]] = field(default_factory=dict)  # By subgraph, then tensor.
    subgraph_of: dict[Graph, int] = field(default_factory=dict)

    def data_of(self, buffer: int) -> Array:
        """The bytes of a buffer. Those of a large model stand behind its tables."""
        found = self.tree.buffers[buffer]
        return self.part(found.offset, found.size) if found.offset > 1 else self.some(found.data)

    def part(self, offset: int, size: int) -> Array:
        if offset + size > self.content.size:
            raise LoadError(
                f"the file is cut short: it has {self.content.size} bytes, "
                f"and a weight ends at byte {offset + size}"
            )
        return self.content[offset : offset + size]

    def some(self, data: Array | None) -> Array:
        return self.content[:0] if data is None else data


def read_file(path: Path) -> File:
    source = WeightFile(path, is_mapped=path.stat().st_size > MOST_COPIED)
    content = freeze(source.read(0, source.size))
    if (start := content[:64].tobytes())[4:8] != b"TFL3":
        raise LoadError(_foreign(start))
    with damage_explained(
        "it is a LiteRT (TensorFlow Lite) model that is cut short or damaged: "
        f"its tables reach past its {source.size} bytes"
    ):
        tree = schema.ModelT.InitFromPackedBuf(content.data, 0)
    if not tree.subgraphs:
        raise LoadError("it has no subgraph, so it is damaged or holds only metadata")
    return File(path.absolute(), content, tree)


def _foreign(start: bytes) -> str:
    if start[4:8] == b"ET12":
        return "it is no .tflite file but an ExecuTorch program, which graphdbg does not open"
    for magic, kind in _OTHER_FILES.items():
        if start.lstrip().startswith(magic):
            return f"it is no .tflite file but {kind}"
    if len(start) < 8:
        return f"it is cut short: it has only {len(start)} bytes"
    return "it is no .tflite file: those have TFL3 at byte 4. It may be encrypted or compressed"


@contextmanager
def damage_explained(message: str) -> Iterator[None]:
    """Nothing checks a flatbuffer's offsets and indices before they are followed."""
    try:
        yield
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, AttributeError):
        raise LoadError(message) from None


def text_of(given: bytes | None) -> str:
    return (given or b"").decode(errors="replace")


def integers(vector: Any) -> tuple[int, ...]:
    """An absent vector is an empty one."""
    return () if vector is None else tuple(map(int, vector))


def names_of(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}
