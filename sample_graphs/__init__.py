"""Small models to learn on. Each has a script, NAME.gdb, that shows what it teaches."""

from os import PathLike
from pathlib import Path

from ..engine.errors import LoadError, did_you_mean
from ..engine.formats.python_files import split_entry

_FOLDER = Path(__file__).parent
_SUFFIXES = (".onnxtxt", ".json", ".gir")


def samples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_FOLDER.iterdir()) if path.suffix in _SUFFIXES}


def find_model(name: str | PathLike[str]) -> Path:
    """A file wins over a sample of the same name."""
    path = Path(name).expanduser()
    if split_entry(path)[0].is_file() or path.parent != Path():
        return path
    by_name = {key: file for stem, file in samples().items() for key in (stem, file.name)}
    if path.name.lower() in by_name:
        return by_name[path.name.lower()]
    if path.exists():
        return path
    hint = did_you_mean(path.name, samples()) or "; `graphdbg samples` lists those"
    raise LoadError(f"{name}: no such file or sample{hint}")
