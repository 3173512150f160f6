"""The module and source line that a node came from, as far as its exporter left them."""

import re

from ...ir.graph import Node
from ...ir.origin import Source

_QUOTED = re.compile(r"'([^']*)'")
_PYTHON_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d{1,9}).*(?:\n {4}(.*))?', re.MULTILINE)
_TORCHSCRIPT_FRAME = re.compile(r"^(.+\.py)\((\d{1,9})\):", re.MULTILINE)


def module_of(node: Node) -> str:
    """A dotted path such as `encoder.layer.0.attention`; empty at the top or if unknown."""
    if scopes := node.metadata.get("pkg.torch.onnx.name_scopes"):
        # Each entry is a whole path, and the last names the node itself.
        module = "".join(_QUOTED.findall(scopes)[-2:-1])
        return "" if module.startswith("_empty_nn_module_stack") else module
    if namespace := node.metadata.get("namespace"):
        paths = [part.partition(":")[0] for part in namespace.split("/")]
        return "".join(paths[-2:-1]) if ":" in namespace else ".".join(filter(None, paths))
    path: list[str] = []
    for part in filter(None, node.name.split("/")[:-1]):
        # TorchScript writes a container's child as /layer1/layer1.0/.
        if path and part.startswith(f"{path[-1]}."):
            path.pop()
        path.append(part)
    return ".".join(path)


def stack_of(node: Node) -> list[Source]:
    """The Python frames, outermost first."""
    text = node.metadata.get("pkg.torch.onnx.stack_trace") or node.metadata.get("doc_string")
    if not text:
        return []
    frames = _PYTHON_FRAME.findall(text)
    frames = frames or [(*frame, "") for frame in reversed(_TORCHSCRIPT_FRAME.findall(text))]
    return [Source(file.replace("\\", "/"), int(line), code.strip()) for file, line, code in frames]


def source_of(node: Node) -> Source | None:
    """The innermost frame outside PyTorch itself."""
    stack = stack_of(node)
    outside = [frame for frame in stack if not re.search(r"(^|-packages/)torch/", frame.file)]
    return outside[-1] if outside else None
