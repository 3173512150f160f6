"""Runs a computation on PyTorch's kernels, from arrays to arrays."""

from collections.abc import Sequence

import torch

from ...errors import GraphdbgError, OpError
from ...values import Value
from . import heap
from .arrays import to_array, to_tensor
from .calls import Computation

RUNTIME = "PyTorch"


def run_kernel(computation: Computation, values: Sequence[Value]) -> list[Value]:
    tensors = [to_tensor(value) for value in values]
    try:
        with torch.no_grad():
            results = computation.run(tensors)
    except GraphdbgError:
        raise
    except Exception as error:
        raise OpError(reason_of(error)) from error
    heap.after_op()
    sources = list(zip(tensors, values))
    return [None if result is None else to_array(result, sources) for result in results]


def reason_of(error: BaseException) -> str:
    """torch's message, less the C++ stack that may follow it."""
    return str(error).partition("\nException raised from")[0].strip() or type(error).__name__
