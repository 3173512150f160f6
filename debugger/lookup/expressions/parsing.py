"""Turns an expression's text into a Python syntax tree that holds only what is allowed."""

import ast
import keyword
import re
import warnings
from dataclasses import dataclass

from ....engine.errors import GraphdbgError

MAX_LENGTH = 100_000
MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""(?P<quoted>`(?:[^`]|``)*`)
      | (?P<string>"(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*')
      | (?P<special>\$\w+ | %\d{1,9})
      | (?P<number>\d[\d_]*\.[\d_]*(?:[eE][-+]?\d+)?[jJ]?(?!\w))
      | (?P<word>\w+(?:\.\w+)*)
      | \S""",
    re.VERBOSE,
)
_KEYWORD_AND_NUMBER = re.compile(r"(not|and|or|if|else)\.\d\w*|\d+\.(and|or|if|else)")
_ALLOWED = (
    *(ast.Name, ast.Constant, ast.Tuple, ast.List, ast.Subscript, ast.Slice, ast.Attribute),
    *(ast.Call, ast.keyword, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


@dataclass(frozen=True, slots=True)
class Reference:
    """A name in an expression. One in backticks is a tensor's, whatever it looks like."""

    name: str
    verbatim: bool = False


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    tree: ast.expr
    stand_ins: dict[str, Reference]  # For the names that Python's grammar lacks.

    def reference(self, tree: ast.Name) -> Reference:
        return self.stand_ins.get(tree.id) or Reference(tree.id)

    def may_be_variable(self, reference: Reference) -> bool:
        """Unless it was typed in backticks."""
        return not reference.verbatim or self.text == reference.name

    def part(self, tree: ast.expr) -> "Expression":
        text = re.sub(r"_ref\d+_", lambda match: self._spelled(match[0]), ast.unparse(tree))
        return Expression(text, tree, self.stand_ins)

    def _spelled(self, stand_in: str) -> str:
        reference = self.stand_ins.get(stand_in, Reference(stand_in))
        return f"`{reference.name}`" if reference.verbatim else reference.name


def parse(text: str) -> Expression:
    statement, stand_ins = _parse_statement(text)
    if isinstance(statement, ast.Assign | ast.AugAssign):
        raise GraphdbgError(f"{text} is an assignment; compare with ==, or change it with `set`")
    if not isinstance(statement, ast.Expr):
        raise GraphdbgError(f"{text} is not an expression{_backtick_hint(text)}")
    return Expression(text.strip(), _checked(statement.value), stand_ins)


def parse_name(name: str) -> Expression:
    """An expression that is just this tensor."""
    return Expression(name, ast.Name("_ref0_"), {"_ref0_": Reference(name, verbatim=True)})


def parse_assignment(text: str) -> tuple[Expression, Expression]:
    """The target and the value of `a = b`, or of `a *= b` and its kin."""
    if in_quotes := re.match(r"""\s*(["'])(.+?)\1\s*(\[|[-+*/]?=)""", text):
        name = in_quotes[2][:200]
        raise GraphdbgError(f"quotes make a string; a tensor's name goes in backticks: `{name}`")
    statement, stand_ins = _parse_statement(text)
    if isinstance(statement, ast.AugAssign):
        target, value = statement.target, ast.BinOp(statement.target, statement.op, statement.value)
    elif isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target, value = statement.targets[0], statement.value
    else:
        raise GraphdbgError(f"write TARGET = EXPR, such as $out[0, 2] = 0{_backtick_hint(text)}")
    whole = Expression(text, _checked(value), stand_ins)
    return whole.part(_checked(target)), whole.part(value)


def _parse_statement(text: str) -> tuple[ast.stmt, dict[str, Reference]]:
    if len(text) > MAX_LENGTH:
        raise GraphdbgError(f"an expression may have at most {MAX_LENGTH} characters")
    source, stand_ins = _with_stand_ins(text.strip())
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
    except SyntaxError as error:
        is_bad_target = re.match("cannot assign|.* augmented assignment", error.msg)
        reason = "only a tensor or a slice can be set" if is_bad_target else error.msg
        reason += _backtick_hint(text)
        raise GraphdbgError(f"cannot read {text[:200]}: {reason}") from None
    except (ValueError, RecursionError, MemoryError):
        raise GraphdbgError(f"cannot read {text[:200]}: it is nested too deeply") from None
    if len(body) != 1:
        raise GraphdbgError("give one expression")
    return body[0], stand_ins


def _backtick_hint(text: str) -> str:
    return "; a name that is not an identifier goes in backticks" * bool(
        re.search(r"[/:`]|[a-z_]\.\d", text)
    )


def _with_stand_ins(text: str) -> tuple[str, dict[str, Reference]]:
    stand_ins: dict[str, Reference] = {}
    follows_operand = False

    def replace(match: re.Match[str]) -> str:
        nonlocal follows_operand
        token, kind = match[0], match.lastgroup
        is_remainder = token.startswith("%") and follows_operand
        follows_operand = token in ")]" or (kind is not None and not keyword.iskeyword(token))
        rest = ""
        if kind == "quoted":
            reference = Reference(token[1:-1].replace("``", "`"), verbatim=True)
        elif kind == "special" and not is_remainder:
            reference = Reference(token)
        elif kind == "word" and (start := _unreadable_start(token)):
            reference, rest = Reference(start), token.removeprefix(start)
        else:
            return token
        stand_in = f"_ref{len(stand_ins)}_"
        stand_ins[stand_in] = reference
        return stand_in + rest

    return _TOKEN.sub(replace, text), stand_ins


def _unreadable_start(dotted: str) -> str:
    """A dotted name up to its last part that Python would refuse: `present.0` of `present.0.key`.

    What follows is read as attributes, which may yet be more of the name, or `.shape` or a method.
    """
    parts = dotted.split(".")
    # `not.5` and `1.if` are a keyword and a number.
    if len(parts) == 1 or (len(parts) == 2 and _KEYWORD_AND_NUMBER.fullmatch(dotted)):
        return ""
    while parts and parts[-1].isidentifier() and not keyword.iskeyword(parts[-1]):
        parts.pop()
    return ".".join(parts)


def _checked(tree: ast.expr) -> ast.expr:
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if not isinstance(node, _ALLOWED):
                raise GraphdbgError(f"an expression cannot hold a {type(node).__name__}")
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise GraphdbgError(f"an expression may be nested at most {MAX_DEPTH} deep")
