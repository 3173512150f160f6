"""`why`: the trail of an element, a size or an index, through nodes and frames."""

import json

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.errors import GraphdbgError
from support import graph_files
from support.command_line import batch
from support.faults import graph, loop
from support.graphs import CHAIN, NESTED, X, open_graph


def ended(session):
    session.continue_()
    return session


def nodes(why):
    return [link.node for link in why.chain]


def with_nan(index):
    x = X.copy()
    x[index] = np.nan
    return {"x": x}


def test_a_nan_is_followed_past_its_creation_to_the_infinity():
    body = "[c] low = Constant<value = float {-inf}>() [mul] m = Mul(x, low) [neg] y = Neg(m)"
    why = ended(graph(body, [1, 0])).why("y")
    assert why.question == "y[1] is nan (the first NaN)"
    assert nodes(why) == ["neg", "mul", "c"]
    assert "0 x -inf" in why.chain[1].text


def test_a_product_names_the_term_that_made_the_nan():
    session = ended(graph("[mm] y = MatMul(x, w)", [[1, 0, 2]], "float[3, 1] w = {1, inf, 1}"))
    product, weight = session.why("y[0, 0]").chain
    assert "0 x inf; from x[0, 1] = 0, w[1, 0] = inf" in product.text
    assert (weight.node, weight.op) == ("w", "weight")


def test_infinite_terms_that_cancel_are_both_named():
    session = ended(graph("y = MatMul(x, w)", [np.inf, 1, np.inf], "float[3] w = {2, 1, -3}"))
    assert "among them inf x 2 and inf x -3" in session.why("y").chain[0].text


def test_a_finite_element_shows_its_operands_and_stops():
    why = ended(graph("e = Neg(x) [add] s = Add(x, e) [t] y = Transpose(s)", [[1, 2]])).why("y[1]")
    assert nodes(why) == ["t", "add"]
    assert why.chain[1].text == "s[0, 1] = 0: 2 + -2; from x[0, 1] = 2, e[0, 1] = -2"


def test_a_whole_finite_tensor_means_its_first_element():
    assert "the first element; none is NaN or Inf" in open_graph(CHAIN).why().question


@pytest.mark.parametrize("question", ["x", "x[1]", "x[:, -1]", "x[1][2]", "x[x != x]", "$in0"])
def test_a_selection_means_its_first_nan(question):
    [link] = open_graph(CHAIN, with_nan((1, 2))).why(question).chain
    assert link.text == "x[1, 2] = nan: an input"


def test_a_slot_is_followed_from_inside_its_node():
    session = open_graph(CHAIN, with_nan((1, 2)))
    session.until("softmax")
    assert nodes(session.why("%0[1]")) == ["softmax", "again", "relu", "shift", "scale", "x"]


@pytest.mark.parametrize("history", ["0", "512MB"])
def test_the_trail_crosses_loops_branches_and_calls(history):
    why = ended(open_graph(NESTED, with_nan((1, 0)), history=history)).why("y")
    assert {"end", "loop", "choose", "bump", "call", "sum"} <= set(nodes(why))
    assert nodes(why)[-2:] == ["before", "x"]


def test_the_output_of_a_loop_can_be_asked_about_before_it_runs():
    session = open_graph(NESTED, with_nan((0, 1)))
    session.until("loop")
    before = session.position
    assert session.why("$out").chain[-1].text == "x[0, 1] = nan: an input"
    assert session.position == before


def test_a_long_loop_is_skipped_to_the_iteration_that_made_the_nan():
    body = "[down] less = Sub(acc, one) [bad] root = Sqrt(less) after = Mul(root, root)"
    session = ended(graph(loop(body, 3000), [7.5], "float one = {1}"))
    for question in ("y", "all[2000]", "all[7]"):
        chain = session.why(question).chain
        assert (chain[-1].node, chain[-1].frames[0].iteration) == ("bad", 7)
        assert len(chain) < 20


def test_a_counter_is_followed_only_so_far():
    session = ended(graph(loop("after = Add(acc, one)", 1100), np.array(0), "int64 one = {1}"))
    why = session.why("y")
    assert "not followed past 1000 iterations" in why.chain[-1].text
    assert (len(why.chain), why.omitted > 0) == (1000, True)


def test_scan_axes_and_directions():
    body = """[scan] y = Scan(x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [0],
        body = each (item) => (out) { [copy] out = Identity(item) }>"""
    session = ended(graph(body, X))
    assert session.why("y[1, 0]").chain[-1].text == "x[1, 2] = -6: an input"
    assert session.why("y.shape[0]").chain[-1].text == "x.shape[0] = 2: an input"
    assert "the number of iterations" in session.why("y.shape[1]").chain[-1].text


def test_the_trail_goes_through_sequences():
    body = """s = SplitToSequence(x)
        [map] y = SequenceMap(s) <body = each (item) => (out) { [bad] out = Sqrt(item) }>"""
    session = ended(graph(body, [[1, 4], [9, -1], [1, 1]]))
    why = session.why("y")
    assert why.question.startswith("y[1][0, 1] is nan")
    assert (why.chain[-1].node, why.chain[-1].frames[0].iteration) == ("bad", 1)
    assert session.why("s[2][0, 1]").chain[-1].text == "x[2, 1] = 1: an input"


def test_the_trail_follows_a_break_out_of_a_graph_files_loop(tmp_path):
    node, body = graph_files.node, graph_files.body
    steps = node("sqrt", "acc", "root", "bad"), node("break", "root")
    each = body(*steps, inputs="acc", outputs="acc")
    document = graph_files.graph(node("for", "x", "y", "loop", attrs={"end": 6}, body=each))
    (tmp_path / "graph.json").write_text(json.dumps(document))
    session = ended(Session(tmp_path / "graph.json", {"x": np.float32([-1])}))
    assert nodes(session.why("y")) == ["loop", "bad"]


def test_the_trail_goes_through_a_programs_cells_jumps_and_calls(tmp_path):
    path = tmp_path / "lowered.gir"
    open_graph(NESTED).lower(path)
    session = ended(Session(path, with_nan((1, 0))))
    chain = session.why("y").chain
    assert {"return", "load", "store", "call"} <= {link.op for link in chain}
    assert chain[-1].text == "x[1, 0] = nan: an input"
    assert session.why("y.shape[0]").chain[-1].text == "x.shape[0] = 2: an input"


def test_another_runtime_ends_the_trail():
    [link] = ended(graph("[det] y = Det(x)", [[np.nan]])).why("y").chain
    assert "onnxruntime runs this node whole" in link.text
    assert "its input x is not finite either" in link.text


@pytest.mark.parametrize("target", ["$in0[0, 0]", "$out[0, 0]", "%0[0, 0]", "w[0]", "x[0, 0]"])
def test_an_edit_ends_the_trail(target):
    session = open_graph(CHAIN)
    session.set(f"{target} = nan")
    assert "an edit" in ended(session).why("y").chain[-1].text


def test_a_size_is_followed_through_shape_arithmetic():
    body = """[shape] s = Shape(x) [pick] n = Gather(s, one) [double] m = Mul(two, n)
        [join] target = Concat<axis = 0>(two, m) [fill] y = ConstantOfShape(target)"""
    session = ended(graph(body, X, "int64[1] one = {1}, int64[1] two = {2}"))
    why = session.why("y.shape[-1]")
    assert nodes(why) == ["fill", "join", "double", "pick", "shape", "x"]
    assert why.chain[-1].text == "x.shape[1] = 3: an input"
    assert nodes(session.why("y.shape[0]")) == ["fill", "join", "two"]


@pytest.mark.parametrize(("end", "origin"), [(2, "end"), (5, "cut"), (2**63 - 1, "x"), (-1, "x")])
def test_the_size_of_a_slice(end, origin):
    weights = f"int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{{end}}}"
    session = ended(graph("[cut] y = Slice(x, zero, end, one)", X, weights))
    assert nodes(session.why("y.shape[1]"))[-1] == origin
    assert nodes(session.why("y.shape[0]")) == ["cut", "x"]


def test_an_index_from_a_range_is_followed_to_its_length():
    body = "[size] n = Size(x) [count] at = Range(zero, n, one) [look] y = Gather(table, at)"
    weights = "int64 zero = {0}, int64 one = {1}, float[2] table = {1, 2}"
    assert nodes(ended(graph(body, [1, 2, 3], weights)).why()) == ["look", "count", "size", "x"]


@pytest.mark.parametrize(
    ("body", "origins"),
    [
        ("y = Add(x, w)", ["x.shape[1] = 3", "w.shape[1] = 5"]),
        ("y = MatMul(x, w)", ["x.shape[1] = 3", "w.shape[0] = 1"]),
        ("y = Concat<axis = 0>(x, w)", ["x.shape[1] = 3", "w.shape[1] = 5"]),
        ("y = Reshape(x, to)", ["x.shape[1] = 3", "to[1] = 7"]),
        ("i = Cast<to = 7>(w) y = Div(i, i)", ["w[0, 3] = 0.5"]),
    ],
)
def test_a_failure_is_asked_about_what_conflicts(body, origins):
    session = ended(graph(body, X, "float[1, 5] w = {1, 1, 1, 0.5, 1}, int64[2] to = {2, 7}"))
    assert [link.text.partition(":")[0] for link in session.why().chain if link.is_last] == origins


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("x + 1", "takes a tensor, an element or a size"),
        ("nan", "takes a tensor, an element or a size"),
        ("x.shape", "one size"),
        ("x[0].shape[0]", "one size"),
        ("x[9]", "out of bounds"),
        ("x[:0]", "no element"),
        ("y", "not computed yet"),
    ],
)
def test_a_question_that_has_no_answer(question, message):
    with pytest.raises(GraphdbgError, match=message):
        open_graph(CHAIN).why(question)


def test_the_screen_folds_what_only_passes_on_but_json_has_every_link():
    screen = batch("planted_nan", "continue", "why y", as_json=False).out
    assert "passed on by 2 nodes, back to apply_mask" in screen
    chain = batch("planted_nan", "continue", "why y").replies[-1]["chain"]
    assert [link["node"] for link in chain] == [
        "mix",
        "attend",
        "apply_mask",
        "scale_mask",
        "narrow",
    ]
