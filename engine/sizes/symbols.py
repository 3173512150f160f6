"""Makes the symbols that formulas start from. Models that need none never import sympy."""

from .arithmetic import UNKNOWN, Size


def symbol(name: str) -> Size:
    from . import formulas

    return formulas.symbol(name)


def unnamed(limit: Size = UNKNOWN) -> Size:
    """A size that only the run will tell, but that is recognised where it meets itself."""
    from . import formulas

    return formulas.unnamed(limit)
