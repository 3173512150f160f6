"""Opens a model, by way of the Format that knows its kind of file."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path

from ..errors import GraphdbgError, InputError, LoadError
from ..host.allocation import collector_paused
from ..ir.graph import Format, Model
from ..storage.files import is_lfs_pointer, read_text
from ..values import Value
from .python_files import split_entry

# By suffix. A string names a package here that has a FORMAT: it is imported on demand, so that
# each format pays only for its own libraries. Any other suffix is taken for ONNX.
FORMATS: dict[str, Format | str] = {".json": "native", ".gir": "program"}
FORMATS |= dict.fromkeys((".pt2", ".py"), "pytorch")
# A zip or a pickle is PyTorch's to open or to explain, whatever its suffix.
_PYTORCH_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_ONNX_KEY = re.compile(r'"(irVersion|ir_version|opsetImport|opset_import)"')


def format_of(path: Path) -> Format:
    found = FORMATS.get(path.suffix.lower(), "onnx")
    if path.is_file():
        with path.open("rb") as file:
            found = "pytorch" if file.read(4).startswith(_PYTORCH_STARTS) else found
    if found == "native" and _is_onnx_json(path):
        found = "onnx"
    return import_module(f"{__name__}.{found}").FORMAT if isinstance(found, str) else found


def _is_onnx_json(path: Path) -> bool:
    """ONNX's JSON shares its suffix with graph files, which have a `version`."""
    text = read_text(path)
    if not _ONNX_KEY.search(text):
        return False
    try:
        return "version" not in json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return False  # The loader of graph files says where it is broken.


def load_model(
    source: Path | object,
    inputs: Callable[[Model], Mapping[str, Value]] = lambda model: model.samples,
    *,
    seed: int = 0,
    backward: bool = False,
    loss: str | None = None,
) -> Model:
    """Loads a model from a file, or from a model in memory.

    Where the graph is a recorded run, `inputs` is given a model that declares its inputs, and
    returns the values to run on.
    """
    try:
        model = _from_file(source) if isinstance(source, Path) else _from_memory(source)
        return model.format.as_run(
            model, lambda: inputs(model), seed, backward, *filter(None, [loss])
        )
    except OSError as error:
        raise LoadError(f"{source}: {error.strerror}") from None
    except LoadError as error:
        raise LoadError(f"{source}: {error}" if isinstance(source, Path) else error) from None
    except InputError:
        raise
    except GraphdbgError as error:  # From `read_text`, which names the file itself.
        raise LoadError(str(error)) from None


@collector_paused()
def _from_file(path: Path) -> Model:
    file = split_entry(path)[0]
    if file.is_dir():
        raise LoadError("it is a folder; name the model file in it")
    if file.stat().st_size == 0:
        raise LoadError("the file is empty")
    if is_lfs_pointer(file):
        raise LoadError("the file is a Git LFS pointer, not the model; run `git lfs pull`")
    return format_of(file).load(path)


@collector_paused()
def _from_memory(source: object) -> Model:
    if isinstance(source, Model):  # A sweep opens the other side of `compare` only once.
        return source
    if is_from_pytorch(source[0] if isinstance(source, tuple) and source else source):
        return import_module(f"{__name__}.pytorch").model_from_object(source)
    return import_module(f"{__name__}.onnx").model_from_proto(source)


def with_example(source: object, inputs: Mapping[str, Value]) -> object:
    """What `load_model` takes. A bare module declares no inputs, so it gets these as examples."""
    if not is_from_pytorch(source):
        return source
    return import_module(f"{__name__}.pytorch.eager").with_example(source, inputs)


def is_from_pytorch(source: object) -> bool:
    """Whether it is a module or an exported program. Whoever has one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)
