"""What a notebook is sent. test_jupyterlab.py looks at it in one."""

import importlib
import pkgutil
import re
from html import unescape

import numpy as np

from graphdbg.debugger import Session, results
from graphdbg.debugger.results.notebook import Displayed
from support.models import save
from support.pages import MARKUP, layered, marked_up

ONES = {"x": np.ones((2, 4), np.float16)}


def summary_of(result):
    """The lines that are seen before the fields are unfolded."""
    html = re.sub("<details>.*?</details>", "", result._repr_html_())
    return [unescape(text) for text in re.findall(">([^<]+)", html)]


def test_names_stay_text():
    session = Session(marked_up())
    shown = session.scan(), session.step(2), session.why(), session.info_node(), session.list()
    for result in (*shown, session.break_(), session.compare(marked_up()), session.backtrace()):
        assert "&lt;/script&gt;&lt;b&gt;" in result._repr_html_()
        assert MARKUP not in result._repr_html_()


def test_tensors_show_as_numbers_and_pictures():
    session = Session("mlp", {"x": np.array([[0, 1, 1, 3], [3, 3, 3, np.nan]], np.float32)})
    assert "float32[2, 4]</b> min: 0, max: 3, mean: 2," in session.print("x")._repr_html_()
    histogram = session.hist("x", bins=2)._repr_html_()
    assert histogram.count("<rect") == 2
    assert 'height="0.750"' in histogram
    assert session.heatmap("x")._repr_html_().count("<rect") == 8


def test_a_verdict_leads_with_its_finding_cure_and_command(tmp_path):
    session = Session(save(layered(), tmp_path), ONES)
    for result in session.scan(), session.diagnose(), session.compare(layered((2, 2, 1, 1))):
        first, lines = result.judgement.findings[0], summary_of(result)
        assert lines[:2] == [first.headline, first.message]
        assert not first.cure or f"To mend it: {first.cure}" in lines
        assert not first.next or first.next in lines
        assert all(f"Not checked: {gap}" in lines for gap in result.not_checked)


def test_a_result_that_writes_a_file_names_it(tmp_path):
    session = Session("mlp")
    assert "r.html" in summary_of(session.report(tmp_path / "r.html"))[-1]
    assert "half.onnx" in summary_of(session.fix(out=tmp_path / "half.onnx", to="float16"))[0]


def test_an_all_clear_says_what_it_is_for():
    title, checked, *_ = summary_of(Session("mlp").scan())
    assert title == "No fault in what was checked" and "NaN and Inf" in checked


def test_every_result_has_a_summary():
    for module in pkgutil.iter_modules(results.__path__):
        importlib.import_module(f"{results.__name__}.{module.name}")
    kinds = Displayed.__subclasses__()
    own = [kind for kind in kinds if {"_summary", "_repr_html_"} & vars(kind).keys()]
    assert own == kinds


def test_results_lead_with_what_one_wants_to_know(tmp_path):
    session = Session(save(layered(), tmp_path), ONES)
    expected = [
        (session.step(1), "Before /layers.0/mlp/Relu"),
        (session.position, "1 of 20 nodes have run"),
        (session.frame(), "Frame 0: model"),
        (session.break_("Pow", "max($in0) > 9"), "Breakpoint 1: Pow if max($in0) > 9"),
        (session.display("x"), "Display 2: x"),
        (session.info_graph(), "20 nodes, 8 parameters"),
        (session.info_node(), "/layers.0/mlp/Relu in layers.0.mlp"),
        (session.info_memory(), "in use"),
        (session.info_plan(), "groups of nodes"),
        (session.info_setup(), "backend"),
        (session.list(), "of 20 nodes"),
        (session.disasm(), "The instructions of /layers.0/mlp/Relu"),
        (session.producers(), "Mul0"),
        (session.find("Sqrt"), "Nodes that match: 4"),
        (session.tree(), "The modules"),
        (session.shapes(), "Shapes inferred"),
        (session.export(tmp_path / "g.dot"), "g.dot"),
        (session.stats(), "Steps taken: 1"),
        (session.profile(1), "A run takes"),
        (session.memory("x"), "float16[2, 4]: 16 bytes"),
        (session.repro(tmp_path / "part"), "Wrote /layers.0/mlp/Relu"),
        (session.why("Mul0[0, 0]"), "Mul0"),
        (session.set("Mul0 = 3"), "Edit 1"),
        (session.diff("Mul0"), "Mul0 is different without the edits"),
        (session.save(tmp_path / "t.npz", "x"), "t.npz"),
        (session.lower(tmp_path / "p.gir"), "instructions to"),
        (session.breakpoints(), "id"),
        (session.disable(1), "id"),
        (session.enable(1), "id"),
        (session.delete(1), "id"),
        (session.undo(), "id"),
        (session.locals(), "name"),
        (session.info_ops(), "op"),
    ]
    for result, words in expected:
        assert words in summary_of(result)[0]
