"""What the watchers of engines share: a model, a call of it, and whether that call is the fault."""

import copy
import hashlib
import itertools
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .notes import FACTS, Notes, save_tensors, stack_of, unique_name, write_json, write_whole
from .ort_values import as_value

_MOST_ERRORS = 8  # Of these, the latest are kept in case one turns out not to be handled.
_numbers = itertools.count(1)


class Model:
    """A model as the program has opened it. Nothing of it is kept until one of its calls is."""

    def __init__(
        self, source: Any, scratch: Path, initializers: Mapping[str, Any] = {}, **facts: Any
    ) -> None:
        """`facts` say how it was opened, under the capture's own keys."""
        self._scratch, self._folder = scratch, None
        self._bytes = source if isinstance(source, bytes) else None
        self._link = scratch / f"{os.getpid()}-{id(self)}.link"
        self._initializers = dict(initializers)
        self.kinds: dict[str, str] = {}  # The types of its inputs.
        self.facts: dict[str, Any] = {"path": None, "stamp": None, **facts}
        if self._bytes is None:
            self.facts["path"] = path = os.path.abspath(os.fsdecode(source))
            with suppress(OSError):
                status = os.stat(path)
                self.facts["stamp"] = [status.st_size, status.st_mtime_ns]
                # A temporary file may be gone by the time that it is needed.
                if path.startswith(tempfile.gettempdir()):
                    os.link(os.path.realpath(path), self._link)
                    weakref.finalize(self, self._link.unlink, missing_ok=True)

    def folder(self) -> Path:
        """All sessions of one model share it, in whichever process they are."""
        if self._folder is None:
            identity = self._bytes or ascii([self.facts["path"], self.facts["stamp"]]).encode()
            digest = hashlib.sha256(identity)
            digest.update(ascii(self.facts.get("signature")).encode())
            weights = {name: as_value(value, "") for name, value in self._initializers.items()}
            for weight in weights.values():
                digest.update(weight.tobytes())
            folder = self._scratch / f"model-{digest.hexdigest()[:16]}"
            folder.mkdir(exist_ok=True)
            if self._bytes is not None:
                write_whole(folder / "copy", self._bytes)
            with suppress(OSError):
                os.link(self._link, folder / "copy")
            if weights:
                save_tensors(folder / "initializers.npz", weights)
            write_json(folder / FACTS, self.facts)
            self._folder = folder
        return self._folder


class Call:
    """One call of a model, or with no `feeds`, the loading of one."""

    def __init__(self, model: Model, method: str, number: int, feeds: Any) -> None:
        self.model, self.method, self.number, self.feeds = model, method, number, feeds
        self.stack: list[dict[str, Any]] | None = None  # If the result comes on another thread.
        self.file: Path | None = None

    def _values(self) -> dict[str, Any]:
        return {name: as_value(x, self.model.kinds.get(name, "")) for name, x in self.feeds.items()}

    def copy_feeds(self) -> None:
        """They will have been overwritten by the time that the result is known."""
        self.feeds = copy.deepcopy(self._values())

    def save(self) -> list[Path]:
        if self.file is None:
            file = self.model.folder() / unique_name("call", ".npz")
            save_tensors(file, self._values())
            self.file = file
        return [self.file]

    def described(self, kind: str, message: str) -> dict[str, Any]:
        caught = {"kind": kind, "message": message, "method": self.method, "call": self.number}
        caught |= {"model": self.model.folder().name, "stack": self.stack or stack_of()}
        try:
            return caught | {"inputs": None if self.feeds is None else self.save()[0].name}
        except Exception as error:
            return caught | {"inputs": None, "notes": [f"its inputs could not be kept: {error}"]}


class CallWatcher:
    def __init__(self, notes: Notes, library: str) -> None:
        self._notes, self._library = notes, library
        self._errors: deque[list[Path]] = deque()

    def new_call(self, model: Model, method: str, feeds: Any) -> Call:
        self._notes.ending.busy_pid = os.getpid()
        self._notes.tell("checked", f"each call of {self._library}")
        call = Call(model, method, next(_numbers), feeds)
        if self._notes.keeps_all:  # It is saved before the call, which may take the process down.
            self._notes.keep(call.save)
        return call

    def judge_error(self, call: Call, message: str) -> bool:
        """Whether to stop now. If not, it is the fault only if the program does not handle it."""
        notes, kind = self._notes, "error" if call.number else "load"
        headline = f"call {call.number} failed" if call.number else "a model did not load"
        if "error" in notes.stops_on:
            notes.catch(headline, lambda: call.described(kind, message))
            return True
        with notes.guard("keeping a call that failed"):
            was_kept, note = call.file is not None, notes.scratch / unique_name("error", ".json")
            write_json(note, call.described(kind, message) | {"is_extra": not was_kept})
            self._errors.append([note, call.file] if call.file and not was_kept else [note])
            for file in self._errors.popleft() if len(self._errors) > _MOST_ERRORS else ():
                file.unlink(missing_ok=True)
        return False

    def judge_nonfinite(self, call: Call, outputs: Mapping[str, Sequence[Any]]) -> bool:
        notes = self._notes
        for word, test in (("NaN", np.isnan), ("Inf", _is_plus_inf), ("-Inf", _is_minus_inf)):
            counts = {name: sum(np.sum(test(x)) for x in found) for name, found in outputs.items()}
            name, kind = next(filter(counts.get, counts), None), word.lower().lstrip("-")
            if name and word.lower() in notes.stops_on:
                message = f"the output {name} holds {counts[name]} {word}"
                headline = f"call {call.number} returned {word}"
                notes.catch(headline, lambda: call.described(kind, message))  # noqa: B023
                return True
            if name:
                advice = f"--stop-on {kind} stops there"
                notes.tell("note", f"the output {name} held {word}, which passed; {advice}")
        return False


def _is_plus_inf(array: Any) -> Any:
    return np.isinf(array) & (array != -np.inf)


def _is_minus_inf(array: Any) -> Any:
    return array == -np.inf
