"""A reproducer written by graphdbg. It needs only torch.

Makes the same calls in eager mode and compiled. Exits non-zero if the compiled ones fail or differ.
"""

import copy
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

# The file and the function that build the whole module. With none, it calls the ops in parts.py.
MODULE = ()
BACKWARD = False
NO_GRAD = False


def compiled(function: Callable) -> Callable:
    return function


def calls() -> Iterator[tuple]:
    """Each has a function, its arguments, and whether autograd and autocast are on."""
    if MODULE:
        sys.path.append(str(Path(MODULE[0]).parent))
        torch.manual_seed(0)
        module, example = runpy.run_path(MODULE[0])[MODULE[1]]()
        yield from [(module, example, not NO_GRAD, None)] * 2
    else:
        folder = Path(__file__).resolve().parent
        parts = runpy.run_path(str(folder / "parts.py"))
        for name, *rest in torch.load(folder / "calls.pt"):
            yield (parts[name], *rest)


def results(prepare: Callable) -> Iterator[list]:
    """Of each call: its outputs, its arguments afterwards, and any gradients."""
    for function, given, has_grad, autocast in calls():
        torch.manual_seed(0)
        given = copy.deepcopy([given] if torch.is_tensor(given) else given)
        weights = list(getattr(function, "parameters", list)())
        learned = [x for x in (*tree_leaves(given), *weights) if getattr(x, "requires_grad", 0)]
        with torch.set_grad_enabled(has_grad), torch.autocast("cpu", autocast, bool(autocast)):
            if isinstance(given, dict):
                outputs = prepare(function)(**given)
            else:  # An op may write to a tensor that has a gradient, but not to a leaf.
                given = [
                    x.clone() if type(x) is torch.Tensor and x.requires_grad else x for x in given
                ]
                outputs = prepare(function)(*given)
        found = [x for x in tree_leaves([outputs, given]) if torch.is_tensor(x)]
        ends = [x for x in found if x.grad_fn is not None] if BACKWARD else []
        upstream = [torch.rand_like(x) for x in ends]
        gradients = ends and torch.autograd.grad(ends, learned, upstream, allow_unused=True)
        yield [x if x is None else x.detach().clone() for x in (*found, *gradients)]


with torch.compiler.set_stance("force_eager"):
    expected = list(results(lambda function: function))
try:
    with torch._inductor.config.patch(fallback_random=True):  # pyright: ignore
        actual = list(results(compiled))
except Exception as error:
    sys.exit(f"it fails: {error}")
try:
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
except AssertionError as error:
    sys.exit(f"it differs: {error}")
print("the fault is gone")
