"""Reading graph files: their fields, values, errors and schema."""

import copy
import hashlib
import json
import re
from contextlib import suppress
from importlib.resources import files

import jsonschema
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine.errors import GraphdbgError, LoadError
from graphdbg.engine.execution import custom
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.native import NATIVE_OPS, schema, validation
from support.graph_files import constant, graph, load, node, run, start
from support.paths import FIXTURES, REFERENCE

FIXTURE = FIXTURES / "graph_version_1.json"
PAGE = REFERENCE / "graph-format.md"
SAMPLES = [
    files("graphdbg.sample_graphs") / f"{name}.json"
    for name in ("loop_break", "branch", "dynamic_batch")
]
DOCUMENTS = [json.loads(path.read_text()) for path in (FIXTURE, *SAMPLES)]


def with_parameter(**fields):
    return graph(inputs="", outputs="w", parameters=[{"name": "w", **fields}])


def parameter(folder=None, **fields):
    return load(with_parameter(**fields), folder).graph.constants["w"]


def test_a_version_1_file_keeps_its_meaning():
    outputs = start(load_model(FIXTURE), x=np.float32([[1, 2]])).run()
    assert outputs["y"].tolist() == [[5 * 32, 11 + 1 + 3 + 5]]
    key = np.frombuffer(hashlib.sha256(b"(7, 'noise')").digest(), "<u4")
    noise = np.random.RandomState(key).normal(0, 0.5, 3).astype(np.float32)
    np.testing.assert_array_equal(outputs["noise"], noise, strict=True)


def test_the_published_schema_is_the_one_in_use_and_accepts_the_samples():
    published = json.loads(schema.PUBLISHED.read_text())
    assert published == schema.whole_schema(), f"run python -m {schema.__name__}"
    jsonschema.Draft202012Validator.check_schema(published)
    validator = jsonschema.Draft202012Validator(published)
    assert all(map(validator.is_valid, DOCUMENTS))
    assert not validator.is_valid(graph(node("softmax", "x", "y", attrs={"dim": "last"})))


def test_the_format_page_names_every_op_and_its_examples_run():
    page = PAGE.read_text()
    assert [op for op in NATIVE_OPS if f"`{op}`" not in page] == []
    whole, loop = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    expected = np.exp([[1, 3]]) / np.exp([1, 3]).sum()
    np.testing.assert_allclose(run(whole, x=np.float32([[1, 0]]))["y"], expected, rtol=1e-6)
    assert run(graph(loop, inputs="x limit"), x=1, limit=20)["y"] == 16


def test_bom_crlf_and_letter_case_change_nothing():
    document = graph(node("ReLU", "x", "y")) | {"inputs": [{"name": "x", "dtype": "Float16"}]}
    model = load("\ufeff" + json.dumps(document, indent=1).replace("\n", "\r\n"))
    assert (model.nodes[0].op, model.graph.types["x"].dtype) == ("relu", np.float16)


def test_declared_types_and_trainable_marks_are_kept():
    types = {name: str(each) for name, each in load_model(FIXTURE).graph.types.items()}
    assert types == {
        "x": "float32[batch, 2]",
        "w": "trainable float32[2, 2]",
        "noise": "float32[3]",
        "h": "?[batch, 2]",
    }
    model = load(graph(outputs="x") | {"inputs": [{"name": "x", "shape": [-1, None, "3", "2*n"]}]})
    assert model.graph.types["x"].shape == (None, None, 3, "2*n")


def test_inputs_and_parameters_may_be_nodes():
    nodes = [
        node("input", "", "x", attrs={"dtype": "int64", "shape": []}),
        node("input", "", "z"),
        node("parameter", "", "w", attrs={"data": 10}),
        node("parameter", "", "again", attrs={"name": "w"}),
        node("add", "x again", "h"),
        node("mul", "h z", "y"),
    ]
    model = load(graph(*nodes, inputs="z"))
    assert (model.graph.inputs, str(model.graph.types["x"])) == (("z", "x"), "int64[]")
    assert start(model, x=1, z=2).run()["y"] == 22


@pytest.mark.parametrize(
    ("value", "attrs", "expected"),
    [
        (True, {}, np.array(True)),
        (-3, {}, np.int64(-3)),
        (2**64 - 1, {"dtype": "uint64"}, np.uint64(2**64 - 1)),
        ([2.0, 2**53 + 1], {"dtype": "long"}, np.int64([2, 2**53 + 1])),
        ([1, "-inf", "NaN"], {}, np.float32([1, -np.inf, np.nan])),
        ("inf", {}, np.float32(np.inf)),
        (70000, {"dtype": "float16"}, np.float16(np.inf)),
        ([1.5], {"dtype": "bfloat16"}, np.array([1.5], ml_dtypes.bfloat16)),
        ("1-2j", {}, np.complex64(1 - 2j)),
        ([{"real": 1, "imag": 2}, 3], {}, np.complex64([1 + 2j, 3])),
        ([[1, 2], [3, 4]], {"dtype": "complex128", "shape": [2]}, np.array([1 + 2j, 3 + 4j])),
        (["to", "nan"], {}, np.array(["to", "nan"], object)),
        ([1, 2, 3, 4], {"shape": [2, 2]}, np.array([[1, 2], [3, 4]])),
        (7, {"shape": [2]}, np.array([7, 7])),
        ([], {"shape": [0, 3]}, np.zeros((0, 3), np.float32)),
        ({"dtype": "int8", "shape": [1, 2], "data": [1, 2]}, {}, np.int8([[1, 2]])),
    ],
)
def test_constant(value, attrs, expected):
    actual = run(graph(constant("y", value, **attrs), inputs=""))["y"]
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def test_a_null_constant_is_none():
    assert run(graph(constant("y", None), inputs=""))["y"] is None


def test_initialisers_have_the_stated_spread_and_follow_the_seed():
    normal = parameter(init="normal", shape=[200, 100], scale=2)
    assert abs(normal.mean()) < 0.05
    assert abs(normal.std() - 2) < 0.05
    uniform = parameter(init="uniform", shape=[20_000], scale=3, dtype="float64")
    np.testing.assert_allclose([uniform.min(), uniform.max()], [-3, 3], atol=0.01)
    assert (parameter(init="normal", shape=[200, 100], scale=2, seed=1) != normal).any()
    assert parameter(init="ones", shape=[2], dtype="int8").tolist() == [1, 1]
    assert parameter(init="zeros", shape=[2]).tolist() == [0, 0]


def test_parameters_from_files(tmp_path):
    (tmp_path / "sub").mkdir()
    np.save(tmp_path / "sub" / "one.npy", np.float64([1.5, 2]))
    np.savez(tmp_path / "many.npz", w=np.int32([1]), other=np.int32([300]))
    converted = parameter(tmp_path, file="sub\\one.npy", dtype="float32", shape=[2])
    np.testing.assert_array_equal(converted, np.float32([1.5, 2]), strict=True)
    assert parameter(tmp_path, file="many.npz", key="other").tolist() == [300]
    model = load(with_parameter(file="many.npz"), tmp_path)
    assert model.files == (tmp_path / "graph.json", tmp_path / "many.npz")
    for fields, message in [
        ({"key": "otter"}, "no tensor otter; did you mean other"),
        ({"shape": [2]}, r"it holds int32\[1\], not the declared"),
        ({"key": "other", "dtype": "int8"}, "300 does not fit the dtype int8"),
    ]:
        with pytest.raises(LoadError, match=message):
            parameter(tmp_path, file="many.npz", **fields)


def test_a_parameter_file_must_lie_in_the_folder_of_the_graph(tmp_path):
    folder, outside = tmp_path / "graph", tmp_path / "outside.npy"
    folder.mkdir()
    np.save(outside, np.zeros(1))
    (folder / "link.npy").symlink_to(outside)
    for name in ("../outside.npy", str(outside), "link.npy"):
        with pytest.raises(LoadError, match="the graph's folder"):
            parameter(folder, file=name)


def test_a_custom_op_runs_by_name(monkeypatch):
    monkeypatch.setattr(custom, "_FUNCTIONS", {})
    custom.custom_op("Shift", domain="acme")(lambda x, by: (x + by, x - by))
    shift = node("acme.Shift", "x", "y z", attrs={"by": 2})
    assert list(run(graph(shift, outputs="y z"), x=5).values()) == [7, 3]
    with pytest.raises(LoadError, match=r"did you mean acme\.Shift"):
        load(graph(node("acme.Shaft", "x", "y")))


def named(op, inputs="x", outputs="y", **attrs):
    return graph(node(op, inputs, outputs, "n", attrs=attrs))


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{"version": 1,\n  "nodes": [}', "line 2, column 13: not valid JSON"),
        ("[1]", "holds one JSON object, not [1]"),
        ("[" * 100_000, "it is nested too deeply"),
        ('{"version": ' + "9" * 5000 + "}", "thousands of digits"),
        ('{"version": 1, "nodes": [{"op": "a", "op": "b"}]}', "the key op is written twice"),
        ({"nodes": []}, "the field version is missing"),
        ({"version": 2, "new": 0}, "it has version 2, but this graphdbg reads version 1"),
        ({"version": 1, "Nodes": []}, "unknown field Nodes; did you mean nodes?"),
        (graph(3), "nodes[0]: it must be an object, not 3"),
        (graph({"name": "n"}), "node n: the field op is missing"),
        (
            graph({"op": "neg", "inputs": "x"}),
            'nodes[0] (neg): inputs must be a list of names, not "x"',
        ),
        (graph({"op": "neg", "outputs": [""]}), "(neg): outputs[0]: it must be a name"),
        (named("sofmax"), "node n (sofmax): unknown op sofmax; did you mean softmax"),
        (named("add"), "node n (add): inputs: the op takes 2 inputs (a, b), not 1"),
        (named("add", "x -"), "inputs[1] (b) needs a name"),
        (named("neg", "x", "y z"), "outputs: the op gives 1 output, not 2"),
        (named("softmax", axis=1), "node n (softmax): unknown attribute axis; it takes dim"),
        (named("sum", keepdims=True), "unknown attribute keepdims; did you mean keepdim"),
        (named("sum", dims=[0, 1.5]), "dims[1] must be an axis, not 1.5"),
        (named("reshape"), "the attribute shape is missing"),
        (named("slice", ranges=[{"stop": 1}]), "unknown attribute ranges[0].stop"),
        (named("slice", ranges=[[0, 1, 0]]), "ranges has a step of 0"),
        (named("split", sections=[1, 1]), "sections makes 2 pieces for 1 output"),
        (named("split", sections=1, size=1), "sections or size, not both"),
        (named("dropout", p=2), "p must be a number from 0 to 1, not 2"),
        (named("dropout", p=float("nan")), "p must be a number from 0 to 1, not NaN"),
        (named("merge", mode="add"), 'mode must be select, phi, stack or concat, not "add"'),
        (named("merge", mode="select"), "select takes 3"),
        (named("neg", "xx"), "node n (neg) has the dangling input xx"),
        (named("neg", "y"), "the graph has a cycle"),
        (graph(inputs="x x", outputs="x"), "x is declared twice"),
        (named("input", "", "y", dtype="flaot32"), "unknown dtype flaot32; did you mean float32"),
        (named("input", "", "y", shape=["n +"]), "shape: 'n +' is not a valid expression"),
        (named("neg") | {"constraints": ["n"]}, "constraints[0]: 'n' is a size"),
        (with_parameter(data=1) | {"outputs": [{"name": "w", "dtype": "int8"}]}, "and as int8"),
        (with_parameter(), "parameter w: it needs one of data, file and init, but has none"),
        (with_parameter(data=1, seed=1), "seed goes with init, not with data"),
        (
            with_parameter(data=[[1, 2], [3]]),
            "parameter w: data: its rows differ in length: 1 and 2",
        ),
        (with_parameter(data=[1, [2]]), "mixes lists and single values"),
        (
            with_parameter(data=[1, 2, 3], shape=[2, 2]),
            "(3 values), but the declared shape is [2, 2]",
        ),
        (with_parameter(data=[[1, 2]], shape=[2, 1]), "it has the shape [1, 2]"),
        (with_parameter(data=[1.5], dtype="int32"), "1.5 does not fit the dtype int32"),
        (with_parameter(data=[-1], dtype="uint8"), "-1 does not fit the dtype uint8"),
        (with_parameter(data=["2j"]), '"2j" does not fit the dtype float32'),
        (with_parameter(data=[None]), "null is not a number"),
        (with_parameter(init="normal"), "init: it needs a shape"),
        (with_parameter(init="ones", shape=["n"]), "shape must have fixed sizes, not [n]"),
        (with_parameter(init="ones", shape=[10**9, 10**9]), "past the limit"),
        (with_parameter(file="absent.npy"), "absent.npy: No such file"),
    ],
    ids=lambda each: each[:40] if isinstance(each, str) else "",
)
def test_an_error_names_the_file_the_node_and_the_field(document, message):
    with pytest.raises(LoadError, match=r"graph\.json: .*" + re.escape(message)):
        load(document)


def test_a_long_chain_consults_the_schema_only_a_few_times(monkeypatch):
    validator, calls = validation._PartValidator, []
    monkeypatch.setattr(
        validation, "_PartValidator", lambda part: calls.append(0) or validator(part)
    )
    nodes = [
        node("sum", f"v{at}", f"v{at + 1}", f"n{at}", attrs={"dims": at}) for at in range(2000)
    ]
    assert len(load(graph(*nodes, inputs="v0", outputs="v2000")).nodes) == 2000
    assert len(calls) < 10


@pytest.mark.parametrize("bad", [0, -1, 2**63, True, 1.5, "2", [], [2, 0], [2, 2, 2]])
def test_a_node_that_looks_like_a_valid_one_is_still_checked(bad):
    kernels = [2, 1, [2], [2, 2], bad]
    nodes = [
        node("max_pool2d", "x", f"y{at}", attrs={"kernel_size": k}) for at, k in enumerate(kernels)
    ]
    with pytest.raises(LoadError, match=r"nodes\[4\] \(max_pool2d\): kernel_size"):
        load(graph(*nodes, outputs="x"))


def slots(container):
    """Every place in a document: a list or an object, and a key of it."""
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield container, key
        if isinstance(value, dict | list):
            yield from slots(value)


KEYS = sorted({key for op in NATIVE_OPS.values() for key in op.attributes} | {"attrs", "body"})
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    2.0,
    0.5,
    2**63,
    10**400,
    float("nan"),
    "",
    "\ud800",
    [],
    {},
    [[]],
]


@st.composite
def mutated_documents(draw):
    document = copy.deepcopy(draw(st.sampled_from(DOCUMENTS)))
    for _ in range(draw(st.integers(1, 2))):
        places = st.sampled_from(list(slots(document)))
        (container, key), (other, other_key) = draw(places), draw(places)
        values = [
            st.sampled_from(ODD_VALUES),
            st.sampled_from(list(NATIVE_OPS)),
            st.just(other[other_key]),
        ]
        change, value = (
            draw(st.sampled_from(["set", "add", "drop"])),
            copy.deepcopy(draw(st.one_of(values))),
        )
        if change == "drop":
            del container[key]
        else:
            is_new = change == "add" and isinstance(container, dict)
            container[draw(st.sampled_from(KEYS)) if is_new else key] = value
    return document


@st.composite
def mutated_texts(draw):
    text = FIXTURE.read_text()
    at = draw(st.integers(0, len(text)))
    return (
        text[:at]
        + draw(st.text('{}[]",:-0e\\\0', max_size=2))
        + text[at + draw(st.integers(0, 9)) :]
    )


@settings(max_examples=400)
@given(st.one_of(mutated_documents(), mutated_texts()))
def test_a_mutated_file_gives_a_clean_error_or_a_graph_that_runs(document):
    try:
        model = load(document)
    except GraphdbgError as error:
        assert "graph.json: " in str(error)
        return
    inputs = {name: model.graph.types[name] for name in model.graph.inputs}
    machine = start(model, **{name: np.ones((2, 2), each.dtype) for name, each in inputs.items()})
    with suppress(NodeError):
        while not machine.finished and machine.clock < 1000:
            machine.step()
        assert not machine.finished or set(machine.outputs()) == set(model.graph.outputs)
