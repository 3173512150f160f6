"""What a node means: the code that runs it, and the traits that tools may rely on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .traits import NO_TRAITS, Traits

# Tensors positional (None where omitted), attributes as keywords; returns a tensor or several.
OpFunction: TypeAlias = Callable[..., Any]
# Whose code runs a node: "instructions" (ours), "custom" (the user's), "nothing", or the name of
# the library that a format leaves it to, such as "onnxruntime".
RunsOn: TypeAlias = str


@dataclass(slots=True)
class Definition:
    """What a node does, and whose code that is.

    `run` is an `OpFunction`, or a `Control` for a node that has bodies or jumps. A function with
    the keyword `output_count` is told how many outputs its node has.
    """

    run: Any
    runs_on: RunsOn = "instructions"
    traits: Traits = NO_TRAITS
    first_refusal: str = ""  # Why the first choice of runner declined, if another has run it.
    # Whether `run` learns its inputs' values only through `Tensor.read`, as recipes require.
    is_transparent: bool = False
    # For one that is so only on some inputs, which their values decide: whether these are such.
    admits: Callable[[list[Any]], bool] | None = None
    # What `run` knows of its node beyond the attributes. Nodes that differ in it share no recipe.
    variant: Hashable = None
    # For a node with quantised tensors: `run` on float32 in their place, with nothing rounded.
    on_numbers: OpFunction | None = None
    wants_output_count: bool = field(init=False)

    def __post_init__(self) -> None:
        code = getattr(self.run, "__code__", None)
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
        self.wants_output_count = "output_count" in names
