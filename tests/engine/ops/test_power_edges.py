"""Pow at zeros and infinities, where NumPy's short cuts for one exponent are not C's pow."""

import numpy as np
import pytest
import torch

from graphdbg.debugger import Session
from support.op_comparison import Call

EDGES = [-np.inf, -4, -1, -0.0, 0, 1, 4, np.inf, np.nan]
EXPONENTS = [-2, -1, -0.5, 0, 0.5, 1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (1,), (len(EDGES),)])
def test_onnx_follows_onnxruntime(dtype, shape):
    for exponent in EXPONENTS:
        call = Call(np.array(EDGES, dtype), np.full(shape, exponent, dtype))
        (ours,), (theirs,) = call.ours("Pow", 15), call.onnxruntime("Pow", 15)
        np.testing.assert_array_equal(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[ours == 0].all()


def test_pytorch_follows_pytorch():
    class Powers(torch.nn.Module):
        def forward(self, x):
            return torch.stack([x**y for e in EXPONENTS for y in (e, torch.full_like(x, e))])

    session = Session(Powers(), {"x": np.float32(EDGES)})
    session.continue_()
    np.testing.assert_array_equal(*session.outputs().values(), Powers()(torch.tensor(EDGES)))
