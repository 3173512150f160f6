"""Opens a folder in place of a model: a capture, or a reproducer."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...engine.errors import GraphdbgError
from .launch import Launch

if TYPE_CHECKING:
    from ...debugger.results.capture import Capture


def unpacked(options: Launch) -> tuple[Launch, Capture | None]:
    """The options with the folder's model, and with its inputs before the user's own."""
    folder = Path(os.path.expanduser(options.model or ""))
    if not os.path.isdir(folder):
        return options, None
    import zipfile

    from ...debugger.capture.files import MANIFEST, read_capture

    capture = read_capture(folder) if (folder / MANIFEST).exists() else None
    if capture:
        if (model := capture.model) is None:
            reason = "; ".join(capture.notes)
            raise GraphdbgError(f"{folder} has no graph, so name it second in compare: {reason}")
        inputs = capture.inputs
    else:
        models = (folder / name for name in ("model.onnx", "model.tflite"))
        model, inputs = next(filter(Path.is_file, models), None), folder / "inputs.npz"
        if not (model and inputs.is_file()):
            return options, None
    given = [str(inputs)] if inputs else []
    if inputs and zipfile.is_zipfile(inputs):
        with zipfile.ZipFile(inputs) as archive:
            given *= bool(archive.namelist())  # A model may take no inputs.
    return replace(options, model=str(model), inputs=(*given, *options.inputs)), capture
