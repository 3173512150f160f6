"""A recorded PyTorch run as two files, which open without its code: `NAME.ptgraph` and `NAME.npz`.

The first is JSON, and names only PyTorch's own kernels. `exec` writes them.
"""

from pathlib import Path

from ...ir.graph import Format, Model
from ..pytorch import _import_torch

NAME, VERSION = "graphdbg PyTorch graph", 1


class StoredRunFormat(Format):
    name, noun = "ptgraph", "a captured PyTorch run"
    may_reorder = is_exported_from = True

    def load(self, path: Path) -> Model:
        _import_torch()
        from .reading import read_graph

        return read_graph(path, self, TRAINING_FORMAT)


class TrainingStepFormat(StoredRunFormat):
    """Its outputs are the loss, the gradients and the new weights."""

    name, noun = "training", "a captured step of training"


FORMAT, TRAINING_FORMAT = StoredRunFormat(), TrainingStepFormat()
