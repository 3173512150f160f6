"""The facade: one method for each command, over a target, its run and the breakpoints.

No logic lives here. A method checks its arguments and calls into the package that does the work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..engine.errors import GraphdbgError
from ..engine.formats import is_from_pytorch
from ..engine.host.threads import describe_runtime
from ..engine.inputs import parse_input
from ..engine.shapes import infer_shapes
from ..engine.values import Value
from .breakpoints import setting
from .breakpoints.points import STOPPING, Breakpoints
from .breakpoints.watching import value_or_reason
from .diagnose.scan.scanner import scan
from .history.timeline import Progress, Reporter, is_visible
from .lookup.names import unquoted
from .lookup.scope import Scope
from .moves import backtraces, destinations, lines, rewinding, standing, stepping
from .profile import report
from .profile.report import DEFAULT_RUNS
from .results.breakpoints import PointInfo, Watched
from .results.common import Shown
from .results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, PlanInfo, PrimitiveInfo, Setup
from .results.formats import Formatted
from .results.notebook import Rows
from .results.pictures import Heatmap, Histogram
from .results.scan import ScanReport
from .results.shapes import Shapes
from .results.stops import FrameInfo, Halt, Position, Stop
from .results.structure import (
    Disassembly,
    Exported,
    Found,
    Lowered,
    ModuleTree,
    Neighbours,
    NodeList,
)
from .results.timing import Profile, Stats, TakenStep
from .results.values import Difference, EditInfo, MemoryDump, Saved
from .run import Run
from .structure import diagrams, facts
from .structure.browsing import Browser
from .structure.disassembly import disassemble
from .structure.modules import module_tree
from .structure.vocabulary import Vocabulary
from .target import FilePath, Options, Target
from .tensors.distributions import histogram
from .tensors.heatmaps import heatmap
from .values import editing, reading

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.nn import Module

    from .page.page import Page
    from .results.bisection import Bisected
    from .results.capture import Capture
    from .results.comparison import Compared
    from .results.diagnosis import Diagnosis
    from .results.fixing import Fixed
    from .results.page import Report
    from .results.reproducer import Reproducer
    from .results.validation import Defect, Validation
    from .results.why import Why

DEFAULT_BINS = 16

InputSource: TypeAlias = FilePath | Mapping[str, Any]


class Session:
    """Does all that the commands do. It never prints, and returns frozen results.

    Bad usage or input raises GraphdbgError. A node that fails is no error, but a Stop.
    """

    def __init__(
        self,
        model: FilePath | ModelProto | Module | ExportedProgram,
        inputs: InputSource | Sequence[InputSource] | Any = (),
        *,
        progress: Progress | None = None,
        **keywords: Any,
    ) -> None:
        """Opens a file, a bundled sample or a model in memory, and stands before its first node.

        `inputs` is a mapping of names to arrays, an argument as `-i` takes it, or a list of
        those. A PyTorch model in memory takes its arguments instead: a tuple, or a mapping of
        keywords. The other `keywords` are the command line's options, as the fields of `Options`.
        Without `fit_sizes`, generated inputs keep the first guess at each size, even one that must
        fail. `carry` has an input's name for each output that is fed back.
        """
        options = Options(**keywords)
        has_arguments = is_from_pytorch(model) and not isinstance(inputs, str | PathLike)
        given = _listed(() if has_arguments else inputs)
        self._target = Target((model, inputs) if has_arguments else model, options, given)
        self._run = run = Run(self._target, given, progress)
        self._sources = given
        self._points = Breakpoints()
        self._frames_up = 0  # The frame that `up` and `down` have selected.
        self._working = run.working
        self.options, self.files = options, run.files
        self.input_files = tuple(path.absolute() for path in run.inputs.files)
        self.short_names = run.model.short_names
        self.input_arguments = [parse_input(run.model, s) for s in given if isinstance(s, str)]
        self.vocabulary = Vocabulary(run, self._scope)

    def _scope(self) -> Scope:
        return self._run.scope(self._frames_up)

    def _browser(self) -> Browser:
        return Browser(self._run, self._points, self._scope())

    # Moves. Each returns where it ended.

    def _move(self, move: Callable[..., Halt], *arguments: Any) -> Stop:
        run = self._run
        with self._working():
            run.halt = move(run, *arguments)
            with run.timeline.pause.deferred():  # The move is made, and must be reported.
                run.interrupt_at, self._frames_up = None, 0
                if not run.now.finished:
                    run.timeline.checkpoints.add(run.now)
            return self.stop

    @property
    def stop(self) -> Stop:
        """Where the last move ended, and why."""
        return standing.describe_stop(self._run, self._points)

    @property
    def position(self) -> Position:
        """Where the session stands, in brief. It computes nothing."""
        return standing.describe_position(self._run)

    def step(self, count: int = 1) -> Stop:
        """Runs a node, or enters its body."""
        arrived = stepping.after(_at_least_one(count), is_visible)
        return self._move(stepping.run_forward, self._points, arrived)

    def next(self, count: int = 1) -> Stop:
        """Runs a node with all of its body, or a fused group."""
        arrived = stepping.after_stepping_over(self._run, _at_least_one(count))
        return self._move(stepping.run_forward, self._points, arrived, set())

    def next_line(self, count: int = 1) -> Stop:
        """Runs to the next line of the user's Python in this call."""
        return self._move(lines.next_line, self._points, _at_least_one(count))

    def stepi(self, count: int = 1) -> Stop:
        """Runs one instruction of the current node."""
        return self._move(stepping.step_instructions, self._points, _at_least_one(count))

    def finish(self) -> Stop:
        """Leaves the node that `stepi` went into, or else the selected call or frame."""
        return self._move(destinations.finish, self._points, self._scope())

    def continue_(self, count: int | None = None) -> Stop:
        """Runs to the next stop. `count` makes what stopped it last wait for its `count`th hit."""
        if count is not None and count < 0:
            raise GraphdbgError(f"the count cannot be negative: {count}")
        return self._move(destinations.continue_, self._points, count)

    def until(self, location: str | None = None) -> Stop:
        """Runs to a location, or to an earlier stop; by default to a later node, past a loop."""
        if not location:
            return self._move(destinations.until_further, self._points)
        return self._move(destinations.until, self._points, location)

    def restart(self) -> Stop:
        """Returns to the start. Breakpoints, watches and edits stay."""
        return self._move(destinations.restart)

    def run(self) -> Stop:
        """Restarts, then continues."""
        self._run.halt = destinations.restart(self._run)
        return self.continue_()

    def reverse_step(self, count: int = 1) -> Stop:
        """Goes back by one node, into the end of a body if there is one."""
        return self._move(rewinding.run_backward, self._points, is_visible, _at_least_one(count))

    def reverse_next(self, count: int = 1) -> Stop:
        """Goes back by one node, over its body."""
        counts = stepping.stepping_over(self._run)
        return self._move(rewinding.run_backward, self._points, counts, _at_least_one(count))

    def reverse_line(self, count: int = 1) -> Stop:
        """Goes back to the previous line of the user's Python, or to the start of this one."""
        return self._move(lines.reverse_line, self._points, _at_least_one(count))

    def reverse_stepi(self, count: int = 1) -> Stop:
        """Goes back by one instruction."""
        return self._move(rewinding.reverse_instructions, _at_least_one(count))

    def reverse_continue(self) -> Stop:
        """Goes back to the previous breakpoint, watch change or catch, or to the start."""
        return self._move(rewinding.run_backward, self._points, None)

    def goto(self, tensor: str) -> Stop:
        """Stands before the node that last gave a tensor its value, or else the next that will.

        For an input or a weight, that is the first node of its graph. No breakpoint fires.
        """
        return self._move(destinations.goto, self._scope(), tensor)

    def pause(self) -> bool:
        """Does what Ctrl-C does, from another thread. False if nothing was running.

        A move forward ends with the reason `interrupt`; other work raises KeyboardInterrupt.
        """
        return self._run.timeline.pause.request()

    def interrupt_at(self, clock: int) -> None:
        """Makes the next move end as Ctrl-C once did, at that `position.clock`."""
        self._run.interrupt_at = clock

    # Breakpoints, catches and watches.

    def break_(
        self, location: str | None = None, condition: str | None = None, *, temporary: bool = False
    ) -> PointInfo:
        """Stops before each node at a location, by default the current node."""
        point = setting.breakpoint_at(self._target, self._scope(), location, condition)
        point.temporary = temporary
        return self._points.add(point).info()

    def catch(self, kind: str) -> PointInfo:
        """Stops before a node that creates a `nan` or an `inf`."""
        return setting.catch(self._points, kind)

    def watch(self, expression: str, condition: str | None = None) -> Watched:
        """Stops after the value changes, or is first computed, if the condition then holds."""
        scope = self._scope()
        return setting.follow(self._target, self._points, scope, "watch", expression, condition)

    def display(self, expression: str) -> Watched:
        """Shows the value at every stop."""
        return setting.follow(self._target, self._points, self._scope(), "display", expression)

    def condition(self, id: int, expression: str | None = None) -> PointInfo:
        """Sets the condition of a breakpoint, catch or watch; with none, removes it."""
        point = self._points.get(id)
        setting.set_condition(self._target, self._scope(), point, expression)
        return point.info()

    def clear(self, location: str | None = None) -> tuple[PointInfo, ...]:
        """Deletes the breakpoints at a location, by default the selected frame's node."""
        return setting.clear(self._target, self._points, self._scope(), location)

    def ignore(self, id: int, count: int) -> PointInfo:
        """Passes the next `count` hits without stopping."""
        if count < 0:
            raise GraphdbgError(f"the count cannot be negative: {count}")
        point = self._points.get(id)
        point.ignore = count
        return point.info()

    def enable(self, *ids: int) -> tuple[PointInfo, ...]:
        """Turns points back on; with no number, every breakpoint, catch and watch."""
        return self._points.switch(ids, enabled=True)

    def disable(self, *ids: int) -> tuple[PointInfo, ...]:
        """Turns points off but keeps them; with no number, every breakpoint, catch and watch."""
        return self._points.switch(ids, enabled=False)

    def delete(self, *ids: int) -> tuple[PointInfo, ...]:
        """With no number, deletes every breakpoint, catch and watch."""
        return self._points.delete(self._points.chosen(ids, *STOPPING))

    def unwatch(self, *ids: int) -> tuple[PointInfo, ...]:
        """With no number, deletes every watch and display."""
        return setting.unwatch(self._points, ids)

    def breakpoints(self) -> tuple[PointInfo, ...]:
        """The breakpoints and catches, with their hits."""
        return Rows(point.info() for point in self._points.chosen((), "breakpoint", "catch"))

    def points(self) -> tuple[PointInfo, ...]:
        """The breakpoints, catches, watches and displays. It evaluates nothing."""
        return Rows(point.info() for point in self._points)

    def watches(self) -> tuple[Watched, ...]:
        """The watches and displays, with their present values."""
        points, scope = self._points.chosen((), "watch", "display"), self._scope()
        return Rows(Watched(point.info(), value_or_reason(point, scope)) for point in points)

    # Values and edits.

    def print(self, expression: str, format: str | None = None) -> Shown:
        """An expression's value with its summary. Any earlier tensor is recomputed as needed.

        With one of gdb's formats, such as "x", the result's `formatted` has the elements as text.
        """
        with self._working():
            shown = reading.shown(self._target.parse(expression), self._scope())
        return shown if format is None else Formatted.of(shown, format)

    def evaluate(self, expression: str) -> Value:
        """An expression's value alone, as a read-only array."""
        return self.print(expression).value

    def _subject(self, expression: str) -> Shown:
        return self.print(self._target.names.meant(expression))

    def check(self, expression: str) -> bool:
        """What `assert` tests: whether every element of the value is true."""
        value = self._subject(expression).value
        return bool(value.astype(bool).all() if isinstance(value, np.ndarray) else value)

    def sides(self, comparison: str) -> tuple[Shown, ...]:
        """The values that a comparison compares, less the plain numbers."""
        return reading.sides(self._target.parse(comparison), self._scope())

    def outputs(self) -> dict[str, Value]:
        """The model's outputs by name, once they are computed."""
        with self._working():
            return reading.outputs(self._run)

    def locals(self, *, tensors: bool = False) -> tuple[Shown, ...]:
        """The selected call's variables, or else the live values; and the slots that are done."""
        with self._working():
            return Rows(reading.live_values(self._scope(), tensors=tensors))

    def memory(self, expression: str) -> MemoryDump:
        """How a value lies in memory: its strides, its buffer and its first bytes."""
        return reading.memory_dump(self._subject(expression).value)

    def hist(self, expression: str, *, bins: int = DEFAULT_BINS) -> Histogram:
        """Counts a value's elements in equal bins. NaN, Inf and huge values are counted apart."""
        return histogram(self._subject(expression), bins)

    def heatmap(self, expression: str, *, rows: int = 32, columns: int = 64) -> Heatmap:
        """Shrinks a value to at most this many cells. Leading axes become tiles."""
        return heatmap(self._subject(expression), rows, columns)

    def save(self, file: FilePath, tensors: str | Sequence[str] = ()) -> Saved:
        """Writes tensors, by default the model's outputs, keyed by name."""
        names = [tensors] if isinstance(tensors, str) and tensors else tensors
        with self._working():
            return reading.save(self._run, self._scope(), file, names)

    def set(self, assignment: str) -> EditInfo:
        """Makes an edit, such as `$out[0, 2] = 0`, that belongs to the present position."""
        with self._run.all_or_nothing(), self._working():
            return editing.assign(self._run, self._scope(), assignment)

    def widen(self, location: str) -> EditInfo:
        """Makes an edit that runs the nodes at a location in float32, for the whole run."""
        with self._run.all_or_nothing(), self._working():
            place, edit = self._run.now.place, editing.widen(self._run, location)
            if self._run.now.place != place:
                self._frames_up = 0
            return edit

    def edits(self) -> tuple[EditInfo, ...]:
        """The edits in force, in the order made."""
        return Rows(editing.describe_edit(self._run, edit) for edit in self._run.now.edits)

    def undo(self, *ids: int) -> tuple[EditInfo, ...]:
        """Removes edits, by default the last, and recomputes the present without them."""
        with self._run.all_or_nothing(), self._working():
            place, undone = self._run.now.place, editing.undo(self._run, ids)
            if self._run.now.place != place:
                self._frames_up = 0
            return undone

    def diff(self, expression: str) -> Difference:
        """Compares a value with the one that the unedited run has at this position."""
        with self._working():
            subject = self._target.parse(self._target.names.meant(expression))
            return reading.diff(self._run, self._scope(), subject)

    # The graph and the frames.

    def list(self, location: str | None = None, *, count: int = 15, fold: bool = True) -> NodeList:
        """The nodes around a location. `fold` hides constants and shape plumbing."""
        return self._browser().around(location, _at_least_one(count), fold=fold)

    def disasm(self, location: str | None = None) -> Disassembly:
        """A node's instructions for its inputs in this run; in a program, its function."""
        with self._working():
            return disassemble(self._run.timeline, self._browser().node(location))

    def producers(self, target: str | None = None) -> Neighbours:
        """What gives a tensor, or each input of a node."""
        return self._browser().neighbours(target, upstream=True)

    def consumers(self, target: str | None = None) -> Neighbours:
        """What reads a tensor, or each output of a node."""
        return self._browser().neighbours(target, upstream=False)

    def find(self, pattern: str) -> Found:
        """The nodes (by name, op or module) and tensors that match a glob or hold a word."""
        return self._browser().find(pattern)

    def tree(self, module: str = "", *, depth: int | None = None) -> ModuleTree:
        """The modules with their node and parameter counts; by default, a screenful."""
        if depth is not None and depth < 0:
            raise GraphdbgError(f"the depth must be at least 0, not {depth}")
        return module_tree(self._target.model, unquoted(module), depth)

    def export(self, file: FilePath, module: str = "") -> Exported:
        """Writes the graph, or one module, as DOT (.dot, .gv) or as Mermaid (.mmd)."""
        return diagrams.export(self._run, file, module)

    def backtrace(self) -> tuple[FrameInfo, ...]:
        """The frames, innermost first."""
        return Rows(backtraces.backtrace(self._run, self._frames_up))

    def frame(self, level: int | None = None) -> FrameInfo:
        """Selects the frame that `backtrace` numbers so; with no number, gives the selected one."""
        outermost = len(self.backtrace()) - 1
        if level is not None and not 0 <= level <= outermost:
            raise GraphdbgError(f"there is no frame {level}; the outermost is {outermost}")
        self._frames_up = self._frames_up if level is None else level
        return self.backtrace()[self._frames_up]

    def up(self, count: int = 1) -> FrameInfo:
        """Selects an outer frame, for `locals`, `list` and expressions."""
        if self._frames_up == (outermost := len(self.backtrace()) - 1):
            raise GraphdbgError("this is the outermost frame")
        self._frames_up = min(self._frames_up + _at_least_one(count), outermost)
        return self.backtrace()[self._frames_up]

    def down(self, count: int = 1) -> FrameInfo:
        """Selects an inner frame again, or goes into the call that the line is about to make."""
        if not self._frames_up and not backtraces.enter_call(self._run):
            raise GraphdbgError("this is the innermost frame")
        self._frames_up = max(self._frames_up - _at_least_one(count), 0)
        return self.backtrace()[self._frames_up]

    def shapes(self) -> Shapes:
        """Infers every tensor's shape. The sizes of generated inputs stay symbols."""
        bound = self._run.inputs
        given = {name: value for name, value in bound.values.items() if name not in bound.generated}
        return Shapes(**vars(infer_shapes(self._target.model, given, bound.decided)))

    # Facts and figures.

    def info_graph(self) -> GraphInfo:
        """The file, its sizes, its inputs and outputs, and how the session runs it."""
        return facts.info_graph(self._run)

    def info_node(self, location: str | None = None) -> NodeDetails:
        """A node's attributes, types, module and source; by default the current node's."""
        return facts.info_node(self._run, self._browser().node(location))

    def info_ops(self) -> tuple[OpUse, ...]:
        """How often each op appears, and who runs it."""
        return Rows(facts.info_ops(self._run))

    def info_primitives(self) -> tuple[PrimitiveInfo, ...]:
        """The instructions that all ops are made of."""
        return Rows(facts.primitive_table())

    def info_memory(self) -> MemoryInfo:
        """The bytes held by weights, inputs, live values and history."""
        return facts.info_memory(self._run)

    def info_plan(self) -> PlanInfo:
        """The groups that `fuse` runs at once, and the memory that a run needs for these inputs."""
        return report.info_plan(self._run)

    def info_setup(self) -> Setup:
        """The backend, and the SIMD level, BLAS and thread count in use."""
        dispatcher = self._target.dispatcher
        return Setup(
            facts.backend_of(self._run), dispatcher.provider, self.options.fuse, describe_runtime()
        )

    def stats(self, *, reset: bool = False) -> Stats:
        """Counts and times of the steps taken forward."""
        if reset:
            self._run.accounts.reset()
        return self._run.accounts.stats()

    def trace(self, count: int = 20) -> tuple[TakenStep, ...]:
        """The last steps taken, oldest first."""
        return Rows(self._run.accounts.trace(_at_least_one(count)))

    # Work on the whole run, which leaves the position as it is. What is slow to import waits.

    def diagnose(
        self,
        other: FilePath | ModelProto | None = None,
        *,
        causal: bool = False,
        capture: Capture | None = None,
    ) -> Diagnosis:
        """Runs every check that applies, and lists what is wrong, gravest first.

        `other` is what to `compare` with. `causal` says that no position may see later ones.
        `capture` is what the model was opened from. After Ctrl-C or `pause`, the result has what
        was known by then.
        """
        from .diagnose.checks.command import Case, diagnose

        compare = None if other is None else lambda: self.compare(other)
        with self._working():
            return diagnose(Case(self._run, compare, causal, capture))

    def validate(self, provider: str | None = None) -> Validation:
        """Lists what would stop onnxruntime from loading or running the model. Nothing is run.

        From then on, a stop at a faulty node has its `problems`.
        """
        from .diagnose.validate import validate

        with self._working():
            return self._run.with_next_commands(validate(self._run, self.shapes, provider))

    def glance(self) -> tuple[Defect, ...]:
        """The quick form of `validate` that the banner shows. It may miss a problem."""
        from .diagnose.validate import glance

        return glance(self._run)

    def scan(self, *, fail_on: str = "any") -> ScanReport:
        """Runs the whole graph, with the edits, and lists where NaN and Inf come from.

        With `fail_on="harm"`, only what changes the outputs sets the result's `has_finding`.
        """
        with self._working():
            run = self._run
            return run.with_next_commands(scan(run.timeline, run.size_advice, fail_on))

    def why(self, expression: str = "") -> Why:
        """Follows an element or a size back to its origin; by default, the evident one."""
        from .diagnose.why.questions import why

        with self._working():
            return why(self._run, self._scope(), expression)

    def compare(
        self,
        other: FilePath | ModelProto,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        sort: str = "total",
        mask: str | None = None,
        output: str | None = None,
        metric: str | None = None,
        by: str = "tensor",
        top: int | None = None,
        other_inputs: InputSource | Sequence[InputSource] = (),
        error: float | None = None,
    ) -> Compared:
        """Runs from the start beside a second model, an engine, a capture, or saved tensors.

        `sort` is "total", "created" or "impact". `mask` is an expression. Impact is on `output`,
        by default the first. `by="module"` and `top` fold the rows. A generation can also be
        compared with "uncached", and an export with the PyTorch model that it came from.
        `other_inputs` are that side's own. `error` is what the output may be off by.
        """
        from .capture.files import side_in
        from .diagnose.compare.command import compare
        from .diagnose.compare.request import Captured, Request

        folder = Path(other).expanduser().resolve() if isinstance(other, str | PathLike) else None
        side = Captured(folder.name, *kept) if folder and (kept := side_in(folder)) else other
        with self._working():
            judging = rtol, atol, sort, mask, output, metric or None, by, top
            request = Request(*judging, _listed(other_inputs), error)
            return compare(self._run, side, request)

    def bisect(
        self,
        *,
        engine: FilePath | None = None,
        engine_options: Mapping[str, str] = {},
        provider: str | None = None,
        runner: FilePath | None = None,
        out: FilePath | None = None,
        timeout: float | None = None,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Bisected:
        """Finds the optimiser or the nodes that make an engine get the model wrong.

        `engine`, or `runner`, is a name or a Python file; by default it is onnxruntime.
        `out` is a folder for a reproducer, and `timeout` the seconds that one trial may take.
        After Ctrl-C or `pause`, the result has what was known by then.
        """
        from .diagnose.bisect.command import bisect

        self._target.require_single_run("bisect")
        options = {**engine_options, "provider": provider} if provider else engine_options
        with self._working():
            return bisect(self._run, engine or runner, options, out, timeout, rtol, atol)

    def fix(
        self,
        original: FilePath | ModelProto | None = None,
        out: FilePath | None = None,
        *,
        to: str | None = None,
        inputs: InputSource | Sequence[InputSource] | None = None,
        error: float | None = None,
        output: str | None = None,
        metric: str | None = None,
        mask: str | None = None,
        runtime: bool = True,
        max_size: float | None = None,
        max_time: float | None = None,
    ) -> Fixed:
        """Mends this converted model: writes the fastest small one within `error` of the original.

        The default goal suits the output. `max_size` and `max_time` are shares of the original's.
        With `to="float16"`, this model is the original. `inputs` are the samples, by default those
        of the session. Without `runtime`, onnxruntime has no say. After Ctrl-C or `pause`, the
        best model so far is written to `out`.
        """
        from .fix.command import FixRequest, fix

        self._target.require_single_run("fix")
        sources = self._sources if inputs is None else _listed(inputs)
        request = FixRequest(to, sources, error, output, metric, mask, runtime, max_size, max_time)
        with self._working():
            return fix(self._run, original, out, request)

    def report(
        self,
        file: FilePath,
        against: FilePath | ModelProto | None = None,
        *,
        other_inputs: InputSource | Sequence[InputSource] = (),
        showing: Iterable[object] = (),
        causal: bool = False,
        capture: Capture | None = None,
    ) -> Report:
        """Writes the graph and the diagnosis as one HTML file, which holds no weights.

        `against`, `causal` and `capture` are as for `diagnose`, and `other_inputs` as for
        `compare`. `showing` are results of `diagnose`, `compare` or `why` to show.
        """
        from .page.report import report

        if other_inputs and against is None:
            raise GraphdbgError("--other-input is for the other side; name that with --against")
        how = {"sort": "impact", "other_inputs": other_inputs}
        compare = None if against is None else lambda: self.compare(against, **how)
        with self._working():
            return report(self._run, self.page(), file, compare, [*showing], capture, causal)

    def page(self) -> Page:
        """What `view` draws from."""
        from .page.page import Page

        return Page(self._run, self._points)

    def _repr_html_(self) -> str:
        from .page.report import notebook_frame

        return notebook_frame(self.page())

    def repro(
        self, folder: FilePath, start: str | None = None, end: str | None = None
    ) -> Reproducer:
        """Writes the current node, or a range of locations, as a model that stands alone."""
        from .diagnose.repro.trial import reproduce

        with self._working():
            return reproduce(self._run, self._scope(), Path(folder).expanduser(), start, end)

    def profile(
        self,
        runs: int = DEFAULT_RUNS,
        by: str = "op",
        trace: FilePath | None = None,
        *,
        runtime: bool = False,
    ) -> Profile:
        """Times runs from the start, after one to warm up, by `op`, `node` or `module`.

        `trace` is a file for Perfetto. With `runtime`, onnxruntime profiles the whole model itself.
        """
        with self._working():
            return report.profile(self._run, runs, by, trace, runtime)

    def lower(self, file: FilePath) -> Lowered:
        """Writes the graph as a program for the inputs' shapes."""
        from ..engine.lowering.writing import lower

        self._target.require_single_run("lower")
        run = self._run
        with self._working():
            progress = Reporter(run.timeline, "lowering")
            return Lowered(*lower(run.now, Path(file).expanduser(), progress))


def _at_least_one(count: int) -> int:
    if count < 1:
        raise GraphdbgError(f"the count must be at least 1, not {count}")
    return count


def _listed(inputs: InputSource | Sequence[InputSource]) -> list[str | Path | Mapping[str, Any]]:
    sources = [inputs] if isinstance(inputs, str | PathLike | Mapping) else inputs
    return [Path(source) if isinstance(source, PathLike) else source for source in sources]
