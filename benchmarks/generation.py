"""Measures the memory of a generation: `python benchmarks/generation.py [smol] [7b]`.

smol  256 tokens of SmolLM2-135M must be onnxruntime's, and add no more to the opened session than
      the weights, the cache and --history. The model is exported once, which needs torch,
      transformers and onnxscript.
7b    A 4-bit model of Llama 7B's shape generates 4 tokens and steps back to the first, within its
      file size plus 1.5 GB. Its random weights take 4.3 GB in a temporary folder.

Each run has a process of its own, whose peak resident set counts. Exits with 1 past a limit.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from time import process_time
from typing import Any, BinaryIO, NamedTuple

import models
import numpy as np
import onnx
from measuring import in_new_process, peak_memory
from onnx import TensorProto, helper

from graphdbg.debugger import Session

PROMPT = [[504, 1573, 33059, 9318, 335]]  # "The old lighthouse stood on"
HISTORY = 512 << 20
GB = 1 << 30
LAYERS, WIDTH, HEADS, FEED_FORWARD, VOCABULARY, BLOCK = 32, 4096, 32, 11008, 32000, 32


class Generated(NamedTuple):
    tokens: list[int]
    seconds: float  # Of CPU time, for the tokens alone.
    peak: int
    cache: int = 0  # Bytes, in the last step: what it reads and what it gives.
    opened: int = 0  # The peak before the first step: Python, the libraries and the graph.


def on_graphdbg(model: Path, prompt: list[list[int]], count: int, back_to: str = "") -> Generated:
    session = Session(model, {"input_ids": prompt}, generate=count, history=HISTORY, threads=1)
    session.break_("next_token", f"$iter == {count - 1}", temporary=True)
    opened, started = peak_memory(), process_time()
    session.continue_()
    cache = sum(shown.value.nbytes for shown in session.locals() if "present" in shown.name)
    assert session.continue_().reason == "finished"
    seconds, tokens = process_time() - started, session.evaluate("tokens")[0].tolist()
    if back_to:
        session.break_(back_to, "$iter == 0")
        assert session.reverse_continue().frames[0].iteration == 0
        assert np.isfinite(session.evaluate("$out")).all()
    return Generated(tokens, seconds, peak_memory(), 2 * cache, opened)


def on_onnxruntime(model: Path, prompt: list[list[int]], count: int) -> Generated:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    ports = {port.name: port.shape for port in session.get_inputs()}
    pasts = [name for name in ports if name.startswith("past")]
    cache = [np.zeros((1, ports[name][1], 0, ports[name][3]), np.float32) for name in pasts]
    (ids,), done, started = [[*row] for row in prompt], 0, process_time()
    for _ in range(count):
        feed = {
            "input_ids": np.array([ids[done:]]),
            "attention_mask": np.ones((1, len(ids)), np.int64),
            "position_ids": np.arange(done, len(ids))[None],
        }
        feed = {name: value for name, value in feed.items() if name in ports}
        logits, *cache = session.run(None, feed | dict(zip(pasts, cache)))
        done = len(ids)
        ids.append(int(np.asarray(logits)[0, -1].argmax()))
    return Generated(ids[-count:], process_time() - started, peak_memory())


def report(name: str, ours: Generated, theirs: Generated, limit: int, parts: str) -> bool:
    is_same = ours.tokens == theirs.tokens
    print(f"{name}: {len(ours.tokens)} tokens, {'' if is_same else 'NOT '}onnxruntime's")
    print(f"  peak {ours.peak / GB:.2f} GB, limit {limit / GB:.2f} GB ({parts})")
    memory, time = ours.peak / theirs.peak, ours.seconds / theirs.seconds
    print(f"  {memory:.2f} times onnxruntime's memory, and {time:.1f} times its CPU time")
    return is_same and ours.peak <= limit


# SmolLM2.


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def smol() -> bool:
    """The folder has no config and no tokenizer, so no end token cuts the run short."""
    model = models.CACHE / "smol" / "model.onnx"
    if not model.exists():
        models.CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=models.CACHE) as folder:
            draft = Path(folder, "smol")
            draft.mkdir()
            in_new_process(models.export_smol, draft / model.name)
            draft.replace(model.parent)
    ours = in_new_process(on_graphdbg, model, PROMPT, 256)
    theirs = in_new_process(on_onnxruntime, model, PROMPT, 256)
    weights = size_of(model.parent)
    sizes = {"opened": ours.opened, "weights": weights, "cache": ours.cache, "history": HISTORY}
    parts = " + ".join(f"{name} {size / GB:.2f}" for name, size in sizes.items())
    return report("SmolLM2", ours, theirs, sum(sizes.values()), parts)


# A model of 7B shape, laid out as onnxruntime-genai does it.


class Llama:
    """Each weight goes straight to the data file, so writing takes little memory."""

    def __init__(self, data: BinaryIO) -> None:
        self._data, self._random = data, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, name: str, array: np.ndarray) -> str:
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=code, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        self._data.write(bytes(-self._data.tell() % 4096))
        place = {"location": "model.data", "offset": self._data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        array.tofile(self._data)
        self.weights.append(tensor)
        return name

    def op(self, op: str, name: str, *inputs: str, more: tuple[str, ...] = (), **attrs: Any) -> str:
        domain = "com.microsoft" if op in ("MatMulNBits", "GroupQueryAttention") else ""
        self.nodes.append(helper.make_node(op, inputs, [name, *more], name, domain=domain, **attrs))
        return name

    def product(self, name: str, x: str, rows: int, columns: int) -> str:
        blocks = columns, rows // BLOCK
        codes = self._random.integers(256, size=(*blocks, BLOCK // 2), dtype=np.uint8)
        scales = self._random.standard_normal(blocks, np.float32) / np.float32(5 * rows**0.5)
        stored = self.weight(f"{name}.codes", codes), self.weight(f"{name}.scales", scales)
        return self.op("MatMulNBits", name, x, *stored, K=rows, N=columns, bits=4, block_size=BLOCK)

    def norm(self, name: str, x: str) -> str:
        scale = self.weight(f"{name}.scale", np.ones(WIDTH, np.float32))
        return self.op("SimplifiedLayerNormalization", name, x, scale, axis=-1, epsilon=1e-5)

    def layer(self, at: int, x: str, lengths: tuple[str, str]) -> str:
        name = f"layers.{at}"
        normed = self.norm(f"{name}.attn_norm", x)
        heads = [self.product(f"{name}.{part}", normed, WIDTH, WIDTH) for part in "qkv"]
        mixed = self.op(
            "GroupQueryAttention",
            f"{name}.attn",
            *heads,
            *(f"past_key_values.{at}.{part}" for part in ("key", "value")),
            *(*lengths, "cos", "sin"),
            more=(f"present.{at}.key", f"present.{at}.value"),
            num_heads=HEADS,
            kv_num_heads=HEADS,
            do_rotary=1,
        )
        x = self.op("Add", f"{name}.attended", x, self.product(f"{name}.o", mixed, WIDTH, WIDTH))
        normed = self.norm(f"{name}.mlp_norm", x)
        gate, up = (
            self.product(f"{name}.{p}", normed, WIDTH, FEED_FORWARD) for p in ("gate", "up")
        )
        swish = self.op("Mul", f"{name}.swish", gate, self.op("Sigmoid", f"{name}.sigmoid", gate))
        hidden = self.op("Mul", f"{name}.hidden", swish, up)
        return self.op(
            "Add", f"{name}.out", x, self.product(f"{name}.down", hidden, FEED_FORWARD, WIDTH)
        )

    def model(self) -> onnx.ModelProto:
        head = WIDTH // HEADS
        angles = np.outer(np.arange(2048), 1e4 ** -np.linspace(0, 1, head // 2)).astype(np.float32)
        self.weight("cos", np.cos(angles))
        self.weight("sin", np.sin(angles))
        mask = self.op("Cast", "mask", "attention_mask", to=TensorProto.INT32)
        last = self.op("Constant", "last_axis", value_ints=[1])
        one = self.op("Constant", "one", value=helper.make_tensor("", TensorProto.INT32, [], [1]))
        counts = self.op("ReduceSum", "counts", mask, last, keepdims=0)
        lengths = (
            self.op("Sub", "ends", counts, one),
            self.op("ReduceMax", "total", counts, keepdims=0),
        )
        table = self.weight("embed", self._random.standard_normal((VOCABULARY, WIDTH), np.float32))
        x = self.op("Gather", "embedded", table, "input_ids")
        for at in range(LAYERS):
            x = self.layer(at, x, lengths)
        self.product("logits", self.norm("final_norm", x), WIDTH, VOCABULARY)

        def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            names = (f"{prefix}.{at}.{part}" for at in range(LAYERS) for part in ("key", "value"))
            return [port(name, TensorProto.FLOAT, ["batch", HEADS, length, head]) for name in names]

        port = helper.make_tensor_value_info
        inputs = [
            port("input_ids", TensorProto.INT64, ["batch", "tokens"]),
            port("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *cache("past_key_values", "past"),
        ]
        outputs = [port("logits", TensorProto.FLOAT, None), *cache("present", "total")]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_llama(model: Path) -> None:
    with model.with_suffix(".data").open("wb") as data:
        onnx.save(Llama(data).model(), model)


def seven_billion() -> bool:
    if shutil.disk_usage(tempfile.gettempdir()).free < 6 * GB:
        sys.exit(f"the 7B model needs 6 GB free in {tempfile.gettempdir()}")
    with tempfile.TemporaryDirectory() as folder:
        model, prompt = Path(folder, "model.onnx"), [[1, 450, 2030, 301, 18919]]
        in_new_process(write_llama, model)
        size = size_of(model.parent)
        ours = in_new_process(on_graphdbg, model, prompt, 4, "layers.5.attn")
        theirs = in_new_process(on_onnxruntime, model, prompt, 4)
    return report("7B, 4 bits", ours, theirs, size + 3 * GB // 2, f"file {size / GB:.2f} + 1.5")


if __name__ == "__main__":
    cases = {"smol": smol, "7b": seven_billion}
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="smol|7b")
    names = parser.parse_args().names or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {min(unknown)}")
    results = [cases[name]() for name in names]
    sys.exit(0 if all(results) else 1)
