"""Random graphs give what onnxruntime gives. Set GRAPHDBG_SEEDS to try more of them."""

import os

import numpy as np
import pytest

from graphdbg.engine.formats.onnx import model_from_proto
from support.models import run_onnxruntime
from support.random_graphs import random_model
from support.running import machine_for

SEEDS = int(os.environ.get("GRAPHDBG_SEEDS", "200"))
BATCHES = 4


def check(seed):
    model, inputs = random_model(seed)
    expected = run_onnxruntime(model, inputs)
    actual = machine_for(model_from_proto(model), inputs).run()
    stacks = {node.output[-1] for node in model.graph.node if node.op_type == "Loop"}
    for name, value in expected.items():
        ours = actual[name]
        if name in stacks and not len(value) and not len(ours):
            # Without a trip, onnxruntime gives 0 for a size that it cannot infer, or omits all.
            assert all(size in (0, own) for size, own in zip(value.shape, ours.shape)), seed
            assert value.ndim in (1, ours.ndim), seed
            ours = ours.reshape(value.shape)
        tolerance = 2e-3 if value.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(
            ours, value, tolerance, 1e-6, strict=True, err_msg=f"seed {seed}, {name}"
        )


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_graphs_match_onnxruntime(batch):
    for seed in range(batch, SEEDS, BATCHES):
        check(seed)


def test_the_graphs_have_nested_bodies_empty_tensors_and_mixed_dtypes():
    models = [random_model(seed) for seed in range(30)]
    loaded = [model_from_proto(model) for model, _ in models]
    inner = {node.op for model in loaded for body in model.graphs[1:] for node in body.nodes}
    arrays = [array for _, inputs in models for array in inputs.values()]
    assert inner >= {"If", "Loop", "Scan"}
    assert any(not array.size for array in arrays)
    assert len({array.dtype for array in arrays}) == 8
