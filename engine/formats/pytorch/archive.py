"""The zip that `torch.export.save` writes, and the files that are often mistaken for it."""

import json
import struct
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import LoadError
from ...host.memory import LARGEST_RESULT
from ...storage import mapped_files
from ...values import Array, format_size

ZIP_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the name and the extra field.
_ALIGNMENT = 16

_USE_A_FUNCTION = (
    "Write a function that builds the module, loads this file and returns "
    "(module, example_inputs), and open FILE.py:FUNCTION; or save it with torch.export.save"
)
_SAVE_AGAIN = "load it with torch.export.load if you trust it, and save it again with torch 2.13"


def _opened(path: Path) -> zipfile.ZipFile:
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
        archive = zipfile.ZipFile(path)
        # In a cut .pt2, zipfile may find the zip of the sample inputs, which starts further on.
        if any(member.header_offset == 0 for member in archive.infolist()):
            return archive
    raise LoadError(
        "it is a zip archive, such as a .pt2 or a PyTorch checkpoint, that is cut short "
        "or damaged; copy or save it again"
    )


class Archive:
    """Members are named without the one folder that holds them all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        is_large = path.stat().st_size > mapped_files.MOST_COPIED
        # Private, so that no kernel can write to the file.
        self._file = mapped_files.WeightFile(path, is_mapped=is_large, is_private=True)
        start = self._file.read(0, min(len(ZIP_MAGIC), self._file.size)).tobytes()
        if start[:1] == b"\x80":
            raise LoadError(
                "it is a Python pickle, such as an old PyTorch checkpoint, which holds no graph "
                f"and can run code. {_USE_A_FUNCTION}"
            )
        if start != ZIP_MAGIC:
            raise LoadError("it is not the zip archive that torch.export.save writes")
        self._zip = _opened(path)
        self._members = {info.filename.partition("/")[2]: info for info in self._zip.infolist()}
        self._mapped: dict[str, Array] = {}
        programs = [
            name.removeprefix("models/").removesuffix(".json")
            for name in self._members
            if name.startswith("models/") and name.endswith(".json")
        ]
        if not programs:
            raise LoadError(self._what_it_is())
        if len(programs) > 1 and "model" not in programs:
            raise LoadError(
                f"it holds several programs ({', '.join(programs[:8])}); "
                "save the one to debug with torch.export.save"
            )
        self.program = "model" if "model" in programs else programs[0]
        if "byteorder" in self and self.read("byteorder") != b"little":
            raise LoadError("it was saved on a big-endian machine, which is not supported")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def _what_it_is(self) -> str:
        names = [info.filename for info in self._zip.infolist()]
        if any(name.endswith("serialized_exported_program.json") for name in names):
            return f"it is a .pt2 of torch 2.7 or older, whose weights are pickled; {_SAVE_AGAIN}"
        if any("aotinductor/" in name for name in names):
            return (
                "it is an AOTInductor package, which holds compiled code and no graph; "
                "save the exported program with torch.export.save"
            )
        if "constants.pkl" in self or any(name.startswith("code/") for name in self._members):
            return (
                "it is a TorchScript file, which holds code to run. Open the module that it was "
                "made from: write a function that returns (module, example_inputs), and open "
                "FILE.py:FUNCTION; or save that module with torch.export.save"
            )
        if "data.pkl" in self:
            return (
                "it is a PyTorch checkpoint from torch.save, such as a state dict, which has "
                f"weights but no graph. {_USE_A_FUNCTION}"
            )
        if names and all(name.endswith(".npy") for name in names):
            return "it is an .npz of NumPy arrays, not a model; give it as inputs with -i"
        listed = ", ".join(names[:3]) + ", ..." * (len(names) > 3)
        return (
            f"it is a zip archive ({listed}), but no .pt2 from torch.export.save; "
            "if a model is in it, unpack it first"
        )

    def _member(self, name: str) -> zipfile.ZipInfo:
        if name not in self._members:
            raise LoadError(f"the archive lacks {name}; save it again")
        return self._members[name]

    def read(self, name: str) -> bytes:
        member = self._member(name)
        if member.file_size > LARGEST_RESULT:
            raise LoadError(f"{name} unpacks to {format_size(member.file_size)}, which is too much")
        try:
            return self._zip.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise LoadError(f"{name} in the archive is damaged: {error}") from None

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except (ValueError, RecursionError):
            raise LoadError(f"{name} in the archive is not JSON") from None

    def payloads(self, kind: str) -> dict[str, Any]:
        """What the archive says of each of its `weights` or `constants`."""
        config = f"data/{kind}/{self.program}_{kind}_config.json"
        if config not in self and f"data/{kind}/{self.program}.pt" in self:
            raise LoadError(f"its {kind} are pickled, as torch 2.8 saved them; {_SAVE_AGAIN}")
        return self.read_json(config)["config"] if config in self else {}

    def mapped(self, name: str) -> Array:
        """A member's bytes. A large file keeps them, unless another tool has packed it again."""
        if name not in self._mapped:
            member = self._member(name)
            lengths = _LOCAL_HEADER.unpack(
                self._file.read(member.header_offset, _LOCAL_HEADER.size).data
            )
            start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
            if member.compress_type == zipfile.ZIP_STORED and start % _ALIGNMENT == 0:
                self._mapped[name] = self._file.read(start, member.file_size)
            else:
                self._mapped[name] = np.frombuffer(self.read(name), np.uint8).copy()
        return self._mapped[name]
