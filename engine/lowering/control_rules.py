"""How each kind of control flow, of ONNX and of graph files, becomes blocks and calls."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .. import dtypes
from ..errors import OpError
from ..formats.litert import control as litert
from ..formats.native import control_flow as native
from ..ir.control import Call, Enter
from ..ir.graph import Node
from ..ops import control_flow as onnx
from ..primitives.checks import checked_axis
from ..primitives.dynamic import dynamic_slice
from ..primitives.elementwise import select
from ..primitives.flow import is_none
from ..primitives.structure import reverse
from ..tracing.tensor import Tensor, literal
from .blocks import LoopBlocks, Results, Rows, Values, choose, truth
from .symbols import known
from .walker import Rule, Surroundings, Translator


def find_rule(node: Node, run: object) -> Rule | None:
    if node.op == "merge" and node.attrs.get("mode") == "phi" and not node.opset:
        return _phi
    if isinstance(run, Call):
        # A break or a return may cross a plain block, so only a function becomes a function.
        is_function = isinstance(run, native.Function) or bool(node.opset)
        return partial(_call, run, is_function)
    return _RULES.get(type(run))


def _call(
    control: Call,
    is_function: bool,
    walker: Translator,
    scope: Surroundings,
    node: Node,
    inputs: Values,
) -> Results:
    entry = control.start(node, inputs)
    assert isinstance(entry, Enter)
    if is_function:
        return walker.call(scope, node, entry.graph, entry.arguments)
    return walker.body(scope, entry.graph, entry.arguments)


def _if(
    sides: Sequence[str], walker: Translator, scope: Surroundings, node: Node, inputs: Values
) -> Results:
    def side(key: str) -> Results:
        return walker.body(scope, node.bodies[key], ()) if key in node.bodies else ()

    if_true, if_false = (partial(side, key) for key in sides)
    return choose(walker.emitter, inputs[0], len(node.outputs), if_true, if_false)


def _if_with_arguments(
    walker: Translator, scope: Surroundings, node: Node, inputs: Values
) -> Results:
    sides = (partial(walker.body, scope, node.bodies[key], inputs[1:]) for key in ("then", "else"))
    return choose(walker.emitter, inputs[0], len(node.outputs), *sides)


def _conditional(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    count = len(node.outputs)
    body = partial(walker.body, scope, node.bodies["body"], inputs[:-1])
    return choose(walker.emitter, inputs[-1], count, body, lambda: [None] * count)


def _phi(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    first, *others = [known(value) for value in inputs if value is not None] or [known(None)]
    present = first.at(first.source, optional=False)
    if first.optional and others:
        rest = partial(_phi, walker, scope, node, others)
        return choose(walker.emitter, is_none(first), 1, rest, lambda: [present])
    if first.optional or first.value is None:
        _require(walker, ~is_none(first), "every input of a merge is none")
    return [present]


def _exit(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    leave = partial(scope.exits[node.op], native.own_inputs(node, inputs))
    if node.attrs["condition"] is None:
        return leave()
    return choose(walker.emitter, inputs[-1], 0, leave, lambda: ())


def _require(walker: Translator, condition: Tensor, message: str) -> None:
    walker.emitter.emit("assert", [condition], params={"message": message})


def _inside(scope: Surroundings, loop: LoopBlocks) -> Surroundings:
    exits = {**scope.exits, "break": loop.leave, "continue": loop.repeat}
    return replace(scope, exits=exits, in_loop=True)


def _integer(given: Tensor | int | None) -> Tensor:
    if isinstance(given, int):
        return literal(given, dtypes.INT64)
    if given is None or known(given).optional:
        raise OpError("a bound of the loop is none")
    return given.reshape(()).astype(dtypes.INT64)


def _while(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    loop, limit = LoopBlocks(walker.emitter, inputs), node.attrs["max_iterations"]
    scope = _inside(scope, loop)
    if "condition" in node.bodies:
        (condition,) = walker.body(scope, node.bodies["condition"], loop.carried) or [None]
        loop.proceed_if(condition)
    message = f"the loop has not ended after max_iterations, which is {limit}"
    _require(walker, loop.iteration < limit, message)
    return loop.close(walker.body(scope, node.bodies["body"], loop.carried))


def _for(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    named = dict(zip(node.inputs, inputs))
    bounds = [node.attrs[key] for key in ("start", "end", "step")]
    start, end, step = (_integer(named.get(bound, bound)) for bound in bounds)
    if not known(step).fixed:
        _require(walker, step.differs(0), "the step is 0, so the loop would never end")
    loop = LoopBlocks(walker.emitter, native.own_inputs(node, inputs))
    index = loop.iteration if bounds[::2] == [0, 1] else start + loop.iteration * step
    if known(step).fixed:
        loop.proceed_if(index < end if step.item() > 0 else index > end)
    else:
        loop.proceed_if(select(step > 0, index < end, index > end))
    arguments = (index, *loop.carried)
    return loop.close(walker.body(_inside(scope, loop), node.bodies["body"], arguments))


def _scan_outputs(walker: Translator, node: Node, first: int) -> list[Rows]:
    body = node.bodies["body"]
    empties = onnx.stack_iterations(None, body, body.outputs[first:])
    return [Rows(walker.emitter, empty) for empty in empties]


def _iterate(
    walker: Translator,
    scope: Surroundings,
    node: Node,
    loop: LoopBlocks,
    given: Values,
    scans: list[Rows],
) -> list[Tensor | None]:
    """Writes the body of a Loop or a Scan, and gives the values to carry."""
    results = list(walker.body(replace(scope, in_loop=True), node.bodies["body"], given) or ())
    for rows, value in zip(scans, results[len(loop.carried) :]):
        rows.append(loop.iteration, value)
    return results[: len(loop.carried)]


def _loop(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    count, condition, *carried = (*inputs, *[None] * (2 - len(inputs)))
    limit = None if count is None else _integer(count)
    condition = literal(True, dtypes.BOOL) if condition is None else condition
    scans = _scan_outputs(walker, node, 1 + len(carried))
    loop = LoopBlocks(walker.emitter, [condition, *carried])
    holds = truth(loop.carried[0])
    loop.proceed_if(holds if limit is None else holds & (loop.iteration < limit))
    again, *carried = _iterate(walker, scope, node, loop, (loop.iteration, *loop.carried), scans)
    runs_out = _is_true(condition) and (again is loop.carried[0] or _is_true(again))
    body = node.bodies["body"]
    if body.inputs[1] not in body.consumers:  # Then its shape is free to change.
        again = truth(again).reshape(condition.shape).astype(condition.dtype)
    _, *carried = loop.close([again, *carried]) or [None]
    trips = limit.item() if runs_out and limit is not None and known(limit).fixed else None
    return [*carried, *(rows.stacked(trips) for rows in scans)]


def _is_true(condition: Tensor | None) -> bool:
    symbol = known(condition)
    return symbol.fixed and bool(symbol.item())


def _scan(walker: Translator, scope: Surroundings, node: Node, inputs: Values) -> Results:
    count = node.attrs["num_scan_inputs"]
    sequences = [
        _directed(_moved(known(value), axis, 0), backwards)
        for value, axis, backwards in _scanned(node, "input", inputs[-count:])
    ]
    length, zero = sequences[0].shape[0], literal(0, dtypes.INT64)
    scans = _scan_outputs(walker, node, len(inputs) - count)
    carried = inputs[:-count]
    if length:
        loop = LoopBlocks(walker.emitter, carried)
        loop.proceed_if(loop.iteration < length)
        # Views, as the machine's items are: a copy has other strides, and so other bits in a sum.
        items = [
            dynamic_slice(
                x, loop.iteration, *[zero] * (x.ndim - 1), slice_sizes=(1, *x.shape[1:])
            ).reshape(x.shape[1:])
            for x in sequences
        ]
        carried = loop.close(_iterate(walker, scope, node, loop, (*loop.carried, *items), scans))
    stacked = _scanned(node, "output", [rows.stacked(length) for rows in scans])
    return [
        *(carried or ()),
        *(_moved(_directed(known(x), backwards), 0, axis) for x, axis, backwards in stacked),
    ]


def _scanned(node: Node, side: str, values: Values) -> list[tuple[Tensor | None, int, int]]:
    """Each value with its axis and its direction."""
    axes, directions = (
        node.attrs.get(f"scan_{side}_{key}", (0,) * len(values)) for key in ("axes", "directions")
    )
    return list(zip(values, axes, directions, strict=True))


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(checked_axis(destination, x.ndim), order.pop(checked_axis(source, x.ndim)))
    return x.transpose(order)


def _directed(x: Tensor, backwards: int) -> Tensor:
    return reverse(x, axes=(0,)) if backwards else x


_RULES: dict[type, Rule] = {
    onnx.If: partial(_if, ("then_branch", "else_branch")),
    onnx.Loop: _loop,
    onnx.Scan: _scan,
    litert.If: _if_with_arguments,
    native.If: partial(_if, ("then", "else")),
    native.While: _while,
    native.For: _for,
    native.Conditional: _conditional,
    native.Exit: _exit,
}
