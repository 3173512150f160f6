"""The recorded graph, run on our ops, gives what llama.cpp gives."""

import gguf
import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.gguf.llama import Llama
from support.gguf_files import ARCHITECTURES, PROMPT, needs_llama, quantize, token_ids, write_gguf

pytestmark = needs_llama

LONG = [2 + at * at % 250 for at in range(300)]  # More than the 256 cells of the smallest cache.
CLOSE = 2e-3  # llama.cpp rounds queries and probabilities to float16, and has GELU from a table.
WIDTH, LAYERS, VOCABULARY = 32, 2, 256


def error(ours, theirs):
    ours, theirs = (np.asarray(x, np.float64).ravel() for x in (ours, theirs))
    return np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1)


def logits_of(path, ids):
    """Through the bindings' own class, so that none of our code has a part in them."""
    import llama_cpp

    llama = llama_cpp.Llama(str(path), n_ctx=512, logits_all=True, n_threads=1, verbose=False)
    llama.eval(ids)
    return llama.scores[: len(ids)].copy()


def assert_each_node_agrees(path, ids):
    theirs = {}
    with Llama(path) as llama:
        watcher = lambda name, node: theirs.update({name: np.array(node.array())})  # noqa: E731
        result = llama.context(len(ids)).decode(ids, watcher)
    model = load_model(path)
    machine = Machine(Dispatcher(model), {"input_ids": np.array([ids])})
    while node := machine.node:
        assert node.definition.runs_on == "instructions", node.op
        [ours], declared = machine.step().outcome, model.graph.types[node.name]
        assert (ours.ndim, ours.dtype) == (len(declared.shape), declared.dtype)
        if not node.domain:
            assert (1,) * (4 - ours.ndim) + ours.shape == theirs[node.name].shape
            assert error(ours, theirs[node.name]) < CLOSE, node.name
    [output] = machine.outputs().values()
    assert error(output, result) < CLOSE
    return output


def assert_generates_alike(path, prompt, steps, tolerance=CLOSE):
    session = Session(path, {"input_ids": [prompt]}, generate=steps)
    assert session.continue_().reason == "finished"
    [tokens] = session.evaluate("tokens").tolist()
    theirs = logits_of(path, [*prompt, *tokens[:-1]])[len(prompt) - 1 :]
    assert len(tokens) == steps
    assert error(session.evaluate("logits")[0, -1], theirs[-1]) < tolerance
    assert (theirs.max(1) - theirs[range(steps), tokens] < 4 * tolerance).all()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architectures(tmp_path, architecture):
    path = write_gguf(tmp_path / "m.gguf", architecture)
    [ids] = token_ids().tolist()
    assert error(assert_each_node_agrees(path, ids), logits_of(path, ids)) < CLOSE
    assert_generates_alike(path, ids, 5)


def test_the_cache_grows_and_a_window_wider_than_any_probe_applies(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", "gemma2", sliding_window=400)
    assert_generates_alike(path, LONG[:254], 5)
    assert_generates_alike(path, [*LONG, *LONG[:150]], 2)


@pytest.mark.parametrize("kind", ["linear", "yarn"])
def test_scaled_rotations(tmp_path, kind):
    scaling = {"type": kind, "factor": 4.0, "original_context_length": 64}
    settings = {f"llama.rope.scaling.{key}": value for key, value in scaling.items()}
    path = write_gguf(
        tmp_path / "m.gguf",
        settings=settings | {"llama.rope.dimension_count": 16},
        edit=lambda weights: weights.update({"rope_freqs.weight": np.linspace(1, 3, 8)}),
    )
    assert_each_node_agrees(path, LONG[:40])


@pytest.mark.parametrize(
    ("architecture", "kind"), [("llama", "Q4_K_M"), ("llama", "IQ4_NL"), ("qwen3moe", "Q8_0")]
)
def test_quantised_files(tmp_path, architecture, kind):
    """llama.cpp rounds activations to 8 bits for these, which moves the logits by some percent."""
    source = write_gguf(tmp_path / "m.gguf", architecture, hidden_size=256, intermediate_size=256)
    path = quantize(source, tmp_path / "q.gguf", kind)
    assert_generates_alike(path, token_ids()[0].tolist(), 3, tolerance=0.05)


def test_the_prompt_is_split_by_the_files_own_tokenizer(tmp_path):
    session = Session(write_gguf(tmp_path / "m.gguf"), prompt=f"<s>{PROMPT} é")
    assert session.evaluate("input_ids").tolist() == token_ids(f"<s>{PROMPT} é").tolist()
    assert session.evaluate("text(input_ids)").tolist() == [f"<s>{PROMPT} é"]


def write_random(path, architecture, settings, shapes, layer_shapes):
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(0)
    sizes = {"block_count": LAYERS, "context_length": 512, "embedding_length": WIDTH}
    for key, value in (sizes | {"vocab_size": VOCABULARY} | settings).items():
        add = writer.add_uint32 if type(value) is int else writer.add_float32
        add(f"{architecture}.{key}", value)
    writer.add_tokenizer_model("none")
    writer.add_token_type_count(2)
    layers = {f"blk.{at}.{k}": x for at in range(LAYERS) for k, x in layer_shapes.items()}
    for name, shape in ({"token_embd.weight": (VOCABULARY, WIDTH)} | shapes | layers).items():
        weight = random.normal(0, 0.3, shape).astype(np.float32)
        writer.add_tensor(name, -np.exp(weight) if name.endswith("ssm_a") else weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_biases(**shapes):
    weights = {f"{name}.weight": shape for name, shape in shapes.items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in shapes.items()}


@pytest.mark.parametrize(("pooling", "tokens"), [(0, 300), (1, 1), (1, 9), (2, 9)])
def test_an_encoder_gives_embeddings(tmp_path, pooling, tokens):
    square, gain = (WIDTH, WIDTH), (WIDTH,)
    settings = {"attention.head_count": 2, "attention.layer_norm_epsilon": 1e-12}
    settings |= {"feed_forward_length": WIDTH, "pooling_type": pooling}
    shapes = {"token_types.weight": (2, WIDTH), "position_embd.weight": (512, WIDTH)}
    layer = with_biases(attn_q=square, attn_k=square, attn_v=square, attn_output=square)
    layer |= with_biases(attn_output_norm=gain, layer_output_norm=gain)
    layer |= with_biases(ffn_up=square, ffn_down=square)
    shapes |= with_biases(token_embd_norm=gain)
    path = write_random(tmp_path / "m.gguf", "bert", settings, shapes, layer)
    embeddings = assert_each_node_agrees(path, LONG[:tokens])
    assert embeddings.shape == ((1, WIDTH) if pooling else (1, tokens, WIDTH))
    assert not Session(path, {"input_ids": [LONG[:tokens]]}).compare("llama.cpp").has_finding


def test_a_recurrent_state_is_carried(tmp_path):
    inner, state, rank = 2 * WIDTH, 8, 4
    settings = {"ssm.conv_kernel": 4, "ssm.inner_size": inner, "ssm.state_size": state}
    settings |= {"ssm.time_step_rank": rank, "attention.layer_norm_rms_epsilon": 1e-5}
    layer = with_biases(ssm_conv1d=(inner, 4), ssm_dt=(inner, rank))
    layer |= {"attn_norm.weight": (WIDTH,), "ssm_a": (inner, state), "ssm_d": (inner,)}
    layer |= {"ssm_in.weight": (2 * inner, WIDTH), "ssm_out.weight": (WIDTH, inner)}
    layer |= {"ssm_x.weight": (rank + 2 * state, inner)}
    shapes = {"output_norm.weight": (WIDTH,)}
    path = write_random(tmp_path / "m.gguf", "mamba", settings, shapes, layer)
    session = Session(path, {"input_ids": [LONG[:6]]}, generate=4)
    session.continue_()
    with Llama(path) as llama:
        theirs = llama.context(9).decode([*LONG[:6], *session.evaluate("tokens")[0, :-1]])
    assert error(session.evaluate("logits"), theirs[-1]) < 1e-5
    assert max(session.compare("llama.cpp").steps.errors) < 1e-5
