"""Spells a runtime's setup for people, and as Python."""

from ....engine.formats.onnx.runners import runtime
from ....engine.formats.onnx.runners.whole_model import RuntimeSetup, UserRunner


def name_of(target: RuntimeSetup | UserRunner) -> str:
    if isinstance(target, UserRunner):
        return target.file.name
    version = runtime.import_onnxruntime().__version__
    return f"onnxruntime {version} on {target.provider.removesuffix('ExecutionProvider')}"


def level_name(level: str) -> str:
    """`basic` for ORT_ENABLE_BASIC, and `disabled` for ORT_DISABLE_ALL."""
    return "disabled" if "DISABLE" in level else level.rpartition("_")[2].lower()


def workaround(setup: RuntimeSetup, source: str) -> str:
    """One line of Python that opens `session` so. `source` is the code for the model."""
    statements, arguments = [], [source]
    if setup.level != RuntimeSetup().level:
        statements += [
            "options = onnxruntime.SessionOptions()",
            f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{setup.level}",
        ]
        arguments.append("options")
    if setup.provider != runtime.CPU or not (statements or setup.disabled):
        arguments.append(f"providers={[setup.provider]!r}")
    if setup.disabled:
        arguments.append(f"disabled_optimizers={sorted(setup.disabled)!r}")
    opening = f"session = onnxruntime.InferenceSession({', '.join(arguments)})"
    return "; ".join([*statements, opening])
