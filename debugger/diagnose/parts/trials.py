"""Runs parts of the model on an engine, and counts the runs."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from ....engine.errors import GraphdbgError
from ....engine.formats.onnx.parts import PartWriter
from ....engine.formats.onnx.runners.runtime import binary_file
from ....engine.runtimes.base import Attempt, Compiler, Engine
from ...history.timeline import Timeline
from .reference import Part, Reference

# Up to this, a part holds its weights itself, as not every engine reads external data.
_INLINE_BYTES = 16 << 20
# A search has no known length. The bar is half full after this many trials, and never full.
_HALFWAY_TRIALS = 12
_TIMES_OUR_RUN = 20

Item = TypeVar("Item")


def fewest(candidates: Sequence[Item], cure: Callable[[list[Item]], bool]) -> list[Item]:
    """Candidates of which none can be spared, given that all of them together are a cure.

    The shortest run of candidates that cures it ends in one that is needed.
    """
    needed: list[Item] = []
    while candidates and not (needed and cure(needed)):
        last = bisect_left(
            range(len(candidates) - 1),
            True,
            key=lambda end: cure([*needed, *candidates[: end + 1]]),
        )
        needed, candidates = [*needed, candidates[last]], candidates[:last]
    return needed


def default_seconds(engine: Engine, reference: Reference) -> float:
    """The time limit of one trial."""
    return round(engine.patience + _TIMES_OUR_RUN * reference.seconds)


class Trials:
    def __init__(self, timeline: Timeline, folder: Path, seconds: float) -> None:
        self.folder = folder  # For scratch files.
        self.count, self.seconds = 0, seconds
        self.activity = "running the whole model"
        self._timeline = timeline
        self._written: tuple[Part, Path] | None = None

    def run(self, engine: Engine, part: Part) -> Attempt:
        self.count += 1
        self._report()
        file = (
            part.whole.files[0].absolute() if isinstance(engine, Compiler) else self._file_of(part)
        )
        return engine.run(file, part.inputs, **self.limits)

    @property
    def limits(self) -> dict[str, Any]:
        """For a call in the engine's child process."""
        return {"seconds": self.seconds, "waiting": self._report}

    @cached_property
    def _writer(self) -> PartWriter:
        return PartWriter(self._timeline.now.model, self.folder, _INLINE_BYTES)

    def _report(self) -> None:
        self._timeline.pause.check()
        share = self.count / (self.count + _HALFWAY_TRIALS)
        self._timeline.progress(f"trial {self.count}: {self.activity}", share)

    def _file_of(self, part: Part) -> Path:
        if part.is_whole and (file := binary_file(part.whole)):
            if not file.is_file():
                raise GraphdbgError(f"{file} is no longer there; load the model again")
            return file.absolute()
        if self._written is None or self._written[0] is not part:
            if self._written:
                self._written[1].unlink()
            # Each has a name of its own, since an engine may keep what it builds by the path.
            self._written = part, self._writer.write(part.proto, f"{self.count}.onnx")
        return self._written[1]


@contextmanager
def trying(timeline: Timeline, seconds: float) -> Iterator[Trials]:
    """Trials in a scratch folder, which goes afterwards."""
    with TemporaryDirectory(prefix="graphdbg-") as scratch:
        yield Trials(timeline, Path(scratch), seconds)
