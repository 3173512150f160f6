"""A reproducer written by graphdbg. It needs only onnxruntime and numpy.

Runs model.onnx on inputs.npz, and sets the results beside graphdbg's, which are in outputs.npz.
Exits non-zero if the model fails. `python run.py FILE.npz` also saves the results.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

folder = Path(__file__).resolve().parent
inputs, expected = np.load(folder / "inputs.npz"), np.load(folder / "outputs.npz")

options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.log_severity_level = 4
try:
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    feeds = {}
    for port in session.get_inputs():
        if port.name in inputs:
            feeds[port.name] = inputs[port.name]
        else:  # The items of a sequence are stored as name[0], name[1] ...
            items = [inputs[key] for key in inputs if key.startswith(f"{port.name}[")]
            feeds[port.name] = items if items or port.type.startswith("seq") else None
    outputs = session.run(None, feeds)
except Exception as error:
    sys.exit(f"onnxruntime fails: {error}")

results = {}
for port, value in zip(session.get_outputs(), outputs):
    is_sequence = isinstance(value, list)
    for at, item in enumerate(value if is_sequence else [value]):
        if isinstance(item, np.ndarray):
            name = f"{port.name}[{at}]" if is_sequence else port.name
            results[name] = item.astype(str) if item.dtype == object else item

for name, value in results.items():
    facts = [f"{value.dtype}{list(value.shape)}"]
    if value.dtype.kind == "f":
        facts.append(f"{np.isnan(value).sum()} NaN, {np.isinf(value).sum()} Inf")
    if value.dtype.kind in "fiub" and name in expected and expected[name].shape == value.shape:
        ours, theirs = expected[name].astype(float), value.astype(float)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        facts.append(
            f"at most {np.abs(ours[~same] - theirs[~same]).max(initial=0):g} from graphdbg"
        )
    print(f"{name!a}: {', '.join(facts)}")

if len(sys.argv) > 1:
    np.savez(sys.argv[1], **{f"output {name}": value for name, value in results.items()})
