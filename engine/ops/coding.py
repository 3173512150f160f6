"""The instructions between a quantised tensor's codes and the numbers that they stand for."""

from .. import dtypes
from ..ir.quantisation import Quantisation
from ..tracing.tensor import Tensor
from .quantization import dequantize_linear, quantize_linear


def dequantised(x: Tensor, how: Quantisation | None) -> Tensor:
    """Anything but the codes of that quantisation stays as it is."""
    if how is None or x.dtype != how.zero_point.dtype:
        return x
    scale, zero_point = _operands(how)
    return dequantize_linear(x, scale, zero_point, axis=how.axis, block_size=how.block_size)


def quantised(x: Tensor, how: Quantisation) -> Tensor:
    code = dtypes.ONNX_CODE[how.zero_point.dtype]
    return quantize_linear(x, *_operands(how), axis=how.axis, output_dtype=code)


def _operands(how: Quantisation) -> tuple[Tensor, Tensor | None]:
    """Literals, which recipes can hold."""
    return Tensor(how.scale), Tensor(how.zero_point) if how.zero_point.any() else None
