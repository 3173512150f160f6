"""`profile`, `info plan` and plain `info`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field

from ...debugger.results.common import UNLISTED
from ...debugger.results.facts import GraphInfo, GroupInfo, PlanInfo, Setup
from ...debugger.results.timing import Profile, ProfileRow
from ...engine.fusion.memory_plan import Lifetime, MemoryPlan, Slot
from ...engine.records import record
from ...engine.values import format_size
from .facts import labelled_facts, show_banner
from .lines import (
    Line,
    Part,
    View,
    bar,
    counted,
    cut,
    indented,
    line,
    narrower,
    prose,
    table,
    text_width,
    width_of,
)
from .styles import BAD, DIM, NAME, OP, STRONG, WARNING

_MOST_ROWS = 15
_MOST_KINDS = 7
_MOST_SLOTS = 6
_KERNELS = {
    "pytorch": "PyTorch's kernels",
    "instructions": "graphdbg's own kernels",
    "onnxruntime": "onnxruntime's kernels, unoptimised and single-threaded",
    "litert": "LiteRT's kernels",
    "reference": "onnx.reference",
    "custom": "custom ops",
    "nothing": "nothing",
}
_ENGINE_RUNS = {
    "onnxruntime": "onnxruntime's own run of the optimised model",
    "litert": "each op alone on LiteRT, with XNNPACK",
    "llama.cpp": "llama.cpp's own run, stopped after each node",
}


@record
class Overview:
    graph: GraphInfo
    setup: Setup
    subjects: tuple[str, ...] = field(metadata=UNLISTED)


@record
class ShownPlan(PlanInfo):
    in_full: bool = field(metadata=UNLISTED)


@record
class ShownProfile(Profile):
    in_full: bool = field(metadata=UNLISTED)


def _more(count: int, noun: str) -> list[Line]:
    return [line((f"… {counted(count, f'more {noun}')}; --all lists them", DIM))] * (count > 0)


def show_overview(overview: Overview, view: View) -> list[Line]:
    setup, runtime = overview.setup, overview.setup.runtime
    kernel = runtime.blas_kernel and f"({runtime.blas_kernel})"
    facts = {
        "backend": ", ".join(filter(None, [setup.backend, setup.provider, "fused" * setup.fuse])),
        "kernels": f"compiled ({runtime.compiled})" if runtime.compiled else "NumPy",
        "SIMD": f"{runtime.simd} (NumPy {runtime.numpy})",
        "BLAS": " ".join(filter(None, [runtime.blas or "none", runtime.blas_version, kernel])),
        "threads": str(runtime.threads),
    }
    subjects = prose(f"more: info {', '.join(sorted(overview.subjects))}", view, DIM)
    return [show_banner(overview.graph, view)[0], *labelled_facts(facts), *subjects]


def show_profile(profile: ShownProfile, view: View) -> list[Line]:
    shown = profile.rows if profile.in_full or not view.width else profile.rows[:_MOST_ROWS]
    lines = prose(f"timed: {_whose_kernels(profile) or 'nothing'}", view, STRONG)
    lines += prose(f"ms per run, over {counted(profile.runs, 'run')} after a warm-up", view, DIM)
    *rows, total = _profile_table([*shown, profile.total], profile.by, view)
    lines += [*rows, *_more(len(profile.rows) - len(shown), "row"), total]
    lines += [spans for note in profile.notes for spans in prose(note, view, WARNING)]
    if profile.failure:
        lines += prose(profile.failure.partition("\n")[0], view, BAD)
        lines.append(line(("the profile covers the run up to that node", WARNING)))
    if profile.trace:
        lines.append(line(f"wrote {profile.trace}", ("; open it in Perfetto", DIM)))
    if profile.events_left_out:
        lines.append(line((f"it lacks the last {profile.events_left_out:,} events", WARNING)))
    return lines


def _whose_kernels(profile: Profile) -> str:
    threads = counted(profile.threads, "thread")
    provider = f" ({profile.provider})" if profile.provider else ""
    if profile.runtime:
        return f"{_ENGINE_RUNS[next(iter(profile.kernels))]}{provider}, on {threads}"
    details = {
        "instructions": f"{', fused,' * profile.fused} on {threads}",
        "onnxruntime": provider,
    }
    return "; ".join(
        _KERNELS.get(who, who)
        + details.get(who, "")
        + f" for {counted(count, 'node')}" * (len(profile.kernels) > 1)
        for who, count in profile.kernels.items()
    )


def _profile_table(rows: Sequence[ProfileRow], by: str, view: View) -> list[Line]:
    """A name that does not fit beside its numbers gets a line of its own, as in `df`."""
    header = ["count", "median", "p95", "min", "max", "share", "written", "GFLOP/s"]
    numbers = [_numbers(row, is_total=row is rows[-1]) for row in rows]
    numbers = table(numbers, View(), header=header, right=[0, 1, 2, 3, 4, 6, 7])
    names = [(by, DIM), *[(row.name, OP if by == "op" else NAME) for row in rows[:-1]]]
    names.append(("total", STRONG))
    room = view.width and max(view.width - max(map(width_of, numbers)) - 2, len("module"))
    width = max(text_width(name) for name, _ in names if not room or text_width(name) <= room)
    lines = []
    for name, spans in zip(names, numbers):
        if text_width(name[0]) > width:
            lines.append(cut(line(name), view.width, keep_end=by != "op"))
            name = ("", "")
        lines.append(cut(line(name, " " * (width + 2 - text_width(name[0])), spans), view.width))
    return lines


def _numbers(row: ProfileRow, *, is_total: bool) -> list[Part]:
    return [
        f"{row.count:,}",
        (_figure(row.median * 1e3), STRONG),
        *[_figure(seconds * 1e3) for seconds in (row.p95, row.min, row.max)],
        None if is_total else line(f"{row.share:3.0%} ", bar(row.share, 5)),
        format_size(row.written) if row.written else None,
        None if row.gflops is None else _figure(row.gflops),
    ]


def _figure(number: float) -> str:
    return f"{number:.{sum(number < limit for limit in (0.9995, 9.995, 99.95))}f}"


def show_plan(plan: ShownPlan, view: View) -> list[Line]:
    inner, memory = narrower(view), plan.fused if plan.fuse else plan.unfused
    groups = _every_group(plan.groups, inner) if plan.in_full else _some_groups(plan.groups, inner)
    slots = _every_slot(memory.slots, inner) if plan.in_full else _some_slots(memory.slots, inner)
    return [
        *_plan_title(plan, view),
        *indented(groups),
        line(("predicted memory", STRONG), (", beside weights and inputs", DIM)),
        *indented(_peaks(plan, inner)),
        *[line((f"slots, {'fused' if plan.fuse else 'unfused'}", STRONG))] * bool(slots),
        *indented(slots),
    ]


def _plan_title(plan: PlanInfo, view: View) -> list[Line]:
    if plan.backend != "numpy":
        return prose(f"no groups: only the numpy backend fuses, not {plan.backend}", view, WARNING)
    if not plan.groups:
        return [line(("no groups: nothing here can be fused", STRONG))]
    nodes = counted(sum(len(group.nodes) for group in plan.groups), "node")
    title = f"{counted(len(plan.groups), 'group')} of {nodes}"
    return [line((title, STRONG), None if plan.fuse else ("; not in use without --fuse", WARNING))]


def _every_group(groups: Sequence[GroupInfo], view: View) -> list[Line]:
    rows = [
        [(f"group {group.number}" * (at == 0), DIM), (f"@{index}", DIM), (op, OP), (node, NAME)]
        for group in groups
        for at, (index, op, node) in enumerate(zip(group.indices, group.ops, group.nodes))
    ]
    return table(rows, view, names=[3])


def _some_groups(groups: Sequence[GroupInfo], view: View) -> list[Line]:
    if sum(len(group.nodes) for group in groups) <= 2 * _MOST_KINDS:
        return _every_group(groups, view)
    kinds = Counter(group.ops for group in groups)
    first = {group.ops: group.nodes[0] for group in reversed(groups)}
    rows = [
        [f"{count:,}", ("+".join(ops), OP), (first[ops], NAME)]
        for ops, count in kinds.most_common(_MOST_KINDS)
    ]
    lines = table(rows, view, header=["count", "ops", "first at"], right=[0], names=[1, 2])
    return lines + _more(len(kinds) - len(rows), "kind")


def _peaks(plan: PlanInfo, view: View) -> list[Line]:
    def row(title: str, memory: MemoryPlan) -> list[Part]:
        at = None if memory.peak_at is None else (f"@{memory.peak_at}", DIM)
        peak = format_size(memory.peak), STRONG
        return [title, peak, at, f"{len(memory.slots):,}", format_size(memory.written)]

    rows = [row("unfused", plan.unfused), row("fused", plan.fused)]
    lines = table(rows, view, header=["", "peak", "at", "slots", "written"], right=[1, 3, 4])
    unknown = plan.unfused.unknown and f"{counted(plan.unfused.unknown, 'tensor')} of unknown size"
    if missing := [part for part in (unknown, plan.bodies and "the values in bodies") if part]:
        lines += prose(f"not counted: {' and '.join(missing)}", view, WARNING)
    return lines


def _lifespan(lifetime: Lifetime) -> str:
    return f"@{lifetime.first}..{'end' if lifetime.last is None else f'@{lifetime.last}'}"


def _every_slot(slots: Sequence[Slot], view: View) -> list[Line]:
    rows = [
        [
            (str(number) * (at == 0), DIM),
            format_size(slot.size) * (at == 0),
            *_lifetime_cells(lifetime),
        ]
        for number, slot in enumerate(slots, 1)
        for at, lifetime in enumerate(slot.lifetimes)
    ]
    return table(rows, view, header=["slot", "size", "lives", "tensor"], right=[0, 1], names=[3])


def _some_slots(slots: Sequence[Slot], view: View) -> list[Line]:
    rows = [
        [
            *((str(number), DIM), format_size(slot.size), f"{len(slot.lifetimes) - 1:,}"),
            *_lifetime_cells(slot.lifetimes[0]),
        ]
        for number, slot in enumerate(slots[:_MOST_SLOTS], 1)
    ]
    header = ["slot", "size", "reuses", "lives", "first tensor"]
    lines = table(rows, view, header=header, right=[0, 1, 2], names=[4])
    return lines + _more(len(slots) - len(rows), "slot")


def _lifetime_cells(lifetime: Lifetime) -> list[Part]:
    return [_lifespan(lifetime), (lifetime.tensor, NAME)]
