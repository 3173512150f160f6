import json

import numpy as np
import pytest

from graphdbg.engine import dtypes
from graphdbg.engine.errors import InputError
from graphdbg.engine.formats import load_model
from graphdbg.engine.inputs import bind_inputs
from support.running import machine_for, model_of


def with_inputs(inputs, body="", weights=""):
    return model_of(
        f"g ({inputs}) => (float y) <{weights}> {{ y = Constant<value_float=1.0>() {body} }}"
    )


def shapes(bound):
    return [value.shape for value in bound.values.values()]


def test_each_input_depends_only_on_its_name_and_the_seed():
    model = with_inputs("float[500] a, float[500] b")
    first = bind_inputs(model, [], {}, 1)
    again = bind_inputs(model, [{"a": np.zeros(500)}], {}, 1)
    assert (first.generated, again.generated) == (("a", "b"), ("b",))
    np.testing.assert_array_equal(first.values["b"], again.values["b"])
    assert not np.array_equal(first.values["a"], first.values["b"])
    assert not np.array_equal(first.values["b"], bind_inputs(model, [], {}, 2).values["b"])
    assert first.values["a"].std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[batch, seq, 8]", (1, 16, 8)),
        ("float[batch_size, num_channels, height, width]", (1, 3, 224, 224)),
        ("float[?, ?, ?, 3]", (1, 224, 224, 3)),
        ("float[N, 3, H, W]", (1, 3, 224, 224)),
        ('float["batch-size", "p2o.DynamicDimension.1"]', (1, 16)),
        ('float["batch", "seq", "2*seq + 1"]', (1, 16, 33)),
        ('float["batch", "exit(1)", "9**9**9"]', (1, 16, 16)),
    ],
)
def test_unbound_dimensions_get_small_sizes(declared, shape):
    assert shapes(bind_inputs(with_inputs(f"{declared} x"))) == [shape]


def test_sizes_come_from_dim_from_given_inputs_and_from_weights():
    model = with_inputs(
        'float[b, k] x, float["2*n"] twice, float[n] once, float[?, ?] p, float[?, ?] q',
        "z = MatMul(x, w)",
        "float[3, 1] w = {1, 2, 3}",
    )
    bound = bind_inputs(model, [{"twice": np.ones(10), "p": np.ones((2, 7))}], {"b": 4})
    assert shapes(bound) == [(4, 3), (10,), (5,), (2, 7), (2, 7)]
    assert bound.dims == {"b": 4, "k": 3, "n": 5}


@pytest.mark.parametrize(
    ("dims", "cause"),
    [
        ({"bacth": 2}, "no dimension bacth.*did you mean batch"),
        ({"batch": -1}, "cannot be -1"),
        ({"batch": 10**15}, "input x.*cannot be generated.*needs"),
    ],
)
def test_a_bad_dim_is_refused(dims, cause):
    with pytest.raises(InputError, match=cause):
        bind_inputs(with_inputs("float[batch] x"), [], dims)


@pytest.mark.parametrize("total", ["total_sequence_length", "past + 1", "past + seq", "seq"])
@pytest.mark.parametrize("given", [[], ["input_ids=[[1, 2, 3]]"]])
def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(total, given):
    model = with_inputs(
        f'int64[b, seq] input_ids, int64[b, "{total}"] attention_mask, '
        "int64[b, seq] position_ids, float[b, 2, past, 4] past_key"
    )
    ids, mask, positions, cache = bind_inputs(model, given).values.values()
    assert mask.shape[1] == cache.shape[2] + ids.shape[1]
    assert positions[0].tolist() == list(range(cache.shape[2], mask.shape[1]))


def test_indices_stay_inside_the_smallest_table_that_they_reach():
    model = with_inputs(
        "int32[20, 10] ids, float[2, 7] table, bool go",
        """wide = Cast<to=7>(ids)
        flat = Flatten(wide)
        a = Gather<axis=1>(table, flat)
        b = If(go) <then_branch = t () => (float[] r) { r = Gather(small, flat) },
                    else_branch = e () => (float[] r) { r = Neg(small) }>""",
        "float[3] small = {1, 2, 3}",
    )
    values = bind_inputs(model).values
    assert set(values["ids"].ravel()) == {0, 1, 2}
    assert machine_for(model, values).run() == {"y": 1}


def test_integers_take_their_role_from_their_names():
    model = with_inputs(
        "int64[1, t] input, int64[1] input_lengths, int64[1, t] attention_mask, "
        "int64[1, t] token_type_ids, int64 trip_count"
    )
    tokens, lengths, mask, types, trips = bind_inputs(model, [], {"t": 5}).values.values()
    assert (lengths.tolist(), mask.tolist(), types.tolist()) == ([5], [[1] * 5], [[0] * 5])
    assert 0 < tokens.min() <= tokens.max() < 10
    assert 0 < trips < 10


@pytest.mark.parametrize("code", dtypes.BY_ONNX_CODE)
def test_every_dtype_can_be_generated(code):
    model = with_inputs("float[2, 3] x")
    declared = model.graph.types["x"]
    model.graph.types["x"] = type(declared)(dtypes.BY_ONNX_CODE[code], declared.shape)
    value = bind_inputs(model).values["x"]
    assert (value.dtype, value.shape) == (dtypes.BY_ONNX_CODE[code], (2, 3))
    assert (value == value).all()


def test_a_native_graphs_constraints_are_met_or_enforced(tmp_path):
    inputs = [
        {"name": "x", "dtype": "float32", "shape": ["batch", 3]},
        {"name": "z", "dtype": "float32", "shape": ["x.shape[0] * x.shape[1]"]},
    ]
    graph = {"version": 1, "inputs": inputs, "nodes": [], "outputs": ["x"]}
    (path := tmp_path / "g.json").write_text(
        json.dumps(graph | {"constraints": ["batch % 2 == 0"]})
    )
    assert shapes(bind_inputs(load_model(path))) == [(2, 3), (6,)]
    with pytest.raises(InputError, match="batch % 2 == 0"):
        bind_inputs(load_model(path), [], {"batch": 3})
