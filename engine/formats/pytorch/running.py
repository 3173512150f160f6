"""The op function of a PyTorch node: its kernel to step over, its decomposition to look inside."""

from collections.abc import Sequence
from typing import Any

import torch

from ...errors import GraphdbgError, OpError
from ...ir.definition import Definition
from ...ir.graph import Node
from ...ir.traits import NO_TRAITS
from ...primitives.opaque import run_opaque
from ...tracing.tape import random_key
from ...tracing.tensor import Tensor
from ...values import Value
from .arrays import to_array, to_tensor
from .calls import Computation
from .operators import traits_of

RUNTIME = "PyTorch"


def define(node: Node) -> Definition:
    computation: Computation = node.parsed
    draws = computation.draws_anew
    traits = traits_of(node.op) if node.domain == "aten" else NO_TRAITS

    def run(*operands: Tensor, **attrs: Any) -> Sequence[Tensor | None]:
        def kernel(values: list[Value]) -> list[Value]:
            if not draws:
                return run_kernel(computation, values)
            with torch.random.fork_rng(devices=()):
                torch.default_generator.manual_seed(random_key())
                return run_kernel(computation, values)

        return run_opaque(kernel, operands, node.qualified_op, RUNTIME)

    return Definition(run, "pytorch", traits._replace(random=draws))


def run_kernel(computation: Computation, values: Sequence[Value]) -> list[Value]:
    tensors = [to_tensor(value) for value in values]
    try:
        with torch.no_grad():
            results = computation.run(tensors)
    except GraphdbgError:
        raise
    except Exception as error:
        raise OpError(reason_of(error)) from error
    sources = list(zip(tensors, values))
    return [None if result is None else to_array(result, sources) for result in results]


def reason_of(error: BaseException) -> str:
    """torch's message, less the C++ stack that may follow it."""
    return str(error).partition("\nException raised from")[0].strip() or type(error).__name__
