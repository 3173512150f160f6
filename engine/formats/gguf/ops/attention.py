"""The two ops of ggml that attention has to itself: the rotation by position, and the softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....ops.activations import softmax
from ....primitives.elementwise import clamp, cos, pow_, select, sin
from ....primitives.indexing import take
from ....primitives.structure import concatenate, constant, iota, reverse
from ....tracing.tape import Tape
from ....tracing.tensor import ACTIVE_TAPE, Tensor
from ....values import Array, freeze
from .layout import cut, repeat
from .registry import op, with_rank

_NEIGHBOURS, _HALVES, _SECTIONS, _INTERLEAVED_SECTIONS = 0, 2, 8, 40


def _count(length: int) -> Tensor:
    return iota(length=length, dtype=dtypes.FLOAT32)


@op(
    "ROPE",
    "_ n_dims:i mode:i no_truncate:i n_ctx_orig:i freq_base:f freq_scale:f ext_factor:f"
    " attn_factor:f beta_fast:f beta_slow:f" + " sections:i" * 4 + " n_offs:i",
)
def rope(
    x: Tensor,
    positions: Tensor,
    freq_factors: Tensor | None = None,
    *,
    n_dims: int,
    mode: int,
    freq_base: float,
    freq_scale: float,
    n_ctx_orig: int,
    ext_factor: float = 0.0,
    attn_factor: float = 1.0,
    beta_fast: float = 32.0,
    beta_slow: float = 1.0,
    no_truncate: int = 0,
    sections: Sequence[int] = (0, 0, 0, 0),
    n_offs: int = 0,
) -> Tensor:
    """Turns pairs among `n_dims` elements of each head in x[token, head, element].

    In mode 0 a pair is two neighbours. In the others, it has one element from each half.
    """
    if mode not in (_NEIGHBOURS, _HALVES, _SECTIONS, _INTERLEAVED_SECTIONS):
        raise OpError(f"graphdbg does not know mode {mode} of ROPE")
    x, yarn = with_rank(x, max(x.ndim, 3)), (0.0, 0.0, 0.0)
    if ext_factor:
        low, high = (
            n_dims / 2 * math.log(n_ctx_orig / (turns * math.tau)) / math.log(freq_base)
            for turns in (beta_fast, beta_slow)
        )
        low, high = (low, high) if no_truncate else (math.floor(low), math.ceil(high))
        yarn = ext_factor, max(low, 0), min(high, n_dims - 1)
        attn_factor *= 1 - 0.1 * math.log(freq_scale)
    turning = _Turning(n_dims // 2, mode, freq_base, freq_scale, tuple(sections), *yarn)
    given = [positions.astype(dtypes.INT32)]
    given += [] if freq_factors is None else [freq_factors.astype(dtypes.FLOAT32)]
    if ACTIVE_TAPE.get().keeps_instructions:
        cosines, sines = turning.waves(*given)
    else:
        cosines, sines = (wave(*given, turning=turning) for wave in _SHARED_WAVES)
    part = cut(x, n_offs, n_offs + n_dims).widened().reshape(x.shape[:-1] + sines.shape[2:])
    turned = part * cosines + reverse(part, axes=(turning.pair_axis,)) * sines
    turned = turned if attn_factor == 1 else turned * attn_factor
    turned = turned.reshape([*x.shape[:-1], n_dims]).astype(x.dtype)
    if n_dims == x.shape[-1]:
        return turned
    return concatenate(cut(x, 0, n_offs), turned, cut(x, n_offs + n_dims, x.shape[-1]), axis=-1)


class _Turning(NamedTuple):
    """What the angles of a ROPE follow from, besides the positions."""

    pairs: int
    mode: int
    base: float
    scale: float
    sections: tuple[int, ...]
    # YaRN spares the pairs before `first_slowed` this share of the scale, and fades that out.
    spared: float
    first_slowed: float
    fully_slowed: float

    @property
    def pair_axis(self) -> int:
        return -1 if self.mode == _NEIGHBOURS else -2

    def waves(self, positions: Tensor, factors: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The cosines and sines. The first of a pair gets the opposite angle of the second."""
        pairs, times = self.pairs, positions.astype(dtypes.FLOAT32)
        speeds = pow_(self.base, _count(pairs) * (-1 / pairs))
        if factors is not None:
            speeds = speeds / cut(factors, 0, pairs)
        if self.spared:
            fading = max(self.fully_slowed - self.first_slowed, 0.001)
            spared = (1 - clamp(0, (_count(pairs) - self.first_slowed) / fading, 1)) * self.spared
            speeds = speeds * (spared + self.scale * (1 - spared))
        elif self.scale != 1:
            speeds = speeds * self.scale
        if self.mode & _SECTIONS:
            owners = constant(value=_section_of_pairs(pairs, self.sections, self.mode))
            times = take(times.reshape([4, times.size // 4]), owners, axis=0).transpose([1, 0])
        times = times.reshape([times.shape[0], 1, 1, times.size // times.shape[0]])
        speeds = speeds.reshape((pairs, 1) if self.mode == _NEIGHBOURS else (1, pairs))
        angles = times * concatenate(-speeds, speeds, axis=self.pair_axis)
        return cos(angles), sin(angles)


@lru_cache(maxsize=4)
def _remembered_waves(turning: _Turning, *given: bytes) -> list[Array]:
    inputs = list(map(np.frombuffer, given, (dtypes.INT32, dtypes.FLOAT32)))
    return [
        freeze(wave.value) for wave in Tape().run(turning.waves, inputs, {}) if wave is not None
    ]


def _shared_wave(which: int, *given: Array, turning: _Turning) -> Array:
    return _remembered_waves(turning, *[x.tobytes() for x in given])[which]


# All layers turn by the same angles, so a plain tape works them out only once.
_SHARED_WAVES = [
    replace(wave, kernel=partial(_shared_wave, at)) for at, wave in enumerate((cos, sin))
]


def _section_of_pairs(pairs: int, sections: Sequence[int], mode: int) -> Array:
    """Which of a token's four positions turns each pair."""
    places = np.arange(pairs) % sum(sections)
    if mode == _SECTIONS:
        return np.searchsorted(np.cumsum(sections), places, side="right")
    return np.where(places < 3 * np.array(sections)[places % 3], places % 3, 3)


@op("SOFT_MAX", "scale:f max_bias:f", takes_mask=True)
def soft_max(
    x: Tensor,
    mask: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float,
    max_bias: float = 0.0,
) -> Tensor:
    """With `max_bias`, each head weighs the mask by its ALiBi slope. A sink is one more score."""
    scores = x if scale == 1 else x * scale
    if mask is not None:
        bias = mask.widened()
        scores = scores + (bias * _slopes(with_rank(x, 4).shape[1], max_bias) if max_bias else bias)
    if sinks is None:
        return softmax(scores).labelled("$probs")
    scores = with_rank(scores, max(x.ndim, 3))
    sunk = repeat(sinks.reshape([sinks.size, 1, 1]), shape=(*scores.shape[:-1], 1))
    return cut(softmax(concatenate(scores, sunk, axis=-1)), 0, x.shape[-1]).labelled("$probs")


def _slopes(heads: int, max_bias: float) -> Tensor:
    regular, head = 1 << heads.bit_length() - 1, _count(heads).reshape([heads, 1, 1])
    return pow_(2, select(head < regular, head + 1, head - regular + 0.5) * (-max_bias / regular))
