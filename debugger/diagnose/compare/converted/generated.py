"""Holds a converted file's generation against its source, which runs once over the whole text."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike

import numpy as np

from .....engine.errors import GraphdbgError
from .....engine.execution.walk import walk_to_end
from .....engine.formats import format_of
from .....engine.generation.loop import TOKENS
from .....sample_graphs import find_model
from ....history.timeline import Reporter
from ....results.comparison import Compared
from ....results.judgement import Judgement
from ....run import Run
from ....target import Target


def is_source(against: object, run: Run) -> bool:
    """Whether the run's model is a converted file, and the other a model of another format."""
    model = run.model
    if not (model.format.conversion(model) and model.files):
        return False
    return not isinstance(against, str | PathLike) or format_of(find_model(against)) != model.format


def compare_generated(run: Run, compare: Callable[[Run], Compared]) -> Compared:
    loop, machine = run.target.generation.loop, run.now.restarted()
    assert loop is not None and loop.wiring.ids is not None
    if len(run.now.edits):
        raise GraphdbgError("an edited generation cannot be held against its source; `undo` first")
    if failure := walk_to_end(machine, Reporter(run.timeline, "generating")):
        raise GraphdbgError(f"the generation fails at {failure.node.label}: {failure.reason}")
    name, new = loop.wiring.ids, machine.outputs()[TOKENS][:, :-1]  # The last is never read.
    text = [f"{name}={np.append(machine.inputs[name], new)[None].tolist()}".replace(" ", "")]
    options = replace(run.target.options, generate=None, prompt=None)
    target = Target(run.model.files[0], options, text)
    whole = Run(target, text, run.timeline.progress)
    whole.timeline.pause = run.timeline.pause
    compared = compare(whole)
    note = f"both ran once, on the prompt and the first {new.size} generated tokens"
    gap = "the cache, which one run does not read: `compare uncached` checks it"
    judgement = compared.judgement + Judgement(not_checked=(gap,))
    return replace(compared, notes=(*compared.notes, note), judgement=judgement)
