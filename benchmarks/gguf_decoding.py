"""Holds a GGUF model's generation against llama.cpp's: `python benchmarks/gguf_decoding.py [FILE]`.

FILE is a GGUF file in f16. Without one, it writes a model of SmolLM2-135M's shape with random
weights. The file and its Q8_0 and Q4_K_M forms each generate 64 tokens, on both sides by turns:
on all the cores, as both do by default, and then on one. Each has its default settings otherwise,
which for llama.cpp are flash attention and repacked weights. The machine must be quiet.

Then a file with a large vocabulary, whose output matrix is 1.2 GB as float32, is stopped at that
matrix, scanned, diagnosed and reported on: in Q4_0, and in Q4_1, which has no compiled kernel.

Exits with 1 if a token is not llama.cpp's or within a near tie of it, if a step in f16 or Q8_0
takes more than 3 times llama.cpp's, or if memory exceeds the file, --history and 1 GB.
"""

import argparse
import ctypes
import gc
import os
import resource
import statistics
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from measuring import Worker, in_new_process, peak_memory

from graphdbg.debugger import Session
from graphdbg.debugger.history.checkpoints import parse_size
from graphdbg.debugger.target import DEFAULT_HISTORY

PROMPT = [504, 1573, 33059, 9318, 335]  # To SmolLM2, "The old lighthouse stood on".
TURNS, STEPS_IN_A_TURN = 8, 8
HISTORY, GB = parse_size(DEFAULT_HISTORY), 1 << 30
SLOWEST = 3
NEAR_TIE = 0.3  # Of logits. In Q4_K_M, flash attention makes llama.cpp part from itself so far.


class Sizes(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    feed_forward: int
    vocabulary: int


SMOL, WORDY = Sizes(30, 576, 9, 3, 1536, 49152), Sizes(2, 2048, 16, 4, 2048, 160_000)


class Turn(NamedTuple):
    seconds: float  # For one step.
    tokens: list[int]


def write_random(path: Path, sizes: Sizes) -> None:
    layers, width, heads, key_heads, feed_forward, vocabulary = sizes
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")
    keys = width // heads * key_heads
    layer = {"attn_q": width, "attn_k": keys, "attn_v": keys, "attn_output": width}
    layer |= {"ffn_gate": feed_forward, "ffn_up": feed_forward, "ffn_down": width}
    rows = {f"blk.{at}.{name}": count for at in range(layers) for name, count in layer.items()}
    for name, count in ({"token_embd": vocabulary} | rows).items():
        terms = feed_forward if name.endswith("down") else width
        weight = random.standard_normal((count, terms), np.float32) * terms**-0.5
        writer.add_tensor(f"{name}.weight", weight.astype(np.float16))
    norms = [f"blk.{at}.{name}" for at in range(layers) for name in ("attn_norm", "ffn_norm")]
    for name in (*norms, "output_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(source: Path, path: Path, kind: str, is_pure: bool = False) -> None:
    llama_cpp = import_module("llama_cpp")
    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, None)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.pure = gguf.LlamaFileType[f"MOSTLY_{kind}"], is_pure
    assert not llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options))


# Each side has a process of its own, and keeps its state there between turns.
_state: dict = {}


def our_turn(path: Path, threads: int) -> Turn:
    """The first call only reads the prompt."""
    if not (session := _state.get("session")):
        count = TURNS * STEPS_IN_A_TURN + 2
        inputs = {"input_ids": [PROMPT]}
        session = Session(path, inputs, generate=count, threads=threads)
        _state["session"] = session
        session.break_("next_input_ids", f"$iter % {STEPS_IN_A_TURN} == 0")
    started = time.perf_counter()
    assert session.continue_().reason == "breakpoint"
    seconds = (time.perf_counter() - started) / STEPS_IN_A_TURN
    return Turn(seconds, [*session.evaluate("tokens")[0].tolist(), *session.evaluate("$in1")])


def our_peak(file_size: int) -> int:
    """With that of the child that recorded the graph, less the file, which both have mapped."""
    peak = peak_memory()
    _state.clear()
    gc.collect()
    return peak + max(peak_memory(resource.RUSAGE_CHILDREN) - file_size, 0)


def inspect_output(path: Path) -> int:
    """Gives the peak."""
    session = _state["session"] = Session(path, {"input_ids": [PROMPT]})
    session.break_("result_output")
    assert session.continue_().values[0].summary
    session.scan()
    session.diagnose()
    session.report(path.with_suffix(".html"))
    del session
    return our_peak(path.stat().st_size)


def measure_memory(kind: str, path: Path) -> bool:
    peak, limit = in_new_process(inspect_output, path), path.stat().st_size + HISTORY + GB
    print(f"{kind:7} with a large vocabulary: peak {peak / GB:.2f} of {limit / GB:.2f} GB")
    return peak <= limit


def their_turn(path: Path, threads: int, tokens: list[int]) -> tuple[float, float]:
    """Follows our tokens. Gives a step's time, and how far below its best it puts any of them."""
    llama_cpp = import_module("llama_cpp")
    if not (llama := _state.get("llama")):
        options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": True}
        llama = _state["llama"] = llama_cpp.Llama(str(path), verbose=False, **options)
    text, seconds, gap = [*PROMPT, *tokens], 0.0, 0.0
    for end in range(max(llama.n_tokens + 1, len(PROMPT)), len(text)):
        started = time.perf_counter()
        llama.eval(text[llama.n_tokens : end])
        scores = llama_cpp.llama_get_logits_ith(llama.ctx, -1)
        seconds += time.perf_counter() - started
        logits = np.ctypeslib.as_array(scores, (llama.n_vocab(),))
        gap = max(gap, float(logits.max() - logits[text[end]]))
    return seconds / STEPS_IN_A_TURN, gap


def measure(kind: str, path: Path, threads: int) -> bool:
    times, gap, size = [], 0.0, path.stat().st_size
    with Worker() as ours, Worker() as theirs:
        for _ in range(1 + TURNS):
            turn = ours.call(our_turn, path, threads)
            seconds, apart = theirs.call(their_turn, path, threads, turn.tokens)
            times.append((turn.seconds, seconds))
            gap = max(gap, apart)
            time.sleep(0.2)  # Until llama.cpp's threads have stopped spinning.
        peak, limit = ours.call(our_peak, size), size + HISTORY + GB
    own, peer = (statistics.median(side) for side in zip(*times[1:]))
    print(
        f"{kind:7} on {threads}: {own * 1e3:5.1f} ms a step,"
        f" {own / peer:.1f} times llama.cpp's {peer * 1e3:.1f};"
        f" peak {peak / GB:.2f} of {limit / GB:.2f} GB; tokens at most {gap:.2f} below its best"
    )
    return (own <= SLOWEST * peer or kind == "Q4_K_M") and peak <= limit and gap <= NEAR_TIE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--threads", type=int, help="only on so many, and no large vocabulary")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = {"f16": arguments.file or Path(folder, "f16.gguf")}
        if arguments.file is None:
            in_new_process(write_random, files["f16"], SMOL)
        for kind in ("Q8_0", "Q4_K_M"):
            files[kind] = Path(folder, f"{kind}.gguf")
            in_new_process(quantise, files["f16"], files[kind], kind)
        counts = [arguments.threads] if arguments.threads else dict.fromkeys([os.cpu_count(), 1])
        passed = [measure(*file, count or 1) for count in counts for file in files.items()]
        if not arguments.threads:
            in_new_process(write_random, wordy := Path(folder, "wordy.gguf"), WORDY)
            for kind in ("Q4_0", "Q4_1"):
                in_new_process(quantise, wordy, path := wordy.with_stem(kind), kind, True)
                passed.append(measure_memory(kind, path))
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
