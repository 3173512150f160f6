"""The op function of a PyTorch node: its kernel to step over, its decomposition to look inside."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ...errors import OpError
from ...ir.definition import Definition
from ...ir.graph import Node
from ...ir.traits import NO_TRAITS
from ...primitives.dynamic import shape_of
from ...primitives.opaque import run_opaque
from ...tracing.tape import Tape, random_key
from ...tracing.tensor import ACTIVE_TAPE, Tensor
from ...values import Value
from .calls import Call, Computation
from .kernels import RUNTIME, run_kernel
from .operators import traits_of

_TRAINING = frozenset({"train", "training", "dropout_p"})  # Arguments that turn a dropout on.


def define(node: Node) -> Definition:
    computation: Computation = node.parsed
    draws = computation.draws_anew
    traits = traits_of(node.op) if node.domain == "aten" else NO_TRAITS
    if isinstance(computation, Call):
        mean = computation.arguments.get("running_mean")
        traits = traits._replace(
            drops=computation.is_random and not _TRAINING.isdisjoint(computation.arguments),
            fits_range=_is_quantised_dynamically(node),
            drew=computation.is_random,
            statistics_at=None if mean is None else mean.position,
            differentiable=computation.differentiable,
        )

    if node.qualified_op == "aten.sym_size":
        return Definition(lambda x, *, dim: shape_of(x, axis=dim), traits=traits)

    def run(*operands: Tensor, **attrs: Any) -> Sequence[Tensor | None]:
        wanted = computation
        if changed := {key: x for key, x in attrs.items() if x is not node.attrs.get(key)}:
            assert isinstance(computation, Call)  # `compare` tries other options.
            wanted = replace(computation, arguments=computation.arguments | changed)

        def kernel(values: list[Value]) -> list[Value]:
            if not draws:
                return run_kernel(wanted, values)
            with torch.random.fork_rng(devices=()):
                torch.default_generator.manual_seed(random_key())
                return run_kernel(wanted, values)

        if draws or type(ACTIVE_TAPE.get()) is Tape:  # No one is looking at the instructions.
            try:
                return run_opaque(kernel, operands, node.qualified_op, RUNTIME)
            except OpError:
                # Of a bad index, our primitive tells which it is and where, and torch does not.
                if not traits.indices:
                    raise
        from .decomposing import run_decomposed

        return run_decomposed(node, operands, kernel)

    return Definition(run, "pytorch", traits._replace(random=draws, spreads_nan=True))


def _is_quantised_dynamically(node: Node) -> bool:
    return "quantized" in node.qualified_op and node.op.endswith(("dynamic", "lstm", "gru"))
