"""How a session is opened: the command line's options, as a recording also keeps them."""

from dataclasses import dataclass, field

from ...debugger import Session
from ...debugger.history.timeline import Progress
from ...debugger.target import DEFAULT_HISTORY
from ...engine.errors import GraphdbgError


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
    generate: int | None = None
    prompt: str | None = None
    tokenizer: str | None = None
    carry: tuple[str, ...] = ()  # Each is OUT=IN.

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
            generate=self.generate,
            prompt=self.prompt,
            tokenizer=self.tokenizer,
            carry=carried_pairs(self.carry),
        )


def carried_pairs(carry: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in carry:
        output, _, name = map(str.strip, text.partition("="))
        if not output or not name:
            raise GraphdbgError(f"--carry takes OUT=IN, an output and an input, not {text[:80]}")
        if pairs.setdefault(output, name) != name:
            raise GraphdbgError(f"--carry names {output} twice; an output feeds one input")
    return pairs
