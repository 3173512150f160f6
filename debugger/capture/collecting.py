"""Makes a capture of the notes that the watchers have left."""

import json
import os
import re
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.formats import format_of, load_model
from ...engine.storage.manifests import file_hash
from ...engine.storage.outputs import Output, OutputKind
from ...engine.storage.tensor_files import read_tensors
from ..results.capture import Capture
from . import files
from .files import CALLS, MANIFEST, MODEL_COPIES, OTHER_MODELS, files_of, read_capture
from .watch.notes import FACTS, GRAPH, GRAPH_TENSORS, HISTORY, outputs_of

DEFAULT_FOLDER, EARLIER_FOLDER = "graphdbg-capture", "graphdbg-capture.earlier"


def capture_output(out: Path, models_in_use: Collection[str] = ()) -> Output:
    """Only an earlier capture may be replaced, less a model in it that the program has used."""

    def files_at(folder: Path) -> list[Path]:
        return [file for file in files_of(folder) if os.path.abspath(file) not in models_in_use]

    expected = [MANIFEST, *(file.name for file in out.glob(CALLS))]
    return Output(out, OutputKind("a capture", files_at, is_folder=True), expected=expected)


def collect(scratch: Path, out: Path, fault: Mapping[str, Any]) -> tuple[list[Capture], list[str]]:
    """Gives the captures, and what became of an earlier one.

    The first model's capture is `out` itself, and each other model's a folder in it.
    """
    calls = {note.parent: sorted(note.parent.glob(CALLS)) for note in scratch.glob(f"*/{FACTS}")}
    models = [notes for notes in calls if calls[notes] or notes.name == fault.get("model")]
    models.sort(key=lambda notes: (notes.name != fault.get("model"), -len(calls[notes])))
    if not models:
        return [], []
    facts = [json.loads((notes / FACTS).read_text()) for notes in models]
    titles = list(map(_title, facts))
    stems = [re.sub(r"\W", "_", Path(title).stem)[:50] for title in titles]
    folders = ["", *(f"model-{number}-{stem}" for number, stem in enumerate(stems[1:], 2))]
    output = capture_output(out, {fact["path"] for fact in facts if fact.get("path")})
    earlier = [manifest.parent for manifest in out.glob(OTHER_MODELS)]
    with output.draft() as draft:
        for notes, fact, title, name in zip(models, facts, titles, folders):
            (draft / name).mkdir(exist_ok=True)
            own = {} if name else fault
            content = {"format": files.FORMAT, "version": files.VERSION, "name": title}
            content["notes"] = remarks = [*fact.get("notes", ()), *own.get("notes", ())]
            content["caught"] = _move_calls(calls[notes], draft / name, own)
            content["session"] = fact.get("session")
            content |= {key: fact[key] for key in ("interpreter", "signature") if key in fact}
            if _name_of_copy(fact):
                content["model"] = _keep_model(notes, fact, draft / name, out / name, remarks)
            else:
                content["model"] = _keep_graph(notes, draft / name, out / name)
            (draft / name / MANIFEST).write_text(json.dumps(content, indent=1) + "\n")
        fate = _set_aside(out)
    for emptied in (folder for folder in earlier if not os.listdir(folder)):
        emptied.rmdir()
    return [read_capture(out / name, checks_hashes=False) for name in folders], fate


def _name_of_copy(facts: Mapping[str, Any]) -> str:
    """Empty for PyTorch, whose graph is kept in place of a file."""
    return next((name for key, name in MODEL_COPIES.items() if facts.get(key)), "")


def _title(facts: Mapping[str, Any]) -> str:
    name = facts.get("name") or Path(facts["path"] or _name_of_copy(facts)).name
    return ":".join(filter(None, [name, facts.get("signature")]))


def _set_aside(out: Path) -> list[str]:
    """A caught fault outlives a later run that named no folder."""
    if not (out / MANIFEST).exists():
        return []
    earlier, aside = read_capture(out, checks_hashes=False), out.with_name(EARLIER_FOLDER)
    what = f"the earlier capture of {earlier.name}"
    if earlier.caught and out == Path(DEFAULT_FOLDER):
        replacing = ", in place of a still older one" * (aside / MANIFEST).exists()
        with suppress(GraphdbgError):
            with capture_output(aside).draft() as draft:
                for file in files_of(out):
                    (copy := draft / file.relative_to(out)).parent.mkdir(exist_ok=True)
                    shutil.copyfile(file, copy)
            return [f"{what}, with its fault, is now in {aside}{replacing}"]
    return [f"this replaced {what} in {out}; --out names another folder"]


def _move_calls(calls: list[Path], draft: Path, fault: Mapping[str, Any]) -> dict[str, Any] | None:
    """Numbers them. Gives the fault as it is stored."""
    # A call that is kept alone goes by its number in the program.
    first = fault["call"] if fault and len(calls) == 1 else 1
    names = {call.name: f"call-{number:06}.npz" for number, call in enumerate(calls, first)}
    for call in calls:
        shutil.move(call, draft / names[call.name])
        if (outputs := outputs_of(call)).exists():
            shutil.move(outputs, outputs_of(draft / names[call.name]))
    stored = {key: fault[key] for key in fault if key not in ("model", "notes", "is_extra")}
    return stored | {"inputs": names.get(fault["inputs"])} if fault else None


def _keep_graph(notes: Path, draft: Path, folder: Path) -> dict[str, Any] | None:
    for name in (GRAPH, GRAPH_TENSORS, HISTORY):
        if (notes / name).exists():
            shutil.move(notes / name, draft / name)
    stored = {"path": os.path.abspath(folder / GRAPH), "relative": GRAPH, "sha256": {}}
    return stored if (draft / GRAPH).exists() else None


def _keep_model(
    notes: Path, facts: Mapping[str, Any], draft: Path, folder: Path, remarks: list[str]
) -> dict[str, Any]:
    """It is copied only if it has no lasting file, or if the session had weights of its own."""
    copy = _name_of_copy(facts)
    final = path = Path(facts["path"] or folder / copy)
    if (notes / "copy").exists() and not (facts["path"] and path.exists()):
        final, path = folder / copy, Path(shutil.copyfile(notes / "copy", draft / copy))
    if (notes / "initializers.npz").exists():
        weights = read_tensors(notes / "initializers.npz")
        given = f"the session was given its own {', '.join(list(weights)[:10])}"
        try:
            _write_with_weights(path, weights, draft / copy)
        except Exception as error:  # Past 2 GB, or in a form that onnx does not read.
            remarks.append(f"{given}, but this is the model as its file has it: {error}")
        else:
            remarks.append(f"{given}, so this is a copy of the model that has those values")
            final, path = folder / copy, draft / copy
    found = [path] if path.is_file() else []
    with suppress(GraphdbgError):  # A model that does not load has no other files to name.
        found = load_model(path).files if found and format_of(path).runs_on_onnxruntime else found
    hashes: dict[str, str | None] = {
        Path(os.path.relpath(file, path.parent)).as_posix(): file_hash(file) for file in found
    }
    if found and str(path) == facts["path"]:
        status = path.stat()
        if [status.st_size, status.st_mtime_ns] != facts["stamp"]:
            hashes[path.name] = None  # The program has replaced it since it was loaded.
    relative = Path(os.path.relpath(final, folder)).as_posix()
    return {"path": os.path.abspath(final), "relative": relative, "sha256": hashes}


def _write_with_weights(source: Path, weights: Mapping[str, Any], copy: Path) -> None:
    import onnx

    proto = onnx.load(source, "protobuf", load_external_data=False)
    for tensor in proto.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights[tensor.name], tensor.name))
    onnx.load_external_data_for_model(proto, str(source.parent))
    copy.write_bytes(proto.SerializeToString())
