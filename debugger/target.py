"""A model that is open for debugging, and the options that it was opened with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from ..engine.errors import GraphdbgError
from ..engine.execution.custom import load_ops_file
from ..engine.execution.dispatch import Dispatcher
from ..engine.formats import load_model
from ..engine.fusion.plan import Plan
from ..engine.generation.request import Generation
from ..engine.host.threads import set_threads
from ..engine.inputs import Source, bind_inputs
from ..engine.inputs.pieces import Piece
from ..engine.ir.graph import Model
from ..engine.storage.mapped_files import WeightFile, while_unchanged
from ..engine.values import Value
from ..sample_graphs import find_model
from .history.checkpoints import parse_size
from .lookup.expressions.parsing import Expression, parse, parse_name
from .lookup.locations import Locations
from .lookup.names import Names, with_suffix

if TYPE_CHECKING:
    from .results.validation import Defect

DEFAULT_HISTORY = "512MB"

FilePath: TypeAlias = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a model is opened and run, as one value that can be pickled and sent to a worker.

    Each field is also a keyword of `Session`, a key of a recording, and the name of a flag in
    `cli/startup.py`. Paths may be given as text, and `carry` as OUT=IN.
    """

    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    backend: str = "numpy"
    provider: str | None = None
    ops: tuple[Path, ...] = ()
    history: str | int = DEFAULT_HISTORY
    fuse: bool = False
    threads: int | None = None
    fit_sizes: bool = True
    backward: bool = False
    loss: str | None = None  # The output that the backward pass starts from. It implies one.
    generate: int | None = None
    prompt: str | None = None
    tokenizer: Path | None = None
    carry: Mapping[str, str] = field(default_factory=dict)
    processor: str | None = None  # A folder, or a name on the Hugging Face Hub.

    def __post_init__(self) -> None:
        vars(self).update(  # pyright: ignore[reportAttributeAccessIssue]
            dims=dict(self.dims or {}),
            ops=tuple(map(Path, [self.ops] if isinstance(self.ops, str | PathLike) else self.ops)),
            backward=self.backward or self.loss is not None,
            tokenizer=Path(self.tokenizer) if self.tokenizer else None,
            processor=os.path.expanduser(self.processor) if self.processor else None,
            carry=_carried_pairs(self.carry or ()),
        )

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """The options in a mapping that may hold other things too, such as a command line's."""
        return cls(**{key.name: values[key.name] for key in fields(cls) if key.name in values})

    def chosen(self) -> dict[str, Any]:
        """Those that differ from their defaults, as keywords."""
        defaults = vars(Options()).items()
        return {name: getattr(self, name) for name, at in defaults if getattr(self, name) != at}

    def arguments(self) -> list[str]:
        """Those that decide a run's values, as a command line gives them."""
        words = []
        for name, value in self.chosen().items():
            if name in ("history", "fuse", "threads", "fit_sizes"):
                continue
            if isinstance(value, Mapping):
                value = tuple(f"{key}={item}" for key, item in value.items())
            flag = "--dim" if name == "dims" else f"--{name}"
            for item in value if isinstance(value, tuple) else [value]:
                words += [flag] if item is True else [flag, str(item)]
        return words


def _carried_pairs(carry: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    if isinstance(carry, Mapping):
        return dict(carry)
    pairs: dict[str, str] = {}
    for text in carry:
        output, _, name = map(str.strip, text.partition("="))
        if not output or not name:
            raise GraphdbgError(f"--carry takes OUT=IN, an output and an input, not {text[:80]}")
        if pairs.setdefault(output, name) != name:
            raise GraphdbgError(f"--carry names {output} twice; an output feeds one input")
    return pairs


class Target:
    """What all runs of a model share: its graph, its runners, and the indexes of its names."""

    def __init__(
        self,
        source: object,
        options: Options,
        inputs: Sequence[Source] = (),
    ) -> None:
        """`source` is a path, the name of a sample, or a model in memory.

        `inputs` matter only where the graph is a recorded run, which holds for those alone.
        """
        self.options = options
        self.history_budget = parse_size(options.history)
        if options.threads is not None:
            set_threads(options.threads)
        for file in options.ops:
            load_ops_file(file)
        is_path = isinstance(source, str | PathLike)
        self._path = str(source) if is_path else None
        self._pieces = {
            given: self._piece(given) for given in inputs if isinstance(given, str | Path)
        }
        self.mapped_files: list[WeightFile] = []
        with while_unchanged(self.mapped_files):
            self.model = load_model(
                find_model(source) if is_path else source,
                lambda model: self._inputs_to_record(model, self.prepared(inputs)),
                seed=options.seed,
                backward=options.backward,
                loss=options.loss,
            )
        if options.generate is not None:
            self.model = self.model.format.with_cache(self.model)
        self.generation = Generation(
            self.model, options.generate, options.prompt, options.tokenizer, options.carry
        )
        # What the machine runs. Questions about the file, such as `validate`, go to `model`.
        self.running = self.generation.loop or self.model
        self.names = Names(self.running, self.generation.companions)
        self.locations = Locations(self.running)
        self.problems: tuple[Defect, ...] = ()  # As last found by `validate` or `glance`.

    def _inputs_to_record(self, model: Model, sources: Sequence[Source]) -> Mapping[str, Value]:
        options = self.options
        if options.prompt is None:
            return bind_inputs(model, sources, options.dims, options.seed).values
        text = Generation(model, None, options.prompt, options.tokenizer)
        return text.bind(sources, options.dims, options.seed).inputs.values

    def prepared(self, sources: Sequence[Source]) -> list[Source]:
        """The sources, each with the processor and the tokenizer that the options name.

        Those that the model was opened with stay the same objects, and so give the same values.
        """
        return [
            self._pieces.get(source) or self._piece(source)
            if isinstance(source, str | Path)
            else source
            for source in sources
        ]

    def _piece(self, source: str | Path) -> Piece:
        return Piece(source, self.options.processor, self.options.tokenizer)

    def arguments(self, inputs: Sequence[object]) -> list[str]:
        """The command line that opens it on these inputs. Empty if any of that is in memory."""
        if self._path is None or any(isinstance(given, Mapping) for given in inputs):
            return []
        named = [word for given in inputs for word in ("-i", str(given))]
        return [self._path, *named, *self.options.arguments()]

    @cached_property
    def dispatcher(self) -> Dispatcher:
        return Dispatcher(self.running, self.options.backend, self.options.provider)

    @cached_property
    def plan(self) -> Plan:
        """The fused plan. It is run only with the option `fuse`."""
        return Plan(self.dispatcher)

    def require_single_run(self, command: str) -> None:
        if self.generation.loop is not None:
            raise GraphdbgError(f"{command} works on one run of the model; leave out --generate")

    def parse(self, text: str) -> Expression:
        """A tensor's name needs no backticks when it is all that was typed."""
        name = text.strip()
        if not name:
            raise GraphdbgError("give an expression, such as $in0 or a tensor's name")
        if name in self.names.graphs_by_name and not name.isdecimal() and name[0] not in "$%":
            return parse_name(name)
        try:
            return parse(name)
        except GraphdbgError:
            if with_suffix(name, self.names.graphs_by_name):
                return parse_name(name)
            raise
