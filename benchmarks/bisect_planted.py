"""Plants optimiser faults at the end of MiniLM: `python benchmarks/bisect_planted.py`.

`bisect` must place each within 4 nodes, in at most 40 trials. The time is given as a multiple of
one load and run on onnxruntime. Needs the dev extra. Exits with 1 if a fault is missed.
"""

import sys
import tempfile
from pathlib import Path
from time import perf_counter

import models
import onnx
import onnxruntime

from graphdbg.debugger import Session

MOST_NODES, MOST_TRIALS = 4, 40
# Each tail reads `last_hidden_state`. The nodes that make its fault are named `planted...`.
TAILS = {
    "wrong product": """
        first = Constant<value = int64 {0}>()
        tokens = Gather(last_hidden_state, first)
        weights = ReduceMax<axes=[1], keepdims=0>(tokens)
        [planted_flip] flipped = Transpose<perm=[1, 0]>(tokens)
        [planted_product] pooled = MatMul(flipped, weights)
        y = Neg(pooled)""",
    "merged quantisers": """
        coarse = Constant<value = float {0.5}>()
        fine = Constant<value = float {0.01}>()
        zero = Constant<value = uint8 {128}>()
        [planted_q1] q1 = QuantizeLinear(last_hidden_state, coarse, zero)
        [planted_d1] d1 = DequantizeLinear(q1, coarse, zero)
        [planted_q2] q2 = QuantizeLinear(d1, fine, zero)
        [planted_d2] d2 = DequantizeLinear(q2, fine, zero)
        y = Exp(d2)""",
    "lost tensor": """
        one = Constant<value = float {1}>()
        unit = Constant<value = float {1}>()
        [planted_cast] same = Cast<to=1>(last_hidden_state)
        [planted_ratio] ratio = Div(one, unit)
        [planted_scale] scaled = Mul(same, ratio)
        y = Sigmoid(scaled)""",
}


def planted(tail: str) -> onnx.ModelProto:
    model = onnx.load(models.path("minilm"))
    graph = onnx.parser.parse_graph(f"tail () => (float[] y) {{ {tail} }}")
    model.graph.node.extend(graph.node)
    del model.graph.output[:]
    model.graph.output.extend(graph.output)
    return model


def check(name: str, folder: Path) -> bool:
    onnx.save(planted(TAILS[name]), path := folder / "planted.onnx")
    inputs = models.inputs("minilm", batch=2, tokens=16)
    started = perf_counter()
    onnxruntime.InferenceSession(models.path("minilm")).run(None, inputs)
    middle = perf_counter()
    found = Session(path, inputs).bisect()
    ratio = (perf_counter() - middle) / (middle - started)
    is_placed = any(node.startswith("planted") for node in found.nodes)
    passed = is_placed and len(found.nodes) <= MOST_NODES and found.trials <= MOST_TRIALS
    print(
        f"{name:<18} {'ok' if passed else 'FAILED':<7}{len(found.nodes)} nodes, {found.trials} "
        f"trials, {ratio:.0f}× one run   {', '.join(found.optimizers) or found.verdict}"
    )
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = [check(name, Path(scratch)) for name in TAILS]
    sys.exit(0 if all(results) else 1)
