"""Tells from the names of a model's inputs and outputs how one step feeds the next."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ..errors import InputError, did_you_mean
from ..ir.graph import Model, ValueType
from .padding import pads_last

_IDS = ("input_ids", "ids", "tokens", "token_ids", "input_tokens")
_PAST = re.compile(r"past(?=[._\d]|$)")
_CROSS = re.compile(r"[._](encoder|cross)[._]")
_MOST_NAMED = 4


@dataclass(frozen=True, slots=True)
class Wiring:
    """The part that each name plays. With no `ids`, the loop only carries a state."""

    carried: Mapping[str, str] = field(default_factory=dict)  # The output for each input.
    # A cache of the encoder's keys and values, which only the first step computes.
    cross: Mapping[str, str] = field(default_factory=dict)
    ids: str | None = None
    logits: str | None = None
    mask: str | None = None
    positions: tuple[str, ...] = ()
    token_types: str | None = None
    cache_switch: str | None = None  # It picks the branch of a merged decoder.
    has_encoder: bool = False  # The ids begin with a start token, and the text goes elsewhere.
    pads_last: bool = False  # Padding follows the tokens. Most decoders need it before them.

    @property
    def by_token(self) -> tuple[str | None, ...]:
        """The inputs that have an element for each token."""
        return self.ids, self.mask, self.token_types, *self.positions

    @property
    def is_cached(self) -> bool:
        """Whether a step takes only the new token. Without a cache it takes all of them."""
        return bool(self.carried)


def text_input(model: Model) -> str | None:
    """The input that takes a text's ids."""
    return _Ports(model, model.graph.inputs).first(*_IDS, "decoder_input_ids")


def fixed_length(model: Model, ids: str) -> int | None:
    """The only number of tokens that it takes. A recorded run's examples bind nothing."""
    length = (model.graph.types.get(ids, ValueType()).shape or [None])[-1]
    return length if isinstance(length, int) and not model.samples else None


class _Ports(dict[str, str]):
    """Inputs or outputs, each with the name that tells its part: a signature's, or its own."""

    def __init__(self, model: Model, names: Iterable[str]) -> None:
        aliases = {name: alias for alias, name in model.aliases.items()}
        super().__init__({name: aliases.get(name, name) for name in names})

    def first(self, *wanted: str) -> str | None:
        return next((own for x in wanted for own, told in self.items() if x in (own, told)), None)


def find_wiring(model: Model, carry: Mapping[str, str], *, runs_once: bool = False) -> Wiring:
    """`carry` has an input for some outputs, and goes before what the names suggest.

    A model that `runs_once`, such as an encoder, needs no logits and no output for its cache.
    """
    graph = model.graph
    inputs, outputs = _Ports(model, graph.inputs), _Ports(model, graph.outputs)
    chosen = _checked(inputs, outputs, carry)
    ids = inputs.first("decoder_input_ids", *_IDS)
    named_like = [name for name in outputs.values() if name.lower().endswith("logits")]
    logits = outputs.first("logits", *named_like)
    if ids is None or (logits is None and not runs_once):
        if chosen or runs_once:
            return Wiring(chosen)
        raise InputError(_not_a_decoder(inputs, outputs, ids, logits))

    pasts = [name for name in inputs if _PAST.match(inputs[name]) and name not in chosen]
    presents = {name: outputs.first(*_present_names(inputs[name])) for name in pasts}
    crosses = [name for name in pasts if _CROSS.search(name)]
    orphans = [name for name in pasts if not presents[name] and name not in crosses]
    if orphans and runs_once:
        return Wiring()
    if orphans:
        raise InputError(
            f"cannot tell which output feeds {_listed(orphans)}: the model has no "
            f"{_present_names(inputs[orphans[0]])[0]}. Say which with --carry OUT={orphans[0]}"
        )
    paired = {name: present for name, present in presents.items() if present}
    prefix = "decoder_" if inputs[ids] == "decoder_input_ids" else ""
    takes_encoder = any(name.startswith("encoder_") for name in inputs.values())

    def unclaimed(*names: str) -> str | None:
        return _Ports(model, (name for name in inputs if name not in chosen)).first(*names)

    mask = unclaimed("decoder_attention_mask", f"{prefix}attention_mask")
    return Wiring(
        carried={name: out for name, out in paired.items() if name not in crosses} | chosen,
        cross={name: out for name, out in paired.items() if name in crosses},
        ids=ids,
        logits=logits,
        mask=mask,
        positions=tuple(filter(None, map(unclaimed, (f"{prefix}position_ids", "cache_position")))),
        token_types=unclaimed(f"{prefix}token_type_ids"),
        cache_switch=unclaimed("use_cache_branch"),
        has_encoder=bool(prefix or crosses or takes_encoder),
        pads_last=mask is not None and pads_last(graph, mask),
    )


def _present_names(past: str) -> list[str]:
    """`present.0.key` for `past_key_values.0.key`, `present_key_self_0` for `past_key_self_0`."""
    rests = past.removeprefix("past_key_values"), past.removeprefix("past")
    return [f"present{rest}" for rest in rests if rest != past]


def _checked(inputs: _Ports, outputs: _Ports, carry: Mapping[str, str]) -> dict[str, str]:
    """The same pairs, by input."""
    by_input: dict[str, str] = {}
    for output, name in carry.items():
        start, pair = f"--carry {output}={name}:", []
        if outputs.first(name) and inputs.first(output) and not outputs.first(output):
            raise InputError(f"{start} the output comes first, as in --carry {name}={output}")
        for side, wanted, ports in ("output", output, outputs), ("input", name, inputs):
            if (own := ports.first(wanted)) is None:
                hint = did_you_mean(wanted, ports.values()) or f"; it has {_listed(ports.values())}"
                raise InputError(f"{start} the model has no {side} {wanted}{hint}")
            pair.append(own)
        if (feeder := by_input.setdefault(pair[1], pair[0])) != pair[0]:
            raise InputError(f"{start} {feeder} feeds that input already")
    return by_input


def _not_a_decoder(inputs: _Ports, outputs: _Ports, ids: str | None, logits: str | None) -> str:
    missing = [
        f"no input named input_ids (it takes {_listed(inputs.values())})" if ids is None else "",
        f"no output named logits (it gives {_listed(outputs.values())})" if logits is None else "",
    ]
    return (
        f"cannot tell how one step feeds the next: the model has "
        f"{' and '.join(filter(None, missing))}. To loop over a state, give --carry OUT=IN"
    )


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join([*names][:_MOST_NAMED]) + more or "nothing"
