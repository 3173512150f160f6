"""The module that an operator came from, as far as the converter left it in tensors' names.

A name joins with `;` the places of all the ops that were fused into it. litert-torch spells a place
as `pkg.Net/pkg.Block_layer1/torch.nn.Conv2d_conv`, and TensorFlow as `model/dense_1/MatMul`.
"""

import re
from collections.abc import Sequence

_TORCH_ROOT = re.compile(r"[\w<>.]+\.\w+")
_TORCH_CHILD = re.compile(r"[\w<>.]+\._*[^\W_]+_(\w+)")
_LAYOUT_WRAPPER = re.compile(r"[\w.]+\.ChannelLastIOWrapper/")


def module_of(output: str, weights: Sequence[str]) -> str:
    """An output of the model is renamed, and then the names of the op's weights must tell."""
    return next(
        filter(None, map(_module_in, [output] if "/" in output or ";" in output else weights)), ""
    )


def _module_in(name: str) -> str:
    places = [_LAYOUT_WRAPPER.sub("", place).split("/") for place in name.split(";")]
    if not _TORCH_ROOT.fullmatch(places[0][0]):
        return ".".join(filter(None, places[0][:-1]))
    paths = [
        [match[1] for part in place[1:] if (match := _TORCH_CHILD.fullmatch(part))]
        for place in places
    ]
    # The last of the deepest is the layer that the others were folded into.
    return ".".join(max(reversed(paths), key=len))
