"""Holds the watching of training to its targets: `python benchmarks/training.py [BATCH]`.

A four-layer transformer of width 256 trains with AdamW and clipping, on one thread. Watched steps,
plain ones and ones under `detect_anomaly` take turns in one process, so drift hits all alike.
Needs the dev extra. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

GRAPHDBG = Path(sys.executable).with_name("graphdbg")
_MOST_ADDED = 0.10
_MODEL = """
import json, resource, statistics, sys, time, warnings, torch
from torch import nn
warnings.simplefilter("ignore")
def trainer():
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(1000, 256), nn.TransformerEncoder(layer, 4), nn.Linear(256, 1000)
    )
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4)
    def step():
        ids = torch.randint(1000, (int(sys.argv[1]), 65))
        logits = model(ids[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        return loss.item()
    return step, sum(weight.nbytes for weight in model.parameters())
"""
_IN_TURNS = """
import contextlib
step = trainer()[0]
[tape] = torch.overrides._get_current_function_mode_stack()
def measured(anomalies):
    started = time.process_time()
    with torch.autograd.set_detect_anomaly(anomalies):
        step()
    return time.process_time() - started
seconds = {"plain": [], "watched": [], "detect_anomaly": []}
for _ in range(25):
    for way, taken in seconds.items():
        with contextlib.nullcontext() if way == "watched" else tape.paused():
            taken.append(measured(way == "detect_anomaly"))
print(json.dumps({way: statistics.median(taken) for way, taken in seconds.items()}))
"""
# The allocator is told to hand memory back, so that the figure is what is in use.
_MEMORY = """
import psutil
step, weights = trainer()
used = []
for number in range(1, 201):
    step()
    if number in (20, 200):
        used.append(psutil.Process().memory_info().rss)
print(json.dumps([weights, *used]))
"""


def measure(text: str, batch: str, *exec_options: str, is_watched: bool = True) -> list | dict:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "train.py")).write_text(_MODEL + text)
        runner = [GRAPHDBG, "exec", "--batch", *exec_options] if is_watched else [sys.executable]
        settings = {"OMP_NUM_THREADS": "1"}
        settings |= {"MALLOC_MMAP_THRESHOLD_": "65536"} if text is _MEMORY else {}
        command = [*runner, script, batch]
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | settings))


def main(batch: str = "8") -> int:
    is_met = True
    for options in ([], ["--no-copy"]):
        seconds = measure(_IN_TURNS, batch, *options)
        added = {way: seconds[way] / seconds["plain"] - 1 for way in ("watched", "detect_anomaly")}
        is_met &= added["watched"] <= _MOST_ADDED
        print(
            f"{' '.join(['exec', *options]):15} adds {added['watched']:.1%} to a step of "
            f"{seconds['plain'] * 1e3:.0f} ms; detect_anomaly adds {added['detect_anomaly']:.1%}"
        )
    weights, *plain = measure(_MEMORY, "1", is_watched=False)
    for options in ([], ["--no-copy"]):
        early, late = (a - b for a, b in zip(measure(_MEMORY, "1", *options)[1:], plain))
        copy = 3 * weights  # AdamW's state is twice the weights.
        is_met &= late < (0.15 if options else 1.15) * copy and late - early < 0.05 * copy
        print(
            f"{' '.join(['exec', *options]):15} adds {early / 1e6:.1f} MB after 20 steps and "
            f"{late / 1e6:.1f} MB after 200; the weights and their state are {copy / 1e6:.1f} MB"
        )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
