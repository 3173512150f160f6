"""Makes a capture of the notes that the watcher has left."""

import json
import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.formats import format_of, load_model
from ...engine.storage.manifests import file_hash
from ...engine.storage.outputs import Output, OutputKind
from ..results.capture import Capture
from .files import (
    CALLS,
    FORMAT,
    MANIFEST,
    MODEL_COPY,
    OTHER_MODELS,
    VERSION,
    files_of,
    read_capture,
)

CAUGHT = "caught.json"


def capture_output(out: Path, models_in_use: Collection[str] = ()) -> Output:
    """Only an earlier capture may be replaced, less a model in it that the program has used."""

    def files_at(folder: Path) -> list[Path]:
        return [file for file in files_of(folder) if os.path.abspath(file) not in models_in_use]

    expected = [MANIFEST, *(file.name for file in out.glob(CALLS))]
    return Output(out, OutputKind("a capture", files_at, is_folder=True), expected=expected)


def collect(scratch: Path, out: Path) -> list[Capture]:
    """The first model's capture is `out` itself, and each other model's a folder in it."""
    caught = json.loads((scratch / CAUGHT).read_text()) if (scratch / CAUGHT).exists() else {}
    calls = {note.parent: sorted(note.parent.glob("*.npz")) for note in scratch.glob("*/*.json")}
    models = sorted(
        calls, key=lambda notes: (notes.name != caught.get("model"), -len(calls[notes]))
    )
    facts = {notes: json.loads((notes / "session.json").read_text()) for notes in models}
    stems = {
        notes: re.sub(r"\W", "_", Path(facts[notes]["path"] or "memory").stem) for notes in models
    }
    names = [f"model-{n}-{stems[notes][:50]}" for n, notes in enumerate(models, 1)]
    folders = dict(zip(models, ["", *names[1:]]))
    earlier = [manifest.parent for manifest in out.glob(OTHER_MODELS)]
    with capture_output(out, {model["path"] for model in facts.values()}).draft() as draft:
        for notes, name in folders.items():
            (draft / name).mkdir(exist_ok=True)
            content = _moved_in(draft / name, calls[notes], {} if name else caught)
            content["model"] = _keep_model(draft / name, out / name, notes / "copy", facts[notes])
            content["session"] = facts[notes]["session"]
            (draft / name / MANIFEST).write_text(json.dumps(content, indent=1) + "\n")
    for emptied in (folder for folder in earlier if not os.listdir(folder)):
        emptied.rmdir()
    return [read_capture(out / name, checks_hashes=False) for name in folders.values()]


def _moved_in(folder: Path, calls: list[Path], caught: dict[str, Any]) -> dict[str, Any]:
    # A call that is kept alone goes by its number in the program.
    first = caught["call"] if caught and len(calls) == 1 else 1
    names = {call.name: f"call-{number:06}.npz" for number, call in enumerate(calls, first)}
    for call in calls:
        shutil.move(call, folder / names[call.name])
    fault = {key: value for key, value in caught.items() if key != "model"}
    if fault.get("kind") in ("load", "error"):
        from ...engine.formats.onnx.runners.runtime import explained

        fault["message"] = explained(Exception(fault["message"])).removeprefix("onnxruntime: ")
    fault = fault | {"inputs": names.get(fault["inputs"])} if fault else None
    return {"format": FORMAT, "version": VERSION, "caught": fault}


def _keep_model(draft: Path, folder: Path, copy: Path, facts: dict[str, Any]) -> dict[str, Any]:
    """It is copied only if it came from memory, or from a temporary file that has gone."""
    final = path = Path(facts["path"] or folder / MODEL_COPY)
    if copy.exists() and not (facts["path"] and path.exists()):
        final, path = folder / MODEL_COPY, Path(shutil.copyfile(copy, draft / MODEL_COPY))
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
    relative = Path(os.path.relpath(final, folder)).as_posix()
    return {"path": os.path.abspath(final), "relative": relative, "sha256": hashes}
