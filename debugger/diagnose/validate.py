"""Lists what would stop a model from loading or running, without running it."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from ...engine.ir.flaws import Flaw, Inquiry
from ...engine.ir.graph import Graph, Model, Node
from ...engine.ir.shape_report import ShapeReport
from ...engine.shapes import infer_shapes
from ...engine.values import Value
from ..results.common import Caller
from ..results.judgement import Finding, Judgement
from ..results.short_names import node_and_op
from ..results.validation import Defect, Validation
from ..run import Run

# A model with more nodes is not checked unless the user asks.
MOST_NODES_AT_A_GLANCE = 20_000


def validate(run: Run, shapes: Callable[[], ShapeReport], provider: str | None) -> Validation:
    """From here on, a stop at a faulty node shows its problems."""

    def progress(share: float) -> None:
        run.timeline.pause.check()
        run.timeline.progress("validating", share)

    target = run.target
    shapes = cache(shapes)
    sample = cache(lambda: infer_shapes(run.model, run.inputs.values, run.inputs.decided))
    sample_shapes = sample if run.inputs.generated else shapes
    inquiry = Inquiry(provider or target.options.provider, shapes, sample_shapes, progress)
    result = _validation(target.model, inquiry)
    target.problems = result.problems
    return result


def validate_model(
    model: Model, provider: str | None = None, inputs: Mapping[str, Value] | None = None
) -> Validation:
    """For a model that no session has open. Its symbolic sizes stay unbound.

    It is quicker with a sample of `inputs`.
    """
    shapes = cache(lambda: infer_shapes(model, {}, {}))
    sample = cache(lambda: infer_shapes(model, inputs, {}) if inputs else shapes())
    return _validation(model, Inquiry(provider, shapes, sample, lambda share: None))


def glance(run: Run) -> tuple[Defect, ...]:
    """The problems, if the runtime refuses the model. One that looks sound is not put to it."""
    target, model = run.target, run.model
    if len(model.nodes) > MOST_NODES_AT_A_GLANCE or model.format.is_plainly_sound(model):
        return ()
    result = validate_model(model, target.options.provider)
    target.problems = () if result.loads else result.problems
    return target.problems


def _validation(model: Model, inquiry: Inquiry) -> Validation:
    verdict = model.format.check(model, inquiry)
    problems = list(verdict.problems)
    blamed = {flaw.node for flaw in problems}
    problems += [
        Flaw(predicted.index, predicted.message)
        for predicted in inquiry.sample_shapes().problems and inquiry.shapes().problems
        if predicted.index not in blamed
    ]
    frames = _frames_in_graph_order(model) if problems or verdict.warnings else {}
    defects, warnings = (_described(model, flaws, frames) for flaws in (problems, verdict.warnings))
    loading = [f"whether {verdict.runtime} loads it, unoptimised"] if verdict.runtime else []
    hidden = ["nodes whose input types these problems leave in doubt"] if verdict.problems else []
    judgement = Judgement(
        findings=tuple(_as_finding(defect, "The model is not valid") for defect in defects),
        notes=tuple(_as_finding(defect, "This is seldom meant") for defect in warnings),
        checked=(verdict.checked, *loading),
        not_checked=tuple(filter(None, [verdict.note, *hidden])),
    )
    return Validation(
        problems=defects,
        warnings=warnings,
        runtime=verdict.runtime,
        loads=verdict.loads,
        note=verdict.note,
        judgement=judgement,
    )


def _as_finding(defect: Defect, headline: str) -> Finding:
    headline += f": {node_and_op(defect.node, defect.op)}" if defect.node else ""
    return Finding("invalid", headline, **vars(defect), commands=("validate",))


def _frames_in_graph_order(model: Model) -> dict[Node, tuple[Caller, ...]]:
    """Each node with those that enclose it. The nodes of a body follow its owner."""
    frames: dict[Node, tuple[Caller, ...]] = {}

    def visit(graph: Graph, callers: tuple[Caller, ...]) -> None:
        for node in graph.nodes:
            if node in frames:
                return
            frames[node] = callers
            for body in node.bodies.values():
                visit(body, (*callers, Caller(node.name, node.index, node.op, None)))

    visit(model.graph, ())
    return frames


def _described(
    model: Model, flaws: Iterable[Flaw], frames: dict[Node, tuple[Caller, ...]]
) -> tuple[Defect, ...]:
    rank = {None: -1} | {node.index: position for position, node in enumerate(frames)}
    defects = []
    for index, message in sorted(dict.fromkeys(flaws), key=lambda flaw: rank[flaw.node]):
        node = None if index is None else model.nodes[index]
        defects.append(
            Defect(
                node=node and node.label,
                index=index,
                op=node and node.op,
                frames=frames[node] if node else (),
                module=node.origin.module if node else "",
                source=node and node.origin.source,
                message=message,
            )
        )
    return tuple(defects)
