"""`why` through decision trees. onnxruntime computes the results that the paths must add up to."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.why.forests import Forest
from support.command_line import batch
from support.models import parse, save

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
STUMP = """nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[1, 0, 0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values=[0.1, 0.0, 0.0],
    nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0]"""
REGRESSOR = f"""g (float[1, 2] x) => (float[1, 1] y) {{
    y = ai.onnx.ml.TreeEnsembleRegressor<{STUMP}, n_targets=1, target_treeids=[0, 0],
        target_nodeids=[1, 2], target_ids=[0, 0], target_weights=[10.0, 50.0]>(x) }}"""


def classifier(class_ids, labels):
    names = f"classlabels_strings={labels}".replace("'", '"')
    return f"""g (float[1, 2] x) => (string[1] label, seq(map(string, float)) maps) {{
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<{STUMP}, {names}, class_treeids=[0, 0],
            class_nodeids=[1, 2], class_ids={class_ids}, class_weights=[0.25, 0.75]>(x)
        maps = ai.onnx.ml.ZipMap<{names}>(scores) }}"""


def finished(model, x):
    model = parse(model, ai_onnx_ml=3) if isinstance(model, str) else model
    session = Session(model, {"x": np.array(x, np.float32)})
    assert session.continue_().reason == "finished"
    return session


def test_the_path_shows_the_last_bit_that_decided_it():
    above = np.nextafter(np.float32(0.1), np.float32(1))
    [link] = finished(REGRESSOR, [[0, above]]).why("y[0, 0]").chain
    assert "tree 0 gives 50 at leaf 2" in link.text
    assert "x[0, 1] = 0.10000001 > 0.1" in link.text
    [link] = finished(REGRESSOR, [[0, 0.1]]).why("y[0, 0]").chain
    assert "x[0, 1] = 0.1 <= 0.1" in link.text


def test_a_nan_feature_is_not_said_to_pass_a_test():
    [link] = finished(REGRESSOR, [[0, np.nan]]).why("y[0, 0]").chain
    assert "x[0, 1] = nan, sent the way of > 0.1" in link.text


@pytest.mark.parametrize(("ids", "labels"), [([0, 2], ["a", "b", "c"]), ([0, 0], ["a", "c"])])
def test_a_label_and_an_entry_of_a_map_lead_to_the_trees(ids, labels):
    session = finished(classifier(ids, labels), [[0, 3]])
    for question in "label[0]", "maps[0]['c']":
        text = session.why(question).chain[-1].text
        assert "vote for 'c'" in text
        assert "tree 0 gives 0.75" in text
    assert session.why("maps[0]['c']").chain[0].text.endswith(f"scores[0, {len(labels) - 1}]")


def test_a_list_of_maps_prints_their_entries(tmp_path):
    path = save(parse(classifier([0, 0], ["a", "c"]), ai_onnx_ml=3), tmp_path)
    done = batch(path, "c", "p maps", options=["-i", "x=[[0, 3]]"], as_json=False)
    assert "{'a': 0.25, 'c': 0.75}" in done.out


def by_id(random, trees):
    """Whole trees of 7 branches and 8 leaves."""
    ids, count = [(tree, at) for tree in range(trees) for at in range(15)], 15 * trees
    leaves = [(tree, at) for tree, at in ids if at >= 7]
    return (
        "TreeEnsembleRegressor",
        3,
        {
            "nodes_treeids": [tree for tree, _ in ids],
            "nodes_nodeids": [at for _, at in ids],
            "nodes_featureids": random.integers(3, size=count).tolist(),
            "nodes_modes": [str(random.choice(MODES)) if at < 7 else "LEAF" for _, at in ids],
            "nodes_values": random.integers(3, size=count).astype(float).tolist(),
            "nodes_truenodeids": [(2 * at + 1) * (at < 7) for _, at in ids],
            "nodes_falsenodeids": [(2 * at + 2) * (at < 7) for _, at in ids],
            "nodes_missing_value_tracks_true": random.integers(2, size=count).tolist(),
            "target_treeids": [tree for tree, _ in leaves],
            "target_nodeids": [at for _, at in leaves],
            "target_ids": [0] * len(leaves),
            "target_weights": random.random(len(leaves)).tolist(),
        },
    )


def by_position(random, trees):
    """Whole trees of 3 branches and 4 leaves."""
    count, modes = 3 * trees, random.integers(7, size=3 * trees, dtype=np.uint8)
    members = np.tile(np.float32([1, 2, np.nan]), np.count_nonzero(modes == 6))
    true = [at for t in range(trees) for at in (3 * t + 1, 4 * t, 4 * t + 2)]
    return (
        "TreeEnsemble",
        5,
        {
            "tree_roots": list(range(0, count, 3)),
            "nodes_featureids": random.integers(3, size=count).tolist(),
            "nodes_modes": numpy_helper.from_array(modes),
            "nodes_splits": numpy_helper.from_array(random.integers(3, size=count).astype("f")),
            "membership_values": numpy_helper.from_array(members),
            "nodes_truenodeids": true,
            "nodes_falsenodeids": [at + 1 for at in true],
            "nodes_trueleafs": [0, 1, 1] * trees,
            "nodes_falseleafs": [0, 1, 1] * trees,
            "nodes_missing_value_tracks_true": random.integers(2, size=count).tolist(),
            "leaf_targetids": [0] * 4 * trees,
            "leaf_weights": numpy_helper.from_array(random.random(4 * trees, np.float32)),
        },
    )


@pytest.mark.parametrize("layout", [by_id, by_position])
def test_the_paths_add_up_to_onnxruntimes_result(layout):
    random = np.random.default_rng(0)
    op, opset, attrs = layout(random, 12)
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **attrs)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)]
    model = helper.make_model(helper.make_graph([node], "g", *ends), opset_imports=opsets)
    x = random.choice([0, 1, 2, np.nan], (40, 3))
    session = finished(model, x)
    forest = Forest(session.info_node("@0").attributes)
    sums = [[sum(path.votes[0] for path in forest.paths(row))] for row in x]
    np.testing.assert_allclose(sums, session.outputs()["y"], 1e-5)
    text = session.why("y[3, 0]").chain[0].text
    assert "the sum of 12 trees' votes" in text
    assert "7 more give" in text


def test_the_trail_goes_on_through_a_scaler_to_the_raw_feature():
    scaler = "h = ai.onnx.ml.Scaler<offset=[7.0, 3.0], scale=[9.0, 0.5]>(x) y = "
    model = REGRESSOR.replace("(x) }", "(h) }").replace("y = ", scaler)
    trees, scaling = finished(model, [[0, 5]]).why("y[0, 0]").chain
    assert "h[0, 1] = 1 > 0.1" in trees.text
    assert scaling.text == "h[0, 1] = 1: (5 - 3) x 0.5; from x[0, 1] = 5"
    assert finished(model, [[0, np.nan]]).why("y[0, 0]").chain[-1].op == "input"
