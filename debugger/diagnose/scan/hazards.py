"""Numbers that are finite, but close to going wrong or already silently so."""

import numpy as np

from ....engine import dtypes
from ....engine.execution.machine import Evaluation, Machine
from ....engine.ir.graph import Node
from ....engine.values import Array
from ...results.common import callers_of
from ...results.scan import Hazard, HazardKind
from ..fixed import is_fixed

_HALF_LIMIT = 65504
_NEAR_LIMIT = np.float16(_HALF_LIMIT / 2).view(np.uint16)
_MASK_BELOW = -65000  # The lowest float16 plus an attention score.


class Hazards:
    """Looks at each step, and keeps the first hazard of each node."""

    def __init__(self) -> None:
        self.found: dict[Node, Hazard] = {}
        self._near_limit: set[str] = set()

    def inspect(self, machine: Machine, node: Node, evaluation: Evaluation, result: Array) -> None:
        """`result` is the node's first output."""
        if result.dtype == dtypes.FLOAT32 or not result.size or node in self.found:
            return
        found: dict[HazardKind, str | None] = {}
        if result.dtype == dtypes.FLOAT16:
            found["near_limit"] = self._nearing_limit(node, result)
            found["epsilon"] = _epsilon_attribute(node) or _zero_guard(machine, node, evaluation)
        elif [name for name, _ in evaluation.primitive_seconds[-2:]] == ["clamp", "convert"]:
            found["saturation"] = _saturation(machine, node, result)
        elif result.dtype in dtypes.INTEGERS and node.traits.casts:
            found["wrap"] = _wrapping(evaluation.inputs[0], result)
        for kind, text in found.items():
            if text:
                place = node.label, node.index, node.op, callers_of(machine)
                self.found[node] = Hazard(kind, *place, text)

    def _nearing_limit(self, node: Node, result: Array) -> str | None:
        """Only where the values first get there."""
        # The bits of a magnitude sort as it does, and NumPy is far quicker on them.
        large = result[(result.view(np.uint16) & 0x7FFF) > _NEAR_LIMIT]
        large = large[(large > _MASK_BELOW) & (large < np.inf)]
        if not large.size or not node.inputs:
            return None
        is_first = self._near_limit.isdisjoint(node.inputs)
        self._near_limit.add(node.outputs[0])
        peak = float(large[np.abs(large).argmax()])
        return f"reaches {peak:.0f}, and float16 ends at {_HALF_LIMIT}" if is_first else None


def _epsilon_attribute(node: Node) -> str | None:
    epsilon = node.attrs.get("epsilon", node.attrs.get("eps"))
    if isinstance(epsilon, float) and 0 < epsilon < 1 and np.float16(epsilon) == 0:
        return f"its epsilon of {epsilon:.3g} is 0 to a kernel that stays in float16"
    return None


def _zero_guard(machine: Machine, node: Node, evaluation: Evaluation) -> str | None:
    """A constant zero where an epsilon should keep a divisor or a root's operand off zero."""
    if not node.traits.guards:
        return None
    graphs = [frame.graph for frame in machine.frames]
    for name, value in zip(node.inputs, evaluation.inputs):
        is_zero = value is not None and value.size == 1 and not value.any()
        if is_zero and is_fixed(name, graphs):
            # Clamping at zero is the right way to guard a root.
            user = _unguarded_user(node, counts_roots=node.traits.guards == "adding")
            return user and f"the epsilon {name} is 0 in float16, so {user} is not guarded"
    return None


def _unguarded_user(node: Node, *, counts_roots: bool, reach: int = 3) -> str | None:
    """The label of a node that needs this one's result off zero, past at most `reach` others."""
    name = node.outputs[0]
    for user in node.graph.consumers.get(name, ()):
        traits = user.traits
        position = 0 if counts_roots and traits.takes_root else traits.infinite_at_zero
        if position is not None and name in user.inputs[position : position + 1]:
            return user.label
        carries = reach and (traits.casts or traits.passes_all_on)
        if carries and (found := _unguarded_user(user, counts_roots=counts_roots, reach=reach - 1)):
            return found
    return None


def _wrapping(source: Array, result: Array) -> str | None:
    if source.dtype == dtypes.STRING or np.can_cast(source.dtype, result.dtype):
        return None
    lowest, highest = dtypes.finite_range(result.dtype)
    numbers = np.real(source).astype(dtypes.native(np.real(source).dtype))
    if numbers.dtype in dtypes.FLOATS:
        numbers = np.trunc(numbers, dtype=np.float64)
    outside = (numbers < lowest) | (numbers >= highest + 1)
    if not outside.any():
        return None
    return (
        f"{np.count_nonzero(outside)} of {source.size} values do not fit {result.dtype.name}: "
        f"{source[outside][0]!s} becomes {result[outside][0]!s}"
    )


def _saturation(machine: Machine, node: Node, result: Array) -> str | None:
    is_quantised = result.dtype in dtypes.INTEGERS or result.itemsize == 1
    if not is_quantised or node.traits.fits_range:
        return None
    lowest, highest = dtypes.finite_range(result.dtype)
    levels = result.astype(dtypes.native(result.dtype), copy=False)
    if lowest < levels.min() and levels.max() < highest:
        return None
    *earlier, clamp, _ = machine.trace().instructions
    steps = clamp.operands[1].value
    is_shifted = earlier and earlier[-1].primitive.name == "add"
    zero_point = earlier[-1].operands[1].value if is_shifted else 0
    # One step over is rounding, and a range that starts at zero is a folded Relu.
    clipped = (steps > highest + 1) | ((steps < lowest - 1) & (zero_point != lowest))
    if not clipped.any():
        return None
    worst = steps[clipped][np.abs(steps[clipped]).argmax()]
    holder = result.dtype.name
    if how := node.graph.quantisation_of(node.outputs[0]):
        (lowest, highest), holder = how.limits(), f"at its scale {holder}"
        worst = (worst - int(zero_point)) * how.scale
        lowest, highest, worst = (float(f"{x:.4g}") for x in (lowest, highest, worst))
    return (
        f"{np.count_nonzero(clipped)} of {steps.size} values saturate: "
        f"{holder} holds {lowest:g} to {highest:g}, and they reach {worst:g}"
    )
