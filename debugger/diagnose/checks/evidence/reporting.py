"""Decides whether a leak is a finding, a note, or an effect of one that is reported already."""

import math
from dataclasses import replace

from .....engine.ir.graph import Node
from ....results.judgement import Finding, Judgement
from .case import Case, named
from .flow import downstream
from .leaks import Leak

_NEARBY = 20  # Nodes.
_SUBJECTS = {
    "batch": "mixing of the batch's rows",
    "padding": "the effect of padding",
    "future": "the effect of later positions",
}


def report(case: Case, leak: Leak, finding: Finding, doubt: str = "") -> Judgement:
    """With a doubt that it is a fault, it is a note."""
    if (node := leak.node) is None:
        return _weighed(finding, doubt)
    if cause := _earlier_cause(case, node):
        return _hidden_behind(cause, finding)
    if _sets_a_quantiser(case, node):
        doubt = "A dynamic quantiser takes one scale for all of its input, by design"
        finding = replace(finding, cure="quantise statically, or run each row alone and unpadded")
    case.explained.add(node)
    return _weighed(finding, doubt) + (_hidden_behind(node, finding) if doubt else Judgement())


def _weighed(finding: Finding, doubt: str) -> Judgement:
    if not doubt:
        return Judgement((finding,))
    return Judgement(notes=(replace(finding, message=f"{finding.message}. {doubt}"),))


def _hidden_behind(node: Node, finding: Finding) -> Judgement:
    gap = f"{_SUBJECTS[finding.kind]} after {named(node)}: its own effect would hide any other"
    return Judgement(not_checked=(gap,))


def _earlier_cause(case: Case, node: Node) -> Node | None:
    if node in case.explained or node in case.learning_norms:
        return node
    for finding in case.found.findings:
        if finding.kind in ("batch", "padding") and finding.index is not None:
            cause = case.model.nodes[finding.index]
            if not downstream(case.model, cause.outputs).isdisjoint(node.inputs):
                return cause
    return None


def _sets_a_quantiser(case: Case, node: Node) -> bool:
    """Whether it is a dynamic quantiser, or finds the peak for one that is written out."""
    if node.traits.fits_range or math.prod(case.survey.shapes.get(node.outputs[0], ())) != 1:
        return node.traits.fits_range
    near = [node]
    for known in near:  # It grows as it goes.
        readers = (r for name in known.outputs for r in known.graph.consumers.get(name, ()))
        near += [
            r for r in readers if not r.traits.product and r not in near and len(near) < _NEARBY
        ]
    return any(known.traits.rounds or known.traits.recodes == "quantise" for known in near)
