"""Pictures and listings as they are drawn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from graphdbg.cli.render.graph import show_list
from graphdbg.cli.render.heatmap import canvas, show_heatmap
from graphdbg.cli.render.lines import View, line, plain, width_of, wrapped
from graphdbg.debugger import Session
from graphdbg.debugger.results.common import Shown
from graphdbg.debugger.tensors.heatmaps import heatmap
from graphdbg.engine.dtypes import BY_NAME
from support.command_line import batch
from support.exported_models import transformer
from support.models import parse, save


def drawn(command, model="attention"):
    done = batch(model, command, as_json=False)
    assert done.code == 0, done.err
    return [text.rstrip() for text in done.out.splitlines()[2:]]


def test_a_heatmap_in_shades():
    assert drawn("heatmap array([[-2, 0, 2], [nan, inf, -1e30]])")[1:] == [
        "    0  1  2",
        "  0 ≡≡≡···███",
        "  1 NNNIII///",
        "  -2 ≡≡==--·░░▒▒██ 2  N 1 NaN  I 1 Inf  / 1 huge, out to -1e+30",
    ]


def test_a_heatmap_says_how_it_was_reduced():
    assert drawn("heatmap ones([2, 1, 300, 300])")[-1].endswith(
        "axis 2 down, axis 3 across, a cell is the most extreme of 10×10"
    )


@given(
    array_shapes(min_dims=0, max_dims=4, max_side=30) | array_shapes(max_dims=2, max_side=700),
    st.integers(50, 200),
    st.integers(16, 60),
    st.booleans(),
)
def test_a_heatmap_fits_the_screen(shape, width, height, colour):
    view = View(width, colour, height=height)
    values = np.asarray(np.random.default_rng(0).normal(size=shape))
    *picture, _, _ = lines = show_heatmap(heatmap(Shown("x", values), *canvas(view)), view)
    assert max(map(width_of, picture)) <= width
    assert len(lines) <= height - 2


@pytest.mark.parametrize("dtype", sorted(BY_NAME.keys() - {"string"}))
def test_every_dtype_is_drawn(dtype):
    commands = [f"{name} (arange(20) % 2).astype('{dtype}')" for name in ("hist", "heatmap", "p")]
    assert batch("mlp", *commands, as_json=False).code == 0


def test_a_lone_element_has_a_bar_and_the_rest_is_named():
    lines = drawn("hist concatenate([zeros(9000), array([1, nan, -1e9])]) --bins 3")
    assert [text[-1] for text in lines[1:4]] == ["█", "0", "▏"]
    assert lines[4] == "  not drawn: 1 NaN  1 huge, out to -1e+09"


def test_json_is_bounded():
    big = "arange(1000000).reshape(10, 100, 1000)"
    hist, heat = batch("mlp", f"hist {big}", f"heatmap {big}").replies
    assert [each["count"] for each in hist["histogram"]["bins"]] == [62500] * 16
    assert np.size([tile["cells"] for tile in heat["heatmap"]["tiles"]]) <= 32 * 66


def test_print_has_a_sparkline():
    assert drawn("print arange(1600)")[0].endswith("█" * 16)


def test_the_tree(tmp_path):
    assert [text.split("  ")[0] for text in drawn("tree h.0", transformer(tmp_path))] == [
        *("module", "net.h.0", "├─attn", "└─mlp")
    ]
    assert drawn("tree", transformer(tmp_path))[2].startswith("└─net.h.0 … net.h.11 ×12")


def test_neighbours():
    assert drawn("producers /attn/Mul") == [
        "   ┌─ @11 /attn/MatMul MatMul",
        "┌─ products",
        "│  ┌─ weight",
        "├─ scale  float32[]",
        "▼",
        "@12 /attn/Mul Mul",
    ]
    assert drawn("consumers y") == ["y  float32[1, 6, 4]", "└─▶ output"]


def test_a_narrow_list_keeps_declared_and_actual_side_by_side(tmp_path):
    type_ = "float[batch, sequence, 768]"
    model = parse(f"g ({type_} x) => ({type_} y) {{ [act] y = Relu(x) }}")
    session = Session(save(model, tmp_path), dims={"batch": 2, "sequence": 5})
    session.continue_()
    rows = {width: plain(show_list(session.list(), View(width))[1]) for width in (60, 100)}
    assert rows[60].endswith("f32[bat,seq,768]  f32[2,5,768]")
    assert "float32[batch, sequence, 768]  float32[2, 5, 768]" in rows[100]


def test_wrapping_splits_no_word_even_across_styles():
    lines = wrapped(line("one two th", ("ree", "bold"), " four"), 11)
    assert [*map(plain, lines)] == ["one two", "  three", "  four"]
