"""Finds where the graphs that Dynamo captures first depart from what Python alone does."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ..ir.traced import TracedOp
from ._fx_parts import ops_of


class EagerResults(TorchFunctionMode):
    """Notes each result and gradient of an eager run. Then `checking` is a backend for Dynamo."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: defaultdict[object, list[tuple[float, ...]]] = defaultdict(list)
        self.strangers: list[TracedOp] = []  # Each ends a line on a result that was not noted.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in _written(result, args):
            self._note(tensor)
        for tensor in _written([result, args], ()):
            if tensor.grad_fn is not None:
                tensor.register_hook(self._note)
        return result

    def checking(self, graph: fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        # Dynamo may split a call into steps, so only the last result of each line must be known.
        ops = list(ops_of(graph.graph).items())
        origins = [op.origin for _, op in ops[1:]] + [None]
        last = {node: op for (node, op), later in zip(ops, origins) if op.origin != later}
        results = self

        class Checking(fx.Interpreter):
            def run_node(self, n: fx.Node) -> Any:
                result = super().run_node(n)
                if n in last:
                    written = _written(result, self.fetch_args_kwargs_from_env(n)[0])
                    for tensor in written:
                        results._check(last[n], tensor)
                        # A wrong gradient is the doing of an op that read the tensor.
                        readers = [op for node, op in ops if node in n.users]
                        if tensor.grad_fn is not None and readers:
                            tensor.register_hook(partial(results._check, readers[0]))
                return result

        return Checking(graph).run

    def _note(self, tensor: torch.Tensor | None) -> None:
        if tensor is not None and tensor.layout == torch.strided:
            self._sums[tensor.shape, tensor.dtype].append(_sums(tensor))

    def _check(self, op: TracedOp, tensor: torch.Tensor | None) -> None:
        if tensor is not None and tensor.layout == torch.strided:
            known, sums = self._sums[tensor.shape, tensor.dtype], _sums(tensor)
            if not (known and np.isclose(known, sums, 0, 1e-5 * sums[0]).all(1).any()):
                self.strangers.append(op)


def _written(result: Any, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """A call without a result, such as `x[0] = 1`, has written to its first argument."""
    leaves = pytree.tree_leaves(arguments[:1] if result is None else result)
    return [x for x in leaves if torch.is_tensor(x)]


def _sums(tensor: torch.Tensor) -> tuple[float, ...]:
    """Its size, and a sum that tells the order of its elements."""
    values = tensor.detach().flatten()
    values = (values.abs() if values.is_complex() else values).double().nan_to_num(0.5, 0.25, 0.75)
    weights = torch.arange(1, len(values) + 1, dtype=torch.float64, device=values.device).sin()
    return values.abs().sum().item(), (values * weights).sum().item()
