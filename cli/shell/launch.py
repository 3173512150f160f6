"""What a shell opens: a model and its inputs, with the options."""

from dataclasses import dataclass

from ...debugger import Session
from ...debugger.history.timeline import Progress
from ...debugger.target import Options


@dataclass(frozen=True)
class Launch(Options):
    model: str | None = None
    inputs: tuple[str, ...] = ()

    def open(self, progress: Progress) -> Session:
        assert self.model is not None
        return Session(self.model, self.inputs, progress=progress, **self.chosen())
