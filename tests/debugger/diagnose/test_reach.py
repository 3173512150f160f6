"""A trial of `impact` runs only what its error reaches, and gives what a whole run gives."""

from unittest import mock

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.compare.impacts import Goal, Injector, outputs_with
from graphdbg.debugger.diagnose.compare.slips import Site, Slip
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.walk import Observer
from support.graphs import model_file

TOWERS = """g (float[4] x) => (float[4] y) {
    a = Sin(x)
    b = Cos(x)
    c = Tanh(b)
    d = Exp(c)
    e = Neg(a)
    y = Add(e, d)
}"""
WRONG = np.float32([1, 2, 3, 4])


@pytest.mark.parametrize(
    ("faulty", "computed"),
    [("ad", "ey"), ("ac", "dey"), ("a", "bcdey")],  # What no fault's fork holds is made again.
)
def test_the_other_tower_is_not_computed_again(faulty, computed):
    start, goal = Session(model_file(TOWERS), {"x": WRONG / 8})._run.now, Goal("y")
    errors = [{Site((), None, name): Slip(None, WRONG)} for name in faulty]
    injector = Injector(start, errors, Observer(), is_file=False)
    whole = outputs_with(start.restarted(), errors[0], Observer())
    with mock.patch.object(Dispatcher, "recipes", return_value=False) as asked:
        impact = injector.impact(errors[0], [goal])
    assert impact == goal.error(whole["y"], injector.healthy["y"]) > 0
    assert "".join(call.args[0].outputs[0] for call in asked.call_args_list) == computed
