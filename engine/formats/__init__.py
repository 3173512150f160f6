"""Opens a model, by way of the Format that knows its kind of file."""

import json
import re
from importlib import import_module
from pathlib import Path

from ..errors import GraphdbgError, LoadError
from ..host.allocation import collector_paused
from ..ir.graph import Format, Model
from ..storage.files import is_lfs_pointer, read_text

# By suffix. A string names a package here that has a FORMAT: it is imported on demand, so that
# each format pays only for its own libraries. Any other suffix is taken for ONNX.
FORMATS: dict[str, Format | str] = {".json": "native", ".gir": "program"}
_ONNX_KEY = re.compile(r'"(irVersion|ir_version|opsetImport|opset_import)"')


def format_of(path: Path) -> Format:
    found = FORMATS.get(path.suffix.lower(), "onnx")
    if found == "native" and _is_onnx_json(path):
        found = "onnx"
    return import_module(f"{__name__}.{found}").FORMAT if isinstance(found, str) else found


def _is_onnx_json(path: Path) -> bool:
    """ONNX's JSON shares its suffix with graph files, which have a `version`."""
    text = read_text(path)
    if not _ONNX_KEY.search(text):
        return False
    try:
        return "version" not in json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return False  # The loader of graph files says where it is broken.


@collector_paused()
def load_model(source: Path | object) -> Model:
    """Loads a model from a file, or from a model in memory."""
    if not isinstance(source, Path):
        return import_module(f"{__name__}.onnx").model_from_proto(source)
    try:
        if source.is_dir():
            raise LoadError("it is a folder; name the model file in it")
        if source.stat().st_size == 0:
            raise LoadError("the file is empty")
        if is_lfs_pointer(source):
            raise LoadError("the file is a Git LFS pointer, not the model; run `git lfs pull`")
        return format_of(source).load(source)
    except OSError as error:
        raise LoadError(f"{source}: {error.strerror}") from None
    except LoadError as error:
        raise LoadError(f"{source}: {error}") from None
    except GraphdbgError as error:  # From `read_text`, which names the file itself.
        raise LoadError(str(error)) from None
