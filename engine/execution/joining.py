"""Joins a recipe's large elementwise steps into compiled loops, which pass over memory once.

The bits stay the same, since each step alone would run in such a loop too.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes, kernel_set
from ..primitives import chains
from ..tracing.tensor import Computation, Primitive
from ..values import Array

# A loop has at most two such branches, and each step brings at most two registers more.
_LONGEST_BRANCH = chains.MAX_REGISTERS // 4


class _Fresh(NamedTuple):
    """A result in row order that is no view of an operand."""

    shape: tuple[int, ...]
    dtype: dtypes.DType


@dataclass(slots=True, eq=False)
class Step:
    """One kernel call. Operands and result are places in the recipe's list of values."""

    name: str
    compute: Computation
    operands: list[int]
    place: int
    operation: int | None = None  # As a step of a compiled loop, if it can be one.
    fresh: _Fresh | None = None
    may_give_view: bool = True

    def observe(
        self, primitive: Primitive, operands: Sequence[Array], params: dict[str, Any], result: Array
    ) -> None:
        """Learns what joining needs to know from one real call."""
        is_step = primitive.kind == "elementwise" and chains.are_linkable(operands, params)
        if is_step and kernel_set.is_compiled and all(map(chains.is_readable, operands)):
            self.operation = chains.OPERATIONS.get(primitive.name)
        computes = self.operation is not None or primitive.kind in ("library", "reduction")
        self.may_give_view = not computes or any(np.may_share_memory(result, x) for x in operands)
        if not self.may_give_view and result.flags.carray:
            self.fresh = _Fresh(result.shape, result.dtype)

    def skip(self) -> None:
        self.compute, self.operands = type(None), []


def join(steps: list[Step], outputs: Collection[int]) -> list[list[int]]:
    """Moves each loop's work into its last step. Gives the numbers of the steps in each loop."""
    readers: defaultdict[int, set[Step]] = defaultdict(set)
    for step in steps:
        for place in step.operands:
            readers[place].add(step)
    temporaries = {step.place: step for step in steps if step.fresh and step.place not in outputs}
    loops = _loops(steps, temporaries, readers)
    number = {step: at for at, step in enumerate(steps)}
    runs_at = number | {step: number[loop[-1]] for loop in loops for step in loop}

    def may_overwrite(last: Step, place: int) -> bool:
        is_alike = place in temporaries and temporaries[place].fresh == last.fresh
        return is_alike and all(
            runs_at[reader] <= number[last] and not reader.may_give_view
            for reader in readers[place]
        )

    for loop in loops:
        made = [step.place for step in loop]
        sources = [*dict.fromkeys(x for step in loop for x in step.operands if x not in made)]
        spare = next((at for at, x in enumerate(sources) if may_overwrite(loop[-1], x)), None)
        if len(loop) > 1 or spare is not None:
            compute = _compiled(loop, sources + made, spare)
            for step in loop:
                step.skip()
            loop[-1].compute, loop[-1].operands = compute, sources
    return [[number[step] for step in loop] for loop in loops if len(loop) > 1]


def _loops(
    steps: list[Step], temporaries: dict[int, Step], readers: dict[int, set[Step]]
) -> list[list[Step]]:
    """A step joins the loop of its only reader, unless that would stretch its result."""
    by_last: dict[Step, list[Step]] = {}
    for step in steps:
        if step.operation is None or not step.fresh:
            continue
        loop = []
        for feeder in filter(None, map(temporaries.get, step.operands)):
            is_short = 0 < len(by_last.get(feeder, ())) < _LONGEST_BRANCH
            is_alike = feeder.fresh and feeder.fresh.shape == step.fresh.shape
            if is_short and is_alike and readers[feeder.place] == {step}:
                loop += by_last.pop(feeder)
        by_last[step] = [*loop, step]
    return list(by_last.values())


def _compiled(loop: list[Step], registers: list[int], spare: int | None) -> Computation:
    """`spare` is the operand whose buffer takes the result."""
    code = b""
    for step in loop:
        assert step.operation is not None and step.fresh
        x, y = registers.index(step.operands[0]), registers.index(step.operands[-1])
        code += chains.step(step.operation, x, y, step.fresh.dtype)
    layout: Any = loop[-1].fresh

    def compute(*sources: Array) -> Array:
        if not all(source.flags.c_contiguous for source in sources):
            raise ValueError("NumPy would give the result this other layout")
        result = np.empty(*layout) if spare is None else sources[spare]
        chains.run_chain(code, sources, result)
        return result

    return compute
