"""The instruction that stands for a whole node on another runtime."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import OpError
from ..tracing.tensor import Tensor, primitive
from ..values import Value


@primitive("library", sized_by_values=True)
def opaque(*operands: Value, op: str, runtime: str) -> Value:
    """A whole ONNX node, run by onnxruntime or onnx.reference"""
    raise OpError(f"{op} runs on {runtime} only as a node of its ONNX model")


def run_opaque(
    kernel: Callable[[list[Value]], Sequence[Value]],
    inputs: Sequence[Tensor | None],
    op: str,
    runtime: str,
) -> list[Tensor]:
    """Runs `kernel` as one `opaque` instruction. It gets None for each omitted input."""

    def with_omitted(*given: Value, **params: str) -> tuple[Value, ...]:
        values = iter(given)
        return tuple(kernel([None if operand is None else next(values) for operand in inputs]))

    operands = [operand for operand in inputs if operand is not None]
    return replace(opaque, kernel=with_omitted).results(operands, {"op": op, "runtime": runtime})
