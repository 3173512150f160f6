"""Opens a model file. Each format is a package with `load(path) -> Model`."""

from importlib import import_module
from pathlib import Path

from ..errors import LoadError
from ..graph import Model

# Imported on demand, so that each format pays only for its own libraries.
_PACKAGE_BY_SUFFIX = {".json": "native", ".gir": "program"}


def load_model(path: Path) -> Model:
    package = _PACKAGE_BY_SUFFIX.get(path.suffix.lower(), "onnx")
    try:
        if path.is_dir():
            raise LoadError("it is a folder; name the model file in it")
        if path.stat().st_size == 0:
            raise LoadError("the file is empty")
        return import_module(f"{__name__}.{package}").load(path)
    except OSError as error:
        raise LoadError(f"{path}: {error.strerror}") from None
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None
