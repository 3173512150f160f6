import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.sample_graphs import samples
from support.exported_models import HOSTILE_NAMES, chain, transformer
from support.models import parse, save

SHOWN_NAMES = {name.replace("\x1b", r"\x1b").replace("\x07", r"\x07") for name in HOSTILE_NAMES}

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def exported(session, path, module=""):
    session.export(path, module)
    return path.read_text(encoding="utf-8")


def drawn_texts(path):
    done = subprocess.run(["dot", "-Tsvg", path], capture_output=True, check=True)
    return {each.text for each in ElementTree.fromstring(done.stdout).iterfind(".//{*}text")}


def test_bodies_are_clusters_and_captured_values_cross_into_them(tmp_path):
    model = parse("""g (float[2] x, bool c) => (float[2] y) {
        r = Relu(x)
        y = If(c) <then_branch = yes () => (float[2] a) { a = Neg(r) },
                   else_branch = no () => (float[2] b) { b = Abs(r) }>
    }""")
    session = Session(save(model, tmp_path))
    session.step()
    dot, mermaid = (exported(session, tmp_path / name) for name in ("g.dot", "g.MMD"))
    edges = {("0", "2"), ("0", "3"), ("1", "2"), ("1", "3")}
    assert set(re.findall(r"n(\d) -> n(\d)", dot)) == edges
    assert set(re.findall(r"n(\d) -\.?->\S* n(\d)", mermaid)) == edges
    assert dot.count("subgraph cluster") == mermaid.count("subgraph") == 2
    assert re.findall(r"(n\d) .*filled", dot) == re.findall(r"(n\d).*:::current", mermaid) == ["n1"]


def test_a_module_comes_with_the_tensors_at_its_edge(tmp_path):
    text = exported(Session(transformer(tmp_path)), tmp_path / "g.dot", "h.1.attn")
    assert re.findall(r'^  \w+ \[label="(\w+)', text, re.MULTILINE) == [
        *("node_3", "t3", "val_1", "node_4", "t5")
    ]


def test_names_stay_text_in_mermaid(tmp_path):
    text = exported(Session(chain(tmp_path, HOSTILE_NAMES)), tmp_path / "g.mmd")
    labels = re.findall(r'n\d\["([\w ,./#;]*)<br>Relu"\]', text)
    assert {
        re.sub(r"#(\d+);", lambda code: chr(int(code[1])), each) for each in labels
    } == SHOWN_NAMES


@needs_graphviz
def test_names_stay_text_in_graphviz(tmp_path):
    Session(chain(tmp_path, HOSTILE_NAMES)).export(tmp_path / "g.dot")
    assert drawn_texts(tmp_path / "g.dot") >= SHOWN_NAMES


@needs_graphviz
@pytest.mark.parametrize("sample", samples())
def test_graphviz_draws_every_sample(tmp_path, sample):
    session = Session(sample)
    session.export(tmp_path / "g.dot")
    assert session.stop.at.label in drawn_texts(tmp_path / "g.dot")


def test_another_suffix_is_refused(tmp_path):
    with pytest.raises(GraphdbgError, match=r"must end in \.dot"):
        Session("mlp").export(tmp_path / "g.png")
    assert not [*tmp_path.iterdir()]
