"""Where nodes came from: origins, the locations that use them, the tree, and folding."""

import pytest

from graphdbg.debugger import GraphdbgError, Session
from support.exported_models import annotated, chain, transformer
from support.models import parse, save


@pytest.fixture
def session(tmp_path):
    return Session(transformer(tmp_path))


def test_a_stop_has_the_module_and_the_innermost_source_line(session):
    at = session.until("Softmax in h.3.attn").at
    assert (at.index, at.module) == (10, "net.h.3.attn")
    assert (str(at.source), at.source.code) == ("block.py:11", "x = softmax(x)")


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("/encoder/layer.0/attention/Add", "encoder.layer.0.attention"),
        ("/layer1/layer1.0/conv1/Conv", "layer1.0.conv1"),
        ("model/dense/BiasAdd", "model.dense"),
        ("/Add", ""),
    ],
)
def test_the_module_in_a_name(tmp_path, name, module):
    assert Session(chain(tmp_path, [name])).stop.at.module == module


def test_the_module_in_a_namespace(tmp_path):
    namespace = ": Net/body: Body/body.act: torch.nn.ReLU/relu: aten.relu.default"
    assert Session(annotated(tmp_path, namespace=namespace)).stop.at.module == "body.act"


def test_a_doc_string_gives_the_line_outside_pytorch(tmp_path):
    frames = [
        "/env/site-packages/torch/nn/functional.py(1471): relu",
        r"C:\src\net.py(14): forward",
        r"C:\src\export.py(3): <module>",
    ]
    assert str(Session(annotated(tmp_path, "\n".join(frames))).stop.at.source) == "net.py:14"


@pytest.mark.parametrize(
    ("location", "count", "first"),
    [
        ("Softmax in h.1", 1, 4),
        ("softmax in attn", 12, 1),
        ("Add in h.1*", 3, 5),
        ("block.py:20", 12, 2),
        ("src/net.py:90", 1, 0),  # All 36 nodes are in one run of that line.
    ],
)
def test_locations(session, location, count, first):
    point = session.break_(location)
    assert (point.nodes, point.first.index) == (count, first)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("Softmax in mlp", "mlp has no Softmax"),
        ("Softmax in h.12", "no module matches h.12"),
        ("block.py:12", r"nearest lines are \[10, 11, 20\]"),
        ("lock.py:10", "it names block.py, net.py"),
    ],
)
def test_a_location_that_matches_nothing_says_what_there_is(session, location, message):
    with pytest.raises(GraphdbgError, match=message):
        session.break_(location)


def rows(tree):
    return [(row.name, row.repeats, row.nodes, row.parameters) for row in tree.modules]


def test_like_layers_share_a_row_and_renamed_weights_count_for_their_reader(session):
    assert rows(session.tree()) == [
        ("", 1, 36, 240),
        ("net.h.0", 12, 36, 240),
        ("attn", 1, 24, 192),
        ("mlp", 1, 12, 48),
    ]
    assert session.tree().modules[1].last == "net.h.11"


def test_a_module_and_a_depth(session):
    assert rows(session.tree("h.1")) == [
        ("net.h.1", 1, 3, 20),
        ("attn", 1, 2, 16),
        ("mlp", 1, 1, 4),
    ]
    assert [row.hidden for row in session.tree(depth=1).modules] == [0, 2]
    with pytest.raises(GraphdbgError, match=r"no module matches net\.g"):
        session.tree("net.g")


def test_layers_that_differ_keep_their_rows(tmp_path):
    names = ["/h.0/a/Relu", "/h.1/a/Relu", "/h.2/b/Relu", "/Relu"]
    tree = Session(chain(tmp_path, names)).tree()
    assert [(row.path, row.repeats) for row in tree.modules if row.depth == 2] == [
        ("h.0", 2),
        ("h.2.b", 1),
    ]


def test_a_weight_is_followed_through_a_cast_outside_any_module(tmp_path):
    model = parse("""g (float[2] x) => (float[2] y) <int8[2] w = {1, 2}> {
        [cast] wide = Cast<to = 1>(w)
        ["/fc/Mul"] y = Mul(x, wide)
    }""")
    assert rows(Session(save(model, tmp_path)).tree()) == [("", 1, 2, 2), ("fc", 1, 1, 2)]


def test_list_folds_constants_and_shape_plumbing(tmp_path):
    model = parse("""g (float[2, 3] x) => (float[6] y) {
        r = Relu(x)
        s = Shape(r)
        n = ReduceProd(s)
        one = Constant<value = int64[1] {1}>()
        size = Mul(n, one)
        y = Reshape(r, size)
    }""")
    session = Session(save(model, tmp_path))
    assert [(row.op, row.folded_before) for row in session.list().nodes] == [
        ("Relu", 0),
        ("Reshape", 4),
    ]
    assert len(session.list(fold=False).nodes) == 6
    assert "Shape" in [row.op for row in session.list("Shape").nodes]
