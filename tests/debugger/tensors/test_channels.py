import numpy as np
import pytest

from graphdbg.debugger.tensors.channels import lost_channels

RNG = np.random.default_rng(0)
DETECTIONS = np.concatenate([RNG.uniform(0, 640, (50, 4)), RNG.uniform(0, 1, (50, 80)) ** 9], 1)


def in_8_bits(x):
    step = (x.max() - min(x.min(), 0)) / 255
    return np.rint(x / step) * step


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("order", "named"), [((0, 1, 2), "y[:, :, 4:84]"), ((0, 2, 1), "y[:, 4:84]")]
)
def test_scores_beside_boxes_are_lost_along_any_axis(order, named, dtype):
    true = DETECTIONS[None].transpose(order)
    lost = lost_channels("y", in_8_bits(true).astype(dtype), true.astype(dtype))
    assert lost.message.startswith(f"{named} is lost") and lost.error == 1


def test_scores_with_a_few_levels_left_are_lost():
    true = DETECTIONS / np.where(np.arange(84) < 4, 25, 1)
    assert 0.05 < lost_channels("y", in_8_bits(true), true).error < 0.25
    noisy = true * RNG.normal(1, np.where(np.arange(84) < 4, 0.005, 0.15), true.shape)
    assert lost_channels("y", noisy, true) is None


def test_one_wrong_channel_among_many_is_lost():
    true = RNG.normal(size=(20, 30_000))
    wrong = true + RNG.normal(size=true.shape) * 1e-3
    wrong[:, 77] = 0
    assert lost_channels("y", wrong, true).channels == (77,)
    assert lost_channels("y", wrong, true, np.arange(30_000)[None] != 77) is None


def test_what_healthy_quantisation_does_is_no_loss():
    logits = RNG.normal(size=(6, 1)) + RNG.normal(size=30_000) * 4 + RNG.normal(size=(6, 30_000))
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    features = np.maximum(RNG.normal(size=(8, 512, 4)) * RNG.lognormal(size=(512, 1)), 0)
    for true in logits, probabilities, features, np.array([[4, 0.01]]):
        assert lost_channels("y", in_8_bits(true), true) is None
    assert lost_channels("y", logits + RNG.normal(size=logits.shape) * 0.2, logits) is None
    apart = np.concatenate([in_8_bits(DETECTIONS[:, :4]), in_8_bits(DETECTIONS[:, 4:])], 1)
    assert lost_channels("y", apart, DETECTIONS) is None
