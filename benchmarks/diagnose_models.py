"""Checks `diagnose` for false alarms and for its cost: `python benchmarks/diagnose_models.py`.

It must find nothing in the benchmark models, nor in the tiny architectures, and take at most ten
times as long as `scan`, each as a process. `--architectures` or `--models` does only that part.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import models
import numpy as np
from measuring import Cost, alternate

GRAPHDBG = Path(sys.executable).with_name("graphdbg")
MOST_SCANS = 10
CAUSAL_MODELS = {"gpt2"}


def _timed(*words: object) -> Cost:
    """A finding ends the benchmark."""
    started = time.perf_counter()
    done = subprocess.run([GRAPHDBG, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"graphdbg {' '.join(map(str, words))}:\n{done.stdout}{done.stderr}")
    return Cost(time.perf_counter() - started, 0)


def _padded_inputs(name: str) -> models.Inputs:
    """With padding, so that every check that can run does."""
    inputs = models.inputs(name, **({"batch": 2} if name == "gpt2" else {}))
    if "attention_mask" in inputs:
        inputs["attention_mask"][0, 40:] = 0
    return inputs


def ratio_to_scan(name: str) -> float:
    with TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "inputs.npz"), **_padded_inputs(name))
        words = models.path(name), "-i", file
        causal = ["--causal"] * (name in CAUSAL_MODELS)
        costs = alternate(
            {
                "scan": lambda: _timed("scan", *words, "--fail-on", "harm"),
                "diagnose": lambda: _timed("diagnose", *words, *causal),
            },
            rounds=3,
        )
    scan, diagnose = costs["scan"].seconds, costs["diagnose"].seconds
    print(f"{name:18} scan {scan:5.2f} s  diagnose {diagnose:5.2f} s  {diagnose / scan:4.1f} times")
    return diagnose / scan


def false_alarms() -> int:
    import architectures

    from graphdbg.debugger import Session

    count = 0
    for name in architectures.ARCHITECTURES:
        session = Session(f"{architectures.__file__}:{name}")
        findings = session.diagnose(causal=name in architectures.CAUSAL).findings
        print(f"{name:18} {'; '.join(finding.message for finding in findings) or 'no findings'}")
        count += len(findings)
    return count


if __name__ == "__main__":
    ratios = [] if "--architectures" in sys.argv else list(map(ratio_to_scan, models.MODELS))
    alarms = 0 if "--models" in sys.argv else false_alarms()
    sys.exit(alarms > 0 or max(ratios, default=0) > MOST_SCANS)
