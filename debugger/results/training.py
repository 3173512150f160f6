"""The history that `exec` keeps of training, and what is read from it."""

from collections.abc import Iterator, Mapping
from typing import Literal

from ...engine.records import record
from ...engine.values import Array
from .notebook import Block, Displayed, Table, Title


@record
class TrainingHistory:
    """Each array has one number for each step. The last is the step that was caught."""

    counter: str  # What the steps are numbered by: a variable of the script's, or `update`.
    steps: Array
    loss: Array
    learning_rate: Array
    gradients: Mapping[str, Array]  # Norms by module, before clipping.
    weights: Mapping[str, Array]  # Norms by module, after the update.
    kept_gradients: int  # How many steps began with the gradients of the one before.


@record
class Trend:
    """How the run came to its last step."""

    shape: Literal["steady", "spike", "growth", "jump", "unclear"]
    message: str
    rise: float = 1  # As a factor.
    since: int | None = None  # The step at which growth began.
    module: str = ""  # And where.
    is_of_gradients: bool = False  # They alone have grown, as they do near a root of zero.


@record
class Curve:
    kind: Literal["loss", "learning_rate", "gradients", "weights"]
    module: str  # Empty for the whole model.
    first: float
    last: float
    values: tuple[float, ...]  # Each is the largest of the steps up to its entry in `steps`.


@record
class Training(Displayed):
    counter: str
    count: int
    first_step: int
    steps: tuple[int, ...]
    curves: tuple[Curve, ...]
    trend: Trend

    def _summary(self) -> Iterator[Block]:
        yield Title(f"Training: {self.trend.message}")
        yield Table([curve for curve in self.curves if not curve.module], "kind first last")
