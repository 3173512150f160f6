"""What `--generate`, `--prompt`, `--tokenizer` and `--carry` make of a model and its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..inputs import Source, bind_inputs
from ..inputs.processors import beside, of_checkpoint
from ..ir.graph import Model
from ..values import Value
from .companions import Companions
from .first_step import FirstStep, bind_first_step
from .loop import Looped, looped
from .wiring import find_wiring, fixed_length, text_input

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
            wiring = find_wiring(model, carry or {})
            if steps > 1 and wiring.ids and not wiring.is_cached:
                _require_any_length(model, wiring.ids)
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
        first = self._first_step(sources, dims, seed, fit_sizes)
        notes = (*first.inputs.notes, *self._past_context(first.inputs.values))
        return first._replace(inputs=replace(first.inputs, notes=notes))

    def _past_context(self, inputs: Mapping[str, Value]) -> Iterator[str]:
        own, ids = self._model.tokenizer, inputs.get(text_input(self._model) or "")
        if own and ids is not None:
            count = ids.size + (self.loop.steps - 1 if self.loop else 0)
            if 0 < own.context_length < count:
                yield (
                    f"warning: the run reaches {count:,} tokens, past the context length of "
                    f"{own.context_length:,} that the file states; expect nonsense from there on"
                )

    def _first_step(
        self, sources: Sequence[Source], dims: Mapping[str, int], seed: int, fit_sizes: bool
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


def _require_any_length(model: Model, ids: str) -> None:
    if length := fixed_length(model, ids):
        raise InputError(
            f"--generate cannot lengthen {ids}, which is fixed at {length}, and knows a cache only "
            "by names such as past_key_values.0.key. --prompt alone runs one step"
        )
