"""Opens a model, by way of the Format that claims it."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from ..errors import GraphdbgError, InputError, LoadError
from ..host.allocation import collector_paused
from ..ir.graph import Format, Model
from ..storage.files import is_lfs_pointer, read_text
from ..storage.outputs import starts_with
from ..storage.torch_files import holds_results
from ..values import Value
from .python_files import split_entry

TEST_OUTPUTS = "output_*.[pP][bB]"  # In a folder of ONNX's test data.

_is_zip_or_pickle = starts_with(b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_ONNX_KEY = re.compile(r'"(irVersion|ir_version|opsetImport|opset_import)"')
_NO_GRAPH = {
    ".safetensors": "it holds weights, but no graph; load them in a function that returns "
    "(module, example_inputs), and name that, as in model.py:build",
    **dict.fromkeys((".npz", ".npy"), "it holds tensors, not a model; give inputs with -i"),
    **dict.fromkeys((".h5", ".keras"), "Keras files cannot be opened; export to .onnx or .tflite"),
}


class Claim(NamedTuple):
    """Which sources are a format's. It tells them without importing the format's libraries."""

    format: Format | str  # A string names a package here that has a FORMAT, imported on demand.
    has_file: Callable[[Path], bool]
    from_memory: Callable[[object], Model | None] = lambda source: None  # None if it is another's.


def ends_in(*suffixes: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes


def _is_pytorch_file(path: Path) -> bool:
    """A zip or a pickle is PyTorch's to open or to explain, whatever its suffix."""
    return ends_in(".pt2", ".py")(path) or (path.is_file() and _is_zip_or_pickle(path))


def _is_litert_file(path: Path) -> bool:
    """A flatbuffer names its kind after four bytes of offset."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(8)[4:] == b"TFL3":
                return True
    return ends_in(".tflite", ".lite", ".litertlm", ".task")(path)


def _is_gguf_file(path: Path) -> bool:
    return ends_in(".gguf")(path) or (path.is_file() and starts_with(b"GGUF")(path))


def _from_pytorch(source: object) -> Model | None:
    if not is_from_pytorch(source[0] if isinstance(source, tuple) and source else source):
        return None
    return import_module(f"{__name__}.pytorch").model_from_object(source)


def _from_onnx(source: object) -> Model:
    return import_module(f"{__name__}.onnx").model_from_proto(source)


# The first claim that fits wins, and ONNX takes all that is left.
FORMATS = [
    Claim("litert", _is_litert_file),
    Claim("gguf", _is_gguf_file),
    Claim("pytorch", _is_pytorch_file, _from_pytorch),
    Claim("native", lambda path: ends_in(".json")(path) and not _is_onnx_json(path)),
    Claim("program", ends_in(".gir")),
    Claim("ptgraph", ends_in(".ptgraph")),
    Claim("onnx", lambda path: True, _from_onnx),
]


def format_of(path: Path) -> Format:
    found = next(claim.format for claim in FORMATS if claim.has_file(path))
    return import_module(f"{__name__}.{found}").FORMAT if isinstance(found, str) else found


def holds_tensors(path: Path) -> bool:
    """Whether a file or folder is to be read as tensors, and not as a model."""
    if path.is_dir():
        return any(path.glob(TEST_OUTPUTS))
    if path.suffix.lower() == ".pb":  # It can be either.
        return path.is_file() and import_module(f"{__name__}.onnx.reading").is_test_data(path)
    if path.suffix.lower() in (".pt", ".pth"):
        return holds_results(path)
    return path.suffix.lower() in (".npz", ".npy", ".safetensors")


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
    inputs: Callable[[Model], Mapping[str, Value]] | None = lambda model: model.samples,
    *,
    seed: int = 0,
    backward: bool = False,
    loss: str | None = None,
) -> Model:
    """Loads a model from a file, or from a model in memory.

    Where the graph is a recorded run, `inputs` is given a model that declares its inputs, and
    returns the values to run on. With None, that is left to a later `Format.as_run`.
    """
    try:
        model = _from_file(source) if isinstance(source, Path) else _from_memory(source)
        if inputs is None:
            return model
        return model.format.as_run(model, lambda: inputs(model), seed, backward, loss)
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
    if advice := _NO_GRAPH.get(file.suffix.lower()):
        raise LoadError(advice)
    return format_of(file).load(path)


@collector_paused()
def _from_memory(source: object) -> Model:
    if isinstance(source, Model):  # A sweep opens the other side of `compare` only once.
        return source
    return next(filter(None, (claim.from_memory(source) for claim in FORMATS)))


def with_example(source: object, inputs: Mapping[str, Value]) -> object:
    """What `load_model` takes. A bare module declares no inputs, so it gets these as examples."""
    if not is_from_pytorch(source):
        return source
    return import_module(f"{__name__}.pytorch.eager").with_example(source, inputs)


def is_from_pytorch(source: object) -> bool:
    """Whether it is a module or an exported program. Whoever has one has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)
