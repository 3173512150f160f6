"""Holds a model to the ONNX standard, which needs no onnxruntime."""

import onnx

from ....ir.flaws import Flaw, Verdict
from ....ir.graph import Model
from ..importer import opsets_of
from ..runners.runtime import COMMON_IR_VERSION, INSTALL
from .signatures import Catalogue
from .type_walk import TypeWalk

_COMMON_OPSET = 21  # The last opset of COMMON_IR_VERSION.
_OLDEST_OPSET = 7  # Before it, onnxruntime has few kernels.
# Nearly every op has a kernel for these, where its schema allows them.
_COMMON_TYPES = {
    None,
    *(
        f"tensor({name})"
        for name in ("float", "float16", "int64", "int32", "int8", "uint8", "bool")
    ),
}


def by_the_standard(model: Model) -> Verdict:
    walk = TypeWalk(model, Catalogue(has_runtime=False))
    unchecked = [
        Flaw(node.index, f"{node.qualified_op} is no standard op, and was not checked")
        for node in walk.unknown
    ]
    note = f"onnxruntime is not installed, so its kernels and versions are unchecked: {INSTALL}"
    return Verdict(_problems(model, walk), unchecked + walk.tolerated, note=note)


def is_plainly_sound(model: Model) -> bool:
    """Whether it keeps to the standard, and to the versions and dtypes that everyone uses."""
    opset = opsets_of(model.parsed.opset_import).get("", _COMMON_OPSET)
    if model.parsed.ir_version > COMMON_IR_VERSION or not _OLDEST_OPSET <= opset <= _COMMON_OPSET:
        return False
    walk = TypeWalk(model, Catalogue(has_runtime=False))
    is_common = all(_COMMON_TYPES.issuperset(use.inputs) for use in walk.uses)
    return is_common and not _problems(model, walk)


def _problems(model: Model, walk: TypeWalk) -> list[Flaw]:
    opset = opsets_of(model.parsed.opset_import).get("", 1)
    versions = (
        ("the IR version", model.parsed.ir_version, onnx.IR_VERSION),
        ("the opset of ai.onnx", opset, onnx.defs.onnx_opset_version()),
    )
    return [
        *(
            Flaw(None, f"{what} is {given}, but onnx {onnx.__version__} knows up to {newest}")
            for what, given, newest in versions
            if given > newest
        ),
        *walk.flaws,
        *(Flaw(use.node.index, text) for use in walk.uses for text in use.faults),
    ]
