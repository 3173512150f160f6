"""`mode`: for inference no dropout is on, no BatchNorm learns, and two runs give one result."""

from collections import Counter

from ....engine.ir.graph import Node
from ....engine.values import Value, describe
from ...results.judgement import Finding, Judgement
from .evidence.blocks import apart
from .evidence.case import CannotCheck, Case, named
from .evidence.leaks import Experiment

_ROUNDING = 1e-5


def check(case: Case) -> Judgement:
    if case.has_backward_pass:
        _second_call(case)  # Other checks must know.
        raise CannotCheck("training is expected with a backward pass")
    survey, facts = case.survey, case.module_facts
    # Stochastic depth is no dropout op, but a toss for each row in a module that is training.
    draws = [
        node
        for node in survey.tossing
        if facts and node.origin.module in facts.training and _is_one_for_each_row(case, node)
    ]
    training = {*survey.dropping, *case.learning_norms, *draws}
    nodes = [
        node
        for node in survey.ran
        if node in training and (survey.ran[node] or not case.used.isdisjoint(node.outputs))
    ]
    verdict = Judgement(checked=("training mode",))
    if nodes:
        case.explained.update(nodes)
        verdict += Judgement((_of_training(case, nodes),))
    if by_design := [node for node in survey.drawing if node not in training]:
        message = f"{named(by_design[0])} draws random numbers, so two runs differ"
        if facts and by_design[0].origin.module in facts.training:
            message += ". Its module is in training mode, which eval() would end"
        note = case.finding("mode", "The model is random", message, by_design[0])
        verdict += Judgement(notes=(note,))
    return verdict + _second_call(case)


def _is_one_for_each_row(case: Case, node: Node) -> bool:
    shape = case.survey.shapes.get(node.outputs[0], ())
    return len(shape) > 1 and set(shape[1:]) == {1}


def _of_training(case: Case, nodes: list[Node]) -> Finding:
    facts, norms = case.module_facts, set(case.learning_norms)
    counts = ", ".join(f"{count} {op}" for op, count in Counter(n.op for n in nodes).items())
    effects = ["each run gives another result"] * (not norms.issuperset(nodes))
    effects += ["each batch is normalised by its own statistics"] * bool(norms)
    cure = "call eval() on the module before it is " + ("run" if facts else "exported")
    if facts and not any(node.origin.module in facts.training for node in nodes):
        cure = "pass training=self.training here, or a rate of 0 outside training"
        state = "although the module is in eval() mode"
    else:
        state = "as they do until eval() is called"
    message = f"{counts} still train, {state}, so {' and '.join(effects)}"
    if len(nodes) == 1:
        message = message.replace(f"{counts} still train", f"{named(nodes[0])} still trains")
        message = message.replace("they do", "it does")
    return case.finding("mode", "The model is in training mode", message, nodes[0], cure)


def _second_call(case: Case) -> Judgement:
    """A graph cannot differ from itself, but Python can keep a state or draw its own numbers."""
    if case.model.run_for_real is None or case.survey.outputs is None:
        return Judgement()
    first, second = case.model.run_for_real(1), case.model.run_for_real(2)
    changed = [name for name in case.require_outputs() if _differ(first[name], second.get(name))]
    if not changed:
        return Judgement(checked=("a second call",))
    # A recording starts from the same state each time, unless that is out of its reach.
    leak = Experiment(case, case.variant([]), [], 0).leak(changed)
    case.is_repeatable = leak is None
    if case.is_random:  # It may have a generator of its own.
        return Judgement(not_checked=("whether a second call gives the same: the model is random",))
    message = f"A second call on the same inputs and seed gives another {changed[0]}"
    message += f". {leak.way_in}" if leak else ""
    cure = "reset what the module keeps between calls, or seed NumPy's and Python's random numbers"
    if case.module_facts and "" in case.module_facts.training:
        cure = f"call eval() on the module, or {cure}"
    node = leak and leak.node
    commands = None if node else ["continue"]
    return Judgement((case.finding("mode", "Two runs differ", message, node, cure, commands),))


def _differ(first: Value, second: Value) -> bool:
    return describe(first) != describe(second) or apart(first, second) > _ROUNDING
