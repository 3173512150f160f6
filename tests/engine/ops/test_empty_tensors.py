"""An empty tensor costs nothing, however long its other axes are."""

import tracemalloc

import numpy as np
import pytest

from graphdbg.debugger import Session
from support.models import parse

LONG = 10**7
SCALES = "s = Constant<value_floats=[1.0, 2.0]>()"
PADS = "p = Constant<value_ints=[0, 1, 0, 1]>()"
PLANES = "a = Constant<value_ints=[1]>() z = Unsqueeze(x, a)"
NO_LENGTHS = "n = Constant<value=int64[0] {}>()"


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        (f"{SCALES} y = Resize(x, , s)", (0, 2 * LONG)),
        (f'{SCALES} y = Resize<mode="linear">(x, , s)', (0, 2 * LONG)),
        (f'{PADS} y = Pad<mode="reflect">(x, p)', (0, LONG + 2)),
        ("k = Constant<value_ints=[0]>() y, i = TopK<axis=0>(x, k)", (0, LONG)),
        ("k = Constant<value_ints=[2]>() y, i = TopK(x, k)", (0, 2)),
        ("y = Trilu(x)", (0, LONG)),
        (f"{PLANES} y = AveragePool<kernel_shape=[2], pads=[1, 1]>(z)", (0, 1, LONG + 1)),
        ("y = EyeLike(x)", (0, LONG)),
        ("i = Cast<to=7>(x) y = GatherElements(x, i)", (0, LONG)),
        ("i = Cast<to=7>(x) y = ScatterElements(x, i, x)", (0, LONG)),
        (f"{NO_LENGTHS} y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", (0, LONG)),
        (f"{PLANES} m, y = MaxPool<kernel_shape=[2]>(z)", (0, 1, LONG - 1)),
    ],
)
def test_no_table_of_positions_is_built(nodes, shape):
    model = parse(f"g (float[a, b] x) => (y) {{ {nodes} }}")
    session = Session(model, {"x": np.zeros((0, LONG), np.float32)})
    tracemalloc.start()
    try:
        assert session.continue_().reason == "finished"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert session.print("y").value.shape == shape
    assert peak < LONG
