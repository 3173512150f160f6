"""Reads the sizes in an exported program, which are SymPy's own spelling, without evaluating."""

import ast
from functools import lru_cache
from typing import Any

from ...errors import LoadError
from ...values import Dim

_LONGEST = 100_000
_SIGNS = {"Add": " + ", "Mul": " * ", "FloorDiv": " // ", "Mod": " % ", "PythonMod": " % "}
_LOWER_CASE_NAMES = frozenset({"floor", "ceiling", "oo", "int_oo", "zoo", "nan", "true", "false"})
_PARTS = (ast.Call, ast.Name, ast.Constant, ast.keyword, ast.Tuple, ast.Load)
_ARITHMETIC = (ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator)


def dim_of(size: dict[str, Any]) -> Dim:
    """A number, a formula over symbols, or None for one that graphdbg has no words for."""
    return int(size["as_int"]) if "as_int" in size else formula(size["as_expr"]["expr_str"])


def hint_of(size: dict[str, Any]) -> int:
    """The size that the export saw. One that depends on data has none, and counts as 2."""
    return int(size.get("as_int", (size.get("as_expr", {}).get("hint") or {}).get("as_int", 2)))


@lru_cache(maxsize=4096)
def formula(text: str) -> Dim:
    try:
        tree = ast.parse(text[:_LONGEST], mode="eval").body
        if all(map(_is_plain, ast.walk(tree))):
            return _spelled(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise LoadError(
        f"the shape {text[:120]} is not a formula over sizes; "
        "torch.export.load would run it as Python code, and graphdbg does not"
    )


def _is_plain(part: ast.AST) -> bool:
    match part:
        case ast.Call(ast.Name(name), arguments):
            # SymPy evaluates a string, unless it names a symbol or spells a float.
            has_text = any(isinstance(getattr(given, "value", 0), str) for given in arguments)
            is_sympy = name[0].isupper() or name in _LOWER_CASE_NAMES
            return is_sympy and (not has_text or name in ("Symbol", "Float", "Dummy"))
        case ast.Call():
            return False
    return isinstance(part, _PARTS + _ARITHMETIC)


def _spelled(part: ast.expr) -> Dim:
    match part:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) | ast.Name(name):
            return name if name.isidentifier() else None
        case ast.Call(ast.Name("Integer"), [number]):
            return int(ast.literal_eval(number))
        case ast.Call(ast.Name(function), operands) if function in (*_SIGNS, "Max", "Min"):
            terms = [_spelled(operand) for operand in operands]
            if None in terms:
                return None
            if function not in _SIGNS:
                return f"{function.lower()}({', '.join(map(str, terms))})"
            text = _SIGNS[function].join(f"({term})" for term in terms)
            return ast.unparse(ast.parse(text)).replace("+ -", "- ")
    return None
