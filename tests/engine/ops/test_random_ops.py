"""Random ops have the right distribution, and depend only on seeds and place."""

import numpy as np
import pytest

from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats.onnx import model_from_proto
from support.models import parse
from support.op_comparison import Call

COUNT = 40_000
ERROR = 5 / COUNT**0.5  # Five standard errors of a mean, for a deviation of 1.


def outputs(text, seed=0):
    return Machine(Dispatcher(model_from_proto(parse(text))), {}, seed).run()


def test_normal():
    [x] = Call(shape=[COUNT], mean=3.0, scale=2.0).ours("RandomNormal", 22)
    assert (x.mean(), x.std()) == pytest.approx((3, 2), abs=2 * ERROR)


def test_uniform():
    [x] = Call(np.zeros(COUNT), low=-1.0, high=3.0).ours("RandomUniformLike", 22)
    assert -1 <= x.min() < x.max() < 3
    assert np.histogram(x, 4, (-1, 3))[0] / COUNT == pytest.approx([0.25] * 4, abs=ERROR / 2)


def test_bernoulli():
    [x] = Call(np.full(COUNT, 0.2, np.float32)).ours("Bernoulli", 22)
    assert x.mean() == pytest.approx(0.2, abs=ERROR / 2)


def test_multinomial():
    logits = np.array([[0, -np.inf, np.log(3)]], np.float32)
    [x] = Call(logits, sample_size=COUNT).ours("Multinomial", 22)
    assert np.bincount(x[0]) / COUNT == pytest.approx([0.25, 0, 0.75], abs=ERROR / 2)


def test_dropout_scales_what_it_keeps():
    y, kept = Call(np.ones(COUNT, np.float32), np.float32(0.75), np.True_, outputs=2).ours(
        "Dropout", 22
    )
    assert kept.mean() == pytest.approx(0.25, abs=ERROR / 2)
    assert y.tolist() == (4 * kept).tolist()


def test_numbers_repeat_until_a_seed_changes():
    text = "g () => (float[4] y) {{ y = RandomUniform<shape = [4], seed = {}>() }}"
    first, again, other_run, other_node = (
        outputs(text.format(attribute), seed)["y"].tolist()
        for attribute, seed in [(1.0, 0), (1.0, 0), (1.0, 1), (2.0, 0)]
    )
    assert first == again
    assert other_run != first != other_node


def test_each_node_and_iteration_draws_its_own_numbers():
    text = """g () => (float[3, 2] y, float[3, 2] z) {
        n = Constant<value_int = 3>()
        y, z = Loop(n, "") <body = b (int64 i, bool c) => (bool c, float[2] p, float[2] q) {
            p = RandomNormal<shape = [2]>()
            q = RandomNormal<shape = [2]>()
        }>
    }"""
    assert len(np.unique(list(outputs(text).values()))) == 12
