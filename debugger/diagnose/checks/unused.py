"""`unused`: an input that says something must be read. A layer that is not is only a note."""

import re

import numpy as np

from ....engine.errors import GraphdbgError
from ....engine.values import Array, same_values
from ...lookup.names import listed, quoted
from ...results.judgement import Finding, Judgement
from .evidence.case import Case
from .evidence.flow import upstream
from .evidence.roles import arrays_of, find_paddings, varied

_FOR_TRAINING = re.compile("label|target|^y$|index|^idx$", re.IGNORECASE)


def check(case: Case) -> Judgement:
    graph = case.model.graph
    if case.survey.outputs is None and case.is_recorded:
        case.require_outputs()  # The graph ends where the run failed.
    if not graph.in_order:
        used = {*graph.consumers, *graph.outputs}
    else:
        used = upstream(graph, graph.outputs)
    verdict = Judgement(checked=("unused inputs",))
    for name, value in arrays_of(case).items():
        if name not in used and name not in case.explained and value.size:
            verdict += _of_input(case, name, value)
    parameters = case.module_facts.parameters if case.module_facts else {}
    if idle := [name for name in parameters if name not in used and name not in case.explained]:
        layers = list(dict.fromkeys(name.rpartition(".")[0] or name for name in idle))
        message = f"No output depends on the weights of {listed(layers)}"
        note = Finding("unused", "A layer is not used", message, module=layers[0])
        verdict += Judgement(notes=(note,))
    return verdict


def _of_input(case: Case, name: str, value: Array) -> Judgement:
    if case.is_recorded and _is_read_by_python(case, name, value):
        return Judgement()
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
    if _says_something(name, value) and name not in case.run.inputs.generated and not is_harmless:
        return Judgement((finding,))
    # An input that gives only its size, as to zeros_like, is a way to pass one.
    return Judgement(notes=(finding,))


def _says_something(name: str, value: Array) -> bool:
    """A mask of ones, or positions that count from 0, is what a model assumes anyway."""
    is_default = (value == value.flat[0]).all() or (value == np.arange(value.shape[-1])).all()
    return not is_default and not _FOR_TRAINING.search(name)


def _is_read_by_python(case: Case, name: str, value: Array) -> bool:
    """A recording shows no `tolist()`, and no branch that a value decides."""
    if not case.is_repeatable:
        return True
    text = quoted(name)
    try:
        outputs = case.outputs_of(case.variant([f"{text} = {varied(text, value)}"]))
    except GraphdbgError:
        return True
    return not same_values(outputs, list(case.require_outputs().values()))
