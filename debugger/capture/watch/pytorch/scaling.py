"""Tells a GradScaler's occasional overflows from skipping for good."""

import math
from typing import Any

import torch

# A scale that has fallen this far below the last that worked is past any overflow.
_HOPELESS_FALL = 2.0**16
_FIRST_SCALE = 2.0**8  # Stands for that one until a step has worked.
_FEWEST_SKIPS = 4


class Skips:
    def __init__(self) -> None:
        self._scaled: tuple[float, Any] | None = None
        self._good_scales: dict[int, float] = {}  # By optimiser, as are the counts.
        self._counts: dict[int, int] = {}

    def note_scaling(self, scale: float, loss: Any) -> None:
        self._scaled = scale, loss.detach() if torch.is_tensor(loss) else None

    def unscaled(self, loss: float) -> tuple[float | None, float]:
        """The scale of the backward pass that is to begin, if it has one, and its true loss."""
        (scale, original), self._scaled = self._scaled or (None, None), None
        if not math.isfinite(loss) and original is not None:  # It may be the scaling's overflow.
            return scale, float(original.float().sum())
        return scale, loss / (scale or 1)

    def note_success(self, optimiser: Any, scale: float | None) -> None:
        if scale:
            self._good_scales[id(optimiser)], self._counts[id(optimiser)] = scale, 0

    def note_skip(self, optimiser: Any, scale: float) -> str | None:
        """The start of a message, if a smaller scale is no longer going to help."""
        count = self._counts[id(optimiser)] = self._counts.get(id(optimiser), 0) + 1
        good = self._good_scales.get(id(optimiser), _FIRST_SCALE)
        if count < _FEWEST_SKIPS or scale * _HOPELESS_FALL > good:
            return None
        return f"GradScaler has skipped the last {count} steps in a row; at a scale of {scale:g}, "

    def unfinished(self) -> str | None:
        count = max(self._counts.values(), default=0)
        ending = f"GradScaler skipped each of the last {count} steps, which may be more than chance"
        return ending if count >= _FEWEST_SKIPS else None


def unscale(weights: list[torch.Tensor], scale: float) -> None:
    """What a GradScaler does to the gradients, one by one, for a replay."""
    for gradient in (weight.grad for weight in weights if weight.grad is not None):
        gradient.mul_(1 / scale)
