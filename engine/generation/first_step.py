"""The inputs of the first step: the prompt's ids, a mask and positions to suit, an empty cache."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..errors import InputError, OpError
from ..host.memory import ensure_fits
from ..inputs import BoundInputs, Source, bind_inputs
from ..inputs.arguments import Given
from ..inputs.conversion import conformed
from ..inputs.uses import index_limit
from ..ir.graph import Graph, Model, ValueType
from ..values import Array, Dim, Value, describe, freeze
from .companions import Companions
from .padding import rows_alone, with_padding_moved
from .wiring import Wiring, find_wiring, fixed_length, text_input

_LENGTH = re.compile("past|seq|len|time|token|total", re.IGNORECASE)


class FirstStep(NamedTuple):
    inputs: BoundInputs
    streams: dict[str, Array]  # The inputs that were given with a slice for each step, whole.
    derived: tuple[str, ...] = ()  # The inputs that were worked out from the others.

    def unpadded_rows(self, wiring: Wiring) -> list[dict[str, Value]]:
        """The given inputs of each row, if their padding is on the right and no cache is given."""
        given = {k: value for k, value in self.inputs.values.items() if k not in self.derived}
        mask = given.get(wiring.mask or "")
        if not wiring.pads_last or mask is None or mask.all() or given.keys() & wiring.carried:
            return []
        return rows_alone(given, mask, wiring.by_token)


def bind_first_step(
    model: Model,
    sources: Sequence[Source],
    companions: Companions,
    wiring: Wiring | None,
    *,
    prompt: str | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
) -> FirstStep:
    """Like `bind_inputs`. `wiring` is None for a prompt to a model that runs only once."""
    graph, given, dims = model.graph, Given(model), dims or {}
    for source in sources:
        given.add(source)
    values, notes = given.values, given.notes
    is_looped, wiring = wiring is not None, wiring or find_wiring(model, {}, runs_once=True)
    if prompt is not None:
        if not is_looped and _needs_padding(model, wiring):
            made = _padded_prompt(model, companions, prompt, notes)
        else:
            name, ids = _prompt_ids(model, wiring, companions, prompt)
            made = {name: [ids]}
        if (name := next(iter(made))) in values:
            raise InputError(f"{name} is given both by --prompt and by -i; leave one out")
        values = made | values
        if model.samples:  # The mask among them is that of another text.
            kept = {key: x for key, x in model.samples.items() if key not in wiring.by_token}
            model = replace(model, samples=kept)
    streams = {} if wiring.ids else _streams(graph, wiring, values, notes)
    values |= {name: stream[0, ...] for name, stream in streams.items()}

    bound = bind_inputs(model, [values], dims, seed, fit_sizes=wiring.ids is None)
    deriver = _Deriver(graph, wiring, bound, dims, companions)
    derived = deriver.for_decoder(is_looped) if wiring.ids else deriver.for_state()
    sizes = {
        dim: size
        for name, value in derived.items()
        for dim, size in zip(_declared(graph, name).shape or (), value.shape)
        if isinstance(dim, str) and dim in bound.dims
    }
    guessed = {name: axes for name, axes in bound.guess.axes.items() if name not in derived}
    bound = replace(
        bound,
        values=bound.values | deriver.moved | derived,
        generated=tuple(name for name in bound.generated if name not in derived),
        notes=(*notes, *bound.notes, *deriver.notes),
        files=tuple(given.files),
        dims=bound.dims | sizes,
        guess=replace(bound.guess, axes=guessed),
    )
    return FirstStep(bound, streams, tuple(derived))


def _declared(graph: Graph, name: str) -> ValueType:
    return graph.types.get(name, ValueType())


def _needs_padding(model: Model, wiring: Wiring) -> bool:
    """Whether it takes only one length. Such a converted model may not even name its ids."""
    if name := text_input(model):
        return not wiring.is_cached and fixed_length(model, name) is not None
    return any(fixed_length(model, x) and index_limit(model, x, {}) for x in model.graph.inputs)


def _padded_prompt(
    model: Model, companions: Companions, prompt: str, notes: list[str]
) -> dict[str, Any]:
    """The ids come first."""
    from ..inputs.media import prepare_prompt

    _encoded(prompt, companions)
    made = prepare_prompt(model, prompt, companions.tokenizer_file)
    notes.append(f"input {', '.join(made.values)}: {made.account}")
    return made.values


def _encoded(prompt: str, companions: Companions) -> list[int]:
    if ids := companions.encode(prompt):
        return ids
    raise InputError("the prompt has no tokens")


def _prompt_ids(
    model: Model, wiring: Wiring, companions: Companions, prompt: str
) -> tuple[str, list[int]]:
    name = text_input(model)
    if name is None:
        raise InputError("--prompt needs an input named input_ids, and the model has none")
    if name == wiring.ids and wiring.has_encoder:
        # The tokenizer's own additions end a text, but this one is to go on.
        ids, start = companions.encode(prompt, with_special_tokens=False), companions.start_token
        return name, ids if start is None or ids[:1] == [start] else [start, *ids]
    return name, _encoded(prompt, companions)


def _streams(
    graph: Graph, wiring: Wiring, values: Mapping[str, Any], notes: list[str]
) -> dict[str, Array]:
    """The given inputs that have one more axis than the model takes."""
    streams = {}
    for name, value in values.items():
        declared = _declared(graph, name)
        if wiring.carried and name not in wiring.carried and declared.shape is not None:
            stream = replace(declared, shape=(None, *declared.shape))
            try:
                whole = conformed(name, value, stream, notes)
            except InputError:
                continue  # Either it suits one step, or `bind_inputs` says why not.
            if isinstance(whole, np.ndarray) and len(whole):
                streams[name] = whole
    return streams


class _Deriver:
    """Replaces those generated inputs for which only one value makes sense."""

    def __init__(
        self,
        graph: Graph,
        wiring: Wiring,
        bound: BoundInputs,
        dims: Mapping[str, int],
        companions: Companions,
    ) -> None:
        self._graph, self._wiring, self._dims, self._companions = graph, wiring, dims, companions
        self._values, self._generated = dict(bound.values), bound.generated
        self._derived: dict[str, Array] = {}
        self.moved: dict[str, Array] = {}  # Given inputs, with their padding on the other side.
        self.notes: list[str] = []

    def _offer(self, name: str | None, value: Any) -> None:
        """It is taken unless the user has given that input."""
        if name is not None and name in self._generated:
            array = freeze(np.array(value, self._values[name].dtype, order="C"))
            self._values[name] = self._derived[name] = array

    def _zeros(self, name: str, batch: int) -> None:
        if name in self._generated and isinstance(self._values[name], np.ndarray):
            shape = self._state_shape(name, batch)
            try:
                ensure_fits(shape, dtypes.FLOAT64)
            except OpError as error:
                raise InputError(f"input {name} cannot start at zero: {error}") from None
            self._offer(name, np.zeros(shape))

    def for_state(self) -> dict[str, Array]:
        others = (value for name, value in self._values.items() if name not in self._wiring.carried)
        batch = next((len(value) for value in others if getattr(value, "ndim", 0) > 1), 1)
        for name in self._wiring.carried:
            self._zeros(name, batch)
        return self._derived

    def for_decoder(self, is_looped: bool) -> dict[str, Array]:
        wiring = self._wiring
        batch, count = self._ids(str(wiring.ids)).shape
        for name in (*wiring.carried, *wiring.cross):
            self._zeros(name, batch)
        past = self._cached_tokens()
        if is_looped:
            self._place_padding(past)
            self.notes += self._companions.caveats()
        self._offer(wiring.mask, np.ones((batch, past + count)))
        for name in wiring.positions:
            self._offer(name, self._positions(name, batch, past, count))
        self._offer(wiring.token_types, np.zeros((batch, count)))
        if wiring.cache_switch:
            self._offer(wiring.cache_switch, np.full_like(self._values[wiring.cache_switch], past))
        self._offer("num_logits_to_keep", 1)
        return self._derived

    def _place_padding(self, past: int) -> None:
        """Each row goes on as it would alone only if its padding is where the model expects it."""
        wiring, mask = self._wiring, self._values.get(self._wiring.mask or "")
        if mask is None or wiring.mask in self._generated or mask.all():
            return
        names = set(wiring.by_token).difference(self._generated)
        given = {name: value for name, value in self._values.items() if name in names}
        moved = with_padding_moved(given, mask, wiring.pads_last)
        if wiring.pads_last and not past and not self._can_go_on_before_padding():
            raise InputError(
                "this model needs its padding on the right, and so a cache and the logits of "
                "every position, which it lacks; give rows of one length"
            )
        side = "right" if wiring.pads_last else "left"
        if moved and past and not wiring.pads_last:
            raise InputError("a row ends in padding, after a given cache; pad on the left")
        if moved and not past:
            self.moved = moved
            self._values |= moved
            self.notes.append(
                f"the padding is moved to the {side}; a program that leaves it as given "
                "gets other tokens from this model"
            )

    def _can_go_on_before_padding(self) -> bool:
        shape = _declared(self._graph, str(self._wiring.logits)).shape or ()
        is_last_only = len(shape) == 2 or shape[1:2] == (1,) or "num_logits_to_keep" in self._values
        return self._wiring.is_cached and not is_last_only

    def _ids(self, name: str) -> Array:
        ids = self._values.get(name)
        if not isinstance(ids, np.ndarray) or ids.ndim != 2 or not ids.size:
            raise InputError(f"{name} must be [batch, tokens], not {describe(ids)}")
        if self._wiring.has_encoder and name in self._generated:
            start = self._companions.start_token
            if start is None:
                self.notes.append(f"no config names the start token, so {name} begins with 0")
            self._offer(name, np.full((len(ids), 1), start or 0))
        return self._values[name]

    def _positions(self, name: str, batch: int, past: int, count: int) -> Array:
        """Padding takes up room in the cache, but has no position."""
        mask, rank = self._values.get(self._wiring.mask or ""), np.ndim(self._values.get(name, 0))
        slots = np.arange(past, past + count)
        if rank > 1 and mask is not None and mask.shape == (batch, past + count):
            slots = np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0)[:, past:]
        shape = np.shape(self._values.get(name, 0))
        return np.broadcast_to(slots, (*shape[:-2], batch, count)) if rank > 1 else slots

    def _cached_tokens(self) -> int:
        mask: Value = self._values.get(self._wiring.mask or "")
        if mask is not None and mask.ndim != 2:
            raise InputError(f"{self._wiring.mask} must be [batch, tokens], not {describe(mask)}")
        for name in self._wiring.carried:
            if (axis := self._length_axis(name)) is not None and name in self._values:
                return self._values[name].shape[axis]
        return 0

    # The shape of a cache or a state.

    def _open_axes(self, name: str) -> dict[int, Dim]:
        shape = _declared(self._graph, name).shape or ()
        return {axis: dim for axis, dim in enumerate(shape) if not isinstance(dim, int)}

    def _length_axis(self, name: str) -> int | None:
        """The axis that grows with each step, if one does."""
        axes = self._open_axes(name)
        named = [axis for axis, dim in axes.items() if _LENGTH.search(str(dim))]
        others = [axis for axis in axes if axis != self._batch_axis(name)]
        return next(iter(named or (others if self._wiring.ids else ())), None)

    def _batch_axis(self, name: str) -> int | None:
        axes = self._open_axes(name)
        named = [axis for axis, dim in axes.items() if "batch" in str(dim).lower()]
        # As in [batch, heads, tokens, size] and [layers, batch, size].
        likely = [axis for axis, dim in axes.items() if axis < 2 and not _LENGTH.search(str(dim))]
        return next(iter(named or likely), None)

    def _state_shape(self, name: str, batch: int) -> list[int]:
        shape = list(self._values[name].shape)
        for axis, dim in self._open_axes(name).items():
            if dim in self._dims or f"{name}.shape[{axis}]" in self._dims:
                continue
            if axis == self._length_axis(name):
                shape[axis] = 0
            elif axis == self._batch_axis(name) and (self._wiring.ids or dim is None):
                shape[axis] = batch
            elif self._wiring.ids:
                shape[axis] = self._head_size(name, axis, dim)
        return shape

    def _head_size(self, name: str, axis: int, dim: Dim) -> int:
        """onnxruntime-genai may leave it open in the model, and state it in its config."""
        is_last = axis == self._values[name].ndim - 1
        if is_last and (sizes := self._companions.setting("head_size")):
            return sizes[0]
        symbol = dim or f"{name}.shape[{axis}]"
        raise InputError(f"cannot tell the size of {symbol} in {name}; give --dim {symbol}=N")
