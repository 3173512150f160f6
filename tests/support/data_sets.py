"""A tiny text model, and sets of inputs with faults planted in them."""

import os

import numpy as np

from .models import parse, save

# It has 10 words and 6 positions. The word 0 has the value 0, whose logarithm is -inf.
EMBEDDER = parse(
    """
    embedder (int64[tokens] ids) => (float[tokens] y)
    <float[10] words = {0, 1, 2, 3, 4, 5, 6, 7, 8, -1}, float[6] places = {0, 1, 2, 3, 4, 5},
     int64[1] zero = {0}> {
        [lookup] values = Gather(words, ids)
        [log] logs = Log(values)
        [shape] length = Shape(ids)
        [slice] used = Slice(places, zero, length)
        [add] y = Add(logs, used)
    }
    """
)
GOOD, TOO_LONG, OUT_OF_RANGE, GIVES_INF, GIVES_NAN = [1, 2], [1] * 7, [1, 10], [0, 1], [9, 1]
PLANTED = [
    ("017.npz", "error", "add"),
    ("090.npz", "error", "lookup"),
    ("150.npz", "unreadable", None),
]


def embedder(folder):
    return save(EMBEDDER, folder)


def write_inputs(folder, lists):
    folder.mkdir(exist_ok=True)
    for number, ids in enumerate(lists):
        np.savez(folder / f"{number:03}.npz", ids=np.array(ids))
    return folder


def two_hundred(folder):
    """One is too long, one has an id out of range, and one is cut off."""
    lists = [[1 + number % 8] * (1 + number % 6) for number in range(200)]
    lists[17], lists[90] = TOO_LONG, OUT_OF_RANGE
    write_inputs(folder, lists)
    os.truncate(folder / "150.npz", 100)
    return folder


def failures_of(reply):
    return [(os.path.basename(row["input"]), row["kind"], row["node"]) for row in reply["failures"]]
