"""The error of a model's output against a reference, as one number that is 0 when they agree."""

import math

import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.values import Array, Value, describe, is_numeric
from .distances import distance
from .masks import checked_mask, spread

METRICS = ("l2", "cosine", "kl", "top1", "classes")
_SUM_OF_ONE = 1e-2  # Probabilities in bfloat16 add up no better.
_LEAST_PROBABILITY = 1e-12  # One that was rounded to 0 is small, not impossible.


def check_metric(metric: str, reference: Value = None) -> None:
    """Raises an error if there is no such metric, or if it does not suit this output."""
    if metric not in METRICS:
        raise GraphdbgError(f"there is no metric {metric}, only {', '.join(METRICS)}")
    if metric not in ("l2", "cosine") and reference is not None and not _holds_scores(reference):
        raise GraphdbgError(
            f"{metric} needs scores for two or more classes along the last axis, "
            f"but the output is {describe(reference)}"
        )


def output_error(value: Value, reference: Value, metric: str = "l2", mask: Value = None) -> float:
    """How wrong an output is.

    l2      ‖value - reference‖ / ‖reference‖
    cosine  1 - the cosine between the two tensors
    kl      The mean KL divergence from the reference, along the last axis. Both hold logits,
            unless the reference's rows are probabilities.
    top1    The share of rows along the last axis whose largest element moves
    classes The most that the probability of any class moves. Where the top class changes, at
            least its lead in the reference, as a share of what the two classes have together.

    A NaN, or another shape, is infinitely wrong. A mask that does not fit selects everything.
    """
    check_metric(metric, reference)
    is_masked = mask is not None and isinstance(reference, np.ndarray)
    where = spread(checked_mask(mask), reference.shape) if is_masked else None
    if metric in ("l2", "cosine"):
        apart = distance(value, reference, where=where)
        if metric == "l2" or not math.isfinite(apart.relative_l2):
            return apart.relative_l2
        return max(1 - apart.cosine, 0.0)
    if not _holds_scores(value) or value.shape != reference.shape:
        return math.inf
    ours, theirs = _rows(value, where), _rows(reference, where)
    if not ours.size or np.array_equal(ours, theirs, equal_nan=True):
        return 0.0
    if np.isnan(ours).any() or np.isnan(theirs).any():
        return math.inf
    if metric == "top1":
        return float(np.mean(ours.argmax(-1) != theirs.argmax(-1)))
    measure = _class_error if metric == "classes" else _mean_divergence
    return measure(ours, theirs)


def same_class(value: Value, reference: Value, mask: Value = None) -> tuple[int, int]:
    """How many rows along the last axis have the same largest element, of how many."""
    if not all(_holds_scores(side) and side.dtype in dtypes.FLOATS for side in (value, reference)):
        return 0, 0
    if value.shape != reference.shape:
        return 0, 0
    where = None if mask is None else spread(checked_mask(mask), reference.shape)
    same = _rows(value, where).argmax(-1) == _rows(reference, where).argmax(-1)
    return int(same.sum()), same.size


@np.errstate(all="ignore")
def probabilities(scores: Array, reference: Array) -> Array:
    """Both hold logits, unless the reference's rows are probabilities."""
    return scores if are_probabilities(reference) else np.exp(log_softmax(scores))


def are_probabilities(rows: Array) -> bool:
    return bool(rows.min() >= 0 and np.abs(rows.sum(-1) - 1).max() < _SUM_OF_ONE)


def log_softmax(rows: Array) -> Array:
    shifted = rows - rows.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _holds_scores(value: Value) -> bool:
    is_real = is_numeric(value) and value.dtype not in dtypes.COMPLEX
    return is_real and value.ndim > 0 and value.shape[-1] > 1


def _rows(scores: Array, where: Array | None) -> Array:
    rows = scores.reshape(-1, scores.shape[-1]) if where is None else scores[where.any(-1)]
    return rows.astype(np.float64)


@np.errstate(all="ignore")
def _class_error(ours: Array, theirs: Array) -> float:
    ours, theirs = probabilities(ours, theirs), probabilities(theirs, theirs)
    best, chosen = theirs.max(-1), theirs[np.arange(len(ours)), ours.argmax(-1)]
    error = float(
        np.maximum(np.abs(ours - theirs).max(-1), (best - chosen) / (best + chosen)).max()
    )
    return math.inf if math.isnan(error) else error


@np.errstate(all="ignore")
def _mean_divergence(ours: Array, theirs: Array) -> float:
    if are_probabilities(theirs):
        ours, theirs = (np.log(np.maximum(side, _LEAST_PROBABILITY)) for side in (ours, theirs))
    ours, theirs = log_softmax(ours), log_softmax(theirs)
    terms = np.where(theirs == -np.inf, 0, np.exp(theirs) * (theirs - ours))
    mean = float(terms.sum(-1).mean())
    return math.inf if math.isnan(mean) else max(mean, 0.0)
