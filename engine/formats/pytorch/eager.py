"""A module and its example inputs, before they have run."""

import inspect
import re
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ...errors import LoadError, OpError
from ...ir.graph import Format, Graph, Model, ValueType
from ...values import Value
from .arrays import to_array, to_tensor
from .holding import OF_EVERY_MODULE
from .module_facts import noting_loads
from .outputs import Result, results_in
from .packing import packing_of
from .program import Announce, Program


class Eager(Program):
    """Its inputs are the tensors in the example, named after the parameters of `forward`."""

    must_be_recorded = True

    def __init__(self, given: torch.nn.Module, example: Any) -> None:
        # The module that torch.compile wraps has the user's names.
        module: torch.nn.Module = getattr(given, "_orig_mod", given)
        self.module = self._module = module
        self._given, self.is_compiled = given, given is not module
        args, kwargs = _arguments(example)
        signature = inspect.signature(module.forward)
        try:
            bound = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise LoadError(
                f"the example inputs do not suit {type(module).__name__}.forward: {error}"
            ) from None
        names = []
        for name, value in bound.items():
            if signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
                names += [f"{name}_{at}" for at in range(len(value))]
            else:
                names.append(name)
        self._positional = names[: len(args)]
        leaves, self._structure = pytree.tree_flatten_with_path(
            dict(zip(self._positional, args)) | kwargs
        )
        self._leaves = {_name(path): _as_torch(leaf) for path, leaf in leaves}
        self.examples = {name: x for name, x in self._leaves.items() if torch.is_tensor(x)}
        self._packings = {name: packing_of(x) for name, x in self.examples.items()}
        needing = (name for name, tensor in self.examples.items() if tensor.requires_grad)
        self.differentiable_inputs = frozenset(needing)

    def weights(self) -> dict[str, torch.Tensor]:
        found = dict(self._module.named_parameters()) | dict(self._module.named_buffers())
        for path, module in self._module.named_modules():
            for name, value in vars(module).items():
                if name not in OF_EVERY_MODULE and isinstance(value, torch.Tensor):
                    found[f"{path}.{name}".lstrip(".")] = value
        if any(map(torch.nn.parameter.is_lazy, found.values())):
            raise LoadError("the module has lazy parameters; call it once, so that it makes them")
        return found

    def state(self) -> list[object]:
        return [self._module, *(x for x in self._leaves.values() if not torch.is_tensor(x))]

    def run(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Result]:
        return self._call(self._module, inputs)

    def run_compiled(self, inputs: Mapping[str, torch.Tensor], announce: Announce) -> list[Result]:
        return self._call(self._given, inputs)

    def compiled_by(self, compiler: Callable[[torch.nn.Module], Any]) -> "Eager":
        compiled = copy(self)
        compiled._given = compiler(self._module)
        return compiled

    def _call(self, module: torch.nn.Module, inputs: Mapping[str, torch.Tensor]) -> list[Result]:
        leaves = dict(self._leaves)
        for name, tensor in inputs.items():
            leaves[name] = packing.packed(tensor) if (packing := self._packings[name]) else tensor
        given = pytree.tree_unflatten(leaves.values(), self._structure)
        args = [given.pop(name) for name in self._positional]
        return list(results_in(module(*args, **given)))


def _arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    return tuple(example) if isinstance(example, tuple | list) else (example,), {}


def _name(path: tuple[Any, ...]) -> str:
    """`x_0` for the first item of the argument `x`, as torch.export has it."""
    return "_".join(re.findall(r"\w+", pytree.keystr(path)))


def _as_torch(leaf: Any) -> Any:
    return to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf


def outline(module: object, example: Any, kind: Format, files: tuple[Path, ...] = ()) -> Model:
    """A model with inputs of any size and no nodes yet, which come from recording it."""
    if not isinstance(module, torch.nn.Module):
        raise LoadError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):
        raise LoadError("the module is TorchScript; use the one that it was made from")
    try:
        program = Eager(module, example)
        samples = {name: to_array(tensor) for name, tensor in program.examples.items()}
    except OpError as error:
        raise LoadError(str(error)) from None
    types = {name: ValueType(x.dtype, (None,) * x.ndim) for name, x in samples.items()}
    graph = Graph(type(program.module).__name__, tuple(samples), (), [], types=types)
    return Model(graph, kind, files, parsed=program, samples=samples)


def outline_of_built(build: Callable[[], object], file: Path, name: str, kind: Format) -> Model:
    # Weights that the function leaves to chance are the same each time, so a recording replays.
    with torch.random.fork_rng(devices=()), noting_loads() as loads:
        torch.default_generator.manual_seed(0)
        built, state = build(), torch.get_rng_state()
    if not isinstance(built, tuple | list) or len(built) != 2:
        raise LoadError(
            f"{name}() must return (module, example_inputs), not {type(built).__name__}"
        )
    model = outline(built[0], built[1], kind, (file,))
    model.parsed.generator_state = state
    model.parsed.loads, model.parsed.entry = loads, name
    return model


def with_example(source: object, inputs: Mapping[str, Value]) -> object:
    """By keyword if `forward` has all those names. Floats get the dtype of the parameters."""
    if not isinstance(source, torch.nn.Module):
        return source
    dtype = next(
        (weight.dtype for weight in source.parameters() if weight.is_floating_point()), None
    )
    tensors = {name: to_tensor(value) for name, value in inputs.items()}
    example = {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}
    has_names = example.keys() <= inspect.signature(source.forward).parameters.keys()
    return source, example if has_names else tuple(example.values())
