"""Bookkeeping must not grow with the square of a graph's size. Work is counted, not timed."""

import gc

import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.debugger.history import accounting


def constants_then_sums(folder, count):
    """All the constants are live at once, as exporters that put them first have it."""
    constants = [f"c{at} = Constant<value_float = 1.0>()" for at in range(count)]
    sums = [f"t{at + 1} = Add(t{at}, c{at})" for at in range(count)]
    file = folder / "wide.onnxtxt"
    header = f'<ir_version: 10, opset_import: ["" : 21]> g (float[4] t0) => (float[4] t{count})'
    file.write_text("\n".join([header, "{", *constants, *sums, "}"]))
    return file


def test_many_live_values_are_not_counted_at_every_step(tmp_path, monkeypatch):
    counted, live_buffers = [], accounting.live_buffers

    def counting(machine):
        counted.append(len(machine.frames[0].values))
        return live_buffers(machine)

    monkeypatch.setattr(accounting, "live_buffers", counting)
    session = Session(constants_then_sums(tmp_path, 2000))
    assert session.continue_().reason == "finished"
    assert 0 < sum(counted) < 200 * 2000


def test_the_collector_runs_again_after_a_load_that_fails(tmp_path):
    (file := tmp_path / "broken.onnxtxt").write_text("not a model")
    with pytest.raises(GraphdbgError):
        Session(file)
    assert gc.isenabled()
