"""A PyTorch model with a loop, calls, and variables that are bound again or share a tensor."""

# ruff: noqa: RET504

import torch
from torch import nn

from support.torch_models import X


def scaled(v, by):
    w = v * by
    return w


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.gain = nn.Linear(4, 4), 2
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU())

    def forward(self, x):
        residual = x
        opening = self.mix(x.float()).sigmoid()
        h = self.body(x).tanh() * opening
        h = scaled(h, self.gain) + h
        x = residual + h
        return x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(4, 2)

    def forward(self, x):
        means = []
        for i, block in enumerate(self.blocks):
            x = block(x)
            means.append(x.mean() * (i + 2))
        named = {"first": means[0], "count": len(means)}
        logits = self.head(x) + named["first"] + means[1]
        return logits


def build():
    torch.manual_seed(0)
    return Net(), (X,)


def line_of(start):
    with open(__file__) as file:
        return next(at for at, text in enumerate(file, 1) if text.strip().startswith(start))


def at(start):
    return f"two_blocks.py:{line_of(start)}"
