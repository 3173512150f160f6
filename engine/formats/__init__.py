"""Opens a model file. Each format is a package with `load(path) -> Model`."""

from importlib import import_module
from pathlib import Path

from ..errors import GraphdbgError, LoadError
from ..host.allocation import collector_paused
from ..ir.graph import Model
from ..storage.files import is_lfs_pointer

# Imported on demand, so that each format pays only for its own libraries.
_PACKAGE_BY_SUFFIX = {".json": "native", ".gir": "program"}


@collector_paused()
def load_model(path: Path) -> Model:
    package = _PACKAGE_BY_SUFFIX.get(path.suffix.lower(), "onnx")
    try:
        if path.is_dir():
            raise LoadError("it is a folder; name the model file in it")
        if path.stat().st_size == 0:
            raise LoadError("the file is empty")
        if is_lfs_pointer(path):
            raise LoadError("the file is a Git LFS pointer, not the model; run `git lfs pull`")
        return import_module(f"{__name__}.{package}").load(path)
    except OSError as error:
        raise LoadError(f"{path}: {error.strerror}") from None
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None
    except GraphdbgError as error:  # From `read_text`, which names the file itself.
        raise LoadError(str(error)) from None
