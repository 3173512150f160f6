"""A format is one object: with it, and no other change, a new kind of file can be debugged."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine import formats
from graphdbg.engine.formats import Claim, ends_in
from graphdbg.engine.ir.graph import Format, Model, Node, ValueType
from graphdbg.engine.ir.origin import NodeOrigin, Source
from graphdbg.engine.ir.scheduling import build_graph
from graphdbg.engine.ops.registry import find_op


class Toy(Format):
    """Each line is `OUTPUT OP INPUT...`. The model takes x and gives y."""

    name = "toy"

    def load(self, path):
        nodes = []
        for index, line in enumerate(path.read_text().splitlines()):
            output, op, *inputs = line.split()
            node = Node(index, output, op, tuple(inputs), (output,))
            node.definition = find_op(op.title(), 20)
            node.origin = NodeOrigin("toy", (Source("toy.py", index + 1, line),))
            nodes.append(node)
        types = {"x": ValueType(np.dtype("float32"), (2,))}
        return Model(build_graph(path.stem, ["x"], ["y"], nodes, {}, types), self, (path,))


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", [Claim(Toy(), ends_in(".toy")), *formats.FORMATS])
    (tmp_path / "ours.toy").write_text("a neg x\nb sqrt a\ny add b x")
    (tmp_path / "theirs.toy").write_text("a neg x\nb abs a\ny add b x")
    return Session(tmp_path / "ours.toy", {"x": np.float32([-4, 9])})


def test_it_steps_forwards_and_back(session):
    stop = session.step()
    assert (stop.node, stop.at.module, str(stop.at.source)) == ("b", "toy", "toy.py:2")
    assert session.evaluate("a").tolist() == [4, -9]
    assert session.reverse_step().node == "a"
    assert session.until("toy.py:3").node == "y"
    assert session.info_graph().format == "toy"
    assert session.shapes().shapes["x"] == (2,)


def test_scan_finds_its_nan(session):
    assert [(finding.node, finding.kind) for finding in session.scan().findings] == [("b", "nan")]


def test_compare_finds_where_two_of_them_part(session, tmp_path):
    assert session.compare(tmp_path / "theirs.toy").first.node == "b"
