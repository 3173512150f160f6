"""The element types, by name and by ONNX code."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STRING = np.dtype(object)

_NAMES_BY_ONNX_CODE = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64
    complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
    uint4 int4 float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
"""
BY_ONNX_CODE: dict[int, DType] = {
    code: np.dtype(getattr(ml_dtypes, name, name))
    for code, name in enumerate(_NAMES_BY_ONNX_CODE.split(), start=1)
}
ONNX_CODE: dict[DType, int] = {dtype: code for code, dtype in BY_ONNX_CODE.items()}


def name_of(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


BY_NAME: dict[str, DType] = {name_of(dtype): dtype for dtype in ONNX_CODE}

# `dtype.kind` cannot tell these apart: most ml_dtypes types report "V".
FLOATS = frozenset(dtype for name, dtype in BY_NAME.items() if "float" in name)
INTEGERS = frozenset(dtype for name, dtype in BY_NAME.items() if "int" in name)
COMPLEX = frozenset(dtype for name, dtype in BY_NAME.items() if "complex" in name)
INEXACT = FLOATS | COMPLEX
NARROW_FLOATS = frozenset(dtype for dtype in FLOATS if dtype.itemsize < 4)
SUB_BYTE_INTEGERS = frozenset(dtype for dtype in INTEGERS if dtype.kind not in "iu")


def zeros(shape: tuple[int, ...], dtype: DType) -> np.ndarray[Any, Any]:
    """As NumPy's, except that the zero of strings is the empty one."""
    return np.full(shape, "", dtype) if dtype == STRING else np.zeros(shape, dtype)


def accumulator(dtype: DType) -> DType:
    """The type in which sums and products of `dtype` are taken."""
    return FLOAT32 if dtype in NARROW_FLOATS else dtype


def native(dtype: DType) -> DType:
    """A type that holds every value of `dtype` and that all of NumPy works on."""
    return np.dtype(np.int8) if dtype in SUB_BYTE_INTEGERS else accumulator(dtype)


def finite_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest finite value, as Python numbers."""
    if dtype == BOOL:
        return False, True
    if dtype in INTEGERS:
        integers = ml_dtypes.iinfo(dtype)
        return int(integers.min), int(integers.max)
    floats = ml_dtypes.finfo(dtype)
    return float(floats.min), float(floats.max)


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and highest value, infinities included: where a running max or min starts."""
    return (-np.inf, np.inf) if dtype in INEXACT else finite_range(dtype)


PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
PACKED_BITS |= {"float6_e2m3fn": 6, "float6_e3m2fn": 6}


def stored_size(dtype: DType, shape: Sequence[int]) -> int:
    """The bytes that a tensor takes in a file. ONNX packs the types that are narrower than one."""
    return (math.prod(shape) * PACKED_BITS.get(dtype.name, dtype.itemsize * 8) + 7) // 8
