"""Compares two generations: first step by step, and then layer by layer within one step.

Both sides are fed our tokens, so that each step stays comparable after they would have parted.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError, InputError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.generation.companions import Companions
from ....engine.generation.first_step import bind_first_step
from ....engine.generation.loop import Looped, looped
from ....engine.generation.wiring import find_wiring
from ....engine.ir.graph import Model
from ....engine.runtimes import leeway_of
from ....engine.runtimes.base import Engine
from ....engine.values import Array, Value
from ...history.timeline import Reporter, Timeline, share_done
from ...lookup.expressions.functions import topk
from ...results.common import Caller
from ...results.comparison import Compared
from ...results.judgement import Judgement
from ...results.tokens import ComparedSteps, Parting
from ...run import Run
from ...tensors.candidates import candidates
from ...tensors.tolerance import Tolerance
from ..parts.whole_run import as_one_node
from .judging import judge_steps
from .opponents import SecondModel
from .request import UNCACHED
from .sides import Other
from .steps import Decoding, TokenStep
from .uncached import expected_of_step

_CANDIDATES = 3

# Compares a run of the model by itself with an engine, a file or an `Other`.
CompareOnce = Callable[[Timeline, object], Compared]


class _Pair(NamedTuple):
    ours: TokenStep
    theirs: TokenStep
    error: float = np.inf  # The largest relative error of an output, the cache included.
    is_past: bool = True


def compare_generations(
    run: Run, against: object, tolerance: Tolerance, once: CompareOnce
) -> Compared:
    """`once` looks inside the one step that tells the most."""
    word, loop = against.lower() if isinstance(against, str) else "", run.target.generation.loop
    if loop is None or (word == UNCACHED and not (loop.wiring.ids and loop.wiring.is_cached)):
        raise GraphdbgError("`compare uncached` needs --generate N, and a decoder with a cache")
    if not len(run.now.edits) and (rows := run.first_step.unpadded_rows(loop.wiring)):
        # A step's last position is taken for its newest token, which padding there would not be.
        for number, row in enumerate(rows):
            alone = Run(run.target, [row], run.timeline.progress)
            alone.timeline.pause = run.timeline.pause
            compared = compare_generations(alone, against, tolerance, once)
            if compared.has_finding or row is rows[-1]:
                gap = f"the padded batch: its rows were compared alone, and this is row {number}"
                return replace(
                    compared, judgement=compared.judgement + Judgement(not_checked=(gap,))
                )
    loop.require_no_padding_last(run.now.inputs)
    try:
        return _Comparison(run, loop, against, word, tolerance).result(once)
    except NodeError as error:
        raise GraphdbgError(
            f"between two steps, {error.node.label} fails: {error.reason}"
        ) from None


class _Comparison:
    def __init__(
        self, run: Run, loop: Looped, against: object, word: str, tolerance: Tolerance
    ) -> None:
        self._run, self._loop, self._word, self._tolerance = run, loop, word, tolerance
        self._engine = against if isinstance(against, Engine) else None
        ours = run.now.restarted()
        self._progress = Reporter(run.timeline, "comparing", lambda _: share_done(ours))
        self._name, theirs = self._open(against, ours)
        self._ours = Decoding(ours, tolerance, self._progress)
        self._theirs = Decoding(theirs, tolerance, self._progress)
        self._errors: list[float] = []
        self._differing: list[int] = []
        self._parting: Parting | None = None
        self._at_parting: _Pair | None = None
        self._first_past: _Pair | None = None
        self._worst: _Pair | None = None

    # The other side.

    def _open(self, against: object, ours: Machine) -> tuple[str, Machine]:
        loop, own, inputs = self._loop, ours.dispatcher, dict(ours.inputs)
        name, backend = self._word, own.backend
        if name == UNCACHED:
            other = looped(loop.inner, replace(loop.wiring, carried={}), loop.steps)
            inputs = dict(zip(loop.loop.inputs, ours.node_inputs()))
        elif self._engine:
            if (stepping := self._engine.node_by_node(own)) is None:
                return self._open_whole(self._engine, ours)
            name = backend = stepping.backend
            other = looped(loop.inner, loop.wiring, loop.steps)
        else:
            name, other, inputs = self._open_model(against)
        has_backends = self._engine or other.inner.format.runs_on_onnxruntime
        dispatcher = Dispatcher(other, backend, own.provider) if has_backends else Dispatcher(other)
        return name, Machine(dispatcher, inputs, ours.seed)

    def _open_whole(self, engine: Engine, ours: Machine) -> tuple[str, Machine]:
        """The engine runs each step by itself, on the cache that it has made."""
        loop = self._loop
        if engine.name != loop.inner.format.engine:
            raise GraphdbgError(f"{engine.name} runs whole models; leave out --generate")
        other = looped(as_one_node(engine, loop.inner, self._run.timeline), loop.wiring, loop.steps)
        return engine.name, Machine(Dispatcher(other), ours.inputs, ours.seed)

    def _open_model(self, source: object) -> tuple[str, Looped, dict[str, Value]]:
        """It may be wired differently, so its first inputs are worked out afresh from ours."""
        run, ours = self._run, self._loop.wiring
        side = SecondModel(source, run)
        name, model = side.name, side.model.format.with_cache(side.model)
        if len({x.format.conversion(x) is None for x in (model, run.model)}) > 1:
            raise InputError(
                "to hold a GGUF file's generation against its source, name the GGUF file first"
            )
        graph, options = model.graph, run.target.options
        carry = {out: into for out, into in options.carry.items() if into in graph.inputs}
        given = {
            key: value
            for key, value in run.now.inputs.items()
            if key in graph.inputs and key not in run.first_step.derived
        }
        try:
            wiring = find_wiring(model, carry)
            if (wiring.ids is None) != (ours.ids is None):
                raise InputError("only one of the two models makes tokens")
            if wiring.ids and wiring.is_cached and not ours.is_cached:
                raise InputError("it has a cache and this model has none; swap the two")
            if wiring.ids and ours.ids:
                given[wiring.ids] = run.now.inputs[ours.ids]
            beside = Companions(next(iter(model.files), None))
            dims = {dim: size for dim, size in options.dims.items() if _has_dim(model, dim)}
            first = bind_first_step(model, [given], beside, wiring, dims=dims, seed=options.seed)
            if lacking := first.inputs.generated:
                raise InputError(f"it needs the input {lacking[0]}, which this model lacks")
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        other = looped(model, wiring, self._loop.steps)
        other.require_no_padding_last(first.inputs.values)
        return name, other, first.inputs.values | first.streams

    # Step by step.

    def _walk(self) -> None:
        ended: Array | bool = False
        while (ours := self._ours.next_step()) and (theirs := self._theirs.next_step()):
            if ours.outputs is None or theirs.outputs is None:
                self._first_past = self._first_past or _Pair(ours, theirs)
                self._worst = _Pair(ours, theirs)
                return
            pair = self._judge(ours, theirs)
            if pair.is_past:
                self._first_past = self._first_past or pair
            if self._worst is None or pair.error >= self._worst.error:
                self._worst = pair
            if self._loop.wiring.ids:
                token = self._theirs.choose(self._ours.choose())
                self._note_choices(pair, ended)
                ended = np.isin(token, self._run.target.generation.companions.end_tokens)

    def _judge(self, ours: TokenStep, theirs: TokenStep) -> _Pair:
        assert ours.outputs is not None and theirs.outputs is not None
        wiring, others = self._loop.wiring, theirs.outputs
        pairs = [(_scores(self._ours, ours), _scores(self._theirs, theirs))] if wiring.ids else []
        pairs += [
            (value, others[name])
            for name, value in ours.outputs.items()
            if name in others and name != wiring.logits
            if not wiring.ids or np.shape(value) == np.shape(others[name])
        ]
        verdicts = [self._tolerance.judge(*pair, inherited=True) for pair in pairs]
        errors = [apart.relative_l2 for apart, _ in verdicts] or [0.0]
        self._errors.append(errors[0] if wiring.ids else max(errors))
        return _Pair(ours, theirs, max(errors), any(is_past for _, is_past in verdicts))

    def _note_choices(self, pair: _Pair, ended: Array | bool) -> None:
        ours, theirs = _scores(self._ours, pair.ours), _scores(self._theirs, pair.theirs)
        differs = (ours.argmax(-1) != theirs.argmax(-1)) & np.logical_not(ended)
        if not differs.any():
            return
        self._differing.append(pair.ours.number)
        if self._parting is None:
            row, companions = int(differs.argmax()), self._run.target.generation.companions
            before = self._loop.tokens_so_far(self._ours.machine)
            ids = [] if before is None else before[row].tolist()
            likeliest = [
                candidates(side[row], topk(side[row], _CANDIDATES), companions)
                for side in (ours, theirs)
            ]
            self._parting = Parting(row, tuple(ids), companions.spell(ids), *likeliest)
            self._at_parting = pair

    # Layer by layer.

    def result(self, once: CompareOnce) -> Compared:
        self._walk()
        compared, pair = self._inspect(once)
        loop, number = self._loop.loop, pair.ours.number
        frame = Caller(loop.name, loop.index, loop.op, number)
        first = compared.first
        steps = ComparedSteps(
            errors=tuple(self._errors),
            differing=tuple(self._differing),
            first_past=self._first_past and self._first_past.ours.number,
            inspected=number,
            parting=self._parting,
            has_tokens=self._loop.wiring.ids is not None,
        )
        return replace(
            compared,
            first=first and replace(first, frames=(frame, *first.frames)),
            failures=tuple(replace(f, frames=(frame, *f.frames)) for f in compared.failures),
            notes=(*compared.notes, *self._caveats(compared)),
            first_token=next(iter(self._differing), None),
            steps=steps,
            judgement=judge_steps(compared, steps, frame, is_rounded=self._is_rounded(compared)),
        )

    def _is_rounded(self, compared: Compared) -> bool:
        """Whether the engine rounds in ways of its own, and the inspected step is sound."""
        whole = compared.whole_run
        is_sound = whole is not None and whole.outcome == "agrees" and not compared.has_finding
        return is_sound and self._tolerance.is_default and leeway_of(self._loop.inner) is not None

    def _caveats(self, compared: Compared) -> list[str]:
        if self._differing and self._is_rounded(compared):
            return [f"the tokens part at a near tie, which the rounding of {self._name} decides"]
        nodes = self._loop.inner.nodes
        rounds = (n for n in nodes if n.traits.fits_range or n.attrs.get("accuracy_level") == 4)
        if self._word != UNCACHED or not compared.has_finding:
            return []
        if not (node := next(rounds, None)):
            hidden = "a merged decoder is compared only by its outputs; the fault lies before this"
            return [hidden] if self._loop.wiring.cache_switch else []
        return [f"{node.op} rounds activations to 8 bits, so even a sound cache can differ"]

    def _inspect(self, once: CompareOnce) -> tuple[Compared, _Pair]:
        """The first of the likely steps that shows a fault of its own; or else the last tried.

        Against a run without the cache, a later step would show only what the cache has kept.
        """
        likely = [self._at_parting, self._first_past, self._worst]
        if self._is_against_whole():
            likely = [self._first_past, self._at_parting, self._worst]
        *earlier, last = {pair.ours.number: pair for pair in likely if pair}.values()
        for pair in earlier:
            compared = self._compare_layers(pair, once)
            if compared.has_finding and not self._came_through_cache(compared, pair):
                return compared, pair
        return self._compare_layers(last, once), last

    def _came_through_cache(self, compared: Compared, pair: _Pair) -> bool:
        """Whether the step where they part loses most of its error once the caches are equal."""
        if pair is not self._at_parting or pair is self._first_past:
            return False
        own = (row.total for row in compared.outputs if row.tensor == self._loop.wiring.logits)
        return next(own, np.inf) < self._errors[pair.ours.number] / 2

    def _is_against_whole(self) -> bool:
        return self._loop.wiring.is_cached and not self._theirs.loop.wiring.is_cached

    def _compare_layers(self, pair: _Pair, once: CompareOnce) -> Compared:
        ours, theirs = self._ours.alone(pair.ours), self._theirs.alone(pair.theirs)
        timeline = self._run.timeline
        step = Timeline(ours, 0, timeline.progress, timeline.pause)
        if self._engine:
            return once(step, self._engine)
        if self._is_against_whole() and pair.theirs.outputs is not None:
            name = "the run without a cache" if self._word == UNCACHED else self._name
            ids = str(self._loop.wiring.ids), str(self._theirs.loop.wiring.ids)
            progress = Reporter(timeline, "comparing")
            other = expected_of_step(name, ours.restarted(), theirs, ids, pair.is_past, progress)
            return once(step, other)
        # With one cache for both, an error that shows is this step's own.
        inputs = dict(pair.theirs.inputs)
        for name in (*self._loop.wiring.carried, *self._loop.wiring.cross):
            value, own = pair.ours.inputs[name], inputs.get(name)
            if isinstance(own, np.ndarray) and np.shape(value) == own.shape:
                inputs[name] = value.astype(own.dtype, copy=False)
        return once(step, Other(self._name, theirs.dispatcher, inputs, theirs.model.graph.outputs))


def _scores(side: Decoding, step: TokenStep) -> Array:
    """The logits of the last position, as [batch, vocabulary]."""
    assert step.outputs is not None
    logits = step.outputs[str(side.loop.wiring.logits)]
    last = logits[:, -1] if logits.ndim == 3 else logits
    return last.astype(dtypes.native(last.dtype), copy=False)


def _has_dim(model: Model, dim: str) -> bool:
    return any(dim in (model.graph.types[name].shape or ()) for name in model.graph.inputs)
