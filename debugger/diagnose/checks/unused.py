"""`unused`: an input that says something must be read. A layer that is not is only a note."""

import re

import numpy as np

from ....engine.values import Array
from ...lookup.names import listed, quoted
from ...results.judgement import Finding, Judgement
from .evidence.case import Case
from .evidence.roles import arrays_of, find_paddings

_FOR_TRAINING = re.compile("label|target|^y$|index|^idx$", re.IGNORECASE)


def check(case: Case) -> Judgement:
    if case.survey.outputs is None and case.is_recorded:
        case.require_outputs()  # The graph ends where the run failed.
    used = case.used
    verdict = Judgement(checked=("unused inputs",))
    for name, value in arrays_of(case).items():
        if name not in used and name not in case.explained and value.size:
            verdict += _of_input(case, name, value)
    parameters = case.module_facts.parameters if case.module_facts else {}
    if idle := [name for name in parameters if name not in used and name not in case.explained]:
        layers = list(dict.fromkeys(re.sub(r"\.(weight|bias)$", "", name) for name in idle))
        message = f"No output depends on the weights of {listed(layers)}"
        note = Finding("unused", "A layer is not used", message, module=layers[0])
        verdict += Judgement(notes=(note,))
    return verdict


def _of_input(case: Case, name: str, value: Array) -> Judgement:
    is_mask = "mask" in name.lower()
    finding = case.finding(
        "unused",
        f"The input {name} is never read",
        f"No output depends on the values of {name}",
        None,
        f"{'apply' if is_mask else 'use'} {name} in the model, or leave it out of the inputs",
        [f"print {quoted(name)}", f"consumers {quoted(name)}"],
    )
    is_padding = any(padding.marker == name for padding in find_paddings(case))
    is_harmless = is_padding and any(f"by {name}" in text for text in case.found.checked)
    # An input that gives only its size, as to zeros_like, is a way to pass one.
    is_harmless |= not is_mask and any(
        node.traits.reads_only and not case.used.isdisjoint(node.outputs)
        for node in case.model.graph.consumers.get(name, ())
    )
    if _says_something(name, value) and name not in case.run.inputs.generated and not is_harmless:
        return Judgement((finding,))
    return Judgement(notes=(finding,))


def _says_something(name: str, value: Array) -> bool:
    """A mask of ones, or positions that count from 0, is what a model assumes anyway."""
    is_default = (value == value.flat[0]).all() or (value == np.arange(value.shape[-1])).all()
    return not is_default and not _FOR_TRAINING.search(name)
