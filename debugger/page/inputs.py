"""The model's inputs as the page shows them, each beside the other side's if they differ."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine.values import Array, Value, describe, is_numeric
from ..diagnose.checks.evidence.pictures import channel_axis
from ..results.comparison import InputDifference
from ..run import Run
from .figures import tensor_figures, withheld_figures

_MOST_DRAWN = 8  # A cache of keys and values is dozens of inputs.
_PHOTO_SIDE = 64


def described_inputs(
    run: Run, differences: Sequence[InputDifference], is_shared: bool
) -> list[dict[str, Any]]:
    """A page that `is_shared` has no photo but of an input that differs, and no lone number."""
    graph, described = run.target.running.graph, []
    differing = {found.name: found for found in differences[:_MOST_DRAWN]}

    def figures(name: str, value: Value, *, is_drawn: bool, has_photo: bool) -> dict[str, Any]:
        if is_shared and is_numeric(value) and value.size == 1:
            return withheld_figures(value, is_counted=True)
        numbers = graph.numbers(name, value)
        told = tensor_figures(name, numbers, is_drawn, is_shared) | {"type": describe(value)}
        if numbers is not value and not is_shared:
            told["quantisation"] = str(graph.quantisation_of(name))
        if has_photo and is_numeric(value):
            told["photo"] = _photo(numbers, is_shared)
        return told

    for name, value in run.now.inputs.items():
        if value is graph.constants.get(name):
            continue  # It is a weight that may be overridden, and was not.
        is_drawn = len(described) < _MOST_DRAWN
        told = figures(name, value, is_drawn=is_drawn, has_photo=is_drawn and not is_shared)
        told |= {"name": name, "is_generated": name in run.inputs.generated}
        if found := differing.get(name):
            # With several samples, these are of the one that was compared.
            ours, other = (figures(name, x, is_drawn=True, has_photo=True) for x in found.values)
            told |= {"message": found.message, "ours": ours, "other": other}
        described.append(told)
    return described


def _photo(value: Array, is_shared: bool) -> dict[str, Any] | None:
    """The first picture of a batch, shrunk, and stretched to run from black to white."""
    batch = value[None] if value.ndim == 3 else value
    if not value.size or value.dtype.kind == "c" or (axis := channel_axis(batch)) is None:
        return None
    pixels = np.moveaxis(batch, axis, 3)[0, ..., :3].astype(np.float64)
    finite = pixels[np.isfinite(pixels)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    # As in a shared heatmap, no cell may be one element.
    step = max(-(-max(pixels.shape[:2]) // _PHOTO_SIDE), 1 + is_shared)
    for side in (0, 1):
        starts = np.arange(0, max(pixels.shape[side] - 1, 1), step)
        pixels = np.maximum.reduceat(pixels, starts, side)
    rgba = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    rgba[..., :3] = np.rint(np.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1) * 255)
    height, width = np.shape(pixels)[:2]
    ends = {"min": float(f"{low:.3g}"), "max": float(f"{high:.3g}")}  # Two digits would lose 255.
    return ends | {"width": width, "height": height, "rgba": b64encode(rgba.tobytes()).decode()}
