"""Carries gradients back through one node's instructions, for several probes at once.

A gradient has its tensor's shape, after a first axis that counts the probes. Rounding and casts
count as the identity, since the question is how an error of ordinary size travels.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....engine import dtypes
from ....engine.execution.machine import Trace
from ....engine.primitives.contraction import dot_general
from ....engine.primitives.convolution import convolution
from ....engine.primitives.elementwise import add, multiply
from ....engine.primitives.windows import per_axis, sweeps
from ....engine.tracing.tape import Instruction
from ....engine.values import Array, Value, is_numeric


class NoRule(Exception):
    """The gradient cannot pass this instruction."""


# The result's slope against each operand, from the result and the operands.
_SLOPES: dict[str, Sequence[Callable[..., Any]]] = {
    "add": (lambda *_: 1, lambda *_: 1),
    "subtract": (lambda *_: 1, lambda *_: -1),
    "multiply": (lambda out, x, y: y, lambda out, x, y: x),
    "divide": (lambda out, x, y: 1 / y, lambda out, x, y: -out / y),
    "pow": (lambda out, x, y: y * x ** (y - 1), lambda out, x, y: out * np.log(x)),
    "maximum": (lambda out, x, y: x > y, lambda out, x, y: x <= y),
    "minimum": (lambda out, x, y: x < y, lambda out, x, y: x >= y),
    "clamp": (
        lambda out, low, x, high: x < low,
        lambda out, low, x, high: x == out,
        lambda out, low, x, high: x > high,
    ),
    "select": (lambda *_: 0, lambda out, on, *_: on, lambda out, on, *_: 1 - on),
    "convert": (lambda *_: 1,),
    "round_nearest_even": (lambda *_: 1,),
    "negate": (lambda *_: -1,),
    "abs": (lambda out, x: np.sign(x),),
    "exp": (lambda out, x: out,),
    "expm1": (lambda out, x: out + 1,),
    "log": (lambda out, x: 1 / x,),
    "log1p": (lambda out, x: 1 / (1 + x),),
    "sin": (lambda out, x: np.cos(x),),
    "cos": (lambda out, x: -np.sin(x),),
    "tanh": (lambda out, x: 1 - out * out,),
    "sqrt": (lambda out, x: 0.5 / out,),
    "rsqrt": (lambda out, x: -0.5 * out / x,),
    "logistic": (lambda out, x: out * (1 - out),),
    "erf": (lambda out, x: 2 / math.sqrt(math.pi) * np.exp(-x * x),),
}
# Each element of the result is one element of an operand.
_PICKING = {"take", "take_along_axis", "take_nd", "gather", "reverse", "pad", "tril", "triu"}
_PUTTING = {"put_nd", "put_along_axis"}  # The same, as when a cache is written.


def is_real(value: Value) -> bool:
    return is_numeric(value) and value.dtype in dtypes.FLOATS


@np.errstate(all="ignore")
def pull_back(
    trace: Trace, gradients: Sequence[Array | None], wanted: Sequence[bool]
) -> list[Array | None]:
    """From the gradients of a node's outputs to those of its wanted inputs."""
    live: set[str | None] = {f"$in{at}" for at, is_wanted in enumerate(wanted) if is_wanted}
    for step in trace.instructions:
        if not step.primitive.traits.reads_only and live & {x.source for x in step.operands}:
            live.update(result.source for result in step.results)
    found: dict[Any, Array] = {}
    for output, gradient in zip(trace.outputs, gradients):
        if output is not None and gradient is not None:
            accumulate(found, output.source, gradient)
    for step in reversed(trace.instructions):
        for gradient in [found.pop(x.source) for x in step.results if x.source in found]:
            for at, operand in enumerate(step.operands):
                if operand.source in live and not step.primitive.traits.reads_only:
                    accumulate(found, operand.source, _pull(step, at, gradient))
    return [found.get(f"$in{at}") for at in range(len(wanted))]


def accumulate(gradients: dict[Any, Array], key: object, gradient: Array) -> None:
    gradients[key] = add.kernel(gradients[key], gradient) if key in gradients else gradient


def _single(array: Array) -> Array:
    return array.astype(np.float32, copy=False)


def _pull(step: Instruction, at: int, gradient: Array) -> Array:
    name, params = step.primitive.name, step.params
    operands, result = [x.value for x in step.operands], step.results[0].value
    if not (is_real(operands[at]) and is_real(result)):
        raise NoRule
    x, probes = operands[at], len(gradient)
    if name in _SLOPES:
        slope = _SLOPES[name][at](*map(_single, (result, *operands)))
        if not isinstance(slope, int) or slope != 1:
            gradient = multiply.kernel(gradient, _single(np.asarray(slope)))
        return _summed_to(gradient, x.shape)
    if name in _PICKING or (name in _PUTTING and params.get("combine", "replace") == "replace"):
        return _unpicked(step, at, gradient)
    match name:
        case "reshape":
            return gradient.reshape(probes, *x.shape)
        case "transpose":
            return gradient.transpose(0, *np.argsort(np.mod(params["permutation"], x.ndim)) + 1)
        case "broadcast_in_dim":
            kept = [axis % result.ndim + 1 for axis in params["dimensions"]]
            return _summed_to(np.moveaxis(gradient, kept, range(-x.ndim, 0)), x.shape)
        case "slice":
            whole = np.zeros((probes, *x.shape), np.float32)
            strides = params.get("strides") or [1] * x.ndim
            whole[:, *map(slice, params["start"], params["limit"], strides)] = gradient
            return whole
        case "concatenate":
            axis = params["axis"] % x.ndim
            ends = np.cumsum([part.shape[axis] for part in operands])
            return np.split(gradient, ends, axis + 1)[at]
        case "reduce_sum" | "reduce_max" | "reduce_min":
            axes = {axis % x.ndim for axis in params["axes"]}
            shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
            spread = np.broadcast_to(gradient.reshape(probes, *shape), (probes, *x.shape))
            if name == "reduce_sum":
                return spread
            wins = _single(x == result.reshape(shape))
            return spread * (wins / wins.sum(tuple(axes), keepdims=True))
        case "dot_general":
            return _through_product(gradient, operands, at, params)
        case "convolution" if at == 0 and not params.get("lhs_dilation"):
            return _through_convolution(gradient, x, _single(operands[1]), params)
        case "reduce_window":
            return _through_windows(gradient, x, result, params)
    raise NoRule


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    padded = (len(gradient), *[1] * (gradient.ndim - 1 - len(shape)), *shape)
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(len(gradient), *shape)


def _unpicked(step: Instruction, at: int, gradient: Array) -> Array:
    """Runs the instruction on the elements' numbers, to learn where each one went."""
    x = step.operands[at].value
    operands = [np.zeros(y.shape) if is_real(y.value) else y.value for y in step.operands]
    operands[at] = np.arange(1.0, x.size + 1).reshape(x.shape)
    sources = step.primitive.kernel(*operands, **step.params).astype(np.intp).ravel()
    sums = [np.bincount(sources, probe.ravel(), x.size + 1)[1:] for probe in gradient]
    return _single(np.stack(sums)).reshape(len(gradient), *x.shape)


def _through_product(gradient: Array, pair: list[Array], at: int, params: dict[str, Any]) -> Array:
    batch, summed = (
        [[axis % side.ndim for axis in axes] for side, axes in zip(pair, params.get(key, ((), ())))]
        for key in ("batch", "contracting")
    )
    free = [
        [axis for axis in range(side.ndim) if axis not in batch[which] + summed[which]]
        for which, side in enumerate(pair)
    ]
    other, shared = 1 - at, len(batch[0])
    start = 1 + shared + (len(free[0]) if other else 0)
    pulled = dot_general.kernel(
        gradient,
        _single(pair[other]),
        contracting=(range(start, start + len(free[other])), free[other]),
        batch=(range(1, 1 + shared), batch[other]),
    )
    order = [
        *batch[at],
        -1,
        *free[at],
        *[ours for _, ours in sorted(zip(summed[other], summed[at]))],
    ]
    return pulled.transpose(np.argsort(order))


def _through_convolution(gradient: Array, x: Array, w: Array, params: dict[str, Any]) -> Array:
    groups, dilation = params.get("feature_group_count", 1), params.get("rhs_dilation")
    axes = sweeps(x.shape[2:], w.shape[2:], params.get("strides"), dilation, params.get("padding"))
    swapped = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    pulled = convolution.kernel(
        gradient.reshape(-1, *gradient.shape[2:]),
        np.flip(swapped.reshape(-1, *swapped.shape[2:]), tuple(range(2, w.ndim))),
        padding=[
            (
                axis.span - 1 - axis.low,
                axis.size + axis.low - 1 - (axis.positions - 1) * axis.stride,
            )
            for axis in axes
        ],
        lhs_dilation=per_axis("strides", params.get("strides"), len(axes)),
        rhs_dilation=dilation,
        feature_group_count=groups,
    )
    return pulled.reshape(len(gradient), *x.shape)


def _through_windows(gradient: Array, x: Array, result: Array, params: dict[str, Any]) -> Array:
    keys = ("window_strides", "window_dilations", "padding")
    taps, strides, dilations, padding = params["window_dimensions"], *map(params.get, keys)
    axes = sweeps(x.shape, taps, strides, dilations, padding)
    pulled = np.zeros((len(gradient), *x.shape), np.float32)
    is_open = np.ones(result.shape, bool)  # Of equal elements, only the first wins.
    for tap in np.ndindex(*taps):
        windows, elements = zip(*[axis.overlap(at) for axis, at in zip(axes, tap)])
        share = gradient[:, *windows]
        if params["reducer"] != "add":
            wins = is_open[windows] & (x[elements] == result[windows])
            is_open[windows] &= ~wins
            share = share * wins
        pulled[:, *elements] += share
    return pulled
