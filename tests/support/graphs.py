"""Small graphs for the tests of the debugger, and a way to open them."""

import tempfile
from functools import cache

import numpy as np

from graphdbg.debugger import Session
from support.models import parse, save

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)

CHAIN = """chain (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
    [scale] scaled = Mul(x, w)
    [one] c = Constant<value = float {1}>()
    [shift] shifted = Add(scaled, c)
    [relu] hidden = Relu(shifted)
    [again] twice = Add(hidden, hidden)
    [softmax] y = Softmax(twice)
}"""

# Doubles x four times, in a function; every other pass also adds 1, in a branch.
NESTED = """nested (float[N, 3] x) => (float[N, 3] y) <int64 n = {4}, int64 two = {2}> {
    [before] start = Neg(x)
    [loop] last = Loop(n, "", start) <body = each (int64 i, bool go, float[N, 3] acc)
            => (bool going, float[N, 3] after) {
        [keep] going = Identity(go)
        [call] doubled = local.Double(acc)
        [parity] rest = Mod(i, two)
        [odd] is_odd = Cast<to = 9>(rest)
        [choose] after = If(is_odd) <
            then_branch = bump () => (float[N, 3] bumped) {
                [unit] unit = Constant<value = float {1}>()
                [bump] bumped = Add(doubled, unit)
            },
            else_branch = plain () => (float[N, 3] same) { [pass] same = Identity(doubled) }>
    }>
    [end] y = Abs(last)
}
<domain: "local", opset_import: ["": 18]>
Double (a) => (b) {
    [copy] twin = Identity(a)
    [sum] b = Add(a, twin)
}"""

NOISY = """noisy (float[N, 3] x) => (float[N, 3] y, float[3, N, 3] all)
        <int64 n = {3}, float[3, 3] w = {1, 0.5, 0, -1, 2, 1, 0.25, 1, -2}> {
    [jitter] jitter = RandomUniformLike(x)
    [add] start = Add(x, jitter)
    [loop] last, all = Loop(n, "", start) <body = each (int64 i, bool go, float[N, 3] acc)
            => (bool going, float[N, 3] after, float[N, 3] noise) {
        [keep] going = Identity(go)
        [draw] noise = RandomNormalLike(acc)
        [mix] mixed = MatMul(acc, w)
        [perturb] moved = Add(mixed, noise)
        [soft] after = Softmax(moved)
    }>
    [norm] y = LogSoftmax(last)
}"""

_FOLDER = tempfile.TemporaryDirectory()


@cache
def model_file(text):
    return save(parse(text, local=1), _FOLDER.name, f"{abs(hash(text))}.onnx")


def open_graph(text, inputs=None, **options):
    return Session(model_file(text), {"x": X} if inputs is None else inputs, **options)


def where(stop):
    """The node's name, then the iteration of each enclosing loop."""
    return stop.node, *(frame.iteration for frame in stop.frames if frame.iteration is not None)
