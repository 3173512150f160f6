"""What `help` says about an op, from the tables of the engine and of ONNX."""

import inspect
import re

from ...engine.execution.custom import custom_function
from ...engine.formats.program.parameters import keywords
from ...engine.ops.vendors import MICROSOFT, VENDOR_OPS, VendorOp
from ...engine.tracing.tensor import PRIMITIVES, Primitive
from ..render.help import Help


def _primitive_page(found: Primitive) -> Help:
    parameters = [
        name if parameter.default is parameter.empty else f"[{name}]"
        for name, parameter in keywords(found).items()
        if name != "**"
    ]
    facts = {
        "kind": found.kind,
        "operands": "any number" if found.arity is None else str(found.arity),
        "parameters": ", ".join(parameters),
    }
    return Help(f"{found.name}: {found.summary}", entries=_known(facts))


def _vendor_page(name: str, op: VendorOp) -> Help:
    from ...engine.formats.onnx.runners.vendor import parameters_of

    inputs, attributes = parameters_of(op.definition.run)
    facts = {
        "inputs": ", ".join(inputs),
        "outputs": f"up to {op.outputs}" if op.outputs > 1 else "1",
        "attributes": ", ".join(sorted(attributes.keys() - {"output_count"})),
        "other forms": "run whole on onnxruntime; `info ops` tells",
    }
    text = inspect.getdoc(op.definition.run) or ""
    return Help(f"{name}: one of onnxruntime's own ops", text, _known(facts))


def ggml_page(name: str) -> Help | None:
    from ...engine.formats.gguf.ops.registry import OPS

    if (op := OPS.get(name)) is None:
        return None
    ports = inspect.signature(op.definition.run).parameters
    inputs = [port for port in ports if port not in (*op.keywords, "_")]
    facts = {"inputs": ", ".join(inputs), "attributes": ", ".join(op.keywords)}
    text = inspect.getdoc(op.definition.run) or ""
    return Help(f"{name}: an op in llama.cpp's graph", text, _known(facts))


def litert_page(name: str) -> Help | None:
    from ...engine.formats.litert.ops.registry import OPS

    if (op := OPS.get(name)) is None:
        return None
    ports = op.signature.parameters
    options = op.options(dict.fromkeys(ports))
    facts = {
        "inputs": ", ".join(port for port in ports if port not in options),
        "attributes": ", ".join(key for key in options if key not in ("coding", "output_count")),
    }
    return Help(f"{name}: an op of LiteRT, which graphdbg runs as instructions", "", _known(facts))


def op_page(name: str, *, in_program: bool, domain: str | None = None) -> Help | None:
    """The page of a primitive, or of a native, custom, ONNX or vendor's op.

    A name such as `gather` is both a primitive and a native op. It means the primitive only in a
    program. Likewise `domain`, the one that the model uses, says which Attention is meant.
    """
    from ...engine.formats.native import NATIVE_OPS

    twins = {twin: op for op in NATIVE_OPS.values() for twin in op.onnx_twins}
    op = NATIVE_OPS.get(name)
    if name in PRIMITIVES and (op is None or in_program):
        return _primitive_page(PRIMITIVES[name])
    if op:
        facts = {
            "inputs": f"{op.inputs}: {', '.join(op.operands)}",
            "outputs": str(op.outputs),
            "attributes": ", ".join(op.attributes),
            "traits": ", ".join(op.traits),
        }
        return Help(f"{op.name}: {op.summary}", entries=_known(facts))
    if function := custom_function(name):
        return Help(f"{name}{inspect.signature(function)}: a custom op", function.__doc__ or "")

    from onnx import defs

    if "." in name:
        domain, _, name = name.rpartition(".")
    if not name.isidentifier() or not (domain or "").isascii():
        return None
    for known in ("", MICROSOFT, "ai.onnx.ml") if domain is None else (domain,):
        if vendors := VENDOR_OPS.get((known, name)):
            return _vendor_page(name, vendors)
        if defs.has(name, known):
            schema = defs.get_schema(name, known)
            break
    else:
        return None
    facts = {
        "inputs": ", ".join(port.name for port in schema.inputs),
        "outputs": ", ".join(port.name for port in schema.outputs),
        "attributes": ", ".join(sorted(schema.attributes)),
        "traits": ", ".join(twins[name].traits) if name in twins else "",
    }
    # The first paragraph, with the formula that it leads up to.
    text = re.split(r"(?<!:)\n\n", (schema.doc or "").strip())[0]
    return Help(
        f"{name}: an ONNX op, last changed in opset {schema.since_version}", text, _known(facts)
    )


def _known(facts: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name, text) for name, text in facts.items() if text)
