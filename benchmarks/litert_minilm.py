"""MiniLM as litert-torch converts it: `python benchmarks/litert_minilm.py [PART...] [--python P]`.

`healthy` checks that no op is opaque, and that `compare` finds no fault against the source.
`speed` times a warm run beside LiteRT's, on as many threads. `int8` has ai-edge-quantizer leave
in float what `--sort impact` advises, and holds LiteRT's error against the prediction.

P is a Python that has litert-torch, ai-edge-quantizer and transformers; by default, this one.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import litert_converting as converting
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from measuring import Cost, alternate, timed
from models import CACHE

from graphdbg.debugger import Session

FOLDER = CACHE / "litert"
FLOAT, SOURCE = FOLDER / "float.tflite", f"{converting.__file__}:build"
MOST_TIMES_LITERT, MOST_TIMES_PREDICTED = 2, 1.5
TRIALS = {
    "builtin kernels": ("example", OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
    "XNNPACK": ("example", OpResolverType.AUTO),
    "XNNPACK, an unseen sentence": ("unseen", OpResolverType.AUTO),
}


def _run_converter(python: str, *arguments: object) -> None:
    command = [python, converting.__file__, *map(str, arguments)]
    if (done := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")


def _inputs(name: str) -> dict[str, np.ndarray]:
    return dict(np.load(FOLDER / f"{name}.npz"))


def _on_litert(model: Path, inputs: str, kernels: OpResolverType) -> np.ndarray:
    runner = Interpreter(str(model), experimental_op_resolver_type=kernels).get_signature_runner()
    [(name, output)] = runner(**_inputs(inputs)).items()
    scale, zero_point = runner.get_output_details()[name]["quantization"]
    return (output.astype(np.float32) - zero_point) * scale if scale else output


def _error(model: Path, inputs: str, kernels: OpResolverType) -> float:
    """Relative L2, at the real tokens. No part of graphdbg has a hand in it."""
    is_real = _inputs(inputs)["args_1"] > 0
    value, right = (_on_litert(file, inputs, kernels)[is_real] for file in (model, FLOAT))
    return float(np.linalg.norm(value - right) / np.linalg.norm(right))


def healthy(python: str) -> bool:
    session = Session(FLOAT, inputs=_inputs("example"))
    opaque = [op.op for op in session.info_ops() if op.runs_on != "instructions"]
    print(f"opaque ops: {', '.join(opaque) or 'none'}")
    is_sound = not opaque
    for model in FLOAT, FOLDER / "dynamic.tflite":
        compared = Session(model, inputs=_inputs("example")).compare(SOURCE)
        faults = [fault.difference for fault in compared.faults if not fault.is_rounding]
        print(
            f"{model.name} against its source: {compared.matched} tensors paired, "
            f"off by {compared.error:.2g}, faults: {'; '.join(faults) or 'none'}"
        )
        is_sound &= not faults and (model != FLOAT or not compared.has_finding)
    return is_sound


def speed(python: str) -> bool:
    is_fast, inputs = True, _inputs("example")
    for threads in sorted({1, os.cpu_count() or 1}):
        for name in "float", *converting.RECIPES:
            model = FOLDER / f"{name}.tflite"
            session = Session(model, inputs=inputs, threads=threads)
            runner = Interpreter(str(model), num_threads=threads).get_signature_runner()
            turns = {
                "graphdbg": partial(_warm_run, session),
                "LiteRT": lambda runner=runner: Cost(timed(partial(runner, **inputs)), 0),
            }
            ours, theirs = (cost.seconds for cost in alternate(turns, 7).values())
            print(
                f"{name}, {threads} threads: {ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, "
                f"{ours / theirs:.2f} times"
            )
            is_fast &= name != "float" or ours <= MOST_TIMES_LITERT * theirs
    return is_fast


def _warm_run(session: Session) -> Cost:
    session.restart()
    return Cost(timed(session.continue_), 0)


def int8(python: str) -> bool:
    is_as_predicted, rules, mixed = True, FOLDER / "rules.json", FOLDER / "mixed.tflite"
    for name, other in ("dynamic", FLOAT), ("static", FLOAT), ("static", SOURCE):
        session = Session(model := FOLDER / f"{name}.tflite", inputs=_inputs("example"))
        kept = session.compare(other, sort="impact", mask="args_1").keep_in_float
        assert kept is not None
        rules.write_text(json.dumps(kept.recipe), encoding="utf-8")
        _run_converter(python, "quantise", FOLDER, name, mixed, rules)
        print(
            f"{name}, against {Path(other).name}: {len(kept.ops)} ops in float, with "
            f"{kept.weights:.0%} of the weights\n"
            f"  predicted: {kept.error_before:.3f} to {kept.error:.3f}"
        )
        for title, (inputs, kernels) in TRIALS.items():
            before, after = (_error(file, inputs, kernels) for file in (model, mixed))
            print(f"  {title}: {before:.3f} to {after:.3f}")
            if inputs == "example":
                is_as_predicted &= after <= MOST_TIMES_PREDICTED * kept.error < before
    return is_as_predicted


if __name__ == "__main__":
    parts = {part.__name__: part for part in (healthy, speed, int8)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not FLOAT.exists():
        _run_converter(given.python, "convert", FOLDER)
    for recipe in converting.RECIPES:
        if not (file := FOLDER / f"{recipe}.tflite").exists():
            _run_converter(given.python, "quantise", FOLDER, recipe, file)
    results = [parts[name](given.python) for name in given.parts or parts]
    sys.exit(not all(results))
