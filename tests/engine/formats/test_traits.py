"""Tools go by an op's traits, so an op under a name that none of them knows gets all of them."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine import formats
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.formats import Claim, ends_in, load_model
from graphdbg.engine.fusion.plan import Plan
from graphdbg.engine.ir.definition import Definition
from graphdbg.engine.ir.graph import Format, Model, Node, ValueType
from graphdbg.engine.ir.scheduling import build_graph
from graphdbg.engine.ir.traits import Index, Traits
from graphdbg.engine.ops.registry import find_op, op
from graphdbg.engine.primitives.indexing import take

OPS = {
    "lookup": Definition(
        lambda ids, table: take(table, ids, axis=0), traits=Traits(indices=(Index(0, table=1),))
    ),
    "plus": Definition(lambda a, b: a + b, traits=Traits(fusion="joins", guards="adding")),
    "over": Definition(lambda a, b: a / b, traits=Traits(fusion="joins", infinite_at_zero=1)),
}


class Foreign(Format):
    name = "foreign"

    def load(self, path):
        lines = [
            ("x", "lookup", "ids", "table"),
            ("d", "plus", "x", "eps"),
            ("y", "over", "x", "d"),
        ]
        nodes = [
            Node(at, output, f"foreign.{name}", tuple(inputs), (output,), definition=OPS[name])
            for at, (output, name, *inputs) in enumerate(lines)
        ]
        weights = {"table": np.arange(1, 8, dtype=np.float16), "eps": np.array(1e-12, np.float16)}
        types = {name: ValueType(value.dtype, value.shape) for name, value in weights.items()}
        types["ids"] = ValueType(np.dtype("int64"), (500,))
        return Model(build_graph(path.stem, ["ids"], ["y"], nodes, weights, types), self, (path,))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(
        formats, "FORMATS", [Claim(Foreign(), ends_in(".foreign")), *formats.FORMATS]
    )
    (tmp_path / "model.foreign").write_text("foreign")
    return tmp_path / "model.foreign"


def test_generated_indices_cover_the_table_that_they_index(path):
    assert set(Session(path).evaluate("ids").tolist()) == set(range(7))


def test_elementwise_ops_are_fused(path):
    groups = Plan(Dispatcher(load_model(path))).groups
    assert [group.ops for group in groups] == [("foreign.plus", "foreign.over")]


def test_scan_warns_of_an_epsilon_that_vanished(path):
    assert [(hazard.kind, hazard.node) for hazard in Session(path).scan().warnings] == [
        ("epsilon", "d")
    ]


def test_every_version_of_an_onnx_op_has_the_same_traits():
    assert find_op("Clip", 6).traits == find_op("Clip", 13).traits != Traits()
    with pytest.raises(AssertionError, match="already declared"):
        op("Clip", 1, 5, random=True)
