"""The commands that lead a fresh session to a finding."""

from ...lookup.names import quoted
from ...results.scan import Nonfinite


def way_to(finding: Nonfinite) -> list[str]:
    """Empty for what a weight or an input holds, as no node creates that."""
    if finding.index is None:
        return []
    if not finding.frames:
        return [f"goto {quoted(finding.tensor)}"]
    return [f"tbreak @{finding.index} if is{finding.kind}($out).any()", "continue"]
