"""What a converted model's output may be off by, where the user does not say.

`fix` aims at this and `compare` and `sweep` judge by it, so that what one passes, all pass.
"""

import numpy as np

from ...engine import dtypes
from ...engine.values import Value
from .metrics import are_probabilities

_ERROR, _CLASS_ERROR = 0.01, 0.1
_IMAGENET = (1000, 1001)  # Classes. Such an output often has no telling name.


def default_goal(name: str, reference: Value, metric: str | None = None) -> tuple[str, float]:
    """The metric, if none is given, and the error that it allows."""
    metric = metric or ("classes" if _are_class_scores(name, reference) else "l2")
    return metric, _CLASS_ERROR if metric == "classes" else _ERROR


def _are_class_scores(name: str, value: Value) -> bool:
    """Logits cannot be told from an embedding by their values, so the name must say it."""
    if not isinstance(value, np.ndarray) or value.dtype not in dtypes.FLOATS or not value.size:
        return False
    if not 1 <= value.ndim <= 3 or value.shape[-1] < 2:  # A picture has its classes first.
        return False
    if "logit" in name.lower() or (value.ndim == 2 and value.shape[-1] in _IMAGENET):
        return True
    return value.ndim <= 2 and are_probabilities(value.astype(np.float32))
