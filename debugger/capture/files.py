"""Reads a capture: a folder with `capture.json`, and a file of inputs for each kept call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.formats.python_files import split_entry
from ...engine.storage.files import read_text
from ...engine.storage.manifests import file_hash, parse_manifest, record
from ..results.capture import Capture, Caught, StackFrame

FORMAT = "graphdbg capture"
VERSION = 1
MANIFEST = "capture.json"
MODEL_COPY = "captured-model.onnx"
CALLS = "call-*.npz"
OTHER_MODELS = f"model-*/{MANIFEST}"

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_PATH = {"type": "string", "pattern": r"^[^\u0000]+$"}
_OBJECT, _TEXTS = {"type": "object"}, {"type": "array", "items": _TEXT}
_CAUGHT = record(
    kind={"enum": ["load", "error", "nan", "inf"]},
    message=_TEXT,
    method=_TEXT,
    call=_NUMBER,
    stack={"type": "array", "items": record(file=_TEXT, line=_NUMBER, function=_TEXT, text=_TEXT)},
    inputs={"type": ["string", "null"], "pattern": r"^call-\d+\.npz$"},
)
_SCHEMA = record(
    model=record(path=_PATH, relative=_PATH, sha256=_OBJECT | {"propertyNames": _PATH}),
    session=record(
        onnxruntime=_TEXT,
        providers=_TEXTS,
        provider_options=_OBJECT,
        options=_OBJECT,
        config=_OBJECT,
        disabled_optimizers=_TEXTS,
    ),
    caught=_CAUGHT | {"type": ["object", "null"]},
)


def read_capture(folder: Path, *, checks_hashes: bool = True) -> Capture:
    manifest = folder / MANIFEST
    content = parse_manifest(read_text(manifest), manifest, FORMAT, VERSION, _SCHEMA)
    stored = content["model"]
    # A project may have moved, with the capture and the model in it.
    model, nearby = Path(stored["path"]), folder / stored["relative"]
    if stored["relative"] == MODEL_COPY or (nearby.is_file() and not model.is_file()):
        model = nearby
    if split_entry(model)[0].suffix.lower() == ".py":  # That would run code of its choosing.
        raise GraphdbgError(f"{manifest}: a capture's model is an ONNX file, not {model.name}")
    files = {model.parent / name: digest for name, digest in stored["sha256"].items()}
    present = [file for file in files if checks_hashes and file.is_file()]
    return Capture(
        folder=folder,
        model=model,
        session=content["session"],
        caught=content["caught"] and _caught(content["caught"], folder),
        calls=tuple(sorted(folder.glob(CALLS))),
        changed=tuple(file for file in present if file_hash(file) != files[file]),
    )


def _caught(stored: Mapping[str, Any], folder: Path) -> Caught:
    return Caught(
        kind=stored["kind"],
        message=stored["message"],
        method=stored["method"],
        call=stored["call"],
        stack=tuple(
            StackFrame(frame["file"], frame["line"], frame["function"], frame["text"])
            for frame in stored["stack"]
        ),
        inputs=stored["inputs"] and folder / stored["inputs"],
    )


def files_of(folder: Path) -> list[Path]:
    """All that belongs to the capture in a folder, if there is one."""
    if not (folder / MANIFEST).exists():
        return []
    own = [folder / MANIFEST, folder / MODEL_COPY, *read_capture(folder, checks_hashes=False).calls]
    return own + [file for other in folder.glob(OTHER_MODELS) for file in files_of(other.parent)]


def calls_for(model: Path | None, folder: Path) -> tuple[Path, ...]:
    """The calls of this model, in a capture of several. Any other gets those of the first."""
    folders = [folder, *(manifest.parent for manifest in folder.glob(OTHER_MODELS))]
    captures = [read_capture(folder, checks_hashes=False) for folder in folders]
    own = (found for found in captures if model and found.model.resolve() == model.resolve())
    return next(own, captures[0]).calls
