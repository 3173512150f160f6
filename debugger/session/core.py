"""Opens a model and holds the state that every group of commands works on."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from ...engine.errors import GraphdbgError
from ...engine.execution.custom import load_ops_file
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.machine import Machine
from ...engine.formats import load_model
from ...engine.host.threads import set_threads
from ...engine.inputs import bind_inputs, parse_input
from ...engine.storage.files import refuse_to_replace
from ...sample_graphs import find_model
from ..history.checkpoints import parse_size
from ..history.timeline import Progress, Timeline
from ..lookup.locations import Locations
from ..lookup.names import Names
from ..moves.standing import describe_stop
from ..results.stops import Position, Stop
from ..state import State

DEFAULT_HISTORY = "512MB"

FilePath: TypeAlias = str | PathLike[str]
InputSource: TypeAlias = FilePath | Mapping[str, Any]


class SessionCore:
    def __init__(
        self,
        model: FilePath,
        inputs: InputSource | Sequence[InputSource] = (),
        *,
        dims: Mapping[str, int] | None = None,
        seed: int = 0,
        backend: str = "numpy",
        provider: str | None = None,
        ops: FilePath | Iterable[FilePath] = (),
        history: str | int = DEFAULT_HISTORY,
        fuse: bool = False,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Opens a model file or a bundled sample, and stands before its first node.

        `inputs` is a mapping of names to arrays, an argument as `-i` takes it, or a list of
        those. The other arguments are the command line's options.
        """
        budget = parse_size(history)
        if threads is not None:
            set_threads(threads)
        for file in [ops] if isinstance(ops, str | PathLike) else ops:
            load_ops_file(Path(file))
        loaded = load_model(find_model(model))
        sources = [inputs] if isinstance(inputs, str | PathLike | Mapping) else inputs
        given = [Path(each) if isinstance(each, PathLike) else each for each in sources]
        bound = bind_inputs(loaded, given, dims, seed)
        machine = Machine(Dispatcher(loaded, backend, provider), bound.values, seed)
        timeline = Timeline(machine, budget, progress or (lambda activity, share: None))
        self._state = State(
            loaded, bound, dict(dims or {}), timeline, Names(loaded), Locations(loaded), fuse
        )
        self.input_arguments = [
            parse_input(loaded, each) for each in given if isinstance(each, str)
        ]
        self.input_files = tuple(path.absolute() for path in bound.files)
        self.files = (*(path.absolute() for path in loaded.files), *self.input_files)

    @property
    def stop(self) -> Stop:
        """Where the last move ended, and why."""
        return describe_stop(self._state)

    @property
    def position(self) -> Position:
        state, machine = self._state, self._state.now
        node, root = machine.node, machine.frames[0]
        frames = tuple(
            caller.label + ("" if iteration is None else f"[{iteration}]")
            for caller, iteration in machine.callers()
        )
        return Position(
            *(node and node.label, node and node.op, state.timeline.instruction),
            *(root.position, len(root.graph.nodes), frames, len(machine.edits)),
            failed=state.halt.reason == "error",
            clock=machine.clock,
        )

    def _writable(self, file: FilePath) -> Path:
        """Nothing that graphdbg writes may take the place of the model or its inputs."""
        path = Path(file).expanduser()
        refuse_to_replace(path, self.files)
        return path


def require_count(count: int) -> int:
    if count < 1:
        raise GraphdbgError(f"the count must be at least 1, not {count}")
    return count
