"""Opens a model file. Each format is a package with `load(path) -> Model`."""

from importlib import import_module
from pathlib import Path

from ..allocation import collector_paused
from ..errors import GraphdbgError, LoadError
from ..graph import Model

# Imported on demand, so that each format pays only for its own libraries.
_PACKAGE_BY_SUFFIX = {".json": "native", ".gir": "program"}
_LFS_HEADER = b"version https://git-lfs"


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_HEADER)) == _LFS_HEADER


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
