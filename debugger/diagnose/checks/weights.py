"""`weights`: a checkpoint that `build()` loads must set every weight that the run uses."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from ....engine.ir.modules import PartialLoad
from ...lookup.names import listed, quoted
from ...results.judgement import Judgement
from .evidence.case import Case
from .evidence.roles import shared_start


def check(case: Case) -> Judgement:
    facts = case.module_facts
    if facts is None or facts.loads == ():
        return Judgement()
    if facts.loads is None:
        gap = "the loading of weights: that is seen only when a FILE.py:build loads them"
        return Judgement(not_checked=(gap,))
    graph, verdict = case.model.graph, Judgement(checked=("what load_state_dict loaded",))
    # Other buffers, such as a mask, are made by the constructor.
    learned = set(facts.parameters)
    for node in graph.nodes:
        if (at := node.traits.statistics_at) is not None:
            learned.update(node.inputs[at : at + 2])
    needed = learned & case.used
    for load in facts.loads:
        names = [name for name in load.missing if name in needed and name not in case.explained]
        case.explained.update(names)
        verdict += _judge(case, load, names) if names else Judgement()
    return verdict


def _judge(case: Case, load: PartialLoad, names: Sequence[str]) -> Judgement:
    keys = [load.missing[name] for name in names]
    one = len(names) == 1
    message = (
        f"load_state_dict left {listed(names)} with {'its' if one else 'their'} initial values, "
        f"and the run uses {'it' if one else 'them'}. "
    )
    if renaming := _renaming(keys, load.unexpected):
        theirs, ours, key, spare = renaming
        message += f"The checkpoint has {spare} where the model has {key}"
        if not ours:
            cure = f"take {theirs!r} out of the checkpoint's keys"
        elif theirs:
            cure = f"rename {theirs!r} to {ours!r} in the checkpoint's keys"
        else:
            cure = f"add {ours!r} to the checkpoint's keys"
    elif load.unexpected:
        message += f"The checkpoint has {listed(load.unexpected)} instead"
        cure = "give it the state dict itself, with the model's keys"
    else:
        message += f"The checkpoint has no {'such key' if one else 'such keys'}"
        cure = "load a checkpoint that has them"
    node = case.model.graph.consumers[names[0]][0]
    finding = case.finding(
        "weights",
        f"{len(names)} weight{' is' if one else 's are'} not loaded",
        message,
        node,
        f"{cure}, and load with strict=True",
        [f"until @{node.index}", f"print {quoted(names[0])}"],
    )
    finding = replace(finding, source=load.source)
    is_partial = case.module_facts and not set(case.module_facts.parameters) <= set(load.missing)
    if case.has_backward_pass and is_partial and not renaming:
        doubt = f"{message}. They may be a new layer, which is yet to be trained"
        return Judgement(notes=(replace(finding, message=doubt),))
    return Judgement((finding,))


def _renaming(keys: Sequence[str], spare: Collection[str]) -> tuple[str, str, str, str] | None:
    """The change that most often makes a spare key a missing one: from, to, and an example."""
    examples: dict[tuple[str, str], tuple[str, str]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for key in keys[:50]:
        for other in spare:
            ours, theirs = key.split("."), other.split(".")
            tail = shared_start(ours[::-1], theirs[::-1])
            ours, theirs = ours[: len(ours) - tail], theirs[: len(theirs) - tail]
            head = shared_start(ours, theirs)
            if head or tail:
                ending = "." * bool(tail)
                change = _joined(theirs[head:], ending), _joined(ours[head:], ending)
                counts[change] += 1
                examples.setdefault(change, (key, other))
    best = max(counts, key=lambda change: (counts[change], -len("".join(change))), default=None)
    return best and (*best, *examples[best])


def _joined(parts: Sequence[str], ending: str) -> str:
    return ".".join(parts) + ending if parts else ""
