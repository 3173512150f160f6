"""The names of a model's results, and which of them is the loss."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch.utils import _pytree as pytree

from ...errors import LoadError, did_you_mean


class Result(NamedTuple):
    key: str  # The path to it from the first key on, such as `hidden_states_0`. Empty in a tuple.
    tensor: Any


def _inner_key(outer: str, step: object, *, is_named: bool) -> str:
    words = re.findall(r"\w+", str(step)) if is_named or outer else []
    return "_".join(filter(None, [outer, *words]))


def results_in(returned: Any, key: str = "") -> Iterator[Result]:
    if isinstance(returned, torch.Tensor):
        yield Result(key, returned)
        return
    if isinstance(returned, Mapping):
        parts = list(returned.items())
    elif dataclasses.is_dataclass(returned) and not isinstance(returned, type):
        parts = [(part.name, getattr(returned, part.name)) for part in dataclasses.fields(returned)]
    elif fields := getattr(returned, "_fields", None):
        parts = list(zip(fields, cast("Any", returned)))
    else:
        leaves = returned if isinstance(returned, list | tuple) else pytree.tree_leaves(returned)
        parts = [(at, leaf) for at, leaf in enumerate(leaves) if leaf is not returned]
    for step, part in parts:
        yield from results_in(part, _inner_key(key, step, is_named=isinstance(step, str)))


def keys_in_spec(spec: Any, key: str = "") -> Iterator[str]:
    """One for each result of an exported program, from the JSON that describes their nesting."""
    if spec["type"] is None:
        yield key
        return
    context = json.loads(spec["context"]) if str(spec["context"]).startswith("[") else []
    steps = context[0] if context and isinstance(context[0], list) else context  # A dataclass.
    for at, child in enumerate(spec["children_spec"]):
        step = steps[at] if len(steps) == len(spec["children_spec"]) else at
        yield from keys_in_spec(child, _inner_key(key, step, is_named=isinstance(step, str)))


def choose_loss(
    results: Sequence[Result], names: Sequence[str], wanted: str | None
) -> tuple[int, str | None]:
    """The position of the result to differentiate, and a note if that is a guess.

    `names` are those of the results' values.
    """
    known = [result.key or name for result, name in zip(results, names)]
    learning = [at for at, result in enumerate(results) if result.tensor.requires_grad]
    scalars = [at for at in learning if not results[at].tensor.ndim]
    note = None
    if wanted is not None:
        matches = [at for at, name in enumerate(names) if wanted in (known[at], name, str(at))]
        if not matches:
            hint = did_you_mean(wanted, known) or f"; its outputs are {', '.join(known)}"
            raise LoadError(f"--loss {wanted} is no output of the model{hint}")
        chosen = matches[0]
    elif "loss" in known:
        chosen = known.index("loss")
    elif len(scalars) == 1:
        chosen = scalars[0]
    elif learning:
        chosen = learning[0]
        what = "the sum of " * bool(results[chosen].tensor.ndim) + known[chosen]
        others = f"; --loss chooses among {', '.join(known)}" * (len(known) > 1)
        note = f"no output is plainly the loss, so the gradients are those of {what}{others}"
    else:
        chosen = None
    if chosen not in learning or chosen is None:
        subject = "a first output" if chosen is None else f"a loss, and {known[chosen]} is not one"
        raise LoadError(
            f"--backward needs {subject} that depends on a parameter or on a floating-point "
            "input, outside torch.no_grad()"
        )
    return chosen, note
