"""Classification losses."""

from ..ir.traits import Index
from ..primitives.checks import checked_choice
from ..primitives.elementwise import exp, log1p, select
from ..primitives.indexing import take, take_along_axis
from ..primitives.reductions import reduce_max, reduce_sum
from ..tracing.tensor import Tensor
from .channels import require_rank, require_shape
from .constants import full
from .registry import op
from .shape import unsqueeze


@op("NegativeLogLikelihoodLoss", 12, indices=(Index(1, axis=1),))
def negative_log_likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    checked_choice("reduction", reduction, dict.fromkeys(("none", "sum", "mean")))
    require_rank("the input", x, 2)
    require_shape("the target", target, (x.shape[0], *x.shape[2:]), "the input without its classes")
    ignored = None if ignore_index is None else target.equals(ignore_index)

    def unless_ignored(values: Tensor) -> Tensor:
        return values if ignored is None else select(ignored, 0, values)

    classes = unless_ignored(target)
    picked = take_along_axis(x, unsqueeze(classes, axes=(1,)), axis=1)
    losses = -picked.reshape(target.shape).widened()
    if weight is None:
        weights = full(target.shape, 1, losses.dtype)
    else:
        require_shape("the weight", weight, x.shape[1:2], "one for each class")
        weights = take(weight.widened(), classes, axis=0)
        losses = losses * weights
    losses = unless_ignored(losses)
    every_axis = tuple(range(target.ndim))
    if reduction != "none":
        losses = reduce_sum(losses, axes=every_axis)
    if reduction == "mean":
        losses = losses / reduce_sum(unless_ignored(weights), axes=every_axis)
    return losses.astype(x.dtype)


def _log_probabilities(scores: Tensor) -> Tensor:
    """LogSoftmax, with the peak's 1 kept out of the sum so that a tiny loss does not vanish."""
    shifted = scores - reduce_max(scores, axes=(1,), keepdims=True)
    at_peak = shifted.equals(0).astype(scores.dtype)
    ties = reduce_sum(at_peak, axes=(1,), keepdims=True) - 1
    return shifted - log1p(reduce_sum(exp(shifted) - at_peak, axes=(1,), keepdims=True) + ties)


@op("SoftmaxCrossEntropyLoss", 12, indices=(Index(1, axis=1),))
def softmax_cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Tensor, Tensor]:
    log_probabilities = _log_probabilities(scores.widened())
    loss = negative_log_likelihood_loss(
        log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss.astype(scores.dtype), log_probabilities.astype(scores.dtype)
