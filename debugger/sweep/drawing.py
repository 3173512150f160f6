"""Random inputs for a model that brings sample inputs, which would else be used every time."""

from collections.abc import Mapping

import numpy as np

from ...engine import dtypes
from ...engine.inputs import bind_inputs
from ...engine.ir.graph import Model
from ...engine.values import Array, Value
from .work import Case, Job


def drawn(model: Model, job: Job, shared: Mapping[str, Value], case: Case) -> dict[str, Value]:
    """New values for each sample that a generated case would use."""
    if case.seed is None or not model.samples:
        return {}
    dims, random = {**job.options.dims, **case.dims}, np.random.default_rng(case.seed)
    bound = bind_inputs(model, [shared], dims, case.seed)
    used = (name for name in model.samples if name not in (*shared, *bound.generated))
    return {name: _like(bound.values[name], random) for name in used}


def _like(sample: Array, random: np.random.Generator) -> Array:
    """Only the sample tells what is valid, so this keeps to its range, and leaves a mask alone."""
    distinct, is_float = np.unique(sample), sample.dtype in dtypes.FLOATS
    if is_float and distinct.size == 1:  # Such as torch.ones, which only gives the shape.
        return np.asarray(random.standard_normal(sample.shape)).astype(sample.dtype)
    if distinct.size <= 2 or not np.isfinite(distinct).all():
        return sample
    low, high = distinct[[0, -1]].tolist()
    if is_float:
        return random.uniform(low, high, sample.shape).astype(sample.dtype)
    if sample.dtype in dtypes.INTEGERS:
        return random.integers(low, high, sample.shape, sample.dtype, endpoint=True)
    return random.permutation(sample.ravel()).reshape(sample.shape)
