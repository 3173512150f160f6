"""The ops that a comparison advises to leave unquantised."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from .lines import Line, View, counted, cut, indented, line, narrower
from .places import brief
from .styles import DIM, GOOD, OP

if TYPE_CHECKING:
    from ...debugger.results.comparison import Compared


def show_float_ops(result: Compared, view: View) -> list[Line]:
    """A terminal has no room for the rules, whose names are long."""
    if (kept := result.keep_in_float) is None:
        return []
    title = (
        f"with {counted(len(kept.ops), 'op')} in float ({kept.weights:.0%} of the weights), the "
        f"error would go from {kept.error_before:.2g} to {kept.error:.2g} ({result.metric})"
    )
    inner = narrower(view)
    details = [cut(line((", ".join(kept.ops), OP)), inner.width)]
    if view.width:
        lead = "--json has ai-edge-quantizer's rules for that, under keep_in_float.recipe"
        details += brief(lead, DIM, inner)
    else:
        details.append(line("add these rules to the end of ai-edge-quantizer's recipe:"))
        last = len(kept.recipe) - 1
        details += [line(json.dumps(x) + "," * (at < last)) for at, x in enumerate(kept.recipe)]
    return [*brief(title, GOOD, view), *indented(details)]
