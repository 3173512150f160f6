"""A lowered graph, and a node's listing, load again and give the same bits."""

import numpy as np
import pytest

from graphdbg.engine.errors import GraphdbgError
from graphdbg.engine.execution.edits import Edit
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.formats.program.listing import list_trace
from graphdbg.engine.inputs import bind_inputs
from graphdbg.engine.lowering.writing import lower
from support import graph_files
from support.graph_files import body, constant, graph, node
from support.models import minilm_inputs, minilm_path, parse
from support.paths import SAMPLES
from support.programs import bits, load, start

SAMPLE_FILES = sorted(p for p in SAMPLES.iterdir() if p.suffix in (".json", ".gir", ".onnxtxt"))


def onnx_model(text, **opsets):
    return model_from_proto(parse(text, **opsets))


def floats(*numbers):
    return np.array(numbers, np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lowered.gir"


@pytest.fixture
def check(path):
    """Lowers for each set of inputs, and runs each program on all of them."""

    def check(model, *input_sets):
        for bound in input_sets:
            lower(start(model, bound), path)
            program = load_model(path)
            for inputs in input_sets:
                assert bits(start(program, inputs).run()) == bits(start(model, inputs).run())
        return [each.op for each in program.nodes]

    return check


@pytest.mark.parametrize("sample", SAMPLE_FILES, ids=lambda sample: sample.name)
def test_samples(sample, check, path):
    model = load_model(sample)
    input_sets = [bind_inputs(model, seed=seed).values for seed in range(3)]
    try:
        start(model, input_sets[0]).run()
    except NodeError as error:
        with pytest.raises(GraphdbgError, match=r"cannot lower .*it fails") as refusal:
            check(model, *input_sets)
        assert error.node.label in str(refusal.value)
    else:
        check(model, *input_sets)


def test_minilm(path):
    model, inputs = load_model(minilm_path()), minilm_inputs()
    lowered = lower(start(model, inputs), path)
    assert lowered.files == (path, path.with_name("lowered.weights.npz"))
    program = load_model(path)
    assert (program.files, len(program.nodes)) == (lowered.files, lowered.instruction_count)
    for given in (inputs, {name: value[::-1, ::-1].copy() for name, value in inputs.items()}):
        assert bits(start(program, given).run()) == bits(start(model, given).run())


def test_if_whose_sides_differ_in_shape(check):
    model = onnx_model("""g (bool c, float[2] x) => (float[?] y) {
        t = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
                   else_branch = b () => (float[4] q) { q = Concat<axis=0>(x, x) }>
        y = Exp(t) }""")
    assert "cond_br" in check(
        model, *({"c": np.array(c), "x": floats(1, 2)} for c in (True, False))
    )


def test_if_on_a_shape_keeps_only_the_side_taken(check):
    model = onnx_model("""g (float[n] x) => (float[?] y) <int64 two = {2}, int64[1] s = {7}> {
        n = Size(x)
        c = Equal(n, two)
        y = If(c) <then_branch = a () => (float[2] p) { p = Neg(x) },
                   else_branch = b () => (float[7] q) { q = Reshape(x, s) }> }""")
    assert "cond_br" not in check(model, {"x": floats(1, 2)})


@pytest.mark.parametrize("declared", ["float[2] row", "row"])
def test_loop_with_a_count_and_a_condition_from_the_inputs(check, declared):
    model = onnx_model(f"""g (int64 n, float[2] x) => (float[2] y, float[?, 2] rows)
        <float limit = {{40}}> {{
        y, rows = Loop(n, , x) <body = b (int64 i, bool c, float[2] v)
                                         => (bool more, float[2] w, {declared}) {{
            w = Add(v, v)
            top = ReduceMax(w)
            more = Less(top, limit)
            row = Neg(w) }}> }}""")
    ops = check(model, *({"n": np.array(n), "x": floats(1, 2)} for n in (0, 1, 3, 100)))
    assert ops.count("negate") == 1


def test_a_loop_of_fixed_length_gives_scan_outputs_of_known_shape(check):
    model = onnx_model("""g (float[2] x) => (float[1, 6] flat) <int64 n = {3}> {
        y, rows = Loop(n, , x) <body = b (int64 i, bool c, float[2] v) => (bool d, w, row) {
            d = Identity(c)
            w = Mul(v, x)
            row = Identity(w) }>
        flat = Flatten<axis=0>(rows) }""")
    check(model, {"x": floats(1, 2)}, {"x": floats(3, 4)})


def test_scan(check):
    model = onnx_model("""g (float[1] s, float[300, 4] x) => (float[1] t, float[300, 4] y) {
        t, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
                           scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[1] a, float[300] v) => (float[1] c, float[300] w) {
                total = ReduceSum(v)
                c = Add(a, total)
                w = Mul(v, c) }> }""")
    xs = np.random.default_rng(0).standard_normal((2, 300, 4), np.float32)
    assert check(model, *({"s": floats(0), "x": x} for x in xs)).count("reduce_sum") == 1


def test_local_functions_are_shared_between_calls_of_one_shape(check, path):
    model = onnx_model(
        """g (float[2] x, float[3] z) => (float[2] b, float[3] c) {
            a = my.Twice(x)
            b = my.Twice(a)
            c = my.Twice(z) }
        <domain: "my", opset_import: ["": 18]> Twice (v) => (w) { w = Add(v, v) }""",
        my=1,
    )
    assert check(model, {"x": floats(1, 2), "z": floats(3, 4, 5)}).count("call") == 3
    assert len(load_model(path).graphs) == 3


def test_a_shape_that_the_data_decides_may_reach_an_output(check):
    model = onnx_model("g (float[3] x) => (int64[?, 1] y) { n = NonZero(x) y = Transpose(n) }")
    check(model, {"x": floats(1, 0, 2)}, {"x": floats(0, 0, 1)})


def test_sequences(check):
    model = onnx_model("""g (float[2] x, float[3] z, int64 i) => (float[?] y, float[5] all) {
        one = SequenceConstruct(x)
        two = SequenceInsert(one, z)
        y = SequenceAt(two, i)
        all = ConcatFromSequence<axis=0>(two) }""")
    check(model, *({"x": floats(1, 2), "z": floats(3, 4, 5), "i": np.array(i)} for i in (0, 1)))


def exit_if(op, inputs, condition):
    return node(op, inputs, attrs={"condition": condition})


def block(kind, inputs, outputs, inner, **attrs):
    return node("block", inputs, outputs, attrs={"kind": kind, **attrs}, body=inner)


LIMITS = (constant("one", 1.0), constant("ten", 10.0), node("gt", "x one", "big"))
DOUBLE = node("add", "v v", "w")
NATIVE = {
    "while": [
        node(
            *("while", "x", "y"),
            condition=body(node("lt", "v ten", "more"), inputs="v", outputs="more"),
            body=body(DOUBLE, inputs="v", outputs="w"),
        )
    ],
    "continue and break": [
        block(
            *("loop", "x", "y"),
            body(
                *(DOUBLE, node("lt", "w one", "small"), exit_if("continue", "w", "small")),
                node("if", "big", then=body(node("break", "ten"))),
                node("break", "w"),
                inputs="v",
            ),
        )
    ],
    "return from a loop": [
        node(
            *("for", "x", "y"),
            attrs={"start": 3, "end": 0, "step": -1},
            body=body(
                *(DOUBLE, node("gt", "w ten", "done"), exit_if("return", "v", "done")),
                inputs="v",
                outputs="w",
            ),
        )
    ],
    "function with a capture": [
        block(
            *("function", "x", "y"),
            body(exit_if("return", "ten", "big"), DOUBLE, inputs="v", outputs="w"),
        )
    ],
    "phi": [
        block("conditional", "x", "a", body(DOUBLE, inputs="v", outputs="w"), condition="big"),
        node("merge", "a ten", "b", attrs={"mode": "phi"}),
        node("neg", "b", "y"),
    ],
    "none as an output": [
        block("conditional", "x", "y", body(DOUBLE, inputs="v", outputs="w"), condition="big")
    ],
    "fused": [node("fused", "x", "y", body=body(DOUBLE, inputs="v", outputs="w"))],
}


@pytest.mark.parametrize("case", NATIVE)
def test_native_control_flow(check, case):
    model = graph_files.load(graph(*LIMITS, *NATIVE[case]))
    check(model, *({"x": floats(x)[0, ...]} for x in (0.1, 0.7, 3, 20)))


def test_for_with_bounds_from_the_inputs(check):
    step = body(node("add", "v i", "w"), inputs="v", outputs="w")
    loop = node("for", "x", "y", attrs={"end": "n", "step": "by", "index": "i"}, body=step)
    model = graph_files.load(graph(loop, inputs="x n by"))
    bounds = [(5, 2), (-7, -3), (0, 1)]
    check(model, *({"x": np.array(1), "n": np.array(n), "by": np.array(by)} for n, by in bounds))


def test_max_iterations_still_ends_a_loop(path):
    loop = NATIVE["while"][0] | {"attrs": {"max_iterations": 5}}
    lower(graph_files.start(graph_files.load(graph(*LIMITS, loop)), x=floats(3)), path)
    with pytest.raises(NodeError, match="has not ended after max_iterations"):
        start(load_model(path), {"x": floats(0)}).run()


@pytest.mark.parametrize(
    "weight",
    [
        np.asfortranarray(np.random.default_rng(0).standard_normal((40, 50), np.float32)),
        np.broadcast_to(np.linspace(0, 1, 50, dtype=np.float32), (40, 50)),
    ],
)
def test_weights_come_back_with_their_strides(path, weight):
    model = onnx_model("g (float x) => (float[40, 50] y) <float w = {0}> { y = Identity(w) }")
    model.graph.constants = {"w": weight}
    lower(start(model, {"x": floats(0)}), path)
    y = start(load_model(path), {"x": floats(0)}).run()["y"]
    assert (y.strides, bits(y)) == (weight.strides, bits(weight))


def test_names_of_any_spelling_are_kept(check):
    name = "a b/`c`\n#0"
    double = {"op": "add", "inputs": [name, "in0"], "outputs": ["free"], "name": "x\ny"}
    document = graph(double) | {"inputs": [name], "outputs": ["free", name]}
    document["parameters"] = [{"name": "in0", "shape": [20], "init": "normal"}]
    check(graph_files.load(document), {name: floats(1)})


def test_random_numbers_are_those_of_the_seed(path):
    model = onnx_model("g (float[5] x) => (float[5] y) { y = RandomNormalLike(x) }")
    inputs = {"x": np.zeros(5, np.float32)}
    lower(start(model, inputs, seed=3), path)
    assert bits(start(load_model(path), inputs).run()) == bits(start(model, inputs, seed=3).run())


def test_it_starts_from_the_start_and_ignores_edits(path):
    machine = start(onnx_model("g (float[1] x) => (float[1] y) { y = Neg(x) }"), {"x": floats(1)})
    machine.add_edit(Edit(1, "", machine.place, "output", 0, floats(9)))
    assert machine.run()["y"] == 9
    lower(machine, path)
    assert start(load_model(path), {"x": floats(2)}).run()["y"] == -2


LOOP = (
    "[bad] y = Loop(n, , x) <body = b (int64 i, bool c, v) => (bool d, w) { d = Identity(c) %s }>"
)


@pytest.mark.parametrize(
    ("nodes", "reason"),
    [
        ("[bad] y = Reshape(x, s)", "depend on the numbers in an operand"),
        ("z = NonZero(x) [bad] y = Flatten(z)", "shape depends on the input data"),
        ("z = NonZero(x) t = Shape(z) [bad] y = ConstantOfShape(t)", "depend"),
        ("[bad] y = Gather(x, s)", "it fails: index 2"),
        ("[bad] y, at, counts = com.microsoft.Unique(x)", "opaque"),
        (LOOP % "w = Concat<axis=0>(v, v)", r"changes from float32\[2\] to float32\[4\]"),
        (LOOP.removeprefix("[bad]") % "[bad] w = RandomNormalLike(v)", "random numbers in a loop"),
    ],
)
def test_a_refusal_names_the_node_and_writes_nothing(path, nodes, reason):
    text = f"g (float[2] x, int64[1] s, int64 n) => (y) {{ {nodes} }}"
    inputs = {"x": floats(1, 0), "s": np.array([2]), "n": np.array(2)}
    with pytest.raises(GraphdbgError, match=rf"cannot lower bad \(.*{reason}"):
        lower(start(onnx_model(text, com_microsoft=1), inputs), path)
    assert not list(path.parent.iterdir())


def test_it_never_writes_over_the_models_files(path, check):
    document = graph(node("add", "x w", "y"), parameters=[{"name": "w", "data": [0.5] * 20}])
    lower(graph_files.start(graph_files.load(document), x=floats(1)), path)
    moved = path.rename(path.with_name("moved.gir"))
    machine = start(load_model(moved), {"x": floats(1)})
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    for target in (moved, path):  # The second would take the weights' file.
        with pytest.raises(GraphdbgError, match="a file that this session uses"):
            lower(machine, target)
    with pytest.raises(GraphdbgError, match=r"must end in \.gir"):
        lower(machine, path.with_suffix(".txt"))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before

    copy = lower(machine, path.with_name("copy.gir")).files[0]
    assert bits(start(load_model(copy), machine.inputs).run()) == bits(machine.run())


@pytest.mark.parametrize("sample", SAMPLE_FILES, ids=lambda sample: sample.name)
def test_the_listing_of_each_node_loads_and_gives_its_bits(sample):
    model = load_model(sample)
    machine, seen = start(model, bind_inputs(model).values), set()
    while (current := machine.node) and not (trace := machine.trace()).error:
        uses_cell = current.op in ("alloca", "load", "store")
        if not (uses_cell or current in seen or machine.dispatcher.is_control(current)):
            seen.add(current)
            listing = list_trace(current, trace)
            text = [*listing.header, *(line.text for line in listing.lines), *listing.footer]
            inputs = {f"in{at}": x for at, x in enumerate(trace.inputs) if x is not None}
            outputs = start(load("\n".join(text)), inputs).run()
            expected = [x for x, name in zip(machine.evaluate().outcome, current.outputs) if name]
            assert bits(list(outputs.values())) == bits(expected)
        machine.step()
    assert seen


def test_a_listing_shows_types_last_uses_and_a_failed_instruction():
    model = onnx_model("g (float[2] x, float[?] z) => (y) { y = Sub(x, z) }")

    def listed(z):
        machine = start(model, {"x": floats(1, 2), "z": z})
        return [line.text for line in list_trace(machine.node, machine.trace()).lines]

    assert listed(floats(1)) == ["%0 = subtract $in0, $in1 : float32[2] free $in0, $in1"]
    assert listed(floats(1, 2, 3)) == ["subtract $in0, $in1 free $in0, $in1"]
