"""Tells whether two sweeps, or two machines, have the same model and the same files around it."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ...engine.ir.graph import Model
from ...engine.storage.manifests import file_hash
from ...engine.storage.user_code import own_files
from ...engine.values import arrays_in


def of_files(files: Iterable[Path]) -> list[str]:
    """A Python file stands for the user's modules that it has imported, too."""
    with_imports = (own_files(file) if file.suffix.lower() == ".py" else [file] for file in files)
    return [file_hash(file) for some in with_imports for file in some]


def of_data(path: Path) -> list[str]:
    """One input: a file, or a folder of them. Empty if it cannot be read."""
    try:
        return [*map(file_hash, sorted(path.iterdir()) if path.is_dir() else [path])]
    except OSError:
        return []


def of_model(model: Model) -> list[str]:
    """Python code may read any file, such as a checkpoint, so what it has built counts as well."""
    if not any(file.suffix.lower() == ".py" for file in model.files):
        return of_files(model.files)
    digest = hashlib.sha256()
    for node in model.nodes:
        plain = [value for value in node.attrs.values() if isinstance(value, int | float | str)]
        digest.update(repr((node.op, node.inputs, plain)).encode(errors="replace"))
    for array in arrays_in([*model.graph.constants.values(), *model.samples.values()]):
        digest.update(np.ascontiguousarray(array).reshape(-1).view("u1").data)
    return [*of_files(model.files), digest.hexdigest()]


def differing(ours: Mapping[str, object], theirs: Mapping[str, object]) -> list[str]:
    """The names of the parts that differ. One that is missing is as good as an empty one."""
    return [name for name in {**ours, **theirs} if _set(ours.get(name)) != _set(theirs.get(name))]


def _set(value: object) -> object:
    return None if value in ([], {}) else value
