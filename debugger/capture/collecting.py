"""Makes a capture of the notes that the watcher has left."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.formats import format_of, load_model
from ...engine.storage.files import write_text
from ...engine.storage.manifests import file_hash
from ..results.capture import Capture
from .files import CALLS, FORMAT, MANIFEST, MODEL_COPY, OTHER_MODELS, VERSION, read_capture

CAUGHT = "caught.json"


def require_free(out: Path) -> None:
    """Only an earlier capture may be replaced. This is asked before the program starts."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise GraphdbgError(f"{nearest} is a file; name a folder")
    if not os.access(nearest, os.W_OK):
        raise GraphdbgError(f"cannot write in {nearest}; name another folder with --out")
    if (out / MANIFEST).exists():
        read_capture(out, checks_hashes=False)
    elif taken := [*out.glob(CALLS), *out.glob(MODEL_COPY)]:
        raise GraphdbgError(f"{taken[0]} exists and is no capture's; choose another folder")


def collect(scratch: Path, out: Path) -> list[Capture]:
    """The first model's capture is `out` itself, and each other model's a folder in it."""
    caught = json.loads((scratch / CAUGHT).read_text()) if (scratch / CAUGHT).exists() else {}
    calls = {note.parent: sorted(note.parent.glob("*.npz")) for note in scratch.glob("*/*.json")}
    models = sorted(
        calls, key=lambda notes: (notes.name != caught.get("model"), -len(calls[notes]))
    )
    facts = {notes: json.loads((notes / "session.json").read_text()) for notes in models}
    if models:
        _remove_capture(out, {model["path"] for model in facts.values()})
    captures = []
    for number, notes in enumerate(models, 1):
        stem = re.sub(r"\W", "_", Path(facts[notes]["path"] or "memory").stem)[:50]
        folder = out if number == 1 else out / f"model-{number}-{stem}"
        _write_capture(folder, notes, facts[notes], calls[notes], caught if number == 1 else {})
        captures.append(read_capture(folder, checks_hashes=False))
    return captures


def _remove_capture(folder: Path, models_in_use: set[str]) -> None:
    for manifest in folder.glob(OTHER_MODELS):
        _remove_capture(manifest.parent, models_in_use)
        with suppress(OSError):  # The user has put files of their own there.
            manifest.parent.rmdir()
    for file in (*folder.glob(CALLS), folder / MODEL_COPY, folder / MANIFEST):
        if os.path.abspath(file) not in models_in_use:
            file.unlink(missing_ok=True)


def _write_capture(
    folder: Path, notes: Path, facts: dict[str, Any], calls: list[Path], caught: dict[str, Any]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A call that is kept alone goes by its number in the program.
    first = caught["call"] if caught and len(calls) == 1 else 1
    names = {call.name: f"call-{number:06}.npz" for number, call in enumerate(calls, first)}
    for call in calls:
        shutil.move(call, folder / names[call.name])
    fault = {key: value for key, value in caught.items() if key != "model"}
    if fault.get("kind") in ("load", "error"):
        from ...engine.formats.onnx.runners.runtime import explained

        fault["message"] = explained(Exception(fault["message"])).removeprefix("onnxruntime: ")
    content = {
        "format": FORMAT,
        "version": VERSION,
        "model": _keep_model(folder, notes / "copy", facts),
        "session": facts["session"],
        "caught": fault | {"inputs": names.get(fault["inputs"])} if fault else None,
    }
    write_text(folder / MANIFEST, json.dumps(content, indent=1) + "\n")


def _keep_model(folder: Path, copy: Path, facts: dict[str, Any]) -> dict[str, Any]:
    """It is copied only if it came from memory, or from a temporary file that has gone."""
    path = Path(facts["path"] or folder / MODEL_COPY)
    if copy.exists() and not (facts["path"] and path.exists()):
        path = Path(shutil.copyfile(copy, folder / MODEL_COPY))
    files = [path] if path.is_file() else []
    with suppress(GraphdbgError):  # A model that does not load has no other files to name.
        files = load_model(path).files if files and format_of(path).runs_on_onnxruntime else files
    hashes: dict[str, str | None] = {
        Path(os.path.relpath(file, path.parent)).as_posix(): file_hash(file) for file in files
    }
    if files and str(path) == facts["path"]:
        status = path.stat()
        if [status.st_size, status.st_mtime_ns] != facts["stamp"]:
            hashes[path.name] = None  # The program has replaced it since it was loaded.
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return {"path": os.path.abspath(path), "relative": relative, "sha256": hashes}
