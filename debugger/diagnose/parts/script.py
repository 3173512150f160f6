"""A reproducer written by graphdbg. It needs only numpy and what `run` imports.

Runs MODEL on inputs.npz, and sets the results beside the right ones. Exits non-zero if the
model fails, or they are past RTOL. `python run.py FILE.npz` also saves the results.
"""

import sys
from pathlib import Path

import numpy as np

MODEL = ""
# The sequences among the inputs. Their items are stored as name[0], name[1] ...
SEQUENCE_LENGTHS = {}
# By the size of a float in bytes. If it is empty, the results are only shown.
RTOL = {}
# Without one, it is rtol times the root mean square of the right output.
ATOL = None
# For each output, how far the engine's own way of rounding may move an element.
LEEWAY = {}


def run(model_path: str, inputs: dict) -> dict:
    raise NotImplementedError


def right_outputs(model_path: str, inputs: dict) -> dict:
    return dict(np.load(folder / "outputs.npz"))  # They are graphdbg's.


def tensors(outputs: dict) -> dict:
    found = {}
    for name, value in outputs.items():
        if isinstance(value, list):
            found |= tensors({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif value is not None:
            array = np.array(sorted(value.items()) if isinstance(value, dict) else value)
            found[name] = array.astype(str) if array.dtype == object else array
    return found


folder = Path(__file__).resolve().parent
model, inputs = str(folder / MODEL), dict(np.load(folder / "inputs.npz"))
for name, length in SEQUENCE_LENGTHS.items():
    inputs[name] = [inputs.pop(f"{name}[{at}]") for at in range(length)]
expected = tensors(right_outputs(model, inputs))
try:
    actual = tensors(run(model, inputs))
except Exception as error:
    sys.exit(f"it fails: {error}")

for name, value in actual.items():
    facts = [f"{value.dtype}{list(value.shape)}"]
    if value.dtype.kind == "f":
        facts.append(f"{np.isnan(value).sum()} NaN, {np.isinf(value).sum()} Inf")
    if value.dtype.kind in "fiub" and name in expected and expected[name].shape == value.shape:
        right, got = expected[name].astype(float), value.astype(float)
        apart = (right != got) & ~(np.isnan(right) & np.isnan(got))
        facts.append(f"at most {np.abs(right[apart] - got[apart]).max(initial=0):g} off")
    print(f"{name!a}: {', '.join(facts)}")
if len(sys.argv) > 1:
    np.savez(sys.argv[1], **{f"output {name}": value for name, value in actual.items()})

for name, right in expected.items() if RTOL else ():
    assert name in actual, f"there is no output {name!a}"
    assert actual[name].shape == right.shape, f"{name!a} is {actual[name].shape}, not {right.shape}"
    if right.dtype.kind == "f":
        rtol, finite = RTOL[right.itemsize], right[np.isfinite(right) & (right > -9e3)]
        typical = np.linalg.norm(finite.astype(float)) / np.sqrt(finite.size or 1)
        atol = rtol * typical if ATOL is None else ATOL
        atol += LEEWAY.get(name, 0)
        np.testing.assert_allclose(actual[name], right, rtol, atol, err_msg=ascii(name))
    elif LEEWAY.get(name):
        wide = actual[name].astype(float)
        np.testing.assert_allclose(wide, right, 0, LEEWAY[name], err_msg=ascii(name))
    else:
        np.testing.assert_array_equal(actual[name], right, err_msg=ascii(name))
if RTOL:
    print("the fault is gone")
