"""The table of ggml's ops: each with its function, and the place of its parameters."""

import inspect
import struct
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ....ir.definition import Definition, OpFunction
from ....ir.traits import Traits
from ....sizes import language
from ....tracing.tensor import Tensor

Function = TypeVar("Function", bound=OpFunction)


class Op(NamedTuple):
    definition: Definition
    words: Sequence[str]  # Of `op_params`: `eps:f`, `mode:i`, or `_` for one that does not matter.
    keywords: dict[str, Any]  # Those of its function, with their defaults.

    def attributes(self, parameters: bytes) -> dict[str, Any] | None:
        """Those that are not at their default. None if a parameter is set that we do not know."""
        if any(parameters[4 * len(self.words) :]):
            return None
        attrs = {}
        for at, word in enumerate(self.words):
            name, _, kind = word.partition(":")
            if kind:
                [number] = struct.unpack_from(kind, parameters, 4 * at)
                number = float(str(np.float32(number))) if kind == "f" else number
                is_one_of_several = self.words.count(word) > 1
                attrs[name] = (*attrs.get(name, ()), number) if is_one_of_several else number
        return {name: value for name, value in attrs.items() if value != self.keywords[name]}


OPS: dict[str, Op] = {}


def op(names: str, parameters: str = "", **traits: Any) -> Callable[[Function], Function]:
    """Registers a function for some ops. If it has the keyword `shape` or `type`, it is told those
    of its result. The other keywords here are fields of `Traits`.
    """

    def register(function: Function) -> Function:
        keywords = {
            name: parameter.default
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        definition = Definition(_sized(function), traits=Traits(**traits), is_transparent=True)
        OPS.update(dict.fromkeys(names.split(), Op(definition, parameters.split(), keywords)))
        return function

    return register


def _sized(function: OpFunction) -> OpFunction:
    """Works out attributes such as `in0.shape[1]*64`, and gives the result its rank.

    That is the rank of `shape`, or `rank`, or else the highest of the inputs'.
    """

    @wraps(function)
    def run(*inputs: Tensor | None, rank: int = 0, **attrs: Any) -> Tensor:
        attrs = {name: _worked_out(value, inputs) for name, value in attrs.items()}
        rank = rank or len(attrs.get("shape", ())) or max(x.ndim for x in inputs if x is not None)
        return with_rank(function(*inputs, **attrs), rank)

    return run


def _worked_out(value: Any, inputs: Sequence[Any]) -> Any:
    def length(name: str) -> int:
        tensor, axis = language.split_axis_name(name)
        return inputs[int(tensor.removeprefix("in"))].shape[axis]

    if type(value) is tuple:
        return tuple([_worked_out(item, inputs) for item in value])
    if type(value) is str and "[" in value:
        return language.evaluate(language.parse(value), length)
    return value


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Adds or drops axes of length 1 in front."""
    return x.reshape(((1,) * rank + x.shape)[-rank:])
