"""The stored results of a sweep: a header line, then a line for each input as it is done.

A line holds only the ranges that its input widened, so reading them in order gives the whole.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from ...engine.errors import GraphdbgError
from ...engine.storage.manifests import parse_manifest, record
from ...engine.storage.outputs import Output, OutputKind
from ..results.sweep import FailureKind
from .work import Case, Fault, Outcome

FORMAT = "graphdbg sweep"
VERSION = 1
JOURNAL = "sweep.jsonl"
_LONGEST_LINE = 256 << 20


def _results_in(folder: Path) -> list[Path]:
    with suppress(OSError), (folder / JOURNAL).open("rb") as file:
        return [folder / JOURNAL] * (f'"{FORMAT}"'.encode() in file.read(64))
    return []


_RESULTS = OutputKind("a sweep's results", _results_in, is_folder=True)


class Journal:
    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        """`settings` is all that the results depend on, beside the data."""
        self.path = path = folder / JOURNAL
        settings = json.loads(json.dumps(settings))
        output = Output(folder, _RESULTS, expected=[JOURNAL])
        if not (path.exists() and path.stat().st_size):
            with output.draft() as draft:
                header = {"format": FORMAT, "version": VERSION, "settings": settings}
                (draft / JOURNAL).write_text(_line(header), "utf-8")
        self._file = path.open("r+b")
        try:
            self._check_header(settings)
        except GraphdbgError:
            self._file.close()
            raise
        self._end = self._file.tell()  # Of the lines that stay.

    def _check_header(self, settings: Mapping[str, Any]) -> None:
        text = self._file.readline(_LONGEST_LINE).decode("utf-8-sig", "replace")
        schema = record(settings={"type": "object"})
        earlier = parse_manifest(text, self.path, FORMAT, VERSION, schema)["settings"]
        if changed := [name for name in settings if settings[name] != earlier.get(name)]:
            raise GraphdbgError(
                f"cannot resume the sweep in {self.path.parent}: {' and '.join(changed)} changed "
                f"since then; name another folder, or delete {self.path}"
            )

    def earlier(self) -> Iterator[tuple[tuple[str, str], Outcome]]:
        """Yields each input's name and stamp, and its outcome, up to a line that is damaged.

        A line stays in the file once the next is asked for.
        """
        while (text := self._file.readline(_LONGEST_LINE)).endswith(b"\n"):
            try:
                row = json.loads(text)
                entry = (row["input"], row["stamp"]), _outcome(row)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                return
            yield entry
            self._end = self._file.tell()

    def drop_the_rest(self) -> None:
        self._file.truncate(self._file.seek(self._end))

    def add(self, case: Case, outcome: Outcome) -> None:
        faults = [fault._asdict() for fault in outcome.faults]
        row = {"input": case.name, "stamp": case.stamp, **outcome._asdict(), "faults": faults}
        self._file.write(_line(row).encode())
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _line(content: object) -> str:
    return json.dumps(content) + "\n"


def _outcome(row: Mapping[str, Any]) -> Outcome:
    ranges = {
        name: (str(kind), low + 0, high + 0) for name, (kind, low, high) in row["ranges"].items()
    }
    return Outcome(
        tuple(map(_fault, row["faults"])), int(row["size"]), ranges, (*map(str, row["notes"]),)
    )


def _fault(stored: Mapping[str, Any]) -> Fault:
    if stored["kind"] not in get_args(FailureKind):
        raise ValueError(stored["kind"])
    node, op = (stored[key] and str(stored[key]) for key in ("node", "op"))
    return Fault(stored["kind"], str(stored["message"]), node, op, (*map(str, stored["commands"]),))
