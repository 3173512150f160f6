"""Sparse and quantised tensors, which graphdbg shows as plain arrays and packs again for each op.

A quantised tensor shows its real numbers. A sparse one is dense, unless that would be too large:
then it shows the values that it stores.
"""

from dataclasses import dataclass
from typing import Any

import torch

LARGEST_DENSE = 1 << 24  # Elements.
_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
_SPARSE = frozenset({torch.sparse_coo, *_BY_ROWS, torch.sparse_csc, torch.sparse_bsc})


@dataclass(frozen=True, slots=True, eq=False)
class Packing:
    """The function of torch that makes the tensor from what is shown, with its other arguments."""

    function: str
    arguments: dict[str, Any]

    def packed(self, shown: torch.Tensor) -> torch.Tensor:
        if is_packed(shown):
            return shown
        if self.function == "to_sparse":
            return shown.to_sparse(**self.arguments)
        role = "input" if self.function.startswith("quantize") else "values"
        return getattr(torch, self.function)(**{role: shown}, **self.arguments)


def is_sparse(tensor: torch.Tensor) -> bool:
    return tensor.layout in _SPARSE


def is_packed(tensor: torch.Tensor) -> bool:
    return tensor.is_quantized or is_sparse(tensor)


def shows_stored_values(tensor: torch.Tensor) -> bool:
    return is_sparse(tensor) and tensor.numel() > LARGEST_DENSE


def stored_values(tensor: torch.Tensor) -> torch.Tensor:
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        return tensor._values() if tensor.is_sparse else tensor.values()


def unpacked(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_quantized:
        return tensor.dequantize()
    if not is_sparse(tensor):
        return tensor
    return stored_values(tensor) if shows_stored_values(tensor) else tensor.detach().to_dense()


def packing_of(tensor: torch.Tensor) -> Packing | None:
    if tensor.is_quantized:
        return _quantisation(tensor)
    if not is_sparse(tensor):
        return None
    if not shows_stored_values(tensor):
        is_blocked = tensor.layout in (torch.sparse_bsr, torch.sparse_bsc)
        block = {"blocksize": stored_values(tensor).shape[1:3]} if is_blocked else {}
        return Packing(
            "to_sparse", {"layout": tensor.layout, "dense_dim": tensor.dense_dim(), **block}
        )
    common = {"size": tuple(tensor.shape), "check_invariants": True}
    if tensor.is_sparse:
        places = {"indices": tensor._indices(), "is_coalesced": tensor.is_coalesced()}
        return Packing("sparse_coo_tensor", places | common)
    by_rows = tensor.layout in _BY_ROWS
    places = {
        "compressed_indices": tensor.crow_indices() if by_rows else tensor.ccol_indices(),
        "plain_indices": tensor.col_indices() if by_rows else tensor.row_indices(),
    }
    return Packing("sparse_compressed_tensor", places | common | {"layout": tensor.layout})


def _quantisation(tensor: torch.Tensor) -> Packing:
    if tensor.qscheme() == torch.per_tensor_affine:
        steps = {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()}
        return Packing("quantize_per_tensor", steps | {"dtype": tensor.dtype})
    steps = {
        "scales": tensor.q_per_channel_scales(),
        "zero_points": tensor.q_per_channel_zero_points(),
        "axis": tensor.q_per_channel_axis(),
    }
    return Packing("quantize_per_channel", steps | {"dtype": tensor.dtype})
