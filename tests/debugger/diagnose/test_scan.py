"""`scan` and the catches, on graphs with a planted fault."""

import json

import numpy as np
import pytest

from graphdbg.debugger import Session
from support import graph_files, programs
from support.command_line import graphdbg
from support.faults import graph, halves, loop
from support.graphs import CHAIN, open_graph

INF = np.inf
MASK = "float[3] mask = {0, 0, -inf}"

# The node `bad` is the origin. Each row: the kind, nodes, the input, weights.
FAULTS = {
    "zero by zero": ("nan", "z = Sub(x, x) [bad] q = Div(z, z) y = Relu(q)", [1, 2], ""),
    "log of a negative": ("nan", "[bad] l = Log(x) y = Tanh(l)", [1, -2], ""),
    "root by pow": ("nan", "[bad] y = Pow(x, half)", [4, -4], "float half = {0.5}"),
    "pow overflows": ("inf", "[bad] y = Pow(x, x)", [2, 50], ""),
    "negative variance": (
        "nan",
        "[bad] y = BatchNormalization(x, one, one, one, variance)",
        [[1], [2]],
        "float[1] one = {1}, float[1] variance = {-1}",
    ),
    "no variance and no epsilon": (
        "nan",
        "[bad] y = LayerNormalization<epsilon = 0.0>(x, gain)",
        [[3, 3]],
        "float[2] gain = {1, 1}",
    ),
    "matmul": ("inf", "[bad] m = MatMul(x, x) y = Sub(m, m)", halves(200, 200), ""),
    "sum": ("inf", "[bad] y = ReduceSum(x)", halves(40000, 40000), ""),
    "cast": ("inf", "[bad] h = Cast<to = 10>(x) y = Cast<to = 1>(h)", [1, 7e4], ""),
    "scatter adds up": (
        "inf",
        '[bad] y = ScatterElements<reduction = "add">(x, at, x)',
        [3e38, 3e38],
        "int64[2] at = {0, 0}",
    ),
    "after a mask": ("nan", "m = Add(x, mask) s = Softmax(m) n = Neg(s) [bad] y = Sqrt(n)",
                     [1, 2, 3], MASK),
    "mask times zero": ("nan", "[bad] y = Mul(x, mask)", [1, 1, 0], MASK),
    "on another runtime": ("inf", "[bad] y = Det(x)", [[1e30, 0], [0, 1e30]], ""),
    "through a sequence": (
        "inf",
        "[bad] e = Exp(x) s = SequenceConstruct(x, e) y = ConcatFromSequence<axis = 0>(s)",
        [100],
        "",
    ),
}  # fmt: skip


def created(scan):
    return [finding for finding in scan.findings if not finding.constant]


def kinds_of_warning(session):
    return [(warning.kind, warning.node) for warning in session.scan().warnings]


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("name", FAULTS)
def test_scan_blames_the_origin(name, backend):
    kind, *parts = FAULTS[name]
    scan = graph(*parts, backend=backend).scan()
    first = created(scan)[0]
    assert (first.node, first.kind, first.reaches_output) == ("bad", kind, True)
    assert scan.has_finding


@pytest.mark.parametrize("name", FAULTS)
def test_a_catch_stops_before_the_origin(name):
    kind, *parts = FAULTS[name]
    session = graph("start = Identity(x) " + parts[0], *parts[1:])
    session.catch(kind)
    stop = session.continue_()
    assert (stop.reason, stop.node) == (kind, "bad")


def test_a_catch_shows_count_position_instruction_and_operands():
    session = graph("m = Add(x, mask) [bad] y = Softmax(m)", [[1, 2, 3], [-INF, -INF, 0]], MASK)
    session.catch("nan")
    first, instruction, operands = session.continue_().message.splitlines()
    assert first == "bad (Softmax) creates 3 NaN in y, the first at [1, 0]: -inf - -inf"
    assert "instruction 1: %1 = subtract $in0, %0" in instruction
    assert "$in0[1, 0] = -inf, %0[1, 0] = -inf" in operands


def test_one_node_may_create_both_kinds():
    scan = graph("[bad] y = Log(x)", [-1, 0, 0, 1]).scan()
    found = [(each.kind, each.count, each.position) for each in scan.findings]
    assert found == [("nan", 1, (0,)), ("inf", 2, (1,))]


def test_an_infinity_that_becomes_a_nan_is_one_story():
    first, second = graph("[grow] e = Exp(x) [cancel] y = Sub(e, e)", [100]).scan().findings
    assert (first.becomes_nan_at, first.reaches_output, first.absorbed_by) == ("cancel", True, None)
    assert second.text == "inf - inf"


def test_an_infinity_is_not_blamed_for_a_nan_beside_it():
    first, _ = graph("[grow] e = Reciprocal(x) y = Sqrt(e)", [0, -1]).scan().findings
    assert (first.node, first.becomes_nan_at) == ("grow", None)


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("e = Exp(x) s = Shape(e) [sink] y = Sigmoid(e)", [100]),
        ("r = Sqrt(x) n = IsNaN(r) [sink] y = Where(n, x, r)", [-1, 1]),
        ("r = Sqrt(x) [sink] y = ArgMax(r)", [-1, 1]),
    ],
)
def test_what_is_absorbed_is_still_a_finding(body, x):
    scan = graph(body, x).scan()
    [finding] = scan.findings
    assert (finding.reaches_output, finding.absorbed_by, scan.has_finding) == (False, "sink", True)


def test_repeats_in_a_loop_are_folded():
    body = "[count] after = Sub(acc, one) [bad] root = Sqrt(after)"
    [finding] = graph(loop(body, 10), [3.5], "float one = {1}").scan().findings
    assert [(frame.node, frame.iteration) for frame in finding.frames] == [("loop", 3)]
    assert (finding.node, finding.repeats, finding.reaches_output) == ("bad", 7, False)


@pytest.mark.parametrize("output", ["y", "all"])
def test_an_overflow_leaves_a_loop_carried_or_stacked(output):
    [finding] = graph(loop("[bad] after = Exp(acc)", 6), [1], outputs=output).scan().findings
    # exp(exp(exp(1))) is 3814279.
    assert (finding.frames[0].iteration, finding.repeats, finding.reaches_output) == (3, 1, True)


def test_a_slice_of_a_scanned_input_is_not_a_creation():
    body = """y = Scan(x) <num_scan_inputs = 1, body = each (item) => (out) { out = Neg(item) }>"""
    [finding] = graph(body, [[1], [np.nan]]).scan().findings
    assert (finding.node, finding.op, finding.reaches_output) == ("x", "input", True)


def test_the_innermost_node_is_blamed_at_each_call():
    body = """
        [fine] a = local.Root(x)
        n = Neg(x)
        go = Constant<value = bool {1}>()
        [choose] y = If(go) <then_branch = t () => (b) { [call] b = local.Root(n) },
                             else_branch = e () => (c) { c = Identity(a) }>
        [again] z = local.Root(n)"""
    scan = graph(body, [4], functions="Root (v) => (r) { [bad] r = Sqrt(v) }").scan()
    found = [(f.node, [each.node for each in f.frames], f.reaches_output) for f in scan.findings]
    assert found == [("bad", ["choose", "call"], True), ("bad", ["again"], False)]


@pytest.mark.parametrize(
    "masking",
    [
        "m = Add(x, mask)",
        "k = Greater(x, zero) c = Constant<value = float {-inf}>() m = Where(k, x, c)",
        "s = Shape(x) c = ConstantOfShape<value = float[1] {-inf}>(s) "
        "t = Trilu(c, one) m = Add(x, t)",
        "k = Greater(x, zero) f = Cast<to = 1>(k) l = Log(f) m = Add(x, l)",
    ],
)  # fmt: skip
def test_a_deliberate_mask_is_listed_but_harmless(masking):
    weights = f"{MASK}, float zero = {{0}}, int64 one = {{1}}"
    scan = graph(f"{masking} [soft] y = Softmax(m)", [[1, -2, 3], [4, 5, 6]], weights).scan()
    [finding] = scan.findings
    assert (finding.absorbed_by, finding.harmless, scan.has_finding) == ("soft", True, False)


@pytest.mark.parametrize("norm", ["LayerNormalization(x, gain)", "LpNormalization(x)"])
def test_an_overflow_inside_a_norm_is_found(norm):
    body, gain = f"[bad] y = {norm}", "float[2] gain = {1, 1}"
    [finding] = graph(body, [[3e20, -3e20]], gain).scan().findings
    assert (finding.node, finding.absorbed_by, finding.harmless) == ("bad", "bad", False)
    # Each row's squares fit float32, though those of the whole tensor do not.
    assert not graph(body, [[1e19, -1e19]] * 4, gain).scan().findings


def test_masked_logits_may_be_an_output():
    scan = graph("y = Add(x, mask)", [1, 2, 3], MASK).scan()
    assert (scan.findings[0].reaches_output, scan.has_finding) == (True, False)


def test_a_mask_with_a_bias_in_it_does_not_hide_an_overflow():
    scan = graph("[bad] y = Add(x, bias)", [1, 3e38], "float[2] bias = {-inf, 1e38}").scan()
    assert [(each.node, each.position) for each in scan.findings] == [("bias", (0,)), ("bad", (1,))]


def test_a_mask_does_not_hide_an_overflow():
    scan = graph("m = Add(x, mask) [bad] y = Add(m, x)", [1, 1.5e38, 3], MASK).scan()
    assert not scan.has_finding
    scan = graph("m = Add(x, mask) [bad] b = Add(m, x) y = Softmax(b)", [1, 3e38, 3], MASK).scan()
    mask, overflow, _ = scan.findings
    assert (mask.harmless, overflow.node, overflow.position) == (True, "bad", (1,))


@pytest.mark.parametrize(("row", "reaches_output"), [(0, False), (1, True)])
def test_a_weight_that_holds_a_nan_is_found_even_in_a_row_not_read(row, reaches_output):
    scan = graph("y = Gather(table, x)", np.array([row]), "float[2, 1] table = {1, nan}").scan()
    [finding] = scan.findings
    assert (finding.node, finding.constant, finding.position) == ("table", True, (1, 0))
    assert (finding.reaches_output, scan.has_finding) == (reaches_output, True)


def test_an_infinite_input_counts_only_if_it_reaches_an_output():
    assert graph("y = Identity(x)", [0, -INF]).scan().has_finding
    assert not graph("y = Softmax(x)", [0, -INF]).scan().has_finding


def test_a_failure_is_reported_with_what_came_before_it():
    scan = graph("[bad] r = Sqrt(x) [add] y = Add(r, mask)", [-1, 1], MASK).scan()
    assert [finding.node for finding in created(scan)] == ["bad"]
    assert (scan.failure.node, scan.has_finding) == ("add", True)


def test_scan_sees_edits_and_leaves_the_session_as_it_was():
    session = open_graph(CHAIN)
    session.step()
    session.set("scaled[0, 1] = nan")
    session.step()
    before = session.position, session.stats()
    [finding] = session.scan().findings
    assert (finding.node, finding.op, finding.reaches_output) == ("scaled", "edit", True)
    assert (session.position, session.stats()) == before


def test_an_edit_of_a_moved_output_is_seen():
    session = graph("[move] t = Transpose(x) y = Neg(t)", [[1, 2]])
    session.set("$out[0] = inf")
    assert [(each.node, each.text) for each in session.scan().findings] == [
        ("move", "an edit set it")
    ]


def test_a_graph_file(tmp_path):
    node = graph_files.node
    each = graph_files.body(node("exp", "acc", "after", "bad"), inputs="acc", outputs="after")
    document = graph_files.graph(node("for", "x", "y", "loop", attrs={"end": 6}, body=each))
    (tmp_path / "graph.json").write_text(json.dumps(document))
    [finding] = Session(tmp_path / "graph.json", {"x": np.float32([1])}).scan().findings
    assert (finding.node, finding.frames[0].iteration, finding.reaches_output) == ("bad", 3, True)


def test_a_program(tmp_path):
    (tmp_path / "root.gir").write_text(programs.main("%0 = negate $x", "%1 = sqrt %0", "return %1"))
    [finding] = Session(tmp_path / "root.gir", {"x": np.float32([1])}).scan().findings
    assert (finding.node, finding.reaches_output) == ("main:1", True)


def test_float16_near_the_limit_is_a_warning_where_it_begins():
    session = graph("[big] b = Add(x, x) y = Neg(b)", halves(1, 30000))
    assert kinds_of_warning(session) == [("near_limit", "big")]
    assert not session.scan().has_finding
    assert kinds_of_warning(graph("y = Add(x, x)", halves(0, -32752))) == []


def test_an_epsilon_that_float16_flushes_to_zero():
    body = "e = Cast<to = 10>(tiny) [guard] g = Add(x, e) y = Sqrt(g)"
    assert kinds_of_warning(graph(body, halves(1), "float tiny = {1e-12}")) == [
        ("epsilon", "guard")
    ]
    assert kinds_of_warning(graph(body, halves(1), "float tiny = {1e-5}")) == []
    clamped = "z = Cast<to = 10>(zero) m = Max(x, z) y = Sqrt(m)"
    assert kinds_of_warning(graph(clamped, halves(1), "float zero = {0}")) == []
    norm = "[norm] y = LayerNormalization<epsilon = 1e-12>(x, x)"
    assert kinds_of_warning(graph(norm, halves(1, 2))) == [("epsilon", "norm")]
    assert kinds_of_warning(graph(norm, [1, 2])) == []


@pytest.mark.parametrize(
    ("x", "wraps"),
    [(np.array([-128, 127]), False), (np.array([128]), True), ([127.9], False), ([-129], True)],
)
def test_an_integer_cast_that_wraps(x, wraps):
    assert kinds_of_warning(graph("[cast] y = Cast<to = 3>(x)", x)) == [("wrap", "cast")] * wraps


@pytest.mark.parametrize(
    ("x", "zero_point", "saturates"),
    [([0, 25.5], 0, False), ([0, 30], 0, True), ([-20, 0], 128, True), ([-20, 0], 0, False)],
)
def test_saturated_quantisation(x, zero_point, saturates):
    weights = f"float scale = {{0.1}}, uint8 zero = {{{zero_point}}}"
    session = graph("[q] y = QuantizeLinear(x, scale, zero)", x, weights)
    assert kinds_of_warning(session) == [("saturation", "q")] * saturates


def test_dynamic_quantisation_is_no_warning():
    assert kinds_of_warning(graph("y, s, z = DynamicQuantizeLinear(x)", [-1.5, 253.5])) == []


def test_the_subcommand_exits_1_on_a_finding():
    assert graphdbg("scan", "mlp").code == 0
    done = graphdbg("scan", "planted_nan", "--json")
    keys = "kind", "node", "op", "frames", "count", "constant", "reaches_output"
    assert done.code == 1
    assert [[finding[key] for key in keys] for finding in done.replies[0]["findings"]] == [
        ["inf", "narrow", "Cast", [], 1, False, True],
        ["nan", "scale_mask", "Mul", [], 3, False, True],
    ]
    assert (
        "becomes NaN at scale_mask, which reaches an output" in graphdbg("scan", "planted_nan").out
    )
