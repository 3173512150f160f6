"""Checks `compare --sort impact` against experiments on onnxruntime.

    python benchmarks/impact_truth.py layers MODEL_Q4 ORIGINAL INPUTS.npz [--peer GRAPHDBG]
    python benchmarks/impact_truth.py quantisers MODEL_QDQ ORIGINAL INPUTS.npz --unseen OTHER.npz

`layers` quantises one MatMulNBits product at a time, and sets the first output's true error beside
the ranking's. `quantisers` takes out the quantisers that the ranking blames, and gives the mean
cosine of the pooled embeddings on other inputs. `--peer` is another graphdbg to time against.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

OURS = str(Path(sys.executable).with_name("graphdbg"))


def ranking(program: str, args: argparse.Namespace, *options: str) -> tuple[list[dict], float]:
    command = [program, "compare", args.model, args.original, "-i", args.inputs, "--json"]
    started = time.perf_counter()
    done = subprocess.run(
        [*command, "--sort", "impact", *options], capture_output=True, check=False
    )
    return json.loads(done.stdout)["rows"], time.perf_counter() - started


def session_of(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def switchable(original: onnx.ModelProto, quantised: onnx.ModelProto) -> list[str]:
    """Puts both forms of each product under an If, so that one session serves every trial."""
    helper, graph = onnx.helper, original.graph
    products = {n.output[0]: n for n in quantised.graph.node if n.op_type == "MatMulNBits"}
    weights = {name for node in products.values() for name in node.input[1:]}
    graph.initializer.extend(w for w in quantised.graph.initializer if w.name in weights)
    original.opset_import.append(helper.make_opsetid("com.microsoft", 1))

    def branch(node: onnx.NodeProto, suffix: str) -> onnx.GraphProto:
        node.output[0] += suffix
        result = helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
        return helper.make_graph([node], node.output[0], [], [result])

    for node in graph.node:
        if (name := node.output[0]) in products:
            sides = {"then_branch": branch(products[name], "/q"), "else_branch": branch(node, "/f")}
            node.CopyFrom(helper.make_node("If", [f"{name}?"], [name], **sides))
            graph.input.append(helper.make_tensor_value_info(f"{name}?", onnx.TensorProto.BOOL, []))
    return list(products)


def check_layers(args: argparse.Namespace) -> None:
    rows, _ = ranking(OURS, args)
    if args.peer:
        ratios = [ranking(OURS, args)[1] / ranking(args.peer, args)[1] for _ in range(3)]
        print(f"time against the peer, the median of three turns: {np.median(ratios):.2f}")
    model, given = onnx.load(args.original), dict(np.load(args.inputs))
    for needed in model.graph.input:  # A cache starts empty.
        dims = needed.type.tensor_type.shape.dim
        shape = [dim.dim_value or int(not axis) for axis, dim in enumerate(dims)]
        given.setdefault(needed.name, np.zeros(shape, np.float32))
    names = switchable(model, onnx.load(args.model))
    session = session_of(model)

    def output(chosen: str | None) -> np.ndarray:
        switches = {f"{name}?": np.array(name == chosen) for name in names}
        return np.asarray(session.run([model.graph.output[0].name], given | switches)[0])

    right = output(None)
    truth = {name: np.linalg.norm(output(name) - right) / np.linalg.norm(right) for name in names}
    order = sorted(names, key=lambda name: -truth[name])
    for row in rows[:10]:
        rank, true = order.index(row["tensor"]) + 1, truth[row["tensor"]]
        print(f"{row['module']:40} {row['impact']:.4f}, truly {true:.4f} and number {rank}")
    ratios = [
        r["impact"] / truth[r["tensor"]] for r in rows if r["estimated"] and r["tensor"] in truth
    ]
    print("estimate / truth at 0, 5, 50, 95, 100%:", np.percentile(ratios, [0, 5, 50, 95, 100]))


def without(model: onnx.ModelProto, quantisers: set[str]) -> onnx.ModelProto:
    sources = {n.output[0]: n.input[0] for n in model.graph.node if n.name in quantisers}
    for node in model.graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in sources:
            node.CopyFrom(onnx.helper.make_node("Identity", [sources[node.input[0]]], node.output))
    return model


def check_quantisers(args: argparse.Namespace) -> None:
    rows, _ = ranking(OURS, args, "--mask", "attention_mask")
    blamed = [row["quantiser"]["node"] for row in rows if row["quantiser"]]
    unseen = dict(np.load(args.unseen))

    def embeddings(model: onnx.ModelProto) -> np.ndarray:
        pooled = (session_of(model).run(None, unseen)[0] * unseen["attention_mask"][..., None]).sum(
            1
        )
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    right = embeddings(onnx.load(args.original))
    for count in (0, 7, 25, 60, len(blamed)):
        cosines = (embeddings(without(onnx.load(args.model), set(blamed[:count]))) * right).sum(1)
        print(f"without the worst {count}: cosine {cosines.mean():.3f}")


if __name__ == "__main__":
    checks = {"layers": check_layers, "quantisers": check_quantisers}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("check", choices=checks)
    for argument in ("model", "original", "inputs", "--unseen", "--peer"):
        parser.add_argument(argument)
    arguments = parser.parse_args()
    checks[arguments.check](arguments)
