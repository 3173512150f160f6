"""Runs the whole model on an engine, as users do. Node by node, no optimiser would act."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ....engine.errors import OpError
from ....engine.ir.definition import Definition
from ....engine.ir.graph import Graph, Model, Node
from ....engine.primitives.opaque import run_opaque
from ....engine.runtimes import leeway_of
from ....engine.runtimes.base import Attempt, Engine
from ....engine.values import Value
from ...history.timeline import Reporter, Timeline
from ...results.bisection import WholeRun
from ...results.judgement import Finding, Judgement, located_at
from .departures import differences
from .judging import Judge, Symptom, float16_caveat
from .precision import precision_cure, spelt
from .reference import Part, Reference, as_a_whole
from .trials import Trials, default_seconds, trying

_PATIENCE_TIMES = 10  # With no run of ours to go by, the time limit is only against a hang.


def run_whole(
    engine: Engine, timeline: Timeline, rtol: float | None, atol: float | None, mask: Value
) -> tuple[WholeRun, Judgement]:
    """Whether the engine loads the model, runs it, and gives our outputs."""
    machine = timeline.now
    engine = engine.ready_for(machine.dispatcher)
    reporter = Reporter(timeline, "running here")
    reference = Reference(machine.model, machine.inputs, machine.seed, reporter, keeps_values=False)
    whole = reference.whole()
    with trying(timeline, default_seconds(engine, reference)) as trials:
        # A tolerance meant for single nodes may loosen this check, but is too tight for a fusion.
        judges = [Judge(reference, trials, None, None, mask)]
        judges += [Judge(reference, trials, rtol, atol, mask)] * ((rtol, atol) != (None, None))
        try:
            usual = trials.run(engine, part := whole)
            if not usual.failure and whole.is_random and (rest := reference.without_random_nodes()):
                usual = trials.run(engine, part := rest)
            if settings := _precision_cure(engine, part, usual, trials, judges):
                return _imprecise(engine, judges[0].difference(part, usual), usual, settings)
            symptom, doubt = _examine(engine, part, usual, reference, trials, judges)
        except OpError as error:
            gap = f"the whole model on {engine.name}: {error}"
            return WholeRun("skipped", str(error)), Judgement(not_checked=(gap,))
    gaps = (
        *reference.gaps(),
        *engine.gaps(),
        *usual.gaps,
        *([f"{doubt}; `bisect` looks closer"] if doubt else ()),
    )
    if symptom:
        place = located_at(symptom.region[-1]) if symptom.region else {}
        commands = (f"bisect --engine {engine.argument}",)
        found = (symptom.as_finding(engine.name, commands=commands, **place),)
        outcome = "fails" if symptom.failure else "differs"
        return WholeRun(outcome, symptom.sentence, usual.precisions), Judgement(
            found, not_checked=gaps
        )
    is_compared = whole.expected is not None and not whole.is_random
    checked = f"{'the outputs' if is_compared else 'one run'} of the whole model on {engine.title}"
    outcome = (
        "runs" if not is_compared else "differs" if doubt and not judges[0].excused else "agrees"
    )
    whole_run = WholeRun(outcome, doubt, usual.precisions, rounding=judges[0].explained)
    return whole_run, Judgement(checked=(checked,), not_checked=gaps)


def _precision_cure(
    engine: Engine, part: Part, usual: Attempt, trials: Trials, judges: Sequence[Judge]
) -> dict[str, str]:
    """The fewest options for more precision that mend it. Rounding is no excuse for that."""
    if usual.failure or not all(judge.difference(part, usual) for judge in judges):
        return {}
    return precision_cure(engine, part, usual, trials, judges[0])[0]


def _imprecise(
    engine: Engine, symptom: Symptom | None, usual: Attempt, settings: Mapping[str, str]
) -> tuple[WholeRun, Judgement]:
    assert symptom
    message = f"{symptom.text}, for lack of precision: {spelt(settings)} mends it"
    finding = Finding(
        "runtime",
        f"{engine.title} computes this model in too little precision",
        f"on {engine.title}, {message}",
        cure=f"set {spelt(settings)}",
        commands=(f"bisect --engine {engine.argument}",),
    )
    return WholeRun("differs", message, usual.precisions, settings), Judgement((finding,))


def _examine(
    engine: Engine,
    part: Part,
    attempt: Attempt,
    reference: Reference,
    trials: Trials,
    judges: Sequence[Judge],
) -> tuple[Symptom | None, str | None]:
    """What is wrong; or else a difference that was let pass, and may hide a fault."""
    symptom = _by_all(judges, part, attempt, part.expected)
    if symptom is None:
        return None, judges[0].excused
    caveat = float16_caveat(engine, reference)
    if symptom.failure or symptom.region or not caveat or not (plainest := engine.plainest()):
        return symptom, None
    # Its own plainest run has the same habit, so what differs from that is a fault.
    plain = trials.run(plainest, part)
    if plain.failure or _by_all(judges, part, attempt, plain.outputs):
        return symptom, None
    return None, f"{symptom.text}, but {caveat}"


def _by_all(
    judges: Sequence[Judge], part: Part, attempt: Attempt, right: Mapping[str, Value] | None
) -> Symptom | None:
    return judges[0].symptom(part, attempt, right) and judges[-1].symptom(part, attempt, right)


def outputs_on(engine: Engine, timeline: Timeline) -> Mapping[str, Value]:
    """The outputs of the model as it is shipped. Empty if the run fails."""
    engine.require_tensors()
    return _outputs(engine, timeline, as_a_whole(timeline.now.model, timeline.now.inputs))


def every_tensor(engine: Engine, timeline: Timeline) -> Mapping[str, Value]:
    """The main graph's tensors, from one run in which all are outputs. Empty if that fails."""
    engine.require_tensors()
    machine, model = timeline.now, timeline.now.model
    if any(node.traits.random or node.traits.random_if_given for node in model.nodes):
        # The engine would draw other numbers, so it is given ours.
        reference = Reference(
            model, machine.inputs, machine.seed, Reporter(timeline, "running here")
        )
        if reference.random_nodes:
            part = reference.without_random_nodes(gives_all=True)
            return _outputs(engine, timeline, part) if part else {}
    whole = as_a_whole(model, machine.inputs)
    return _outputs(engine, timeline, whole.exposed if engine.runs_parts(whole.cutter) else whole)


def rounded_tensors(timeline: Timeline, theirs: Mapping[str, Value]) -> set[str]:
    """Those of an engine's tensors that differ from ours only by its own way of rounding."""
    if not (leeway := leeway_of(timeline.now.model)):
        return set()
    found = differences(timeline.now.restarted(), theirs, leeway, Reporter(timeline, "rounding"))
    return theirs.keys() - {name for name, one in found.items() if not one.is_rounding}


def as_one_node(engine: Engine, model: Model, timeline: Timeline) -> Model:
    """The model as the engine runs it, for a loop of ours to go around."""
    graph = model.graph

    def compute(values: list[Value]) -> list[Value]:
        with trying(timeline, _PATIENCE_TIMES * engine.patience) as trials:
            attempt = trials.run(engine, as_a_whole(model, dict(zip(graph.inputs, values))))
        if attempt.failure or not attempt.outputs.keys() >= {*graph.outputs}:
            raise OpError(attempt.reason or "it does not give every output")
        return [attempt.outputs[name] for name in graph.outputs]

    node = Node(0, engine.name, engine.name, graph.inputs, graph.outputs)
    node.definition = Definition(
        lambda *inputs: run_opaque(compute, inputs, node.op, engine.name), engine.name
    )
    return Model(Graph(graph.name, graph.inputs, graph.outputs, [node], types=graph.types))


def _outputs(engine: Engine, timeline: Timeline, part: Part) -> Mapping[str, Value]:
    engine = engine.ready_for(timeline.now.dispatcher)
    with trying(timeline, _PATIENCE_TIMES * engine.patience) as trials, suppress(OpError):
        return trials.run(engine, part).outputs
    return {}
