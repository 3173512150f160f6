"""ggml's ops for the layers that carry a state in place of a cache of keys and values.

One that updates the state gives a row of results for each token, and then the new state.
"""

from ....errors import OpError
from ....ops.activations import softplus
from ....primitives.elementwise import exp
from ....primitives.indexing import take
from ....primitives.reductions import reduce_sum
from ....primitives.structure import concatenate
from ....tracing.tensor import Tensor
from .layout import cut, repeat, view
from .registry import op, with_rank


@op("SSM_CONV")
def ssm_conv(x: Tensor, kernel: Tensor) -> Tensor:
    """Each channel of x[channel, time] has its own kernel. It gives [time, channel]."""
    (channels, length), taps = x.shape[-2:], kernel.shape[-1]
    windows = view(x, shape=(length - taps + 1, channels, taps), strides=(1, length, 1))
    return reduce_sum(windows * kernel, axes=(2,))


def _token(x: Tensor, at: int) -> Tensor:
    return with_rank(cut(x, at, at + 1, axis=0), x.ndim - 1)


def _require_last_state_only(snapshots: int) -> None:
    if snapshots != 1:
        raise OpError(f"graphdbg keeps only the last state, not {snapshots}")


@op("SSM_SCAN", "snapshots:i")
def ssm_scan(
    states: Tensor,
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    which: Tensor,
    *,
    snapshots: int = 1,
) -> Tensor:
    """Mamba's scan over x[token, head, channel]. Neighbouring heads share a group of b and c."""
    _require_last_state_only(snapshots)
    tokens, heads, channels = with_rank(x, 3).shape
    _, groups, size = with_rank(b, 3).shape
    state = take(with_rank(states, 4), which, axis=0).reshape(
        [groups, heads // groups, channels, size]
    )
    steps = softplus(dt).reshape([tokens, groups, heads // groups, 1, 1])
    added = x.reshape([tokens, groups, heads // groups, channels, 1]) * steps
    a = a.reshape([groups, heads // groups, 1, a.shape[-1]])
    b, c = (side.reshape([tokens, groups, 1, 1, size]) for side in (b, c))
    rows = []
    for at in range(tokens):
        state = state * exp(_token(steps, at) * a) + _token(added, at) * _token(b, at)
        rows.append(reduce_sum(state * _token(c, at), axes=(3,)))
    return concatenate(*(part.reshape([part.size]) for part in (*rows, state)), axis=0)


@op("GATED_DELTA_NET", "snapshots:i")
def gated_delta_net(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, snapshots: int = 1
) -> Tensor:
    """Each token fades state[head, value, key] by exp(g), and moves what k finds in it to v."""
    _require_last_state_only(snapshots)
    tokens, heads, size = with_rank(v, 3).shape
    q, k = (
        repeat(x, shape=(tokens, heads, size)).reshape([tokens, heads, 1, size]) for x in (q, k)
    )
    v, beta = v.reshape([tokens, heads, size, 1]), beta.reshape([tokens, heads, 1, 1])
    fading, state = exp(g).reshape([tokens, heads, 1, g.shape[-1]]), with_rank(state, 3)
    rows = []
    for at in range(tokens):
        state, key = state * _token(fading, at), _token(k, at)
        found = reduce_sum(state * key, axes=(2,), keepdims=True)
        state = state + (_token(v, at) - found) * _token(beta, at) * key
        rows.append(reduce_sum(state * _token(q, at), axes=(2,)) * size**-0.5)
    parts = (part.reshape([part.size // (heads * size), heads * size]) for part in (*rows, state))
    return concatenate(*parts, axis=0)
