"""Runs parts of the model on an engine, and counts the runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ....engine.errors import GraphdbgError
from ....engine.formats.onnx.parts import PartWriter
from ....engine.formats.onnx.runners.runtime import binary_file
from ....engine.runtimes.base import Attempt, Engine
from ...history.timeline import Timeline
from .reference import Part, Reference

# Up to this, a part holds its weights itself, as not every engine reads external data.
_INLINE_BYTES = 16 << 20
# A search has no known length. The bar is half full after this many trials, and never full.
_HALFWAY_TRIALS = 12
_TIMES_OUR_RUN = 20


def default_seconds(engine: Engine, reference: Reference) -> float:
    """The time limit of one trial."""
    return round(engine.patience + _TIMES_OUR_RUN * reference.seconds)


class Trials:
    def __init__(self, timeline: Timeline, folder: Path, seconds: float) -> None:
        self.folder = folder  # For scratch files.
        self.count, self.seconds = 0, seconds
        self.activity = "running the whole model"
        self._timeline = timeline
        self._writer = PartWriter(timeline.now.model, folder, _INLINE_BYTES)
        self._written: tuple[Part, Path] | None = None

    def run(self, engine: Engine, part: Part) -> Attempt:
        self.count += 1
        self._report()
        file = self._file_of(part)
        return engine.run(file, part.inputs, seconds=self.seconds, waiting=self._report)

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
