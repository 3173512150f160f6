"""PyTorch's own layers, and the same written out op by op. Tests change a line of the latter."""

import torch
import torch.nn.functional as F
from torch import nn


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.stats = nn.Conv1d(3, 16, 3, padding=1), nn.BatchNorm1d(16)
        self.block = nn.TransformerEncoderLayer(16, 4, 24, 0, batch_first=True, norm_first=True)
        self.stats.running_var.uniform_(0.2, 1)
        for weight in self.block.parameters():
            nn.init.normal_(weight, 0.5 * (weight.ndim == 1), 0.3)

    def forward(self, signal):
        return self.block(self.stats(self.stem(signal)).mT).mean(1)


def own(*weights):
    return [nn.Parameter(weight.detach().clone()) for weight in weights]


class WrittenOut(nn.Module):
    def __init__(self, layers):
        super().__init__()
        block, mixer = layers.block, layers.block.self_attn
        self.kernel, self.shift = own(layers.stem.weight, layers.stem.bias)
        self.centre, self.spread = own(layers.stats.running_mean, layers.stats.running_var)
        self.wq, self.wk, self.wv = own(*mixer.in_proj_weight.chunk(3))
        self.bq, self.bk, self.bv = own(*mixer.in_proj_bias.chunk(3))
        self.wo, self.bo = own(*mixer.out_proj.parameters())
        self.g1, self.b1, self.g2, self.b2 = own(
            *block.norm1.parameters(), *block.norm2.parameters()
        )
        self.w1, self.c1 = own(*block.linear1.parameters())
        self.w2, self.c2 = own(*block.linear2.parameters())

    def norm(self, x, gain, bias):
        centred = x - x.mean(-1, keepdim=True)
        variance = x.var(-1, keepdim=True, correction=0)
        scaled = centred / torch.sqrt(variance + 1e-5)
        return scaled * gain + bias

    def forward(self, samples):
        x = F.conv1d(samples, self.kernel, self.shift, padding=1).mT
        x = (x - self.centre) * torch.rsqrt(self.spread + 1e-5)
        h = self.norm(x, self.g1, self.b1)
        q = (h @ self.wq.T + self.bq).view(2, 6, 4, 4).transpose(1, 2)
        k = (h @ self.wk.T + self.bk).view(2, 6, 4, 4).transpose(1, 2)
        v = (h @ self.wv.T + self.bv).view(2, 6, 4, 4).transpose(1, 2)
        scores = q @ k.mT / 2
        shares = scores.softmax(-1)
        mixed = (shares @ v).transpose(1, 2).reshape(2, 6, 16)
        x = x + F.linear(mixed, self.wo, self.bo)
        h = F.relu(F.linear(self.norm(x, self.g2, self.b2), self.w1, self.c1))
        x = x + F.linear(h, self.w2, self.c2)
        return x.mean(1)


def reference():
    return Layers().eval(), torch.randn(2, 3, 6)


def build():
    layers, inputs = reference()
    return WrittenOut(layers).eval(), inputs
