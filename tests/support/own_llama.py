"""A Llama written unlike transformers': other names, fused weights, and tables half as wide.

A comment names the fault that a line can be given.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEADS, GROUPS, INNER, LAYERS, WORDS = 32, 4, 2, 48, 2, 64
SIZE = WIDTH // HEADS
IDS = torch.randint(0, WORDS, (2, 7), generator=torch.Generator().manual_seed(1))


def reference(attention="eager"):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=GROUPS,
        rms_norm_eps=1e-6,
        initializer_range=0.1,
        use_cache=False,
        attn_implementation=attention,
    )
    model = LlamaForCausalLM(config).eval()
    for name, weight in model.named_parameters():
        if "norm" in name:
            nn.init.normal_(weight, 1, 0.1)
    return model


class Norm(nn.Module):
    def __init__(self, gain, faults):
        super().__init__()
        self.gain, self.eps = nn.Parameter(gain.clone()), 1e-3 if "epsilon" in faults else 1e-6

    def forward(self, x):
        square = (x * x).mean(-1, keepdim=True)
        return x / torch.sqrt(square + self.eps) * self.gain  # epsilon


def rotate(x, angles, faults):
    cos, sin = angles.cos()[:, None], angles.sin()[:, None]
    if "rotary" in faults:
        a, b = x[..., ::2], x[..., 1::2]  # rotary
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)  # rotary
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def joined(*layers):
    return nn.Parameter(torch.cat([layer.weight for layer in layers]).detach().clone())


class Layer(nn.Module):
    def __init__(self, theirs, faults):
        super().__init__()
        self.faults, mixer, feed = faults, theirs.self_attn, theirs.mlp
        self.before = Norm(theirs.input_layernorm.weight, faults)
        self.between = Norm(theirs.post_attention_layernorm.weight, faults)
        self.qkv, self.out = joined(mixer.q_proj, mixer.k_proj, mixer.v_proj), joined(mixer.o_proj)
        self.up, self.down = joined(feed.gate_proj, feed.up_proj), joined(feed.down_proj)
        if "transposed" in faults:
            self.out = nn.Parameter(self.out.T.contiguous())

    def attend(self, x, angles):
        batch, length, _ = x.shape
        heads = F.linear(x, self.qkv).view(batch, length, -1, SIZE)
        q, k, v = heads.split([HEADS, GROUPS, GROUPS], 2)
        q, k = rotate(q, angles, self.faults), rotate(k, angles, self.faults)
        k, v = (part.repeat_interleave(HEADS // GROUPS, 2) for part in (k, v))
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k)  # scale
        if "scale" not in self.faults:
            scores = scores / math.sqrt(SIZE)
        later = torch.ones(length, length, dtype=torch.bool).triu(1)
        weights = scores.masked_fill(later, -math.inf).softmax(-1)
        mixed = torch.einsum("bhqk,bkhd->bqhd", weights, v)
        return F.linear(mixed.flatten(2), self.out)  # transposed

    def forward(self, x, angles):
        x = x + self.attend(self.before(x), angles)
        gate, up = F.linear(self.between(x), self.up).chunk(2, -1)
        return x + F.linear(gate * torch.sigmoid(gate) * up, self.down)


class OwnLlama(nn.Module):
    def __init__(self, *faults):
        super().__init__()
        theirs = reference()
        self.words, self.head = joined(theirs.model.embed_tokens), joined(theirs.lm_head)
        self.stack = nn.ModuleList(Layer(layer, faults) for layer in theirs.model.layers)
        self.last = Norm(theirs.model.norm.weight, faults)
        self.eval()

    def forward(self, tokens):
        speeds = 10_000 ** -(torch.arange(0, SIZE, 2) / SIZE)
        angles = torch.outer(torch.arange(tokens.shape[1]).float(), speeds)
        x = self.words[tokens]
        for layer in self.stack:
            x = layer(x, angles)
        return self.last(x) @ self.head.T
