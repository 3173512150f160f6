"""The module and source line that a node came from, as far as its exporter left them."""

import re
from functools import lru_cache

import onnx

from ...ir.origin import NodeOrigin, Source, python_frames
from .weights import text_of

_QUOTED = re.compile(r"'([^']*)'")
_TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d{1,9})\):", re.MULTILINE)


def origin_of(proto: onnx.NodeProto) -> NodeOrigin:
    metadata = {entry.key: text_of(entry.value) for entry in proto.metadata_props}
    stack_trace = metadata.get("pkg.torch.onnx.stack_trace") or text_of(proto.doc_string)
    scopes = _QUOTED.findall(metadata.get("pkg.torch.onnx.name_scopes", ""))
    return _origin(_module(text_of(proto.name), metadata), stack_trace, tuple(scopes[:-1]))


def _module(name: str, metadata: dict[str, str]) -> str:
    if scopes := metadata.get("pkg.torch.onnx.name_scopes"):
        # Each entry is a whole path, and the last names the node itself.
        module = "".join(_QUOTED.findall(scopes)[-2:-1])
        return "" if module.startswith("_empty_nn_module_stack") else module
    if namespace := metadata.get("namespace"):
        paths = [part.partition(":")[0] for part in namespace.split("/")]
        return "".join(paths[-2:-1]) if ":" in namespace else ".".join(filter(None, paths))
    path: list[str] = []
    for part in filter(None, name.split("/")[:-1]):
        # TorchScript writes a container's child as /layer1/layer1.0/.
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)


@lru_cache(maxsize=64)  # Neighbouring nodes mostly share one.
def _origin(module: str, stack_trace: str, modules: tuple[str, ...]) -> NodeOrigin:
    scripted = reversed(_TORCHSCRIPT_FRAME.findall(stack_trace))
    stack = (Source(file.replace("\\", "/"), int(line), "") for file, line in scripted)
    return NodeOrigin(module, python_frames(stack_trace) or tuple(stack), modules=modules)
