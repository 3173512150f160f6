"""Keeps an optimiser as it was before its last update, so that the update can be made again."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .nesting import items_in, mapped


def weights_of(optimiser: Any) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


class Update:
    """Calling it repeats the update on a twin of the optimiser, which `prepare` makes."""

    def __init__(self, optimiser: Any, earlier: "Update | None", *, copies: bool) -> None:
        """The copies go into the memory of the `earlier` update's, which is then spent."""
        self.optimiser = optimiser
        self.needs_closure = isinstance(optimiser, torch.optim.LBFGS)
        self.has_copies = copies = copies and not self.needs_closure
        self.is_done = False
        self._twin: Any = None
        self.moving = moving = [
            weight for weight in weights_of(optimiser) if weight.grad is not None
        ]
        states = [dict(optimiser.state.get(weight, {})) for weight in moving]
        self._groups = [dict(group) for group in optimiser.param_groups]
        self._states = list(zip(moving, states))
        rates = [
            value for group in self._groups for value in group.values() if torch.is_tensor(value)
        ]
        originals = [*moving, *items_in(states), *rates]
        spare = earlier._copies if earlier else {}
        self._copies = {id(x): _copy(x, spare.pop(id(x), None)) for x in originals if copies}
        spare.clear()

    def before(self, tensor: Tensor) -> Tensor | None:
        return self._copies.get(id(tensor))

    def prepare(self, own: Callable[[Tensor, Tensor | None, str], Tensor]) -> None:
        """`own` gives the replay's tensor for a value, with the weight and key that it is for."""

        def private(value: Any, weight: Tensor | None, key: str) -> Any:
            def owned(tensor: Tensor) -> Tensor:
                return own(self._copies.get(id(tensor), tensor), weight, key)

            return mapped(owned, Tensor, value)

        self._twin = twin = object.__new__(type(self.optimiser))
        left_out = ("step", "grad_scale", "found_inf")  # A scheduler's and a GradScaler's.
        vars(twin).update({k: x for k, x in vars(self.optimiser).items() if k not in left_out})
        twin._optimizer_step_pre_hooks, twin._optimizer_step_post_hooks = {}, {}
        twin.state, twin.param_groups = defaultdict(dict), []
        for weight, state in self._states:
            twin.state[weight] = {key: private(x, weight, key) for key, x in state.items()}
        for group in self._groups:
            settings = {key: private(x, None, key) for key, x in group.items() if key != "params"}
            # One op for each weight can be looked into. In narrow floats it would round otherwise.
            is_wide = all(weight.element_size() >= 4 for weight in group["params"])
            plain = ("foreach", "capturable", *["fused"] * is_wide)
            settings |= {key: False for key in plain if key in settings}
            twin.param_groups.append(settings | {"params": group["params"]})

    def __call__(self) -> None:
        self._twin.step()


def _copy(tensor: Tensor, spare: Tensor | None) -> Tensor:
    """Under no_grad."""
    if spare is None or (spare.shape, spare.dtype) != (tensor.shape, tensor.dtype):
        return tensor.clone()
    return spare.copy_(tensor)
