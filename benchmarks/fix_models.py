"""Mends two real models with the installed command: `python benchmarks/fix_models.py`.

flan-t5-small's encoder overflows in float16, and MiniLM in QDQ form has a cosine of 0.39. Each
written model is judged on other text. The time is given as a multiple of one run of the converted
model in an open session. Needs benchmarks/requirements.txt. Exits with 1 if a bound is missed.
"""

import logging
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import measuring
import models
import numpy as np
import onnx
import onnxruntime
import transformers
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from graphdbg.debugger import Session

GRAPHDBG = Path(sys.executable).with_name("graphdbg")
T5, MINILM = "google/flan-t5-small", "sentence-transformers/all-MiniLM-L6-v2"
TEXT = """The ferry leaves the harbour at a quarter past seven.
Prices rose by three per cent last year, though wages did not keep up with them.
Which way is the library?
Bees carry pollen from one flower to the next.
The second act drags, but the music is lovely.
A compiler turns source code into machine code.
Take two tablets with water before meals.
Snow will reach the hills by evening.
She won the final in straight sets.
I would like to change the address on my account.
The bridge was finished in 1894.
Stir the rice until it has soaked up the stock.
Light from that star is older than the pyramids.
Our train stood outside the station for an hour.
The cat hid under the stairs.
Is there a good introduction to linear algebra?""".splitlines()


def tokens(source: str, sentences: list[str]) -> models.Inputs:
    tokeniser = transformers.AutoTokenizer.from_pretrained(source)
    return dict(tokeniser(sentences, padding=True, return_tensors="np"))


def export_t5(target: Path) -> None:
    import torch

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            whole = transformers.T5EncoderModel.from_pretrained(T5, attn_implementation="eager")
            self.encoder = whole.encoder

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.encoder(input_ids, attention_mask).last_hidden_state

    example = tuple(map(torch.from_numpy, tokens(T5, TEXT[:2]).values()))
    axes = [{0: "batch", 1: "tokens"}] * 2
    options = {"dynamic_shapes": axes, "external_data": False, "verbose": False}
    torch.onnx.export(Encoder().eval(), example, target, **options)


def on_runtime(model: Path, inputs: models.Inputs) -> np.ndarray:
    return onnxruntime.InferenceSession(model).run(None, inputs)[0]


def on_graphdbg(model: Path, inputs: models.Inputs) -> np.ndarray:
    session = Session(model, inputs)
    session.continue_()
    return next(iter(session.outputs().values()))


def fix(converted: Path, original: Path, inputs: models.Inputs, *flags: str) -> tuple[Path, float]:
    """The written model, and the command's time in runs: the median of three turns."""
    out, sample = converted.with_name("fixed.onnx"), converted.with_name("sample.npz")
    np.savez(sample, **inputs)
    session = Session(converted, inputs)
    command = [GRAPHDBG, "fix", converted, original, "-i", sample, "-o", out, *flags]

    def turn() -> float:
        one_run = statistics.median(measuring.timed(session.run) for _ in range(5))
        return measuring.run_command(command).seconds / one_run

    return out, statistics.median(turn() for _ in range(3))


def check_t5(folder: Path) -> bool:
    original, half = folder / "t5.onnx", folder / "t5_f16.onnx"
    export_t5(original)
    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), half)
    out, runs = fix(half, original, tokens(T5, TEXT[:2]), "--error", "0.01")
    other = tokens(T5, [" ".join(TEXT[2:10]), *TEXT[10:]])
    expected = on_runtime(original, other)
    here, there = (
        np.linalg.norm(engine(out, other) - expected) / np.linalg.norm(expected)
        for engine in (on_graphdbg, on_runtime)
    )
    growth = out.stat().st_size / half.stat().st_size
    figures = f"error {here:.4f} here, {there:.4f} on onnxruntime, {growth:.2f}× the size"
    return verdict("T5", max(here, there) <= 0.02 and growth <= 1.1 and runs <= 60, figures, runs)


def check_minilm(folder: Path) -> bool:
    class Reader(quantization.CalibrationDataReader):
        batches = iter([tokens(MINILM, TEXT[:2]), tokens(MINILM, TEXT[2:4])])

        def get_next(self) -> Any:
            return next(self.batches, None)

    original, quantised = models.path("minilm"), folder / "minilm_qdq.onnx"
    quantization.quantize_static(original, quantised, Reader())
    flags = "--mask", "attention_mask", "--error", "0.33"
    out, runs = fix(quantised, original, tokens(MINILM, TEXT[:8]), *flags)
    other = tokens(MINILM, TEXT[8:])

    def embeddings(model: Path) -> np.ndarray:
        pooled = (on_runtime(model, other) * other["attention_mask"][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=-1, keepdims=True)

    cosine = (embeddings(out) * embeddings(original)).sum(-1).mean()
    left = sum(node.op_type == "QuantizeLinear" for node in onnx.load(out).graph.node)
    megabytes = out.stat().st_size / 1e6
    figures = f"cosine {cosine:.3f}, {left} quantisers left, {megabytes:.1f} MB"
    return verdict("MiniLM", cosine >= 0.94 and left >= 220 and megabytes < 30, figures, runs)


def verdict(name: str, passed: bool, figures: str, runs: float) -> bool:
    print(f"{name:<8}{'ok' if passed else 'FAILED':<8}{figures}, {runs:.0f}× one run")
    return passed


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        results = [check(Path(scratch)) for check in (check_t5, check_minilm)]
    sys.exit(0 if all(results) else 1)
