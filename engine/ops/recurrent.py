"""RNN, GRU and LSTM. The inputs of all steps are projected at once; the steps are unrolled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from ..errors import OpError
from ..primitives.checks import checked_choice, require_few_parts, require_same_dtype
from ..primitives.contraction import dot_general
from ..primitives.elementwise import clamp, select, tanh
from ..tracing.tensor import Tensor
from ..values import format_shape
from . import activations as functions
from .channels import require_shape
from .constants import full
from .registry import op
from .shape import along_axis
from .slicing import concat, slice_axis, split_sizes

Activation: TypeAlias = Callable[[Tensor], Tensor]
State: TypeAlias = Sequence[Tensor]  # The hidden state, and for an LSTM the cell.
Step: TypeAlias = Callable[[Tensor, State], State]  # From one step's projected input.


def _as_it_is(x: Tensor) -> Tensor:
    return x


def _affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return tanh(x * beta) * alpha


_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (functions.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (functions.sigmoid, ()),
    "affine": (_affine, ("alpha", "beta")),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (functions.thresholded_relu, ("alpha",)),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "elu": (functions.elu, ("alpha",)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}
# Whether each direction runs backwards.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Direction(NamedTuple):
    """What a cell needs of one direction of its layer."""

    number: int
    recurrence: Tensor  # [gates * hidden, hidden]
    input_bias: Tensor
    recurrence_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else clamp(-self.clip, x, self.clip))


class _Cell(NamedTuple):
    gates: int
    activations: tuple[str, ...]
    # Gives the bias to add to the projected inputs, and the step.
    prepare: Callable[[_Direction], tuple[Tensor, Step]]
    rounded: Activation = _as_it_is  # What the input goes through before its product.


def _project(x: Tensor, weights: Tensor) -> Tensor:
    return dot_general(x, weights, contracting=((x.ndim - 1,), (1,)))


def _equal_parts(x: Tensor, count: int) -> list[Tensor]:
    return split_sizes(x, [x.shape[-1] // count] * count, -1)


def _row(x: Tensor, index: int) -> Tensor:
    return slice_axis(x, 0, index, index + 1).reshape(x.shape[1:])


def _stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concat(*[part.reshape(shape) for part in parts], axis=axis)


def _rnn_cell(layer: _Direction) -> tuple[Tensor, Step]:
    def step(projected: Tensor, state: State) -> State:
        return [layer.activate(0, projected + _project(state[0], layer.recurrence))]

    return layer.input_bias + layer.recurrence_bias, step


def _gru_cell(layer: _Direction, linear_before_reset: int) -> tuple[Tensor, Step]:
    size = layer.recurrence.shape[1]
    gates_and_candidate = partial(split_sizes, sizes=(2 * size, size), axis=0)
    gate_weights, candidate_weights = gates_and_candidate(layer.recurrence)
    gate_bias, candidate_bias = gates_and_candidate(layer.recurrence_bias)

    def step(projected: Tensor, state: State) -> State:
        (hidden,) = state
        gates, candidate = gates_and_candidate(projected, axis=1)
        gates = layer.activate(0, gates + _project(hidden, gate_weights) + gate_bias)
        update, reset = _equal_parts(gates, 2)
        if linear_before_reset:
            recalled = reset * (_project(hidden, candidate_weights) + candidate_bias)
        else:
            recalled = _project(reset * hidden, candidate_weights) + candidate_bias
        return [(1 - update) * layer.activate(1, candidate + recalled) + update * hidden]

    return layer.input_bias, step


def _lstm_cell(
    layer: _Direction, peepholes: Tensor | None, input_forget: int, rounded: Activation
) -> tuple[Tensor, Step]:
    peeps = [] if peepholes is None else _equal_parts(_row(peepholes, layer.number).widened(), 3)

    def step(projected: Tensor, state: State) -> State:
        hidden, cell = state
        sums = _equal_parts(projected + _project(rounded(hidden), layer.recurrence), 4)

        def gate(which: int, seen: Tensor) -> Tensor:
            """The value of a gate. `which` counts in ONNX's order: input, output, forget."""
            return layer.activate(0, sums[which] + peeps[which] * seen if peeps else sums[which])

        admit = gate(0, cell)
        keep = 1 - admit if input_forget else gate(2, cell)
        cell = keep * cell + admit * layer.activate(1, sums[3])
        return [gate(1, cell) * layer.activations[2](cell), cell]

    return layer.input_bias + layer.recurrence_bias, step


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """The named functions. Alphas and betas go, in order, to those that take one."""
    left = {"alpha": list(alphas), "beta": list(betas)}
    result = []
    for name in names:
        function, takes = checked_choice("the activation", name.lower(), _ACTIVATIONS)
        result.append(partial(function, **{key: left[key].pop(0) for key in takes if left[key]}))
    return result


def _layer(
    cell: _Cell,
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    sequence_lens: Tensor | None,
    initial: dict[str, Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    """Runs a layer in its directions.

    Gives the hidden state of every step, then the last states.
    """
    backwards = checked_choice("direction", direction, _DIRECTIONS)
    count, per_cell = len(backwards), len(cell.activations)
    chosen = _activations(
        activations or cell.activations * count, activation_alpha, activation_beta
    )
    if len(chosen) < (needed := per_cell * count):
        raise OpError(f"a {direction} layer needs {needed} activations, not {len(chosen)}")
    if x.ndim != 3:
        raise OpError(f"the input {format_shape(x.shape)} has rank {x.ndim}, not 3")
    require_same_dtype(x, *[part for part in (*weights, *initial.values()) if part is not None])
    swap = (1, 0, 2) if layout else (0, 1, 2)  # Between the node's layout and time first.
    inputs = x.transpose(swap).widened()
    w, r, b = _checked_weights(*weights, inputs, count, cell.gates, hidden_size)
    shape = (count, inputs.shape[1], r.shape[2])
    states = [_initial_state(*named, shape, swap, inputs) for named in initial.items()]

    histories, finals = [], []
    for number, reverse in enumerate(backwards):
        input_bias, recurrence_bias = _equal_parts(_row(b, number), 2)
        own = chosen[number * per_cell :]
        half = _Direction(number, _row(r, number), input_bias, recurrence_bias, own, clip)
        bias, step = cell.prepare(half)
        projected = _project(cell.rounded(inputs), _row(w, number)) + bias
        start = [_row(state, number) for state in states]
        history, final = _unroll(step, projected, start, sequence_lens, reverse)
        histories.append(history)
        finals.append(final)
    y = _stack(histories, 1).transpose((2, 0, 1, 3) if layout else range(4))
    last = [_stack(parts, 0).transpose(swap) for parts in zip(*finals)]
    return [output.astype(x.dtype) for output in (y, *last)]


def _checked_weights(
    w: Tensor, r: Tensor, b: Tensor | None, x: Tensor, count: int, gates: int, size: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    size = size or r.shape[-1]
    rows = f"{gates} x hidden size {size}"
    require_shape("W", w, (count, gates * size, x.shape[2]), f"directions, {rows}, input size")
    require_shape("R", r, (count, gates * size, size), f"directions, {rows}, hidden size")
    if b is None:
        b = full((count, 2 * gates * size), 0, x.dtype)
    require_shape("B", b, (count, 2 * gates * size), f"directions, 2 x {rows}")
    return w.widened(), r.widened(), b.widened()


def _initial_state(
    name: str, given: Tensor | None, shape: Sequence[int], swap: Sequence[int], like: Tensor
) -> Tensor:
    if given is None:
        return full(shape, 0, like.dtype)
    layout = ", ".join(("directions", "batch", "hidden size")[axis] for axis in swap)
    require_shape(name, given, [shape[axis] for axis in swap], layout)
    return given.transpose(swap).widened()


def _unroll(
    step: Step, projected: Tensor, state: State, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """Runs the cell on every time step.

    Past its length, a sample keeps its state and gives zeros.
    """
    steps, batch, _ = projected.shape
    require_few_parts(steps, "time steps")
    shortest = steps if lengths is None else _shortest(lengths, steps, batch)
    history = []
    for time in reversed(range(steps)) if reverse else range(steps):
        following = step(_row(projected, time), state)
        if lengths is None or time < shortest:
            state = following
            history.append(state[0])
        else:
            running = along_axis(lengths, 0, 2) > time
            state = [select(running, new, old) for new, old in zip(following, state)]
            history.append(select(running, state[0], 0))
    if lengths is not None and shortest == 0:
        state = [select(along_axis(lengths, 0, 2) > 0, part, 0) for part in state]
    if not history:
        return full((0, *state[0].shape), 0, projected.dtype), state
    joined = concat(*(history[::-1] if reverse else history), axis=0)
    return joined.reshape((steps, *state[0].shape)), state


def _shortest(lengths: Tensor, steps: int, batch: int) -> int:
    require_shape("sequence_lens", lengths, (batch,), "one for each sample")
    numbers = lengths.ints()
    for length in numbers:
        if not 0 <= length <= steps:
            raise OpError(f"sequence_lens holds {length}, but the input has {steps} steps")
    return min(numbers, default=steps)


@op("RNN", 7, recurrent=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attrs: Any,
) -> list[Tensor]:
    cell = _Cell(1, ("Tanh",), _rnn_cell)
    return _layer(cell, x, (w, r, b), sequence_lens, {"initial_h": initial_h}, **attrs)


@op("GRU", 7, recurrent=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attrs: Any,
) -> list[Tensor]:
    cell = _Cell(3, ("Sigmoid", "Tanh"), lambda layer: _gru_cell(layer, linear_before_reset))
    return _layer(cell, x, (w, r, b), sequence_lens, {"initial_h": initial_h}, **attrs)


@op("LSTM", 7, recurrent=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    p: Tensor | None = None,
    **attrs: Any,
) -> list[Tensor]:
    return lstm_layer(x, (w, r, b), sequence_lens, (initial_h, initial_c), p, _as_it_is, **attrs)


def lstm_layer(
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    sequence_lens: Tensor | None,
    initial: tuple[Tensor | None, Tensor | None],
    p: Tensor | None,
    rounded: Activation,
    *,
    input_forget: int = 0,
    **attrs: Any,
) -> list[Tensor]:
    """An LSTM whose input and hidden states go through `rounded` before their products."""
    if p is not None:
        r = weights[1]
        require_shape("P", p, (r.shape[0], 3 * r.shape[-1]), "directions, 3 x hidden size")
    prepare = partial(_lstm_cell, peepholes=p, input_forget=input_forget, rounded=rounded)
    cell = _Cell(4, ("Sigmoid", "Tanh", "Tanh"), prepare, rounded)
    states = {"initial_h": initial[0], "initial_c": initial[1]}
    return _layer(cell, x, weights, sequence_lens, states, **attrs)
