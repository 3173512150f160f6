"""Runs parts of the model on an engine, and counts the runs."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from ....engine.errors import GraphdbgError, OpError
from ....engine.runtimes.base import Attempt, Compiler, Engine
from ...history.timeline import Timeline
from .reference import Part, Reference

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
        if part.cut and not engine.runs_parts(part.cutter):
            raise OpError(f"{engine.name} runs only the whole of {part.whole.format.noun}")
        is_module = isinstance(engine, Compiler)
        file = part.whole.files[0].absolute() if is_module else self._file_of(part)
        return engine.run(file, part.inputs, **self.limits)

    @property
    def limits(self) -> dict[str, Any]:
        """For a call in the engine's child process."""
        return {"seconds": self.seconds, "waiting": self._report}

    def _report(self) -> None:
        self._timeline.pause.check()
        share = self.count / (self.count + _HALFWAY_TRIALS)
        self._timeline.progress(f"trial {self.count}: {self.activity}", share)

    def _file_of(self, part: Part) -> Path:
        if not part.cut and (file := part.cutter.own_file()):
            if not file.is_file():
                raise GraphdbgError(f"{file} is no longer there; load the model again")
            return file.absolute()
        if self._written is None or self._written[0] is not part:
            if self._written:
                self._written[1].unlink()
            # Each has a name of its own, since an engine may keep what it builds by the path.
            self._written, file = None, self.folder / f"{self.count}{part.cutter.suffix}"
            part.cutter.write(part.cut, file)
            self._written = part, file
        return self._written[1]


@contextmanager
def trying(timeline: Timeline, seconds: float) -> Iterator[Trials]:
    """Trials in a scratch folder, which goes afterwards."""
    with TemporaryDirectory(prefix="graphdbg-") as scratch:
        yield Trials(timeline, Path(scratch), seconds)
