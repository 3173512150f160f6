"""Modules that torch.compile gets wrong, each at another stage, and one that it gets right."""

import torch
from torch import nn


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def _shrink(total, x, clock):
    rate = clock.add_(1).item()
    total.addcdiv_(x, x.exp() / 0.5**rate, value=0.9**rate)


def _averaged(x):
    total, clock = torch.zeros_like(x), torch.zeros(())
    for _ in range(4):
        _shrink(total, x, clock)
    return total


def inductor():
    """Its cache of graphs hands back a kernel that has an earlier rate baked in."""
    return Calling(_averaged), (torch.randn(4),)


@torch.library.custom_op("miscompiled::bump", mutates_args=())  # It does, though.
def bump(x: torch.Tensor) -> None:
    x.add_(1)


bump.register_fake(lambda x: None)


def _bumped(x):
    waves = x.sin()
    torch._dynamo.graph_break()
    first, second = (waves * 2).split(2)
    first = first.clone()
    bump(first)
    return first.cos() + second


def aot():
    return Calling(_bumped), (torch.randn(4),)


def _forked(x):
    waves = x.sin()
    scaled = waves * (3 if torch.compiler.is_compiling() else 2)
    return scaled.cos()


def dynamo():
    return Calling(_forked), (torch.randn(4),)


@torch.library.custom_op("miscompiled::note", mutates_args=())
def note(count: torch.Tensor) -> None:
    count.add_(1)


note.register_fake(lambda count: None)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.ones(()))

    def forward(self, x):
        scaled = x * self.count
        note(self.count)
        return scaled


def stateful():
    return Counting(), (torch.randn(4),)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        doubled = gradient.clone()
        bump(doubled)
        return doubled


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        x = Doubling.apply(self.layers[0](x))
        with torch.no_grad():
            middle = x.mean()
        for layer in self.layers[1:]:
            x = torch.tanh(layer(x) - middle)
        return x.max(1).values.sum()


def gradient():
    return Layers(), (torch.randn(2, 4),)


def _swapping(graph, examples):
    for node in graph.graph.find_nodes(op="call_function", target=torch.tanh):
        node.target = torch.sigmoid
    graph.recompile()
    return graph.forward


def own_backend():
    return torch.compile(Layers(), backend=_swapping), (torch.randn(2, 4),)


def _nudging(graph, examples):
    """It is a last bit off, as a compiler that sums in another order may be."""
    for node in graph.graph.find_nodes(op="call_function", target=torch.div):
        node.args = node.args[0], 0.1000001
    graph.recompile()
    return graph.forward


def on_an_edge():
    module = Calling(lambda x: torch.div(x * 0.1, 0.1).floor())
    return torch.compile(module, backend=_nudging), (torch.tensor([1.0, 2, 4]),)


def cancelling():
    return Calling(lambda x: (x + 100) - 100), (torch.randn(4).bfloat16(),)


def uncompiled():
    return Calling(torch.compiler.disable(torch.sin)), (torch.randn(4),)


def cnn():
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 3)), (torch.randn(2, 1, 4, 4),)
