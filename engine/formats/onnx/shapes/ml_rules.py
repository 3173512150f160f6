"""Rules for classical machine learning: how many features each op reads."""

from collections.abc import Sequence

from ....shapes.facts import Fact
from ....shapes.requirements import require_at_most, require_equal
from ....sizes.arithmetic import UNKNOWN, Shape, Size
from .rules import rule


def _ml(ops: str) -> str:
    return " ".join(f"ai.onnx.ml.{op}" for op in ops.split())


def _features(x: Fact) -> Size:
    return x.shape[-1] if x.shape else UNKNOWN


def _require_features(x: Fact, count: int) -> None:
    have = _features(x)
    require_equal(have, count, lambda: f"it takes {count} features, not {have}")


def _require_at_least(x: Fact, count: int) -> None:
    have = _features(x)
    require_at_most(count, have, lambda: f"it reads {count} features, but gets {have}")


def _require_coefficients(x: Fact, count: int) -> None:
    """onnxruntime runs a linear model on too few features, so only too many is a sure fault."""
    have = _features(x)
    require_at_most(have, count, lambda: f"it has coefficients for {count} features, not {have}")


@rule(_ml("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"))
def _trees(x: Fact, *, nodes_featureids: Sequence[int], nodes_modes: Sequence[object]) -> None:
    read = [feature for feature, mode in zip(nodes_featureids, nodes_modes) if mode != "LEAF"]
    if len(x.shape or ()) == 2:
        _require_at_least(x, max(read, default=0) + 1)


@rule(_ml("LinearRegressor"))
def _linear_regressor(x: Fact, *, coefficients: Sequence[float], targets: int = 1) -> None:
    _require_coefficients(x, len(coefficients) // targets)


@rule(_ml("LinearClassifier"))
def _linear_classifier(
    x: Fact, *, coefficients: Sequence[float], intercepts: Sequence[float] = ()
) -> None:
    if intercepts:
        _require_coefficients(x, len(coefficients) // len(intercepts))


@rule(_ml("SVMRegressor SVMClassifier"))
def _support_vectors(
    x: Fact,
    *,
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    vectors_per_class: Sequence[int] = (),
) -> None:
    if count := n_supports or sum(vectors_per_class):
        _require_features(x, len(support_vectors) // count)


@rule(_ml("Scaler"))
def _scaler(x: Fact, *, scale: Sequence[float]) -> Shape:
    if len(scale) > 1 and x.rank <= 2:
        _require_features(x, len(scale))
    return x.dims


@rule(_ml("ArrayFeatureExtractor"))
def _columns(x: Fact, indices: Fact) -> None:
    if indices.is_concrete:
        _require_at_least(x, max(indices.numbers(), default=0) + 1)


rule(_ml("Imputer Normalizer"))(lambda x: x.dims)
