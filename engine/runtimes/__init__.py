"""The engines that people ship on. Each file here that defines `ENGINE` is one, under its name."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path

from ..errors import GraphdbgError
from .base import Engine
from .script import Script

DEFAULT_ENGINE = "onnxruntime"


def engine_names() -> list[str]:
    """The file llama_cpp.py would hold the engine llama.cpp. One like _fx_parts.py is a helper."""
    files = {module.name for module in pkgutil.iter_modules(__path__)} - {"base", "script"}
    return sorted(file.replace("_", ".") for file in files if not file.startswith("_"))


def named_engine(named: object, options: Mapping[str, str] = {}) -> Engine:
    """Like `find_engine`, where nothing but an engine will do."""
    if engine := find_engine(named, options):
        return engine
    known = ", ".join(engine_names())
    raise GraphdbgError(f"there is no engine {named}; give {known} or a .py file")


def find_engine(other: object, options: Mapping[str, str] = {}) -> Engine | None:
    """The engine that a name or a FILE.py stands for. None for anything else, such as a model."""
    if isinstance(other, Engine):
        return other.with_options(options)
    if not isinstance(other, str | PathLike):
        return None
    if (name := str(other).lower()) in engine_names():
        return import_module(f"{__name__}.{name.replace('.', '_')}").ENGINE(options)
    return Script(Path(other).expanduser(), options) if name.endswith(".py") else None
