"""Reads the tensors in a file from `torch.save`, by torch's unpickler that runs no code."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError
from ..values import Value

# What tokenizers and processors return, which people save as it is.
_BATCHES = (
    "transformers.tokenization_utils_base.BatchEncoding",
    "transformers.feature_extraction_utils.BatchFeature",
    "transformers.image_processing_base.BatchFeature",
    "tokenizers.Encoding",
)


def _stand_in() -> type:
    class Batch:
        """Takes the place of one of those classes, and only keeps the tensors."""

        def __setstate__(self, state: Any) -> None:
            self.batch_data = state.get("data", {}) if isinstance(state, dict) else {}

    return Batch


def read_torch_file(path: Path) -> dict[str, Value]:
    """A lone tensor is named after the file, and those of a tuple arr_0, arr_1 ..."""
    try:
        import torch
    except ImportError:
        raise GraphdbgError(f"{path} needs torch: pip install 'graphdbg[torch]'") from None
    if torch.__version__ < "2.13":  # The restricted unpickler of older ones had holes.
        raise GraphdbgError(f"{path} needs a newer torch: pip install --upgrade 'graphdbg[torch]'")
    stand_ins: Any = [(_stand_in(), name) for name in _BATCHES]
    try:
        with warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(stand_ins):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise ValueError("it is damaged, or not from torch.save") from None
        raise GraphdbgError(
            f"{path}: reading it would run {named[1]}, and no code is run from a file; "
            "save a tensor, or a dict or tuple of them"
        ) from None
    if torch.is_tensor(content):
        return {path.stem: _as_array(content)}
    return dict(_leaves(content, "arr" if isinstance(content, list | tuple) else ""))


def _leaves(content: Any, name: str) -> Iterator[tuple[str, Value]]:
    """Nested tensors get the names that torch.export gives them, such as `past_0`."""
    content = getattr(content, "batch_data", content)
    if isinstance(content, list | tuple) and content and all(map(np.isscalar, content)):
        yield name, np.array(content)
    elif isinstance(content, Mapping | list | tuple):
        for key, item in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _leaves(item, f"{name}_{key}" if name else str(key))
    elif content is not None:
        yield name, _as_array(content) if hasattr(content, "detach") else np.array(content)


def _as_array(tensor: Any) -> Value:
    """By way of its bytes, as torch gives NumPy no bfloat16."""
    import torch

    plain = tensor.detach().to_dense().resolve_conj().resolve_neg()
    if (name := str(plain.dtype).removeprefix("torch.")) not in dtypes.BY_NAME:
        raise ValueError(f"it holds a tensor of {plain.dtype}")
    flat = torch.empty(plain.numel(), dtype=plain.dtype).copy_(plain.reshape(-1))
    return flat.view(torch.uint8).numpy().view(dtypes.BY_NAME[name]).reshape(plain.shape)


def holds_results(path: Path) -> bool:
    """Whether it is a file from `torch.save` that is no model and no state dict."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "data.pkl" in members and "constants.pkl" not in members:
            with archive.open(members["data.pkl"]) as file:
                return not re.search(rb"\.weight|torch\.nn\.", file.read(1 << 20))
    return False
