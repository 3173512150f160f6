"""Turns a recipe's steps into a Python function of straight lines.

A loop over the steps would cost more than most small kernels do. The text has only numbered names:
the kernels, the literals and all that comes from a model are handed to it as values.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter
from typing import Any, TypeAlias

from ..tracing.tape import Timings
from ..tracing.tensor import Computation
from ..values import Value

Cooked: TypeAlias = tuple[tuple[Value, ...], Timings]
Recipe: TypeAlias = Callable[..., Cooked]  # It takes the inputs, and then the inspector.


@dataclass(slots=True)
class Step:
    """Places number the inputs, the inspector, and then the literals and results."""

    name: str
    compute: Computation | None  # None if another step does its work, or nothing needs it.
    operands: list[int]
    place: int


def unrolled(
    steps: Sequence[Step],
    argument_count: int,
    literals: Mapping[int, Value],
    outputs: Sequence[int],
    loops: Mapping[int, Sequence[int]],
) -> Recipe:
    """`loops` has, by a step's number, the steps whose work it does. They share its time."""
    given: dict[str, Any] = {f"v{place}": value for place, value in literals.items()}
    last_use = {place: step for step in steps for place in (step.place, *step.operands)}
    temporaries = {step.place for step in steps if step.compute}.difference(outputs)
    lines, spans, before = ["t = clock()"], [[] for _ in steps], "t"
    for number, step in enumerate(steps):
        if step.compute is None:
            continue
        given[f"f{number}"] = step.compute
        lines.append(f"v{step.place} = f{number}({_listed(step.operands)})")
        used = sorted(temporaries.intersection([step.place, *step.operands]))
        lines += [f"del v{place}" for place in used if last_use[place] is step]
        lines.append(f"t{number} = clock()")
        members = loops.get(number, [number])
        share = f" / {len(members)}" if len(members) > 1 else ""
        for member in members:
            spans[member].append(f"(t{number} - {before}){share}")
        before = f"t{number}"
    timed = [number for number in range(len(steps)) if number not in loops]
    given |= {f"n{number}": steps[number].name for number in timed}
    timings = ", ".join(f"(n{number}, {' + '.join(spans[number]) or 0.0})" for number in timed)
    lines.append(f"return ({_listed(outputs)}), [{timings}]")
    body = "".join(f"        {line}\n" for line in lines)
    recipe = f"    def recipe({_listed(range(argument_count))}):\n{body}    return recipe"
    return _compiled(f"def bind({', '.join(given)}):\n{recipe}")(*given.values())


def _listed(places: Sequence[int]) -> str:
    return "".join(f"v{place}, " for place in places)


@lru_cache(maxsize=1024)
def _compiled(text: str) -> Callable[..., Recipe]:
    """Most recipes differ only in their kernels, and so have one text."""
    names: dict[str, Any] = {"clock": perf_counter}
    exec(compile(text, "<recipe>", "exec"), names)
    return names["bind"]
