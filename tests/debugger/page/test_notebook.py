import numpy as np

from graphdbg.debugger import Session
from support.pages import MARKUP, marked_up


def test_results_show_as_tables_in_which_names_stay_text():
    session = Session(marked_up())
    results = session.scan(), session.step(2), session.why(), session.info_node(), session.list()
    for result in (*results, session.break_(), session.compare(marked_up())):
        html = result._repr_html_()
        assert html.startswith("<table>")
        assert "&lt;/script&gt;&lt;b&gt;" in html
        assert MARKUP not in html


def test_tensors_show_as_numbers_and_pictures():
    session = Session("mlp", {"x": np.array([[0, 1, 1, 3], [3, 3, 3, np.nan]], np.float32)})
    assert "float32[2, 4]</b> min: 0, max: 3, mean: 2," in session.print("x")._repr_html_()
    histogram = session.hist("x", bins=2)._repr_html_()
    assert histogram.count("<rect") == 2
    assert 'height="0.750"' in histogram
    assert session.heatmap("x")._repr_html_().count("<rect") == 8
