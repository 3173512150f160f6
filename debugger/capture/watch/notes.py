"""How the watched processes tell `exec` what they see: by files in a scratch folder.

model-*/        for each model: `facts.json`, and a file of inputs for each call that is kept
claim/          made by the first thread to find a fault, which then writes `caught.json`
error-*.json    a call that failed. It is the fault if an `uncaught-*` file has its message
sizes           a line for each kept call, so that all processes share one budget
checked-*, gap-*, note-*    a sentence of the verdict each; handled-*, if there is no fault
"""

import contextlib
import json
import os
import sys
import threading
import time
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .ending import Ending, causes

CLAIM, CAUGHT, FACTS = "claim", "caught.json", "facts.json"
# Only a capture of PyTorch has these, under the same names.
GRAPH, GRAPH_TENSORS, HISTORY = "run.ptgraph", "run.npz", "history.npz"
TRAINING = "each step of training"
_HERE = os.path.dirname(__file__)
_MOST_FRAMES = 100
_SAVING_SECONDS = 900


class Notes:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings, self.scratch = settings, Path(settings["scratch"])
        self.keeps_all: bool = settings["keeps_all"]
        self.stops_on: list[str] = settings["stops_on"]
        self.has_caught = False
        self.ending = Ending(self.scratch / CLAIM, settings["pid"])
        self.ending.listeners.append(self._note_uncaught)
        self._bytes_left, self._calls_left = settings["most_bytes"], settings["most_calls"]
        self._sizes_read = 0
        self._told: set[str] = set()
        self._lock = threading.RLock()

    # The verdict.

    def tell(self, part: str, sentence: str) -> None:
        """Adds a sentence to that part of the verdict, once."""
        if sentence not in self._told:
            self._told.add(sentence)
            name = f"{part}-{zlib.crc32(ascii(sentence).encode())}"
            with suppress(OSError):
                write_json(self.scratch / name, sentence)

    def warn(self, sentence: str) -> None:
        """Says at once what is not being checked, since the program may run for days."""
        if sentence not in self._told:
            self.tell("gap", sentence)
            _say(sentence)

    @contextmanager
    def guard(self, activity: str) -> Iterator[None]:
        """Around the watcher's own work, whose faults must not reach the program."""
        try:
            yield
        except Exception as error:
            show_traceback_if_asked()
            self.warn(f"{activity} failed: {type(error).__name__}: {str(error)[:300]}")

    # Calls.

    def keep(self, save: Callable[[], list[Path]], *, is_new: bool = True) -> list[Path]:
        """Saves a new call while there is room, or the rest of one. Gives the files."""
        with self._lock, self.guard("keeping a call"), (self.scratch / "sizes").open("a+b") as log:
            log.seek(self._sizes_read)
            sizes = log.read().split()
            self._sizes_read = log.tell()
            self._bytes_left -= sum(map(int, sizes))
            self._calls_left -= len(sizes)
            if not is_new or (self._bytes_left > 0 and self._calls_left > 0):
                files = save()
                log.write(b"%d\n" % sum(file.stat().st_size for file in files))
                return files
            self.tell("gap", "some calls were not kept: they came past --max-size")
        return []

    # Faults.

    def catch(self, headline: str, describe: Callable[[], dict[str, Any]]) -> None:
        """Makes this the fault, unless another thread or process was first."""
        with self._lock:
            self.has_caught = True
            try:
                (self.scratch / CLAIM).mkdir()
                write_json(self.scratch / CAUGHT, describe())
            except FileExistsError:  # The program must not end while another process is saving.
                self.wait_for(CAUGHT, _SAVING_SECONDS)
            except Exception as error:  # With a full disk, only a pipe or a terminal still works.
                _say(f"{headline}, but that could not be saved: {error}")
                with suppress(OSError):
                    (self.scratch / CAUGHT).touch()

    def wait_for(self, name: str, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (self.scratch / name).exists():
            time.sleep(0.02)

    def stop_unless_keeping(self) -> None:
        if not self.keeps_all:
            self.ending.stop()

    def _note_uncaught(self, error: BaseException | None) -> None:
        if any(isinstance(cause, Exception) for cause in causes(error)):
            with suppress(Exception):
                text = "\n".join(map(str, causes(error)))
                write_json(self.scratch / unique_name("uncaught", ""), text)


def show_traceback_if_asked() -> None:
    if os.environ.get("GRAPHDBG_TRACEBACK"):
        traceback.print_exc()


def _say(sentence: str) -> None:
    with suppress(OSError, ValueError):
        print(f"graphdbg: {sentence}", file=sys.__stderr__, flush=True)


def unique_name(stem: str, suffix: str) -> str:
    """They sort by time, across processes."""
    return f"{stem}-{time.monotonic_ns():020}-{os.getpid()}{suffix}"


def outputs_of(call: Path) -> Path:
    """Where a PyTorch call's outputs are kept."""
    return call.with_name(call.name.replace("call", "outputs", 1))


def stack_of(frames: Iterable[traceback.FrameSummary] | None = None) -> list[dict[str, Any]]:
    """By default the caller's, outermost first."""
    return [
        {"file": file, "line": line or 0, "function": function, "text": text or ""}
        for file, line, function, text in frames or traceback.extract_stack()
        if not is_watchers(file)
    ][-_MOST_FRAMES:]


def is_watchers(file: str) -> bool:
    """Whether its frames are left out: ours, and Python's own way into a module or a `with`."""
    return file.startswith((_HERE, "<frozen")) or file == contextlib.__file__


def save_tensors(path: Path, values: Mapping[str, Any]) -> None:
    from ....engine.storage.tensor_files import write_tensors

    write_tensors(draft := path.with_name(unique_name(".draft", path.suffix)), values)
    draft.replace(path)


def write_json(path: Path, content: object) -> None:
    write_whole(path, json.dumps(content, default=str).encode())


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(unique_name(".draft", ""))
    draft.write_bytes(content)
    draft.replace(path)
