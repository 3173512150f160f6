"""The recording file: a header line, then one line for each command as it ends."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from ...engine import kernel_set
from ...engine.errors import GraphdbgError
from ...engine.formats.python_files import split_entry
from ...engine.storage.files import read_text
from ...engine.storage.manifests import (
    file_hash,
    installed_version,
    parse_manifest,
    record,
    validator,
)
from ...engine.storage.outputs import Output, file_kind, starts_with
from ...sample_graphs import samples
from ..language.words import numbered_lines
from ..output.replies import Reply
from ..shell.launch import Launch
from ..shell.shell import Shell
from .digests import digest_of

FORMAT = "graphdbg recording"
VERSION = 1
_RECORDING = file_kind("a recording", starts_with(f'{{"format": "{FORMAT}"'))

_TEXT, _TEXT_OR_NULL = {"type": "string"}, {"type": ["string", "null"]}
_HASHES = {"type": "object", "additionalProperties": _TEXT}
_COUNT = {"type": "integer", "minimum": 0}
_TEXTS = {"type": "array", "items": _TEXT}
_INPUT = record(name=_TEXT_OR_NULL, path=_TEXT_OR_NULL, literal=_TEXT_OR_NULL)
_SCHEMA_OF_TYPE = {
    bool: {"type": "boolean"},
    int: _COUNT,
    int | None: {"type": ["integer", "null"]},
    str: _TEXT,
    str | int: _TEXT,
    str | None: _TEXT_OR_NULL,
    Path | None: _TEXT_OR_NULL,
    tuple[Path, ...]: _TEXTS,
    tuple[str, ...]: {"type": "array", "items": _INPUT},
    Mapping[str, int]: {"type": "object", "additionalProperties": _COUNT},
    Mapping[str, str]: _TEXTS,  # Each is KEY=VALUE.
}
_OPTIONS = {option.name: _SCHEMA_OF_TYPE[option.type] for option in fields(Launch)}
_PATH_OPTIONS = [option.name for option in fields(Launch) if option.type == Path | None]
_HEADER = {
    "properties": {
        "graphdbg": _TEXT,
        "folder": _TEXT,
        "options": {"type": "object", "properties": _OPTIONS, "required": ["model", "inputs"]},
        "files": _HASHES,
        "kernels": _TEXTS,
    },
    "required": ["folder", "options", "files"],
}
_ENTRY = {
    "type": "object",
    "properties": {
        "command": _TEXT,
        "digest": {"type": "object"},
        "interrupted_at": _COUNT,
        "files": _HASHES,
    },
    "required": ["command"],
}


def _relative(path: str | Path, folder: Path) -> str:
    """The path as seen from a folder.

    If the file itself is a link, it is not followed: a Hugging Face cache names models by links.
    """
    whole = Path(path).expanduser().absolute()
    return Path(os.path.relpath(whole.parent.resolve() / whole.name, folder.resolve())).as_posix()


def _sample_name(path: Path) -> str | None:
    return next((name for name, file in samples().items() if file == path), None)


def file_hashes(paths: Iterable[Path], folder: Path) -> dict[str, str]:
    return {_sample_name(path) or _relative(path, folder): file_hash(path) for path in paths}


class RecordingWriter:
    """Starts the file with the commands so far, and appends each later one as it ends."""

    def __init__(self, shell: Shell, path: Path) -> None:
        self.path = path.absolute()
        self._shell = shell
        earlier = [_entry(text, clock) for text, clock in shell.journal[shell.journal_start :]]
        output = Output(path, _RECORDING, [shell.recorder.path] if shell.recorder else [])
        output.write_text("".join(map(_json_line, [self._header(), *earlier])))

    def _header(self) -> dict[str, Any]:
        session, folder = self._shell.loaded, self.path.parent
        options = asdict(self._shell.options)
        options["ops"] = [_relative(file, folder) for file in options["ops"]]
        options |= {
            name: _relative(options[name], folder) for name in _PATH_OPTIONS if options[name]
        }
        if os.path.isdir(options["processor"] or ""):
            options["processor"] = f"./{_relative(options['processor'], folder)}"
        options["carry"] = [*map("=".join, options["carry"].items())]
        options["inputs"] = []
        if session is not None:
            model = session.files[0]
            entry = split_entry(Path(options["model"]))[1]
            named = f"./{_relative(model, folder)}{entry and f':{entry}'}"
            options["model"] = _sample_name(model) or named
            options["inputs"] = [
                {"name": name, "path": path and _relative(path, folder), "literal": literal}
                for name, path, literal in session.input_arguments
            ]
        where = Path(os.path.relpath(Path.cwd(), folder.resolve())).as_posix()
        return {
            "format": FORMAT,
            "version": VERSION,
            "graphdbg": installed_version(),
            "kernels": ["compiled"] if kernel_set.is_compiled else [],
            "folder": where,
            "options": options,
            "files": self._hashes(),
        }

    def _hashes(self) -> dict[str, str]:
        session = self._shell.loaded
        return file_hashes(session.files if session else (), self.path.parent)

    def add(self, text: str, reply: Reply, interrupted_at: int | None) -> None:
        entry = _entry(text, interrupted_at) | {"digest": digest_of(reply)}
        if reply.command and reply.command.name == "load":
            entry["files"] = self._hashes()
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(_json_line(entry))
        except OSError as error:
            raise GraphdbgError(error.strerror) from None


def _json_line(content: dict[str, Any]) -> str:
    return json.dumps(content, allow_nan=False) + "\n"


def _entry(text: str, clock: int | None) -> dict[str, Any]:
    return {"command": text} | ({} if clock is None else {"interrupted_at": clock})


@dataclass(frozen=True, slots=True)
class Recording:
    options: Launch  # With whole paths.
    folder: Path  # Where the commands were typed.
    files: dict[str, str]
    entries: list[tuple[int, dict[str, Any]]]  # Each with its line number.
    is_cut_short: bool
    is_compiled: bool  # Whether it was made with the compiled kernels.
    recorded_by: str  # The version of graphdbg.


def read_recording(path: Path) -> Recording:
    text = read_text(path)
    parsed, is_cut_short = [], False
    for number, row in numbered_lines(text):
        try:
            parsed.append((number, json.loads(row)))
        except (ValueError, RecursionError):
            # A session that was killed may have left half of its last line.
            is_cut_short = number > text.count("\n")
            if parsed and not is_cut_short:
                raise GraphdbgError(f"{path}:{number}: this line is not JSON") from None
            break
    header = parsed[0][1] if parsed else None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise GraphdbgError(
            f"{path} is not a recording; run a script with `graphdbg MODEL -x FILE`"
        )
    parse_manifest(json.dumps(header), path, FORMAT, VERSION, _HEADER)
    check = validator(_ENTRY)
    for number, entry in parsed[1:]:
        check(entry, f"{path}:{number}")
    base = path.absolute().parent.resolve()
    folder = base / header["folder"]
    return Recording(
        options=_whole_paths(header["options"], base),
        folder=folder if folder.is_dir() else base,
        files=header["files"],
        entries=parsed[1:],
        is_cut_short=is_cut_short,
        is_compiled="compiled" in header.get("kernels", ()),
        recorded_by=header.get("graphdbg", "0.1.0"),
    )


def _whole_paths(stored: dict[str, Any], base: Path) -> Launch:
    """The stored options, with paths that no longer depend on the recording's folder."""
    from ...engine.inputs import InputArgument

    model = stored["model"] and str(samples().get(stored["model"]) or base / stored["model"])
    inputs = tuple(
        str(InputArgument(given["name"], given["path"] and base / given["path"], given["literal"]))
        for given in stored["inputs"]
    )
    whole = {name: base / stored[name] for name in _PATH_OPTIONS if stored.get(name)}
    if (stored.get("processor") or "").startswith("./"):  # Any other is a name on the Hub.
        whole["processor"] = base / stored["processor"]
    ops = [os.path.relpath(base / file) for file in stored.get("ops", ())]
    whole |= {"model": model, "inputs": inputs, "ops": ops}
    # Where a recording does not say, its sizes were not fitted.
    return Launch.among({"fit_sizes": False} | stored | whole)
