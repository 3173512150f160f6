"""Turns lines into calls on a Session, and results into text or JSON."""

from typing import Any

__all__ = ["debug"]


def debug(model: Any, inputs: Any = (), **options: Any) -> None:
    """Opens the prompt on a model, and returns when the user quits.

    It takes what `Session` takes, such as a PyTorch module, its arguments and `backward=True`.
    """
    from . import embedding

    embedding.debug(model, inputs, **options)
