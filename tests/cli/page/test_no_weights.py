"""No weight can be read back from a report: not from its file, nor from anything that it draws.

Each case makes graphdbg quote a weight at the prompt, in another way. The report is then searched
for every number of three digits or more, and none may be an element of a weight.
"""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import numpy_helper

from graphdbg.debugger import Session
from graphdbg.debugger.results.judgement import Finding, Judgement
from support.command_line import graphdbg
from support.models import parse, save
from support.pages import data_in
from support.paths import FIXTURES

# Far from sizes, times and shares, and never as round as two digits.
WEIGHTS = np.float32([[7319.4, -6283.7, 8147.3, -9057.9], [6324.6, -5468.8, 9575.1, -7649.2]])
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_ALL_THAT_IT_DRAWS = """
const texts = [];
for (const name of Object.keys(LISTS)) texts.push((showList(name), document.body.innerText));
for (const one of data.survey.findings) texts.push((showFinding(one), document.body.innerText));
for (const box of boxes.filter((box) => box.kind === "node" || isPort(box))) {
  texts.push((select(box), byId("details").textContent));
}
return texts.join(" ");
"""


def quoted(text, weights=WEIGHTS):
    """The numbers in the text that are a weight, to the three or more digits that they have."""
    sizes, found = abs(np.float64(weights)).ravel(), []
    for written in _NUMBER.findall(text):
        digits = len(re.sub(r"e.*|\D", "", written).strip("0"))
        if digits > 2 and np.isclose(float(written), sizes, 10.0 ** -min(digits, 4) * 5, 0).any():
            found.append(written)
    return found


def readable(browser, file):
    data = data_in(file)
    del data["outline"]["insides"]  # Places on the screen.
    browser.open(file.as_uri())
    return json.dumps(data, ensure_ascii=False) + browser.driver.execute_script(_ALL_THAT_IT_DRAWS)


def weighted(body, inputs="float[2, 4] x", weight=WEIGHTS):
    model = parse(f"g ({inputs}) => (float[a, b] y) {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), "w"))
    return model


ONES = np.ones((2, 4), np.float32)
# The model, its input, and a question whose answer quotes a weight, or a copy of one.
CASES = {
    "overflow": (weighted("y = Mul(x, w)"), ONES * 1e36, "y"),
    "product": (weighted("y = Mul(x, w)"), ONES, "y[1, 2]"),
    "row": (weighted("y = Mul(x, w)", weight=WEIGHTS[0]), ONES, "y[1, 2]"),
    "lone": (weighted("y = Mul(x, w)", weight=WEIGHTS[0, 0]), ONES, "y[1, 2]"),
    "root": (weighted("r = Sqrt(w) y = Add(x, r)"), ONES, "y"),
    "power": (weighted("e = Exp(w) y = Mul(x, e)"), ONES, "y"),
    "itself": (weighted("y = Add(x, w)"), ONES * 0, "w[0, 1]"),
    "table": (
        weighted("r = Gather(w, x) y = Neg(r)", "int64[3] x"),
        np.int64([1, 0, 1]),
        "y[0, 2]",
    ),
    "joined": (weighted("j = Concat<axis = 0>(w, x) y = Identity(j)"), ONES, "y[0, 0]"),
    "chosen": (weighted("c = Equal(x, x) y = Where(c, w, x)"), ONES, "y[1, 1]"),
    "unit": (weighted("y = MatMul(x, w)", "float[2, 2] x"), np.eye(2, dtype="f"), "y[0, 1]"),
}


@pytest.mark.parametrize("case", CASES)
def test_not_from_findings_chains_values_or_statistics(browser, tmp_path, case):
    model, x, question = CASES[case]
    session = Session(model, {"x": x})
    session.continue_()
    chain = session.why(question)
    assert quoted(" ".join(link.text for link in chain.chain))
    session.report(tmp_path / "r.html", showing=[chain])
    assert quoted(readable(browser, tmp_path / "r.html")) == []
    asked = data_in(tmp_path / "r.html")["survey"]["why"]
    assert [link["name"] for link in asked["links"]] == [link.node for link in chain.chain]


@pytest.mark.parametrize(
    "gains",
    [
        *(WEIGHTS[0, ::2], np.float32([2, 7319]), np.float32([7319, 2])),
        np.float32([[0, 0, 0, 0], [7319, 8147, 6284, 9058]]),
    ],
)
def test_not_from_a_difference_with_the_other_side(browser, tmp_path, gains):
    ours, theirs = (weighted("y = Mul(x, w)", weight=gain) for gain in gains)
    session, other = Session(ours, {"x": ONES}), save(theirs, tmp_path)
    assert quoted(session.compare(other).judgement.findings[0].message)
    session.report(tmp_path / "r.html", other)
    assert quoted(readable(browser, tmp_path / "r.html")) == []
    assert re.search(r"w is .+ here and [][…, ]+ there", browser.texts("#verdict")[0])


def test_not_from_a_program_s_literal(browser, tmp_path):
    (file := tmp_path / "p.gir").write_text("""version 1
        func main($x: float32[2]) -> (y) {
          %0 = reverse float32([7319.4, -6283.7]), axes=[0]
          %1 = log %0
          %2 = multiply $x, %1
          return %2
        }""")
    session = Session(file)
    session.continue_()
    session.report(tmp_path / "r.html", showing=[chain := session.why("%0[0]")])
    assert quoted(chain.chain[-1].text) and quoted(readable(browser, tmp_path / "r.html")) == []


def test_not_from_the_thresholds_of_a_tree(browser, tmp_path):
    tree = """g (float[1, 2] x) => (float[1, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values = [7319.4, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
        target_ids = [0, 0], target_weights = [8147.3, 6324.6]>(x) }"""
    session = Session(parse(tree, ai_onnx_ml=3))
    session.report(tmp_path / "r.html", showing=[chain := session.why("$out")])
    assert quoted(chain.chain[0].text) and quoted(readable(browser, tmp_path / "r.html")) == []


def test_not_from_why_a_node_fails(browser, tmp_path):
    model = weighted('y = Resize(x, "", w)', weight=WEIGHTS[0, :2])
    session = Session(model, {"x": ONES})
    assert quoted(session.continue_().message)
    session.report(tmp_path / "r.html")
    assert quoted(readable(browser, tmp_path / "r.html")) == []


def test_not_from_an_edit(browser, tmp_path):
    session = Session(weighted("y = Mul(x, w)"), {"x": ONES})
    session.set("w[0, 0] = 9575.1")
    session.report(tmp_path / "r.html")
    assert quoted(readable(browser, tmp_path / "r.html")) == []
    assert browser.texts(".edits code") == ["set w[0, 0] = …"]


class Peeking(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(WEIGHTS))

    def forward(self, x):
        whole, row, number = self.weight, self.weight[1], self.weight[0, 0].item()
        some, text, rounded = whole[0].tolist(), str(number), round(number)
        typed = x * torch.tensor([7319.4, -6283.7, 8147.3, -9057.9])
        return (typed + row * number + len(some) + len(text)).sum(0) * (rounded > 0)


def test_not_from_python_s_variables_or_lines(browser, tmp_path):
    session = Session(Peeking().eval(), {"x": ONES})
    assert len(quoted(json.dumps(session.page().node(session.info_graph().nodes - 1)))) > 2
    session.report(tmp_path / "r.html")
    drawn = readable(browser, tmp_path / "r.html")
    assert quoted(drawn) == [] and all(name in drawn for name in ("whole", "number", "typed"))


def test_not_from_the_new_weights_of_a_step_of_training(browser, tmp_path):
    shutil.copytree(FIXTURES / "capture_v2", step := tmp_path / "step")
    graphdbg("report", step, "-o", tmp_path / "r.html")
    results = (
        x for node in data_in(tmp_path / "r.html")["nodes"].values() for x in node["outputs"]
    )
    new = [tensor for tensor in results if tensor["name"].endswith(".new")]
    [finding] = data_in(tmp_path / "r.html")["survey"]["findings"]
    assert finding["next"].startswith("graphdbg step")
    assert new and all(tensor["is_withheld"] and "min" not in tensor for tensor in new)


def test_no_cell_of_a_picture_is_one_element(tmp_path):
    weight = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    session = Session(weighted("y = MatMul(x, w)", "float[8, 8] x", weight), {"x": np.eye(8)})
    session.report(tmp_path / "r.html")
    (shared,), (live,) = (
        node["outputs"][0]["heatmap"]["tiles"]
        for node in (data_in(tmp_path / "r.html")["nodes"]["0"], session.page().node(0))
    )
    assert (len(live[0]), len(shared[0])) == (8, 4)


def test_a_cure_keeps_its_figures_though_a_weight_has_them_too(tmp_path):
    session = Session(weighted("y = Mul(x, w)", weight=ONES * 0.225), {"x": ONES})
    finding = Finding("input", "Not normalised", "w: not so", index=0, cure="divide by 0.225")
    diagnosis = replace(session.diagnose(), judgement=Judgement((finding,)))
    session.report(tmp_path / "r.html", showing=[diagnosis])
    assert data_in(tmp_path / "r.html")["survey"]["findings"][0]["cure"] == finding.cure


def test_the_round_constants_and_the_counts_that_explain_a_fault_stay(tmp_path):
    session = Session(weighted("y = Pow(x, w)", weight=np.float32(2)), {"x": ONES * -6.215e20})
    session.report(tmp_path / "r.html")
    message = data_in(tmp_path / "r.html")["survey"]["findings"][0]["message"]
    assert "creates 8 Inf: ≈-6.2e+20 ^ 2" in message
