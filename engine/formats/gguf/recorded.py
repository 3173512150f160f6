"""The nodes whose op we lack. Each gives the value that it had in a real run of llama.cpp."""

from collections.abc import Sequence
from functools import lru_cache

from ...errors import OpError
from ...execution.runners import RECORDED
from ...host.child import Child, ChildEnded
from ...host.threads import thread_count
from ...ir.definition import Definition
from ...primitives.opaque import run_opaque
from ...tracing.tensor import Tensor
from ...values import Array, Value, freeze
from .probing import Setup, record_values


class RecordedValues:
    """llama.cpp runs once for each text, when the first of the values is needed."""

    def __init__(self, setup: Setup, child: Child) -> None:
        self._setup, self._child, self._names = setup, child, set[str]()
        self._of_text = lru_cache(maxsize=1)(self._record)

    def definition(self, name: str, op: str, rank: int) -> Definition:
        """Its node's last two inputs are the tokens of this run, and all tokens so far."""
        self._names.add(name)

        def look_up(inputs: list[Value]) -> Sequence[Value]:
            *_, ids, text = inputs
            values = self._of_text(tuple(text.ravel().tolist()), ids.size)
            if name not in values:
                raise OpError(f"graphdbg lacks {op}, and llama.cpp gave no {name} for these tokens")
            return [freeze(values[name].reshape(values[name].shape[-rank:]))]

        def run(*inputs: Tensor | None) -> list[Tensor]:
            return run_opaque(look_up, inputs, op, "llama.cpp")

        return Definition(run, RECORDED)

    def _record(self, text: tuple[int, ...], count: int) -> dict[str, Array]:
        arguments = self._setup, self._names, text[:-count], text[-count:], thread_count()
        try:
            return self._child.call(record_values, *arguments)
        except ChildEnded as end:
            raise OpError(f"llama.cpp {end}") from None
