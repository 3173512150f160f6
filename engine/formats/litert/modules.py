"""The module that an operator came from, as far as the converter left it in tensors' names.

A name joins with `;` the places of all the ops that were fused into it. litert-torch spells a place
as `pkg.Net/pkg.Block_layer1/torch.nn.Conv2d_conv`, and TensorFlow as `model/dense_1/MatMul`.
"""

import re
from collections.abc import Sequence

_TORCH_ROOT = re.compile(r"[\w<>.]+\.\w+")
_TORCH_CHILD = re.compile(r"[\w<>.]+\._*[^\W_]+_(\w+)")
_LAYOUT_WRAPPER = re.compile(r"[\w.]+\.ChannelLastIOWrapper/")
_LINEAR, _CONVOLUTION = re.compile(r"(Linear|Conv1D)_\w+$"), re.compile(r"Conv\w*\dd_\w+$")


def module_of(op: str, output: str, weights: Sequence[str]) -> str:
    """An output of the model is renamed, and then the names of the op's weights must tell."""
    names = [output] if "/" in output or ";" in output else weights
    return next(filter(None, (_module_in(name, op) for name in names)), "")


def _module_in(name: str, op: str) -> str:
    places = [_LAYOUT_WRAPPER.sub("", place) for place in name.split(";")]
    if not _TORCH_ROOT.fullmatch(places[0].partition("/")[0]):
        return ".".join(filter(None, places[0].split("/")[:-1]))
    # Neighbours leave their places too. A layer's class tells its own; other ops join branches.
    layer = _LINEAR if op == "FULLY_CONNECTED" else _CONVOLUTION if "CONV" in op else None
    own = [place for place in places if layer and layer.search(place)][:1]
    paths = (place.split("/")[1:] for place in own or places if "." in place)
    matches = map(_TORCH_CHILD.fullmatch, min(paths, key=len))
    return ".".join(match[1] for match in matches if match)
