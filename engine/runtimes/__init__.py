"""The engines that people ship on. Each file here that defines `ENGINE` is one, under its name."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path

from ..errors import GraphdbgError
from ..ir.graph import Model
from .base import Engine, Leeway
from .script import Script


def default_engine(model: Model) -> str:
    """Its format's own. For a format that has none, onnxruntime says what it needs."""
    return model.format.engine or "onnxruntime"


def leeway_of(model: Model) -> Leeway | None:
    """That of its format's own engine, on which the others for such a model are built."""
    return named_engine(model.format.engine).leeway(model) if model.format.engine else None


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
