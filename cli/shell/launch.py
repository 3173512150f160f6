"""How a session is opened: the command line's options, as a recording also keeps them."""

from dataclasses import dataclass, field

from ...debugger import Session
from ...debugger.history.timeline import Progress
from ...debugger.target import DEFAULT_HISTORY


@dataclass(frozen=True, slots=True)
class Options:
    model: str | None = None
    inputs: tuple[str, ...] = ()
    dims: dict[str, int] = field(default_factory=dict)
    seed: int = 0
    backend: str = "numpy"
    provider: str | None = None
    ops: tuple[str, ...] = ()
    history: str = DEFAULT_HISTORY
    fuse: bool = False
    threads: int | None = None
    fit_sizes: bool = True
    backward: bool = False

    def open(self, progress: Progress) -> Session:
        assert self.model is not None
        return Session(
            self.model,
            self.inputs,
            dims=self.dims,
            seed=self.seed,
            backend=self.backend,
            provider=self.provider,
            ops=self.ops,
            history=self.history,
            fuse=self.fuse,
            threads=self.threads,
            fit_sizes=self.fit_sizes,
            backward=self.backward,
            progress=progress,
        )
