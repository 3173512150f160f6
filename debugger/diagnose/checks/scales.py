"""`weights`: the scales in a quantised file must suit its tensors.

The model is its own reference: it is run once more with nothing rounded but its weights.
"""

from ....engine.execution.machine import Machine
from ...results.judgement import Finding, Judgement
from ...tensors.channels import lost_channels
from .evidence.case import Case, named


def check(case: Case) -> Judgement:
    from ..compare.misfits import misfits_in
    from ..compare.quantised.masks import lost_choice
    from ..compare.quantised.numbers import in_numbers, inputs_in_numbers, is_quantised, unrounded

    is_compared = case.compared is not None and case.compared.whole_run is None
    if is_compared or not is_quantised(case.model):  # A real reference tells more.
        return Judgement()
    graph, outputs = case.model.graph, case.require_outputs()
    rounding = in_numbers(case.once.now.dispatcher)
    start = Machine(rounding, inputs_in_numbers(graph, case.run.inputs), case.options.seed)
    exact = unrounded(start)
    found = [*filter(None, map(lost_choice, case.model.nodes))]
    found += misfits_in(exact, rounding, case.reporter)
    parts = (lost_channels(x, graph.numbers(x, outputs[x]), exact.read(x, 0)) for x in outputs)
    lost = "".join(f". So {part.message}" for part in parts if part)
    findings, notes = dict[object, Finding](), dict[object, Finding]()
    for misfit in found:
        assert misfit.node is not None and isinstance(misfit.likeness, tuple)
        kind, node = misfit.likeness[0], case.model.nodes[misfit.node.index]
        # `scan` tells of saturation, and generated inputs say nothing about a range.
        if kind == "saturates" or (kind == "coarse" and case.run.inputs.generated):
            continue
        message = f"{named(node)}: {misfit.text}" + lost * (kind == "shared")
        finding = case.finding("weights", misfit.title, message, node, misfit.cure)
        is_harm_known = kind in ("kernel", "mask") or (kind == "shared" and lost)
        (findings if is_harm_known else notes).setdefault(misfit.likeness, finding)
    return Judgement((*findings.values(),), (*notes.values(),), ("the scales of its tensors",))
