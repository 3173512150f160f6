"""Writes a reproducer's files, in the forms that onnxruntime and plain NumPy take."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.formats.onnx.exporter import model_of_nodes
from ....engine.formats.onnx.runners.runtime import COMMON_IR_VERSION, is_raw
from ....engine.ir.graph import Model, ValueType
from ....engine.storage.tensor_files import write_tensors
from ....engine.values import Array, Value, arrays_in, format_size
from .cutting import Cutting

MODEL, INPUTS, OUTPUTS, SCRIPT = FILES = ("model.onnx", "inputs.npz", "outputs.npz", "run.py")
PRODUCER = "graphdbg repro"
_MOST_WEIGHT_BYTES = 2000 << 20  # protobuf ends at 2 GB.


@contextmanager
def staged(folder: Path, names: Sequence[str] = FILES) -> Iterator[Path]:
    """A scratch folder, whose files move into `folder` only once the block has ended well."""
    try:
        require_free(folder, names)
        nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
        with TemporaryDirectory(prefix=".repro-", dir=nearest) as draft:
            yield Path(draft)
            folder.mkdir(parents=True, exist_ok=True)
            for name in names:
                if Path(draft, name).exists():
                    Path(draft, name).replace(folder / name)
                else:  # It would be left over from an earlier reproducer.
                    (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise GraphdbgError(f"cannot write {folder}: {error.strerror}") from None


def require_free(folder: Path, names: Sequence[str]) -> None:
    """Only an earlier reproducer may be replaced."""
    if folder.exists() and not folder.is_dir():
        raise GraphdbgError(f"{folder} is a file; name a folder")
    taken = [folder / name for name in names if (folder / name).exists()]
    if taken and not (all(path.is_file() for path in taken) and _is_reproducer(folder / MODEL)):
        raise GraphdbgError(f"{taken[0]} exists and is no reproducer's; choose another folder")


def _is_reproducer(model: Path) -> bool:
    if not model.is_file():
        return False
    with model.open("rb") as file:
        return PRODUCER.encode() in file.read(32)  # The producer's name is the second field.


def write_files(folder: Path, model: Model, cutting: Cutting) -> None:
    # NumPy cannot hand bfloat16 and its kin to onnxruntime, so those go inside the model.
    inside = {name: value for name, value in cutting.inputs.items() if is_foreign(value)}
    inside |= cutting.weights
    size = sum(array.nbytes for array in arrays_in(list(inside.values())))
    if size > _MOST_WEIGHT_BYTES:
        raise GraphdbgError(
            f"these nodes have {format_size(size)} of weights, and one ONNX file holds "
            f"{format_size(_MOST_WEIGHT_BYTES)}; choose fewer"
        )
    types = cutting.nodes[0].graph.types
    omitted = {
        name
        for name, value in cutting.inputs.items()
        if value is None and not types.get(name, ValueType()).optional
    }
    fed = {n: value for n, value in cutting.inputs.items() if n not in inside and n not in omitted}
    proto = model_of_nodes(model, cutting.nodes, fed, list(cutting.outputs), inside)
    proto.producer_name, proto.ir_version = PRODUCER, min(proto.ir_version, COMMON_IR_VERSION)
    _tidy_nodes(proto.graph, omitted)
    widen_outputs(proto.graph)
    if cutting.error:
        _drop_sizes(proto.graph)
    (folder / MODEL).write_bytes(proto.SerializeToString())
    write_tensors(folder / INPUTS, flattened(fed))
    write_tensors(folder / OUTPUTS, flattened(cutting.outputs))
    shutil.copyfile(Path(__file__).with_name("script.py"), folder / SCRIPT)


def flattened(values: Mapping[str, Value]) -> dict[str, Array]:
    """The tensors, with the items of a sequence as name[0], name[1] ..."""
    arrays = {}
    for name, value in values.items():
        if isinstance(value, list):
            arrays |= flattened({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif isinstance(value, np.ndarray):
            arrays[name] = value
    return arrays


def is_foreign(value: Value) -> bool:
    """Whether it is a tensor that plain NumPy cannot hand to onnxruntime."""
    return isinstance(value, np.ndarray) and is_raw(value.dtype)


def _tidy_nodes(graph: onnx.GraphProto, omitted: set[str]) -> None:
    """onnxruntime refuses repeated names. A function's caller may have omitted an input."""
    seen = set()
    for node in graph.node:
        node.name = "" if node.name in seen else node.name
        seen.add(node.name)
        node.input[:] = ["" if name in omitted else name for name in node.input]


def _drop_sizes(graph: onnx.GraphProto) -> None:
    """So that the kernel fails, and names the sizes, where shape inference would only refuse."""
    for port in (*graph.input, *graph.output):
        for dim in port.type.tensor_type.shape.dim:
            dim.Clear()


def widen_outputs(graph: onnx.GraphProto) -> None:
    """An output that onnxruntime could not hand to NumPy is cast to float32."""
    for output in graph.output:
        dtype = dtypes.BY_ONNX_CODE.get(output.type.tensor_type.elem_type)
        if dtype is None or not is_raw(dtype):
            continue
        narrow = f"{output.name} as {dtype.name}"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [narrow if name == output.name else name for name in names]
        wide = output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph.node.append(onnx.helper.make_node("Cast", [narrow], [output.name], to=wide))
