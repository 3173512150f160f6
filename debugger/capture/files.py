"""Reads a capture: a folder with `capture.json`, and a file of inputs for each kept call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.formats.python_files import split_entry
from ...engine.storage.files import read_text
from ...engine.storage.manifests import file_hash, parse_manifest, record
from ...engine.storage.tensor_files import read_tensors
from ..results.capture import Capture, Caught, StackFrame
from ..results.training import TrainingHistory
from .watch.notes import GRAPH, GRAPH_TENSORS, HISTORY, outputs_of

FORMAT = "graphdbg capture"
VERSION = 2
MANIFEST = "capture.json"
# By the key that says how the program had opened the model.
MODEL_COPIES = {"session": "captured-model.onnx", "interpreter": "captured-model.tflite"}
CALLS = "call-*.npz"
OUTPUTS = "outputs-*.npz"
OTHER_MODELS = f"model-*/{MANIFEST}"

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_PATH = {"type": "string", "pattern": r"^[^\u0000]+$"}
_OBJECT, _TEXTS = {"type": "object"}, {"type": "array", "items": _TEXT}


def _record(later: Mapping[str, Any], **fields: Mapping[str, Any]) -> dict[str, Any]:
    """The schema of an object that may be null, and that has the `later` fields from version 2."""
    return record(**fields) | {"properties": {**fields, **later}, "type": ["object", "null"]}


_CAUGHT = _record(
    {
        "phase": {"enum": ["forward", "backward", "update", None]},
        "variables": _OBJECT | {"additionalProperties": _NUMBER},
        "rank": {"type": ["integer", "null"]},
    },
    kind={"enum": ["load", "error", "nan", "inf", "when"]},
    message=_TEXT,
    method=_TEXT,
    call=_NUMBER,
    stack={"type": "array", "items": record(file=_TEXT, line=_NUMBER, function=_TEXT, text=_TEXT)},
    inputs={"type": ["string", "null"], "pattern": r"^call-\d+\.npz$"},
)
_INTERPRETER = _record(
    {}, library=_TEXT, version=_TEXT, kernels=_TEXT, num_threads=_NUMBER, delegates=_TEXTS
)
_SIGNATURE = {"type": ["string", "null"], "pattern": r"^[^\u0000/\\]+$"}
_SCHEMA = _record(
    {"name": _TEXT, "notes": _TEXTS, "interpreter": _INTERPRETER, "signature": _SIGNATURE},
    model=_record({}, path=_PATH, relative=_PATH, sha256=_OBJECT | {"propertyNames": _PATH}),
    session=_record(
        {},
        onnxruntime=_TEXT,
        providers=_TEXTS,
        provider_options=_OBJECT,
        options=_OBJECT,
        config=_OBJECT,
        disabled_optimizers=_TEXTS,
    ),
    caught=_CAUGHT,
)


def read_capture(folder: Path, *, checks_hashes: bool = True) -> Capture:
    manifest = folder / MANIFEST
    content = parse_manifest(read_text(manifest), manifest, FORMAT, VERSION, _SCHEMA)
    stored = content["model"]
    model = stored and _model_file(stored, folder)
    files = {model.parent / name: sha for name, sha in stored["sha256"].items()} if model else {}
    present = [file for file in files if checks_hashes and file.is_file()]
    if model and (signature := content.get("signature")):
        model = _data_only(Path(f"{model}:{signature}"), folder)
    has_history = not any(map(content.get, MODEL_COPIES)) and (folder / HISTORY).is_file()
    return Capture(
        folder=folder,
        name=content.get("name") or (model.name if model else "the model"),
        model=model,
        session=content["session"],
        caught=content["caught"] and caught_from(content["caught"], folder),
        calls=tuple(sorted(folder.glob(CALLS))),
        changed=tuple(file for file in present if file_hash(file) != files[file]),
        notes=tuple(content.get("notes", ())),
        interpreter=content.get("interpreter"),
        history=_history(folder / HISTORY) if has_history else None,
    )


def _history(file: Path) -> TrainingHistory:
    stored = read_tensors(file)
    try:
        kept = int(stored.pop("kept_gradients"))
        count = len(stored.get("loss", ()))
        columns = {name: np.asarray(x, float).reshape(count) for name, x in stored.items()}
    except (LookupError, TypeError, ValueError) as error:
        raise GraphdbgError(f"{file}: it is no history of training: {error}") from None

    def under(kind: str) -> dict[str, Any]:
        parts = ((name.partition("/"), column) for name, column in columns.items())
        return {rest: column for (first, _, rest), column in parts if first == kind}

    # A counter that starts again with each epoch does not name a step.
    with np.errstate(invalid="ignore"):
        rising = (x for x in under("counter").items() if (np.diff(x[1]) > 0).all())
        counter, steps = next(rising, ("update", np.arange(1, count + 1)))
        steps = steps.astype(int)
    loss, rate = (columns.get(name, np.full(count, -np.inf)) for name in ("loss", "learning_rate"))
    return TrainingHistory(counter, steps, loss, rate, under("gradients"), under("weights"), kept)


def _model_file(stored: Mapping[str, Any], folder: Path) -> Path:
    # A project may have moved, with the capture and the model in it.
    model, nearby = Path(stored["path"]), folder / stored["relative"]
    is_inside = stored["relative"] in (*MODEL_COPIES.values(), GRAPH)
    has_moved = nearby.is_file() and not model.is_file()
    return _data_only(nearby if is_inside or has_moved else model, folder)


def _data_only(model: Path, folder: Path) -> Path:
    if split_entry(model)[0].suffix.lower() == ".py":  # That would run code of its choosing.
        raise GraphdbgError(
            f"{folder / MANIFEST}: a capture's model is an ONNX or LiteRT file, not {model.name}"
        )
    return model


def caught_from(stored: Mapping[str, Any], folder: Path) -> Caught:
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
        phase=stored.get("phase"),
        variables=stored.get("variables", {}),
        rank=stored.get("rank"),
    )


def files_of(folder: Path) -> list[Path]:
    """All that belongs to the capture in a folder, if there is one."""
    if not (folder / MANIFEST).exists():
        return []
    capture = read_capture(folder, checks_hashes=False)
    patterns = MODEL_COPIES.values() if capture.engine else [OUTPUTS, GRAPH, GRAPH_TENSORS, HISTORY]
    own = [file for pattern in (MANIFEST, CALLS, *patterns) for file in folder.glob(pattern)]
    return own + [file for other in folder.glob(OTHER_MODELS) for file in files_of(other.parent)]


def calls_for(model: Path | None, folder: Path) -> tuple[Path, ...]:
    """The calls of this model, in a capture of several. Any other gets those of the first."""
    folders = [folder, *(manifest.parent for manifest in folder.glob(OTHER_MODELS))]
    captures = [read_capture(folder, checks_hashes=False) for folder in folders]
    wanted = model and model.resolve()
    own = (found for found in captures if found.model and found.model.resolve() == wanted)
    return next(own, captures[0]).calls


class Side(NamedTuple):
    """What a capture gives `compare`."""

    model: Path  # Or, where no graph was kept, a file of the call's outputs.
    inputs: Path | None


def side_in(folder: Path) -> Side | None:
    """The caught call of a capture, or else its first. None if the folder is no capture."""
    if not (folder / MANIFEST).is_file():
        return None
    capture = read_capture(folder, checks_hashes=False)
    inputs = capture.inputs
    if capture.model is None and not (inputs and outputs_of(inputs).is_file()):
        raise GraphdbgError(f"{folder} holds no graph: {'; '.join(capture.notes)}")
    return Side(capture.model or outputs_of(inputs or folder), inputs)
