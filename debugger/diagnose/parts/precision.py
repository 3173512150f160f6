"""Tells whether an engine's outputs are off because it computes in a narrower float."""

from collections.abc import Collection, Mapping

import numpy as np

from ....engine import dtypes
from ....engine.runtimes.base import Attempt, Engine
from .judging import Judge
from .reference import Part, as_a_whole
from .trials import Trials, fewest

_MENDED = 3  # A cure leaves an error that is at least this many times smaller.


def exact_options(engine: Engine) -> dict[str, str]:
    """The engine's switches for precision that are not yet set."""
    switches = engine.exact_options().items()
    return {key: text for key, text in switches if engine.options.get(key) != text}


def precision_cure(
    engine: Engine, whole: Part, usual: Attempt, trials: Trials, judge: Judge
) -> tuple[dict[str, str], Attempt | None]:
    """The fewest of those that mend a wrong run, if any do; and the run with all of them."""
    if not (switches := exact_options(engine)):
        return {}, None
    error = judge.error(whole, usual)

    def run(keys: Collection[str]) -> Attempt:
        return trials.run(engine.with_options({key: switches[key] for key in keys}), whole)

    def is_mended(attempt: Attempt) -> bool:
        """That rounding could explain it is not enough, as that may explain the wrong run too."""
        is_sound = not judge.symptom(whole, attempt, whole.expected)
        return is_sound and _MENDED * judge.error(whole, attempt) < error

    if not is_mended(exact := run(switches)):
        return {}, exact
    needed = fewest(list(switches), lambda keys: len(keys) == len(switches) or is_mended(run(keys)))
    return {key: switches[key] for key in needed}, exact


def spelt(options: Mapping[str, str]) -> str:
    return " and ".join(f"{key}={text}" for key, text in options.items())


def narrow_float(engine: Engine, whole: Part, trials: Trials) -> dtypes.DType | None:
    """The float to which the engine rounds a float32 product that needs no rounding, if any."""
    x = np.random.default_rng(0).uniform(1, 2, (32, 32)).astype(np.float32)
    weight = np.flipud(2 * np.eye(32, dtype=np.float32))
    probe = whole.cutter.probe(weight)
    y = probe and trials.run(engine, as_a_whole(probe, {"x": x})).outputs.get("y")
    if not isinstance(y, np.ndarray) or y.shape != x.shape or not np.allclose(y, x @ weight, 0.02):
        return None
    narrow = (dtypes.BFLOAT16, dtypes.FLOAT16)
    return next((dtype for dtype in narrow if np.array_equal(y, y.astype(dtype))), None)
