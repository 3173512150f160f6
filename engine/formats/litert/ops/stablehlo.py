"""The StableHLO ops that litert-torch leaves where LiteRT has none of its own.

Where such an op combines elements by a subgraph, `computation` names the one op in that.
"""

from collections.abc import Sequence

from ....ir.graph import Node
from ....primitives import gather_scatter, structure, windows
from ....tracing.tensor import PRIMITIVES, Tensor
from .registry import Types, op

_COMBINATIONS = {"": "replace", "ADD": "add", "MAXIMUM": "maximum", "MINIMUM": "minimum"}


def _combination(computation: str) -> str | None:
    return _COMBINATIONS.get(computation.removeprefix("STABLEHLO_"))


def _is_plain_window(node: Node, types: Types) -> bool:
    is_spread = max(node.attrs.get("base_dilations", ()), default=1) > 1
    return not is_spread and _combination(node.attrs["computation"]) not in (None, "replace")


@op("STABLEHLO_REDUCE_WINDOW", covers=_is_plain_window)
def reduce_window(
    x: Tensor,
    initial: Tensor,
    *,
    computation: str,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    window_dilations: Sequence[int] | None = None,
    padding: Sequence[int] = (),
) -> Tensor:
    """The padding holds the initial value, which each window also starts from."""
    reducer = str(_combination(computation))
    if any(padding):
        x = structure.pad(x, initial, low=tuple(padding[::2]), high=tuple(padding[1::2]))
    folded = windows.reduce_window(
        x,
        reducer=reducer,
        window_dimensions=window_dimensions,
        window_strides=window_strides,
        window_dilations=window_dilations,
    )
    return PRIMITIVES[reducer](folded, initial.reshape(()))


@op("STABLEHLO_PAD", like="Pad", on_codes=True, passes_all_on=False)
def pad(
    x: Tensor,
    value: Tensor,
    *,
    edge_padding_low: Sequence[int],
    edge_padding_high: Sequence[int],
    interior_padding: Sequence[int],
) -> Tensor:
    return structure.pad(
        x, value, low=edge_padding_low, high=edge_padding_high, interior=interior_padding
    )


@op("STABLEHLO_GATHER", on_codes=True, moves="first")
def gather(
    x: Tensor,
    indices: Tensor,
    *,
    slice_sizes: Sequence[int],
    start_index_map: Sequence[int],
    index_vector_dim: int,
    offset_dims: Sequence[int] = (),
    collapsed_slice_dims: Sequence[int] = (),
) -> Tensor:
    return gather_scatter.gather(
        x,
        indices,
        slice_sizes=slice_sizes,
        start_index_map=start_index_map,
        index_vector_dim=index_vector_dim,
        offset_dims=offset_dims,
        collapsed_slice_dims=collapsed_slice_dims,
    )


def _is_plain_update(node: Node, types: Types) -> bool:
    return _combination(node.attrs["computation"]) is not None


@op("STABLEHLO_SCATTER", covers=_is_plain_update)
def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    computation: str,
    scatter_dims_to_operand_dims: Sequence[int],
    index_vector_dim: int,
    update_window_dims: Sequence[int] = (),
    inserted_window_dims: Sequence[int] = (),
) -> Tensor:
    return gather_scatter.scatter(
        x,
        indices,
        updates,
        scatter_dims_to_operand_dims=scatter_dims_to_operand_dims,
        index_vector_dim=index_vector_dim,
        update_window_dims=update_window_dims,
        inserted_window_dims=inserted_window_dims,
        combine=_combination(computation),
    )
