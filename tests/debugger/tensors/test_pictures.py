import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.results.common import Shown
from graphdbg.debugger.tensors.distributions import histogram, sketch
from graphdbg.debugger.tensors.heatmaps import heatmap

SHAPES = st.lists(st.integers(1, 40), min_size=1, max_size=4).map(tuple)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def causal(mask):
    return normal(128, 128) + np.triu(np.full((128, 128), mask, np.float32), 1)


def cells(picture):
    return np.array([tile.cells for tile in picture.tiles])


def test_bins_are_numpys():
    values = normal(50, 50).astype(np.float64)
    counts, edges = np.histogram(values, 12)
    bins = histogram(Shown("x", values), 12).bins
    assert [each.count for each in bins] == counts.tolist()
    assert [each.low for each in bins] == edges[:-1].tolist()


def test_a_few_integers_get_a_bin_each():
    bins = histogram(Shown("x", np.array([-1, 1, 1, 2], np.int8)), 16).bins
    assert [(each.low, each.count) for each in bins] == [(-1, 1), (0, 0), (1, 2), (2, 1)]


@pytest.mark.parametrize("mask", [-1e4, -65504, -1e9, np.finfo(np.float32).min])
def test_a_mask_is_counted_apart(mask):
    spread = histogram(Shown("x", causal(mask)), 16).spread
    visible = normal(128, 128)[np.tril_indices(128)]
    assert (spread.huge, spread.min, spread.max) == (8128, visible.min(), visible.max())


def test_values_that_are_merely_large_are_no_mask():
    values = np.maximum(normal(1000), 0) * 1e6
    assert histogram(Shown("x", values), 16).spread.huge == 0


@given(st.lists(st.floats(), min_size=1, max_size=30), st.integers(1, 20))
def test_every_element_is_counted_once(numbers, bins):
    found = histogram(Shown("x", np.array(numbers)), bins)
    spread = found.spread
    assert spread.nan == sum(map(math.isnan, numbers))
    assert spread.inf == sum(map(math.isinf, numbers))
    binned = sum(each.count for each in found.bins)
    assert binned + spread.nan + spread.inf + spread.huge == len(numbers)


def test_a_sketch_is_not_fooled_by_a_regular_layout():
    low, high = sketch(Shown("x", np.tile(np.array([0.0, 1.0]), 1 << 16)), 2)
    assert low == pytest.approx(high, rel=0.1)


@given(SHAPES, st.sampled_from([np.nan, np.inf, -np.inf, 50, -50, 1e30]), st.data())
def test_a_lone_value_survives_shrinking(shape, lone, data):
    values = normal(*shape)
    values.flat[data.draw(st.integers(0, values.size - 1))] = lone
    picture = heatmap(Shown("x", values), 16, 30)
    assert cells(picture).size <= 16 * 30
    if values.size > 2:
        assert np.isclose(cells(picture), np.float32(lone), equal_nan=True).sum() == 1


def test_a_cell_lies_where_its_element_does():
    values = np.ones((3, 100, 200))
    values[2, 57, 133] = 0.5
    picture = heatmap(Shown("x", values), 32, 64)
    _, down, across = picture.block
    assert [tile.first for tile in picture.tiles] == [(0,), (1,), (2,)]
    assert np.argwhere(cells(picture) != 1).tolist() == [[2, 57 // down, 133 // across]]


@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_mask_hides_neither_the_diagonal_nor_a_fault_inside_it(mask):
    values = causal(mask)
    values[3, 100], values[9, 120] = np.nan, np.inf
    (grid,) = cells(heatmap(Shown("x", values), 32, 32))
    assert np.abs(np.diag(grid)).max() < 10
    assert np.isnan(grid[0, 25]) and grid[2, 30] == np.inf
    assert grid[0, 1] <= -1e9


@pytest.mark.parametrize("expression", ["zeros([0, 3])", "'text'"])
def test_what_has_no_numbers_is_refused(expression):
    session = Session("mlp")
    for draw in (session.hist, session.heatmap):
        with pytest.raises(GraphdbgError, match="no numbers to draw"):
            draw(expression)
