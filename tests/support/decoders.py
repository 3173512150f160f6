"""Tiny decoders under the names that real exporters use, and a plain onnxruntime loop over them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH, LAYERS = 24, 8, 2
WORDS = ["<pad>", "</s>", *"abcdefghijklmnopqrstuv"]
PARTS = [(layer, part) for layer in range(LAYERS) for part in ("key", "value")]

# The inputs beside the ids and the cache, and the patterns of the cache's names.
_PLAIN = "past_key_values.{0}.{1}", "present.{0}.{1}"
_SELF = "past_key_values.{0}.decoder.{1}", "present.{0}.decoder.{1}"
_CROSS = "past_key_values.{0}.encoder.{1}", "present.{0}.encoder.{1}"
KINDS = {
    "optimum": (["attention_mask", "position_ids"], _PLAIN, None),
    "optimum without a cache": (["attention_mask", "position_ids"], (None, _PLAIN[1]), None),
    "optimum merged": (["attention_mask", "position_ids", "use_cache_branch"], _PLAIN, None),
    "genai": (["attention_mask"], _PLAIN, None),
    "whisper merged": (
        ["encoder_hidden_states", "use_cache_branch", "cache_position"],
        _SELF,
        _CROSS,
    ),
    "whisper without a cache": (["encoder_hidden_states"], (None, _SELF[1]), (None, _CROSS[1])),
    "whisper with past": ([], _SELF, (_CROSS[0], None)),
    "whisper genai": (
        [],
        ("past_{1}_self_{0}", "present_{1}_self_{0}"),
        ("past_{1}_cross_{0}", None),
    ),
    "t5 merged": (
        ["encoder_attention_mask", "encoder_hidden_states", "use_cache_branch"],
        _SELF,
        _CROSS,
    ),
}
_TYPES = {
    "input_ids": (TensorProto.INT64, ["batch_size", "sequence_length"]),
    "position_ids": (TensorProto.INT64, ["batch_size", "sequence_length"]),
    "attention_mask": (TensorProto.INT64, ["batch_size", "past_sequence_length + sequence_length"]),
    "cache_position": (TensorProto.INT64, ["sequence_length"]),
    "use_cache_branch": (TensorProto.BOOL, [1]),
    "encoder_attention_mask": (TensorProto.INT64, ["batch_size", "encoder_sequence_length"]),
    "encoder_hidden_states": (TensorProto.FLOAT, ["batch_size", "encoder_sequence_length", WIDTH]),
}


def names(pattern):
    return [pattern.format(*part) for part in PARTS] if pattern else []


class _Builder:
    def __init__(self, kind, weights, fault, tag=""):
        self.extras, self.own, cross = KINDS[kind]
        self.cross = cross or (None, None)
        self.nodes, self.weights, self.fault, self.tag = [], weights, fault, tag

    def op(self, op, *inputs, name=None, out=None, **attrs):
        name = name or f"/{op}_{len(self.nodes)}"
        out = (out or f"{name}_output_0") + self.tag
        self.nodes.append(helper.make_node(op, inputs, [out], name + self.tag, **attrs))
        return out

    def number(self, value, dtype=np.int64):
        self.weights[f"{np.dtype(dtype)}_{value}"] = np.array(value, dtype)
        return f"{np.dtype(dtype)}_{value}"

    def weight(self, name, *shape):
        random = np.random.default_rng(list(name.encode()))
        self.weights[name] = random.standard_normal(shape).astype(np.float32) * np.float32(0.7)
        return name

    def size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), self.number(axis))

    def project(self, x, module, out=None):
        weight = self.weight(f"{module}.weight", WIDTH, WIDTH)
        product = self.op("MatMul", x, weight, name=f"/{module}/MatMul")
        return self.op("Unsqueeze", product, self.number([1]), name=f"/{module}/Unsqueeze", out=out)

    def attend(self, x, module, key, value, allowed):
        keys = self.op("Transpose", key, perm=[0, 1, 3, 2])
        scores = self.op("MatMul", self.project(x, f"{module}/q"), keys, name=f"/{module}/MatMul")
        if allowed:
            scores = self.op("Where", allowed, scores, self.number(-1e9, np.float32))
        mixed = self.op("MatMul", self.op("Softmax", scores, name=f"/{module}/Softmax"), value)
        return self.op("Tanh", self.op("Add", x, self.op("Squeeze", mixed, self.number([1]))))

    def visible(self, mask):
        return self.op("Unsqueeze", self.op("Cast", mask, to=TensorProto.BOOL), self.number([1, 2]))

    def positions(self, slots, past):
        given = [name for name in self.extras if "position" in name]
        positions = given[0] if given else slots
        if self.fault == "off by one":  # Only once there is a cache.
            extra = self.op("Min", past, self.number(1))
            positions = self.op("Add", positions, extra, name="/planted/Add")
        return positions

    def build(self, reads_past):
        """Gives the logits, then the cache, then the encoder's cache."""
        zero, one = self.number(0), self.number(1)
        past = self.size(names(self.own[0])[0], 2) if reads_past else zero
        total = self.op("Add", past, self.size("input_ids", 1))
        slots = self.op("Range", past, total, one)
        rows = self.op("Unsqueeze", slots, self.number([1]))
        allowed = self.op("GreaterOrEqual", rows, self.op("Range", zero, total, one))
        if "attention_mask" in self.extras:
            allowed = self.op("And", allowed, self.visible("attention_mask"))
        x = self.op("Gather", self.weight("embed", VOCABULARY, WIDTH), "input_ids")
        placed = self.op("Gather", self.weight("places", 64, WIDTH), self.positions(slots, past))
        x, presents, crosses = self.op("Add", x, placed), [], []
        for layer in range(LAYERS):
            for part in ("key", "value"):
                module, out = f"layers.{layer}/attn/{part}", self.own[1].format(layer, part)
                new = self.project(x, module, None if reads_past else out)
                if reads_past:
                    new = self.op("Concat", self.own[0].format(layer, part), new, out=out, axis=2)
                presents.append(new)
            x = self.attend(x, f"layers.{layer}/attn", *presents[-2:], allowed)
            if any(self.cross):
                x = self.cross_attend(x, layer, reads_past, crosses)
        head = self.weight("lm_head.weight", WIDTH, VOCABULARY)
        return [
            self.op("MatMul", x, head, name="/lm_head/MatMul", out="logits"),
            *presents,
            *crosses,
        ]

    def cross_attend(self, x, layer, reads_past, crosses):
        pair = []
        for part in ("key", "value"):
            out = self.cross[1] and self.cross[1].format(layer, part)
            if not reads_past:
                pair.append(self.project("encoder_hidden_states", f"layers.{layer}/{part}", out))
                crosses.append(pair[-1])
                continue
            pair.append(self.cross[0].format(layer, part))
            if out:  # Optimum's stand-in.
                empty = numpy_helper.from_array(np.zeros((0, 1, 1, WIDTH), np.float32))
                crosses.append(self.op("Constant", out=out, value=empty))
        has_mask = "encoder_attention_mask" in self.extras
        allowed = has_mask and self.visible("encoder_attention_mask")
        return self.attend(x, f"layers.{layer}/cross", *pair, allowed)


def decoder(kind="optimum", fault=None, change=None):
    """`change` may alter the weights, which it gets by name."""
    extras, own, cross = KINDS[kind]
    cross, weights = cross or (None, None), {}
    outputs = ["logits", *names(own[1]), *names(cross[1])]

    def untyped(names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

    def branch(tag, reads_past):
        builder = _Builder(kind, weights, fault, tag)
        results = builder.build(reads_past)
        return helper.make_graph(builder.nodes, tag, [], untyped(results))

    if "use_cache_branch" in extras:
        branches = {"then_branch": branch("_past", True), "else_branch": branch("_first", False)}
        nodes = [helper.make_node("If", ["use_cache_branch"], outputs, "optimum::if", **branches)]
    else:
        nodes = branch("", own[0] is not None).node
    if change:
        change(weights)
    types = {name: _TYPES[name] for name in ["input_ids", *extras]}
    for pattern, length in (own[0], "past_sequence_length"), (cross[0], "encoder_sequence_length"):
        types |= dict.fromkeys(
            names(pattern), (TensorProto.FLOAT, ["batch_size", 1, length, WIDTH])
        )
    if kind == "whisper genai":
        types["input_ids"] = TensorProto.INT32, types["input_ids"][1]
    inputs = [helper.make_tensor_value_info(name, *type) for name, type in types.items()]
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, untyped(outputs), stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def saved(folder, name="model.onnx", *arguments, **keywords):
    onnx.save(decoder(*arguments, **keywords), folder / name)
    return folder / name


def encoder_inputs(kind, batch=1):
    """What the encoder would have given."""
    extras, _, cross = KINDS[kind]
    random = np.random.default_rng(0)
    if "encoder_hidden_states" not in extras:
        shape = batch, 1, 5, WIDTH
        return {
            name: random.standard_normal(shape, np.float32) for name in names(cross and cross[0])
        }
    given = {"encoder_hidden_states": random.standard_normal((batch, 5, WIDTH), np.float32)}
    if "encoder_attention_mask" in extras:
        given["encoder_attention_mask"] = np.array([[1, 1, 1, 1, 0]] * batch)
    return given


def runtime_loop(model, kind, ids, steps, mask=None, forced=None):
    """Greedy decoding as one writes it by hand. Gives the tokens, and each step's last logits."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = {port.name for port in session.get_inputs()}
    _, own, cross = KINDS[kind]
    cross, ids = cross or (None, None), np.array(ids)
    empty = np.zeros((len(ids), 1, 0, WIDTH), np.float32)
    feed = dict.fromkeys(names(own[0]) + names(cross[0]), empty) | encoder_inputs(kind, len(ids))
    mask = np.ones_like(ids) if mask is None else np.array(mask)
    tokens, scores = [], []
    for step in range(steps):
        new = slice(-1, None) if step and own[0] else slice(None)
        feed["input_ids"] = ids[:, new].astype(np.int32 if kind == "whisper genai" else np.int64)
        feed["attention_mask"] = mask
        feed["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)[:, new]
        feed["cache_position"] = np.arange(ids.shape[1])[new]
        feed["use_cache_branch"] = np.array([step > 0])
        results = session.run(None, {name: feed[name] for name in wanted})
        got = dict(zip([port.name for port in session.get_outputs()], results))
        for past, present in [own, cross] if step == 0 else [own]:
            feed |= {name: got[out] for name, out in zip(names(past), names(present))}
        scores.append(got["logits"][:, -1])
        tokens.append(scores[-1].argmax(-1))
        token = tokens[-1] if forced is None else forced[:, step]
        ids = np.concatenate([ids, token[:, None]], 1)
        mask = np.concatenate([mask, np.ones((len(ids), 1), np.int64)], 1)
    return np.stack(tokens, 1), np.stack(scores, 1)


def write_tokenizer(path, special=("<pad>",)):
    """One token for each letter, between spaces."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(list(special))
    tokenizer.enable_padding(length=12)  # As MiniLM's file asks for.
    tokenizer.save(str(path))
    return path
