"""The traits of onnxruntime's own ops, which we leave to it to run."""

from ..ir.traits import Index, Traits
from .registry import ONNX_TRAITS

ONNX_TRAITS["EmbedLayerNormalization"] = Traits(indices=(Index(0, table=2), Index(1, table=4)))
ONNX_TRAITS["FusedConv"] = Traits(product="conv")
ONNX_TRAITS["FusedGemm"] = Traits(product="gemm")
ONNX_TRAITS["FusedMatMul"] = Traits(product="matmul")
ONNX_TRAITS["GatherBlockQuantized"] = Traits(indices=(Index(1),))
