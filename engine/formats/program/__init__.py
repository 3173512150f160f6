"""Instruction programs (`.gir`): the text that `disasm` prints and `lower` writes."""

from pathlib import Path

from ...ir.graph import Model


def load(path: Path) -> Model:
    from .loader import read_model  # Only here, since every listing imports this package.

    return read_model(path)
