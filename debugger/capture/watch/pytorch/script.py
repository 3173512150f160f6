"""Reads the training script's own variables, and its names for its modules, off the stack."""

import inspect
import sysconfig
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from .events import frames

COUNTERS = ("step", "global_step", "iteration", "iter_num", "it", "i", "batch_idx", "epoch")
_MOST_VARIABLES = 40
_NOT_THE_SCRIPTS = ("<frozen", sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


@cache
def _is_script(file: str) -> bool:
    return not file.startswith(_NOT_THE_SCRIPTS) and "-packages" not in file


def _locals(frame: FrameType) -> dict[str, Any]:
    shown = frame.f_locals
    found = dict(shown)
    # Before Python 3.13 the frame keeps this dictionary, which must not keep a tensor alive.
    if type(shown) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        for name in (name for name, value in found.items() if isinstance(value, torch.Tensor)):
            del shown[name]
    return found


def _namespace(stack: Iterable[FrameType], *, with_globals: bool = False) -> dict[str, Any]:
    """The stack is innermost first, and an inner one's variable hides an outer one's."""
    own = [frame for frame in stack if _is_script(frame.f_code.co_filename)][::-1]
    scopes = [*(frame.f_globals for frame in own if with_globals), *map(_locals, own)]
    return {name: value for scope in scopes for name, value in scope.items()}


def _integers(variables: dict[str, Any]) -> dict[str, int]:
    """The counters come first. A trainer of the script's own may hold them in `self`."""
    held = getattr(variables.get("self"), "__dict__", {})
    counters: dict[str, Any] = {name: variables.get(name, held.get(name)) for name in COUNTERS}
    found = (item for item in (counters | variables).items() if type(item[1]) is int)
    return dict([item for item in found if not item[0].startswith("_")][:_MOST_VARIABLES])


def _find_trainer(stack: Iterable[FrameType]) -> Any:
    """The object in which Hugging Face's or Lightning's loop counts its steps."""
    for frame in stack:
        owner = _locals(frame).get("self") if frame.f_code.co_name in ("train", "fit") else None
        for holder in (owner, getattr(owner, "state", None)):
            if type(getattr(holder, "global_step", None)) is int:
                return holder
    return None


class Script:
    """Where the script is: now, or once it has ended, where its error was raised."""

    def __init__(self) -> None:
        self.last_frames: list[FrameType] = []
        self._trainer: Any = None

    def frames(self) -> list[FrameType]:
        return self.last_frames or list(frames())

    def _counters(self) -> dict[str, int]:
        if (trainer := self._trainer) is None:
            trainer = self._trainer = _find_trainer(self.frames())
        if trainer is None:
            return {}
        epoch = getattr(trainer, "current_epoch", None) or getattr(trainer, "epoch", None) or 0
        return {"step": trainer.global_step, "epoch": int(epoch)}

    def integers(self) -> dict[str, int]:
        counters = self._counters()
        return counters | _integers(_namespace(self.frames())) | counters

    def everything(self) -> dict[str, Any]:
        return _namespace(self.frames(), with_globals=True) | self._counters()


class Names:
    """The paths of the modules and tensors that a step uses. One model's need no prefix."""

    def __init__(
        self, stack: Sequence[FrameType], called: Iterable[Module], weights: Iterable[torch.Tensor]
    ) -> None:
        variables = _namespace(stack, with_globals=True)
        unnamed = [*(x for frame in stack for x in _locals(frame).values()), *called]
        named = [*variables.items(), *((type(x).__name__.lower(), x) for x in unnamed)]
        used = {*map(id, called), *map(id, weights)}
        self.modules: dict[int, str] = {}
        self.tensors: dict[int, str] = {}
        roots = _outermost(named, used)
        for name, root in roots.items():
            for path, module in root.named_modules(prefix=name if len(roots) > 1 else ""):
                self.modules.setdefault(id(module), path := path.replace("_orig_mod.", ""))
                tables = module._parameters, module._buffers, vars(module)
                for own, value in (item for table in tables for item in table.items()):
                    if isinstance(value, torch.Tensor):
                        self.tensors.setdefault(id(value), f"{path}.{own}".lstrip("."))
        self.variables = {
            name: value
            for name, value in variables.items()
            if issubclass(type(value), torch.Tensor) and not name.startswith(("_", "."))
        }
        for name, value in self.variables.items():
            self.tensors.setdefault(id(value), name)

    def of(self, weight: torch.Tensor) -> str:
        return self.tensors.setdefault(id(weight), f"weight_{len(self.tensors)}")


def _outermost(named: Iterable[tuple[str, Any]], used: set[int]) -> dict[str, Module]:
    """Of the modules that hold something `used`, those that no other holds."""
    found: dict[int, tuple[str, Module]] = {}
    for name, module in named:
        while _wrapped(module) is not None:
            module = _wrapped(module)
        is_new = issubclass(type(module), Module) and id(module) not in found
        if is_new and not used.isdisjoint(map(id, (*module.modules(), *module.parameters()))):
            found[id(module)] = name, module
    inner = {id(x) for _, module in found.values() for x in module.modules() if x is not module}
    outer = [pair for key, pair in found.items() if key not in inner]
    roots: dict[str, Module] = {}
    # A loss module has no weights, and does not make the model one of two.
    for name, module in outer:
        if next(module.parameters(), None) is not None:
            roots[name if name not in roots else f"{name}_{len(roots)}"] = module
    return roots


def _wrapped(module: Any) -> Any:
    """The model inside DistributedDataParallel or torch.compile's wrapper."""
    children = vars(module).get("_modules", {}) if issubclass(type(module), Module) else {}
    is_parallel = "DataParallel" in type(module).__name__
    return children.get("module" if is_parallel else "_orig_mod")
