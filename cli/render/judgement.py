"""What every command that judges a model ends with: what it did not check."""

from ...debugger.results.judgement import Judged
from .lines import Line, View, line, wrapped
from .styles import WARNING


def show_not_checked(result: object, view: View) -> list[Line]:
    gaps = result.not_checked if isinstance(result, Judged) else ()
    rows = (line(("not checked: ", WARNING), gap) for gap in gaps)
    return [spans for row in rows for spans in wrapped(row, view.width)]
