"""Compares real exports with their PyTorch models: `python benchmarks/export_compare.py [PART]`.

`healthy` checks four models, by both exporters, for false alarms and for the share of ops paired.
`cost` times `compare` on MiniLM beside a script that runs both once and beside PyTorch's own check.
"""

import argparse
import json
import re
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import alternate, run_command
from models import CACHE

FOLDER = CACHE / "exports"
GRAPHDBG = Path(sys.executable).with_name("graphdbg")
REPOSITORIES = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet50": "microsoft/resnet-50",
    "gpt2": "openai-community/gpt2",
    "whisper": "openai/whisper-tiny",
}
EXPORTERS = {"dynamo": True, "traced": False}
LEAST_PAIRED, MOST_TIMES_SCRIPT, LEAST_TIMES_FASTER = 1 / 3, 2, 20

RUN_BOTH = """
import sys, numpy, onnxruntime, torch
inputs = dict(numpy.load(sys.argv[3]))
onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)
torch.export.load(sys.argv[2]).module()(torch.from_numpy(inputs["x"]))
"""
# It needs the live export, so only the check itself is timed.
VERIFY = """
import sys, time, torch
from torch.onnx.verification import verify_onnx_program
program = torch.onnx.export(torch.export.load(sys.argv[1]), verbose=False)
started = time.perf_counter()
verify_onnx_program(program, compare_intermediates=True)
print(time.perf_counter() - started)
"""


def _build(name: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoModel

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: Any) -> None:
            super().__init__()
            self.model = model.encoder if name == "whisper" else model

        def forward(self, x: Any) -> Any:
            # Without a mask, GPT-2 calls an op that the tracing exporter lacks.
            mask = {"attention_mask": torch.ones_like(x)} if name == "gpt2" else {}
            return self.model(x, **mask)[0]

    torch.manual_seed(0)
    options = {"use_cache": False} if name == "gpt2" else {}
    module = FirstOutput(AutoModel.from_pretrained(REPOSITORIES[name], **options)).eval()
    shape = {"resnet50": (1, 3, 224, 224), "whisper": (1, 80, 3000)}.get(name)
    return module, torch.randn(shape) if shape else torch.randint(1000, 2000, (2, 32))


def export(name: str) -> None:
    if (FOLDER / f"{name}.npz").exists():
        return
    import torch

    warnings.simplefilter("ignore")
    FOLDER.mkdir(parents=True, exist_ok=True)
    module, x = _build(name)
    program = torch.export.export(module, (x,))
    torch.export.save(program, FOLDER / f"{name}.pt2")
    for exporter, dynamo in EXPORTERS.items():
        source, file = program if dynamo else module, FOLDER / f"{name}_{exporter}.onnx"
        torch.onnx.export(source, (x,), file, dynamo=dynamo, input_names=["x"], verbose=False)
    np.savez(FOLDER / name, x=x.numpy())


def _files(name: str, exporter: str) -> list[Path]:
    return [FOLDER / file for file in (f"{name}_{exporter}.onnx", f"{name}.pt2", f"{name}.npz")]


def _compare(name: str, exporter: str) -> list[Any]:
    onnx, source, inputs = _files(name, exporter)
    return [GRAPHDBG, "compare", onnx, source, "-i", inputs, "--json"]


def healthy() -> bool:
    is_met = True
    for name in REPOSITORIES:
        export(name)
        for exporter in EXPORTERS:
            done = subprocess.run(_compare(name, exporter), capture_output=True, text=True)
            reply = json.loads(done.stdout)
            paired, total = map(int, re.findall(r"\d+", reply["notes"][0].replace(",", ""))[:2])
            print(f"{name:9} {exporter}  exit {done.returncode}  {paired} of {total} ops paired")
            is_met &= done.returncode == 0 and paired >= LEAST_PAIRED * total
    return is_met


def cost() -> bool:
    export("minilm")
    files = _files("minilm", "dynamo")
    commands = {
        "compare": _compare("minilm", "dynamo"),
        "script": [sys.executable, "-c", RUN_BOTH, *files],
    }
    costs = alternate({key: partial(run_command, argv) for key, argv in commands.items()}, 3)
    for key, spent in costs.items():
        print(f"{key:8} {spent.seconds:.1f} s  {spent.peak >> 20} MB")
    verify = subprocess.check_output([sys.executable, "-c", VERIFY, files[1]], text=True)
    seconds = costs["compare"].seconds
    times, faster = seconds / costs["script"].seconds, float(verify.split()[-1]) / seconds
    print(f"{times:.2f}x the script; {faster:.1f}x faster than verify_onnx_program")
    return times <= MOST_TIMES_SCRIPT and faster >= LEAST_TIMES_FASTER


if __name__ == "__main__":
    parts = {"healthy": healthy, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    results = [part() for name, part in parts.items() if chosen in (None, name)]
    sys.exit(not all(results))
