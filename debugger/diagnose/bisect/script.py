"""A reproducer written by graphdbg. It needs only numpy and the runtime under test.

Runs model.onnx on inputs.npz, and exits non-zero for as long as the fault is there.
"""

import os
import runpy
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

# A Python file that defines run(model_path, inputs). Without one, onnxruntime runs the model.
RUNNER = None
PROVIDER = "CPUExecutionProvider"
LEVEL = "ORT_ENABLE_ALL"
# The right outputs are onnxruntime's own with optimisation off, or else those in outputs.npz.
AGAINST_UNOPTIMISED = False
# The sequences among the inputs. Their items are stored as name[0], name[1] ...
SEQUENCE_LENGTHS = {}
# By the size of a float in bytes.
RTOL = {}
# Without one, it is rtol times the root mean square of the right output.
ATOL = None

folder = Path(__file__).resolve().parent
inputs = dict(np.load(folder / "inputs.npz"))
for name, length in SEQUENCE_LENGTHS.items():
    inputs[name] = [inputs.pop(f"{name}[{at}]") for at in range(length)]


def run(level: str) -> dict:
    if RUNNER:
        sys.path.append(str(Path(RUNNER).parent))
        return runpy.run_path(RUNNER)["run"](str(folder / "model.onnx"), inputs)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, [PROVIDER])
    return {
        port.name: value for port, value in zip(session.get_outputs(), session.run(None, inputs))
    }


def tensors(outputs: dict) -> dict:
    found = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            found |= tensors({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif value is not None:
            found[name] = np.array(sorted(value.items()) if isinstance(value, dict) else value)
    return found


expected = run("ORT_DISABLE_ALL") if AGAINST_UNOPTIMISED else dict(np.load(folder / "outputs.npz"))
actual = tensors(run(LEVEL))
for name, right in tensors(expected).items():
    assert actual[name].shape == right.shape, f"{name!a} is {actual[name].shape}, not {right.shape}"
    if right.dtype.kind == "f":
        rtol, finite = RTOL[right.itemsize], right[np.isfinite(right) & (right > -9e3)]
        typical = np.linalg.norm(finite.astype(float)) / np.sqrt(finite.size or 1)
        atol = rtol * typical if ATOL is None else ATOL
        np.testing.assert_allclose(actual[name], right, rtol, atol, err_msg=ascii(name))
    else:
        np.testing.assert_array_equal(actual[name], right, err_msg=ascii(name))
print("the fault is gone")
