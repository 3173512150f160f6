"""The Session: one class for each group of commands, over one shared state."""

from .comparison import Comparison
from .compiling import Compiling
from .diagnosis import Diagnosis
from .facts import Facts
from .moves import Moves
from .performance import Performance
from .pictures import Pictures
from .stop_points import StopPoints
from .values import Values


class Session(
    Moves, StopPoints, Values, Facts, Compiling, Diagnosis, Comparison, Performance, Pictures
):
    """Does all that the commands do. It never prints, and returns frozen results.

    Bad usage or input raises GraphdbgError. A node that fails is no error, but a Stop.
    """
