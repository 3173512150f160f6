"""Opens what the user compares with, once, so that it can meet any number of our runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from types import MappingProxyType

from ....engine.errors import GraphdbgError, InputError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine
from ....engine.execution.walk import walk_to_end
from ....engine.formats import holds_tensors, load_model, with_example
from ....engine.inputs import BoundInputs, Source, bind_inputs
from ....engine.inputs.arguments import Given
from ....engine.ir.graph import Model
from ....engine.pairing.ports import handed_over
from ....engine.runtimes.base import Engine
from ....engine.storage.tensor_files import read_tensors
from ....engine.values import Value
from ....sample_graphs import find_model
from ...history.timeline import Reporter, Timeline
from ...run import Run
from ..one_text import of_any_size, suiting_inputs
from ..parts.whole_run import every_tensor, outputs_on
from .expected import read_expected
from .hooks import match_modules
from .quantised.numbers import edits_in_numbers, in_numbers, inputs_in_numbers, is_quantised
from .request import Captured
from .sides import Other, of_tensors

Values = Mapping[str, Value]
_NONE: Values = MappingProxyType({})


class Opponent:
    """By default it takes the same inputs as our model, under the same names."""

    takes_numbers = True  # In place of the codes of quantised tensors.

    def __init__(self, name: str, run: Run) -> None:
        self.name, self.model, self._run = name, run.model, run
        self.brought: dict[str, Value] = {}  # The inputs that are saved with it.

    @cached_property
    def present(self) -> Timeline:
        """Our run, as it is compared."""
        run = self._run
        return self._timeline(run.inputs, run.now.dispatcher) if self._numbers else run.timeline

    def on_inputs(self, sources: Sequence[Source], *, resizes: bool = False) -> Timeline:
        """The same, with its edits, at the start of a run on other inputs.

        A recorded run takes other sizes only with `resizes`.
        """
        now, options, model = self._run.now, self._run.target.options, self._run.model
        taker = of_any_size(model) if resizes else model
        bound = bind_inputs(taker, sources, options.dims, options.seed, options.fit_sizes)
        loss = options.backward, options.loss
        again = model.format.as_run(model, lambda: bound.values, now.seed, *loss)
        return self._timeline(bound, now.dispatcher if again is model else Dispatcher(again))

    def _timeline(self, bound: BoundInputs, dispatcher: Dispatcher) -> Timeline:
        now, old = self._run.now, self._run.timeline
        if self._numbers:
            inputs = inputs_in_numbers(now.model.graph, bound)
            start = Machine(self._numbers, inputs, now.seed, edits_in_numbers(now))
        else:
            # A model that is recorded again has other nodes than those that were edited.
            edits = now.edits if dispatcher is now.dispatcher else None
            start = Machine(dispatcher, bound.values, now.seed, edits)
        return Timeline(start, old.checkpoints.budget, old.progress, old.pause)

    @cached_property
    def _numbers(self) -> Dispatcher | None:
        now = self._run.now
        return (
            in_numbers(now.dispatcher) if self.takes_numbers and is_quantised(now.model) else None
        )

    def own_inputs(self, sources: Sequence[Source]) -> dict[str, Value]:
        """Those that it brings or is given, by its own names, and not yet checked."""
        given = Given(self.model)
        for source in sources:
            given.add(source)
        return self.brought | given.values

    def by_our_names(self, inputs: Values) -> dict[str, Value]:
        return {name: self.model.graph.numbers(name, value) for name, value in inputs.items()}

    def meet(self, timeline: Timeline, own: Values = _NONE, *, keeps_own: bool = False) -> Other:
        """On our run's inputs. `own` fills gaps in those, or with `keeps_own` overrules them."""
        raise NotImplementedError

    def outputs(self, timeline: Timeline, own: Values) -> tuple[Model, Values]:
        """Of one plain run on its `own` inputs, and ours for the rest. None of them if it fails."""
        other = self.meet(timeline, own, keeps_own=True)
        machine = Machine(other.dispatcher, other.inputs, timeline.now.seed)
        failure = walk_to_end(machine, Reporter(timeline, f"running {self.name}"))
        return machine.model, {} if failure else machine.outputs()


def open_opponent(against: object, run: Run) -> Opponent:
    """From an engine, a file of tensors, a capture, a model's path, or a model in memory."""
    if isinstance(against, Engine):
        return OnEngine(against, run)
    if isinstance(against, Captured):
        side = open_opponent(against.model, run)
        side.name = against.name
        if against.inputs:  # A program may have passed them by other names than the model's.
            side.brought = _renamed(read_tensors(against.inputs), side.model)
        return side
    if is_tensor_file(against):
        return TensorFile(Path(str(against)).expanduser(), run)
    return SecondModel(against, run)


def is_tensor_file(against: object) -> bool:
    return isinstance(against, str | PathLike) and holds_tensors(Path(against).expanduser())


class OnEngine(Opponent):
    takes_numbers = False

    def __init__(self, engine: Engine, run: Run) -> None:
        super().__init__(engine.name, run)
        self._engine = engine

    def meet(self, timeline: Timeline, own: Values = _NONE, *, keeps_own: bool = False) -> Other:
        ours, engine = timeline.now, self._engine
        if dispatcher := engine.node_by_node(ours.dispatcher):
            return Other(dispatcher.backend, dispatcher, ours.inputs, engine=engine)
        return replace(of_tensors(engine.name, every_tensor(engine, timeline)), engine=engine)

    def outputs(self, timeline: Timeline, own: Values) -> tuple[Model, Values]:
        if own:
            timeline = self.on_inputs([{**timeline.now.inputs, **own}])
        return self.model, outputs_on(self._engine, timeline)


class TensorFile(Opponent):
    def __init__(self, path: Path, run: Run) -> None:
        super().__init__(path.name, run)
        graph = run.target.running.graph
        self._tensors = {x: graph.numbers(x, y) for x, y in read_expected(path, graph).items()}
        inputs = [name for name in graph.inputs if name not in graph.outputs]
        self.brought = {name: self._tensors.pop(name) for name in inputs if name in self._tensors}

    def meet(self, timeline: Timeline, own: Values = _NONE, *, keeps_own: bool = False) -> Other:
        tensors, start = self._tensors, timeline.now.restarted()
        keys = match_modules(tensors, start, Reporter(timeline, "matching"))
        by_our_names = {name: tensors[first] for name, (first, *_) in keys.items()}
        return replace(of_tensors(self.name, by_our_names), offered=tuple(tensors), keys=keys)


class SecondModel(Opponent):
    def __init__(self, source: object, run: Run) -> None:
        is_path = isinstance(source, str | PathLike)
        files = [source] if is_path else source.files if isinstance(source, Model) else ()
        super().__init__(Path(files[0]).name if files else "the model in memory", run)
        source = find_model(source) if is_path else with_example(source, run.now.inputs)
        self.model = load_model(source, None)
        self._opened: tuple[Model, Dispatcher] | None = None

    def by_our_names(self, inputs: Values) -> dict[str, Value]:
        return handed_over(inputs, self.model, self._run.model)

    def meet(self, timeline: Timeline, own: Values = _NONE, *, keeps_own: bool = False) -> Other:
        ours, model, options = timeline.now, self.model, self._run.target.options
        handed = handed_over(ours.inputs, ours.model, model)
        given = {**handed, **own} if keeps_own else {**own, **handed}
        if ours.model.format.conversion(ours.model):
            given |= suiting_inputs(model, given)
        for name in model.graph.inputs:
            if not (name in given or name in model.samples or name in model.graph.constants):
                if name not in ours.model.graph.constants:
                    known = ", ".join(ours.inputs) or "none"
                    raise InputError(
                        f"{self.name} needs the input {name}; this model's are {known}"
                    )
                given[name] = ours.model.graph.constants[name]
        has_backward = options.backward and model.format.is_exported_from
        try:
            bound = bind_inputs(model, [given])
            inputs = inputs_in_numbers(model.graph, bound)
            loss = options.loss if has_backward else None
            model = model.format.as_run(model, lambda: inputs, ours.seed, has_backward, loss)
        except GraphdbgError as error:
            raise type(error)(f"{self.name}: {error}") from None
        if self._opened is None or self._opened[0] is not model:
            dispatcher = (
                Dispatcher(model, ours.dispatcher.backend, ours.dispatcher.provider)
                if model.format.runs_on_onnxruntime
                else Dispatcher(model)
            )
            self._opened = model, in_numbers(dispatcher) if is_quantised(model) else dispatcher
        return Other(self.name, self._opened[1], inputs, model.graph.outputs)


def _renamed(values: Values, model: Model) -> dict[str, Value]:
    graph = model.graph
    missing = (x for x in graph.inputs if x not in values and x not in graph.constants)
    names = {key: key if key in graph.inputs else next(missing, None) for key in values}
    return {name: values[key] for key, name in names.items() if name}
