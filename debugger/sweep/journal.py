"""The stored results of a sweep: a header line, then a line for each input as it is done.

A line holds only the ranges that its input widened, so reading them in order gives the whole.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, get_args

from ...engine.errors import GraphdbgError
from ...engine.storage.manifests import installed_version, parse_manifest
from ...engine.storage.outputs import Output, OutputKind
from ..results.sweep import FailureKind
from .fingerprints import differing
from .work import Case, Fault, Outcome

FORMAT = "graphdbg sweep"
VERSION = 2
JOURNAL = "sweep.jsonl"
_LONGEST_LINE = 256 << 20
_HEADER = {
    "properties": {"settings": {"type": "object"}, "fingerprints": {"type": "object"}},
    "required": ["settings"],
}
_DEFAULTS = {"--backend": "numpy", "--seed": 0}
_HASHED = {flag: f"the file of {flag}" for flag in ("--against", "--input", "--ops")}
_HASHED |= {"the model": "the model", "--tokenizer": "the tokenizer"}


def _results_in(folder: Path) -> list[Path]:
    with suppress(OSError), (folder / JOURNAL).open("rb") as file:
        return [folder / JOURNAL] * (f'"{FORMAT}"'.encode() in file.read(64))
    return []


_RESULTS = OutputKind("a sweep's results", _results_in, is_folder=True)


class Entry(NamedTuple):
    """What a line says of one input."""

    name: str
    stamp: str
    outcome: Outcome
    offset: int


class Journal:
    def __init__(
        self,
        folder: Path,
        model: str,
        settings: Mapping[str, Any],
        fingerprints: Mapping[str, list[str]],
    ) -> None:
        """Another model or other settings may be a slip, and are refused. An edit starts again."""
        self.path, self.notes = folder / JOURNAL, []
        output = Output(folder, _RESULTS, expected=[JOURNAL])
        header = {"format": FORMAT, "version": VERSION, "graphdbg": installed_version()}
        header |= {"model": model, "settings": settings, "fingerprints": fingerprints}
        line = json.dumps(header, default=str) + "\n"
        if not (_results_in(folder) and self._still_holds(json.loads(line))):
            with output.draft() as draft:
                (draft / JOURNAL).write_text(line, "utf-8")
        self._file = self.path.open("r+b")
        self._file.readline(_LONGEST_LINE)

    def _still_holds(self, now: Mapping[str, Any]) -> bool:
        with self.path.open("rb") as file:
            text = file.readline(_LONGEST_LINE).decode("utf-8-sig", "replace")
        then = parse_manifest(text, self.path, FORMAT, VERSION, _HEADER)
        then = {**now, **_upgraded(then, now["settings"])} if then["version"] == 1 else then
        edited = differing(now["fingerprints"], then.get("fingerprints", {}))
        slips = ["the model"] * ("the model" in edited and now["model"] != then.get("model"))
        if slips := slips + differing(now["settings"], then["settings"]):
            raise GraphdbgError(
                f"cannot resume the sweep in {self.path.parent}: {' and '.join(slips)} changed "
                f"since then; name another folder, or delete {self.path}"
            )
        if edited:
            self.notes.append(f"{' and '.join(edited)} changed, so all inputs were run again")
        elif (version := then.get("graphdbg")) != now["graphdbg"]:
            self.notes.append(f"the results that were done earlier are from graphdbg {version}")
        return not edited

    def earlier(self) -> Iterator[Entry]:
        """The stored lines, up to one that is damaged. That is dropped, with all after it."""
        while True:
            offset, text = self._file.tell(), self._file.readline(_LONGEST_LINE)
            try:
                row = json.loads(text) if text.endswith(b"\n") else {}
                entry = Entry(row["input"], row["stamp"], _outcome(row), offset)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                self.drop_from(offset)
                return
            yield entry

    def drop_from(self, offset: int) -> None:
        self._file.truncate(self._file.seek(offset))

    def add(self, case: Case, outcome: Outcome) -> None:
        faults = [fault._asdict() for fault in outcome.faults]
        row = {"input": case.name, "stamp": case.stamp, **outcome._asdict(), "faults": faults}
        self._file.write(f"{json.dumps(row)}\n".encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _outcome(row: Mapping[str, Any]) -> Outcome:
    ranges = {
        name: (str(kind), low + 0, high + 0) for name, (kind, low, high) in row["ranges"].items()
    }
    texts = {key: (*map(str, row.get(key, ())),) for key in ("notes", "not_checked")}
    outcome = Outcome(tuple(map(_fault, row["faults"])), int(row["size"]), ranges)
    error = None if row.get("error") is None else float(row["error"])
    same, rows = map(int, row.get("same_class", (0, 0)))
    metric = str(row.get("metric", "l2"))
    return outcome._replace(**texts, error=error, metric=metric, same_class=(same, rows))


def _upgraded(header: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 kept the hashes among the settings, and the defaults too."""
    old = {key: value for key, value in header["settings"].items() if value != _DEFAULTS.get(key)}
    files = {name: old.pop(key, None) or [] for key, name in _HASHED.items()}
    if isinstance(tokenizer := files["the tokenizer"], str):
        files["the tokenizer"] = [tokenizer]
    shared = now.get("--input", [])
    if files["the file of --input"][: len(shared)] == shared:
        files["the file of --input"] = files["the file of --input"][len(shared) :]
    settings = old | {key: now.get(key) for key in _HASHED}
    return {"graphdbg": "0.1", "settings": settings, "fingerprints": files}


def _fault(stored: Mapping[str, Any]) -> Fault:
    if stored["kind"] not in get_args(FailureKind):
        raise ValueError(stored["kind"])
    node, op = (stored[key] and str(stored[key]) for key in ("node", "op"))
    return Fault(stored["kind"], str(stored["message"]), node, op, (*map(str, stored["commands"]),))
