"""Gives every input of a model a value: the user's, checked and converted, or a generated one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..ir.graph import Model
from ..shapes.constraints import check_inputs
from ..values import Value
from .arguments import Given, InputArgument, parse_input
from .conversion import conformed
from .defaults import choose_shapes
from .dimensions import Sizes, input_types
from .generation import generate

__all__ = ["BoundInputs", "InputArgument", "bind_inputs", "parse_input"]


@dataclass(frozen=True, slots=True)
class BoundInputs:
    values: dict[str, Value]  # Frozen. An input that is left at its default is not here.
    generated: tuple[str, ...]
    notes: tuple[str, ...]  # Conversions and warnings, for the user.
    files: tuple[Path, ...]
    dims: dict[str, int]
    decided: dict[str, int]  # The symbols and expressions that the user's inputs and sizes fix.


def bind_inputs(
    model: Model,
    given: Sequence[str | Path | Mapping[str, Any]] = (),
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
) -> BoundInputs:
    """Gives a value to every input: the user's, or a generated one.

    A given string is `FILE`, `NAME=FILE` or `NAME=LITERAL`. A later value replaces an earlier one.
    """
    graph = model.graph
    declared = input_types(model)
    sizes = Sizes(declared, dims or {})
    sources = Given(model)
    for source in given:
        sources.add(source)

    notes = sources.notes
    values = {
        name: conformed(name, sources.values[name], declared[name], notes)
        for name in declared
        if name in sources.values
    }
    # ONNX exporters reuse symbols loosely, and the user may have come to watch the failure.
    notes += sizes.observe(values, strict=model.format.has_size_formulas)
    missing = [name for name in declared if name not in values and name not in graph.constants]
    decided = sizes.decided()
    shapes = choose_shapes(model, sizes, values)
    values |= {name: generate(model, name, shapes, sizes, seed) for name in missing}
    values = {name: values[name] for name in declared if name in values}

    if model.format.has_size_formulas:
        notes += check_inputs(model, values)
    return BoundInputs(
        *(values, tuple(missing), tuple(notes), tuple(sources.files)),
        dims=sizes.symbols(),
        decided={dim: sizes.of(dim) for dim in decided},
    )
