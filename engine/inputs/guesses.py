"""Generated inputs together with the sizes that were guessed for them."""

import shlex
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

from .. import dtypes
from ..ir.graph import Model, Node
from ..shapes.binding import is_symbolic
from ..sizes.language import axis_name
from ..values import Value
from .defaults import SEQUENCE, choose_shapes
from .dimensions import Sizes, symbols_in
from .generation import generate

# Checking a guess walks the graph before the first prompt, at about 0.05 ms for each node.
_SMALL_MODEL, _LARGEST_CHECKED = 300, 2000
_MOST_NAMED = 4


@dataclass(frozen=True, slots=True)
class Guess:
    values: dict[str, Value]  # The given inputs too.
    known: dict[str, int]  # The size of every symbol and expression.
    sizes: dict[str, int]  # The guessed ones, under the names that `--dim` takes.
    # For each input with a guessed size: the dimension of each axis, or "" if it is not guessed.
    axes: dict[str, tuple[str, ...]]

    def is_worth_checking(self, model: Model) -> bool:
        """A batch of 1 is safe. In a large model, so are the usual sizes for tokens and images."""
        if len(model.nodes) <= _SMALL_MODEL:
            return any(size != 1 for size in self.sizes.values())
        return len(model.nodes) <= _LARGEST_CHECKED and any(
            dim and size == SEQUENCE
            for name, dims in self.axes.items()
            if getattr(self.values[name], "dtype", dtypes.BOOL) in dtypes.INEXACT
            for dim, size in zip(dims, self.values[name].shape)
        )

    def advice(self, path: Sequence[Node]) -> str | None:
        """The guessed sizes that reach a failed node. `path` has its callers first, then itself."""
        seen = _sources(path) if self.sizes else set()
        dims = [dim for name, axes in self.axes.items() if name in seen for dim in axes if dim]
        reaching = {name for dim in dims for name in (dim, *symbols_in(dim))}
        guessed = [name for name in self.sizes if name in reaching]
        if not guessed:
            return None
        guessed.sort(key=lambda name: self.sizes[name] == 1)
        listed = ", ".join(f"{name} = {self.sizes[name]}" for name in guessed[:_MOST_NAMED])
        return (
            f"it ran on generated sizes ({listed}); "
            f"if they are wrong, set them with --dim {shlex.quote(f'{guessed[0]}=N')}"
        )


def _sources(path: Sequence[Node]) -> set[str]:
    """The values of the main graph that the last node depends on."""
    names = set(path[-1].reads)
    for node, caller in zip(path[::-1], [*path[-2::-1], None]):
        graph, waiting = node.graph, list(names)
        for name in waiting:
            found = {read for source in graph.producers.get(name, ()) for read in source.reads}
            waiting += found - names
            names |= found
        if caller is not None:
            # What a body is passed may come from any operand, or from an earlier iteration.
            passed = () if names.isdisjoint(graph.inputs) else caller.reads
            names = names.intersection(graph.captures).union(passed)
    return names


def guess_inputs(
    model: Model, fixed: Sizes, chosen: Mapping[str, int], given: Mapping[str, Value], seed: int
) -> Guess:
    """Generates the inputs that are not given. `chosen` takes the place of default sizes."""
    decided, sizes = set(fixed.decided()), copy(fixed)
    sizes.known = {**chosen, **fixed.known}
    shapes = choose_shapes(model, sizes, given)
    values = {
        name: given[name] if name in given else generate(model, name, shapes, sizes, seed)
        for name in sizes.declared
        if name in given or name not in model.graph.constants
    }
    guessed: dict[str, int] = {}
    axes = {}
    for name in (name for name in values if name not in given):
        declared, dims = sizes.declared[name], []
        for axis, dim in enumerate((None,) if declared.shape is None else declared.shape):
            text = dim if is_symbolic(dim) else axis_name(name, axis)
            is_guessed = not isinstance(dim, int) and text not in decided and declared.kind != "map"
            dims.append(text if is_guessed else "")
            if is_guessed:
                parts = {part: sizes.of(part) for part in symbols_in(dim) if part not in decided}
                guessed |= parts if is_symbolic(dim) else {text: shapes[name][axis]}
        if any(dims):
            axes[name] = tuple(dims)
    return Guess(values, {dim: sizes.of(dim) for dim in sizes.decided()}, guessed, axes)
