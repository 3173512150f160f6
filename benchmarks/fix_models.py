"""Mends real models with the installed command: `python benchmarks/fix_models.py [CASE]...`.

t5      flan-t5-small's encoder, which overflows in float16
minilm  MiniLM in QDQ form, which has a cosine of 0.39
sst2    DistilBERT as a sentiment classifier, in dynamic int8 and in QDQ form, with default options
resnet  ResNet-50 in QDQ form, with default options, on made-up pictures

Each written model is judged on other inputs. For the first two, the command's time is a multiple of
one run of the converted model in an open session; for the others, of one pass of the original over
the samples on onnxruntime. Needs benchmarks/requirements.txt. Exits with 1 if a bound is missed.
"""

import itertools
import logging
import random
import statistics
import sys
import tempfile
import timeit
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from time import thread_time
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
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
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
OPINION_PARTS = (
    "The hotel|This phone|His latest play|The delivery|Our guide|The series|That recipe|The course",
    " was superb| is a mess| seemed fairly plain| is not bad| took a while| is unusual| has flaws",
    ".|, yet I would choose it again.|, and few people noticed.|, though the start is slow.",
)


class Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[models.Inputs]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Any:
        return next(self._batches, None)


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
    original, quantised = models.path("minilm"), folder / "minilm_qdq.onnx"
    quantization.quantize_static(
        original, quantised, Reader(tokens(MINILM, TEXT[a : a + 2]) for a in (0, 2))
    )
    flags = "--mask", "attention_mask", "--error", "0.33"
    out, runs = fix(quantised, original, tokens(MINILM, TEXT[:8]), *flags)
    other = tokens(MINILM, TEXT[8:])

    def embeddings(model: Path) -> np.ndarray:
        pooled = (on_runtime(model, other) * other["attention_mask"][..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=-1, keepdims=True)

    cosine = (embeddings(out) * embeddings(original)).sum(-1).mean()
    megabytes = out.stat().st_size / 1e6
    figures = f"cosine {cosine:.3f}, {megabytes:.1f} MB"
    return verdict("MiniLM", cosine >= 0.96 and megabytes < 30, figures, runs)


def check_sst2(folder: Path) -> bool:
    import torch

    opinions = [*map("".join, itertools.product(*(part.split("|") for part in OPINION_PARTS)))]
    random.Random(0).shuffle(opinions)
    tokeniser = transformers.AutoTokenizer.from_pretrained(SST2)
    encode = partial(tokeniser, padding=True, return_token_type_ids=False)
    inputs = [dict(encode([text], return_tensors="np")) for text in (*TEXT, *opinions[:216])]
    example = dict(encode(TEXT[:2], return_tensors="pt"))
    module = transformers.AutoModelForSequenceClassification.from_pretrained(SST2).eval()
    axes = {name: {0: "batch", 1: "tokens"} for name in example}
    options = {"dynamic_shapes": axes, "output_names": ["logits"], "verbose": False}
    original, dynamic, static = (folder / f"sst2{kind}.onnx" for kind in ("", "_dynamic", "_qdq"))
    proto = torch.onnx.export(module, (), kwargs=example, **options).model_proto
    del proto.graph.value_info[:]  # The quantiser trips over the shapes of Gemm's weights.
    onnx.save(proto, original)
    quantization.quantize_dynamic(original, dynamic)
    quantization.quantize_static(original, static, Reader(inputs[:32]))
    mend = partial(check_classifier, original=original, samples=inputs[:32], unseen=inputs[32:])
    return mend(dynamic, most_flips=3, most_time=0.9) & mend(static, most_flips=3, most_time=0.9)


def check_resnet(folder: Path) -> bool:
    """Without VNNI, integer convolutions are no faster than float ones."""
    original, static = models.path("resnet50"), folder / "resnet50_qdq.onnx"
    [name], blocks = (
        models.inputs("resnet50"),
        np.random.default_rng(0).normal(size=(66, 1, 3, 7, 7)),
    )
    inputs = [{name: np.float32(np.kron(picture, np.ones((32, 32))))} for picture in blocks]
    quantization.quantize_static(original, static, Reader(inputs[:16]))
    return check_classifier(static, original, inputs[:16], inputs[16:], most_flips=5, most_time=1.1)


def bytes_of(model: Path) -> int:
    return sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*"))


def check_classifier(
    converted: Path,
    original: Path,
    samples: list[models.Inputs],
    unseen: list[models.Inputs],
    most_flips: int,
    most_time: float,
) -> bool:
    (folder := converted.with_suffix("")).mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number:03}.npz", **sample)
    out = converted.with_name("fixed.onnx")
    command = measuring.run_command([GRAPHDBG, "fix", converted, original, "-i", folder, "-o", out])

    def labels(session: Any, inputs: list[models.Inputs]) -> np.ndarray:
        return np.array([session.run(None, one)[0].argmax() for one in inputs])

    def cpu_seconds(session: Any) -> float:
        return timeit.timeit(partial(labels, session, samples), timer=thread_time, number=1)

    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    pair = [onnxruntime.InferenceSession(model, one_thread) for model in (out, original)]
    flips = np.count_nonzero(labels(pair[0], unseen) != labels(pair[1], unseen))
    turns = [[cpu_seconds(session) for session in pair] for _ in range(5)]
    time, size = np.divide(*np.min(turns, 0)), bytes_of(out) / bytes_of(original)
    usual = onnxruntime.InferenceSession(original)
    passes = command.seconds / min(measuring.timed(labels, usual, samples) for _ in range(3))
    figures = (
        f"{flips} of {len(unseen)} labels flip, {size:.2f} of the size, {time:.2f} of the time"
    )
    passed = flips <= most_flips and size <= 0.4 and time <= most_time and passes <= 150
    return verdict(converted.stem, passed, figures, passes, "pass")


def verdict(name: str, passed: bool, figures: str, runs: float, unit: str = "run") -> bool:
    print(f"{name:<14}{'ok' if passed else 'FAILED':<8}{figures}, {runs:.0f}× one {unit}")
    return passed


CASES = {"t5": check_t5, "minilm": check_minilm, "sst2": check_sst2, "resnet": check_resnet}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if not set(sys.argv[1:]) <= set(CASES):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        results = [CASES[name](Path(scratch)) for name in sys.argv[1:] or CASES]
    sys.exit(0 if all(results) else 1)
