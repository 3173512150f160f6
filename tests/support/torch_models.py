"""Small PyTorch models, and ways to run them in graphdbg and in torch."""

import copy
import json
import zipfile

import torch
from torch import nn

from graphdbg.debugger import Session

X = torch.linspace(-2, 3, 24).reshape(2, 3, 4).sin() * 2


class Wrapped(nn.Module):
    """Scales its input by a weight, and applies `function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.scale = nn.Parameter(torch.tensor([1.0, 0.5, 2.0, 1.5]))

    def forward(self, x):
        return self.function(x * self.scale, *self.layers)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc = nn.LayerNorm(4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.fc(self.norm(x))
        return x + hidden.relu()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.layer = nn.Embedding(10, 4), nn.ModuleList([Block(), Block()])

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.layer:
            x = block(x)
        return x.reshape(ids.shape[0] * 2, 2).softmax(-1)


def build():
    return Net(), (torch.tensor([1, 2, 3]),)


def saved(module, example, path, **options):
    torch.export.save(torch.export.export(module, example, **options), path)
    return path


def outputs_of(session: Session):
    stop = session.continue_()
    assert stop.reason == "finished", stop.message
    return {port.name: session.evaluate(port.name) for port in session.info_graph().outputs}


def first_output(session):
    return next(iter(outputs_of(session).values()))


def expected(module, *inputs):
    """What torch gives on a copy of the module, from the seed that graphdbg starts with."""
    torch.manual_seed(0)
    return copy.deepcopy(module)(*(x.clone() for x in inputs)).detach().numpy()


def rewritten(source, target, ending, change):
    """Copies an archive with one member changed: its JSON in place, or else its bytes."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(ending) and ending.endswith(".json"):
                change(content := json.loads(data))
                data = json.dumps(content)
            elif name.endswith(ending):
                data = change(data)
            new.writestr(name, data)
    return target
