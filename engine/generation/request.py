"""What `--generate`, `--prompt`, `--tokenizer` and `--carry` make of a model and its inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from ..inputs import Source, bind_inputs
from ..inputs.processors import beside, of_checkpoint
from ..ir.graph import Model
from .companions import Companions
from .first_step import FirstStep, bind_first_step
from .loop import Looped, looped
from .wiring import find_wiring

MOST_STEPS = 1_000_000


class Generation:
    """With none of the options, the model runs once, on inputs that are bound as usual."""

    def __init__(
        self,
        model: Model,
        steps: int | None = None,
        prompt: str | None = None,
        tokenizer: Path | None = None,
        carry: Mapping[str, str] | None = None,
    ) -> None:
        if steps is None and carry:
            raise InputError("--carry needs --generate N, the number of steps")
        if steps is not None and not (isinstance(steps, int) and 1 <= steps <= MOST_STEPS):
            raise InputError(f"--generate takes a number from 1 to {MOST_STEPS:,}, not {steps}")
        self._model, self._prompt = model, prompt
        file = next(iter(model.files), None)
        if prompt is not None and tokenizer is None and not beside(model, "tokenizer.json"):
            tokenizer = of_checkpoint(model, "tokenizer.json")
        self.companions = companions = Companions(file, tokenizer, model.tokenizer)
        self.loop: Looped | None = None
        if steps is not None:
            wiring = find_wiring(model.graph, carry or {})
            self.loop = looped(model, wiring, steps, companions.end_tokens if wiring.ids else ())
        is_read = self.loop is not None or prompt is not None or tokenizer is not None
        files = (companions.tokenizer_file, *companions.config_files) if is_read else ()
        self.files = tuple(filter(None, files))

    def bind(
        self,
        sources: Sequence[Source],
        dims: Mapping[str, int],
        seed: int,
        fit_sizes: bool = True,
    ) -> FirstStep:
        loop = self.loop
        if loop is None and self._prompt is None:
            return FirstStep(bind_inputs(self._model, sources, dims, seed, fit_sizes), {})
        wiring = loop and loop.wiring
        first = bind_first_step(
            self._model, sources, self.companions, wiring, prompt=self._prompt, dims=dims, seed=seed
        )
        for name, stream in first.streams.items():
            if loop and len(stream) < loop.steps:
                raise InputError(
                    f"{name} holds {len(stream)} steps, but --generate is {loop.steps}"
                )
        return first
