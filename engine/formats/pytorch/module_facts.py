"""Reads a module's mode and parameters, and notes what `load_state_dict` did while it was built."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from ...ir.modules import ModuleFacts, PartialLoad
from ...ir.origin import NodeOrigin, Source
from ...values import Array
from .arrays import to_tensor


class _Missing(NamedTuple):
    """A weight by its owner, since `to()` replaces a buffer."""

    owner: torch.nn.Module
    name: str
    start: torch.Tensor  # Its first elements, which tell whether it has been set since.

    @property
    def tensor(self) -> Any:
        return getattr(self.owner, self.name, None)


class Load(NamedTuple):
    source: Source | None
    missing: dict[str, _Missing]  # By key.
    unexpected: tuple[str, ...]


@contextmanager
def noting_loads() -> Iterator[list[Load]]:
    loads: list[Load] = []
    original = torch.nn.Module.load_state_dict

    def noted(module: torch.nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(module, state_dict, *args, **kwargs)
        weights = dict(_weights(module))
        lacking = {key for key in result.missing_keys if key in weights}
        # A weight may be tied to one that is loaded, and may come from a second checkpoint.
        loaded = {id(weights[key].tensor) for key in weights.keys() - lacking}
        frames = traceback.extract_stack()[:-1]
        stack = tuple(Source(at.filename, at.lineno or 0, at.line or "") for at in frames)
        missing = {key: weight for key, weight in weights.items() if key in lacking}
        loads.append(Load(NodeOrigin(stack=stack).source, missing, tuple(result.unexpected_keys)))
        for load in loads:
            for key in [key for key, old in load.missing.items() if id(old.tensor) in loaded]:
                del load.missing[key]
        return result

    torch.nn.Module.load_state_dict = noted  # pyright: ignore[reportAttributeAccessIssue]
    try:
        yield loads
    finally:
        torch.nn.Module.load_state_dict = original


def _weights(module: torch.nn.Module) -> Iterator[tuple[str, _Missing]]:
    for path, owner in module.named_modules(remove_duplicate=False):
        for name, tensor in (owner._parameters | owner._buffers).items():
            if tensor is not None:
                yield f"{path}.{name}".lstrip("."), _Missing(owner, name, _start(tensor))


def _start(tensor: torch.Tensor) -> torch.Tensor:
    try:
        return tensor.detach().flatten()[:256].to("cpu", torch.complex64, copy=True)
    except (RuntimeError, ValueError):  # It is lazy, sparse, quantised or on the meta device.
        return torch.empty(0)


def facts_of(
    module: torch.nn.Module, weights: Mapping[str, torch.Tensor], loads: list[Load] | None
) -> ModuleFacts:
    """`weights` are the module's, under the graph's names."""
    names = {id(tensor): name for name, tensor in weights.items()}

    def still_missing(load: Load) -> PartialLoad:
        missing = {
            names[id(old.tensor)]: key
            for key, old in load.missing.items()
            if id(old.tensor) in names and _is_close(old.start, _start(old.tensor))
        }
        return PartialLoad(load.source, missing, load.unexpected)

    return ModuleFacts(
        training=frozenset(path for path, inner in module.named_modules() if inner.training),
        parameters={name: weight.requires_grad for name, weight in module.named_parameters()},
        loads=None if loads is None else tuple(map(still_missing, loads)),
        replacing=partial(_replacing, weights),
        config=_config(module),
    )


def _config(module: torch.nn.Module) -> dict[str, Any]:
    """The module may be a wrapper around a model of transformers."""
    configs = (getattr(inner, "config", None) for inner in module.modules())
    config: Any = next((found for found in configs if hasattr(found, "get_text_config")), None)
    if config is None:
        return {}
    return config.get_text_config().to_dict() | {"_name_or_path": config.name_or_path}


@contextmanager
def _replacing(weights: Mapping[str, torch.Tensor], values: Mapping[str, Array]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, weights[name], "data", weights[name].data)
            weights[name].data = to_tensor(value).clone()
        yield


def _is_close(old: torch.Tensor, new: torch.Tensor) -> bool:
    """To within the rounding of a conversion to bfloat16."""
    return old.shape == new.shape and torch.allclose(old, new, rtol=1e-2, atol=1e-6)
