"""Works out the value of a parsed expression. Nothing is ever handed to `eval`."""

import ast
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError, did_you_mean
from ....engine.generation.companions import Companions
from ....engine.host.memory import ensure_fits
from ....engine.ir.quantisation import Quantisation
from ....engine.values import Value, describe
from ..names import Names, UnknownName
from ..variables import Found, Variables
from .functions import (
    ATTRIBUTES,
    CONSTANTS,
    DTYPES,
    FUNCTIONS,
    OF_QUANTISED,
    as_dtype,
    ensure_broadcast_fits,
)
from .parsing import Expression, Reference

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.invert,
}
_MODULES = ("np", "numpy")


class Namespace(Protocol):
    def lookup(self, name: str, *, verbatim: bool = False) -> Value: ...


def evaluate(expression: Expression, namespace: Namespace) -> Any:
    """The result as Python sees it: perhaps a number, a shape's tuple, a slice or a dtype."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return _Evaluator(expression, namespace).value(expression.tree)
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
        raise GraphdbgError(f"cannot evaluate {expression.text[:200]}: {error}") from None


def variable_in(expression: Expression, tree: ast.expr, namespace: Namespace) -> Found | None:
    """What the tree is, if it is only a Python variable, or an attribute or an item of one."""
    return _Evaluator(expression, namespace).variable(tree)


def evaluate_value(expression: Expression, namespace: Namespace) -> Value:
    return as_value(evaluate(expression, namespace))


def as_value(result: Any) -> Value:
    """The result as something that could flow along an edge."""
    if result is None or type(result) in (dict, list):
        return result
    try:
        array = np.asarray(dtypes.name_of(result) if isinstance(result, np.dtype) else result)
    except ValueError:
        raise GraphdbgError("the rows of that list differ in length") from None
    if array.dtype.kind in "US":
        return array.astype(str).astype(dtypes.STRING)
    if array.dtype == dtypes.STRING and not isinstance(result, np.ndarray):
        raise GraphdbgError(f"{result} is not a tensor")
    return array


def truth(result: Any) -> bool:
    value = as_value(result)
    if not isinstance(value, np.ndarray):
        return bool(value)
    if value.size != 1:
        raise GraphdbgError(f"{describe(value)} is neither true nor false; use any() or all()")
    return bool(value.item())


def references(expression: Expression) -> Iterator[Reference]:
    """The names that may stand for tensors."""
    pending: list[ast.AST] = [expression.tree]
    while pending:
        match tree := pending.pop():
            case ast.Call():
                pending += [*callee(tree)[1], *tree.keywords]
            case _ if (reference := reference_in(expression, tree)) is not None:
                yield reference
            case _:
                pending += ast.iter_child_nodes(tree)


def reference_in(expression: Expression, tree: ast.AST) -> Reference | None:
    """The name, if that is all the tree is. `fc.weight` is a name, and `np.inf` is `inf`."""
    if isinstance(tree, ast.Name):
        return expression.reference(tree)
    if not isinstance(tree, ast.Attribute) or tree.attr in ATTRIBUTES:
        return None
    owner = reference_in(expression, tree.value)
    if owner is None or owner.verbatim or owner.name[0] in "$%":
        return None
    return Reference(tree.attr if owner.name in _MODULES else f"{owner.name}.{tree.attr}")


def is_constant(reference: Reference) -> bool:
    return not reference.verbatim and reference.name.lower() in CONSTANTS


def callee(call: ast.Call) -> tuple[str, list[ast.expr]]:
    """The function's name and its operands, of which a method's owner is the first."""
    match call.func:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name):
            operands = call.args
        case ast.Attribute(value=ast.Attribute(attr="linalg"), attr=name) if len(call.args) == 1:
            operands = call.args  # NumPy's second argument is not an axis.
        case ast.Attribute(value=owner, attr=name):
            operands = [owner, *call.args]
        case _:
            raise GraphdbgError("only named functions can be called")
    if name.lower() in DTYPES:
        return "astype", [*operands, ast.Constant(name)]
    if name.lower() not in FUNCTIONS:
        hint = did_you_mean(name, FUNCTIONS) or "; `help expressions` lists them"
        raise GraphdbgError(f"there is no function {name}{hint}")
    return name.lower(), operands


class _Items(list[Any]):
    """A list as typed, which stands for an array, unlike a sequence of tensors."""


class _Evaluator:
    def __init__(self, expression: Expression, namespace: Namespace) -> None:
        self._expression = expression
        self._namespace = namespace
        # Only a namespace that belongs to a session has these.
        self._names: Names | None = getattr(namespace, "names", None)
        self._variables: Variables | None = getattr(namespace, "variables", None)

    def variable(self, tree: ast.expr) -> Found | None:
        if (variables := self._variables) is None:
            return None
        if reference := reference_in(self._expression, tree):
            is_meant = self._expression.may_be_variable(reference)
            is_settled = reference in getattr(self._namespace, "symbols", ())
            return variables.find(reference.name) if is_meant and not is_settled else None
        if not isinstance(tree, ast.Attribute | ast.Subscript):
            return None
        if (owner := self.variable(tree.value)) is None:
            return None
        if isinstance(tree, ast.Attribute):
            return variables.attribute(owner, tree.attr)
        index = self.value(tree.slice)
        is_number = isinstance(index, np.ndarray | np.integer) and not index.ndim
        return variables.item(owner, index.item() if is_number else index)

    def value(self, tree: ast.expr | None) -> Any:
        if tree is None:
            return None
        if self._variables and (found := self.variable(tree)):
            return self._variables.value(found)
        if reference := reference_in(self._expression, tree):
            return self._named(reference)
        match tree:
            case ast.Constant(value=constant):
                return constant
            case ast.Tuple(elts=items):
                return tuple(map(self.value, items))
            case ast.List(elts=items):
                return _Items(map(self.value, items))
            case ast.Slice(lower=start, upper=stop, step=step):
                return slice(self.value(start), self.value(stop), self.value(step))
            case ast.Subscript(value=owner, slice=index):
                return _indexed(self.value(owner), self.value(index))
            case ast.Attribute(value=owner, attr=name):
                return _attribute(self.value(owner), name)
            case ast.Call():
                return self._call(tree)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return not truth(self.value(operand))
            case ast.UnaryOp(op=op, operand=operand):
                return _operate(op, self.value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return _operate(op, self.value(left), self.value(right))
            case ast.BoolOp(op=op, values=parts):
                combine = all if isinstance(op, ast.And) else any
                return combine(truth(self.value(part)) for part in parts)
            case ast.IfExp(test=test, body=body, orelse=other):
                return self.value(body if truth(self.value(test)) else other)
        assert isinstance(tree, ast.Compare)
        sides = [self.value(side) for side in (tree.left, *tree.comparators)]
        result, *others = map(_compare, tree.ops, sides, sides[1:])
        for other in others:
            result = _operate(ast.BitAnd(), result, other)
        return result

    def _named(self, reference: Reference) -> Any:
        if is_constant(reference):
            return CONSTANTS[reference.name.lower()]
        try:
            return self._namespace.lookup(reference.name, verbatim=reference.verbatim)
        except UnknownName:
            owner, _, last = reference.name.rpartition(".")
            if owner and last in FUNCTIONS:
                raise GraphdbgError(f"{last} is a function; write {reference.name}()") from None
            raise

    def _call(self, call: ast.Call) -> Any:
        name, operands = callee(call)
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in call.keywords}
        arguments = list(map(self.value, operands))
        try:
            if name == "text":
                keywords["companions"] = self._names.companions if self._names else Companions(None)
            elif name == "diff":
                arguments.append(self._unedited(operands))
            elif name in OF_QUANTISED:
                keywords["how"] = self._quantisation(operands)
            return FUNCTIONS[name](*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{name}(): {str(error).rpartition('() ')[2]}") from None

    def _quantisation(self, operands: list[ast.expr]) -> Quantisation:
        reference = reference_in(self._expression, operands[0]) if len(operands) == 1 else None
        if reference is None:
            raise TypeError("it takes one whole tensor; index its result, as in codes($out)[0]")
        find = getattr(self._namespace, "quantisation", None)
        if (how := find and find(reference.name, verbatim=reference.verbatim)) is None:
            raise TypeError(f"the file gives {reference.name} no scale of its own")
        return how

    def _unedited(self, operands: list[ast.expr]) -> Any:
        if len(operands) != 1 or not hasattr(self._namespace, "unedited"):
            raise TypeError("it takes one value, and compares it with that of the unedited run")
        namespace: Any = self._namespace
        return _Evaluator(self._expression, namespace.unedited()).value(operands[0])


def _indexed(owner: Any, index: Any) -> Any:
    if isinstance(index, np.ndarray) and not isinstance(owner, np.ndarray):
        index = index.item()
    if isinstance(owner, np.ndarray):
        parts = index if isinstance(index, tuple) else (index,)
        picks = [part for part in parts if np.ndim(part) and np.asarray(part).dtype != bool]
        if picks:
            ensure_broadcast_fits(*picks)
            ensure_fits((max(map(np.size, picks)), *owner.shape[len(picks) :]), owner.dtype)
    return owner[index]


def _attribute(owner: Any, name: str) -> Any:
    if name not in ATTRIBUTES:
        hint = f"; write {name}()" if name in FUNCTIONS else did_you_mean(name, ATTRIBUTES)
        raise GraphdbgError(f"a tensor has no .{name}{hint}")
    value = as_value(owner)
    if not isinstance(value, np.ndarray):
        raise GraphdbgError(f"{describe(value)} has no .{name}; pick a tensor from it first")
    return getattr(value, name)


def _operate(op: ast.AST, *operands: Any) -> Any:
    if any(isinstance(operand, str | bytes) for operand in operands):
        raise TypeError("strings can only be compared")
    if isinstance(op, ast.MatMult):
        left, right = map(np.asarray, operands)
        ensure_fits((*left.shape[:-1], *right.shape[:-2], *right.shape[-1:]), left.dtype)
        return left @ right
    if type(op) not in _OPERATORS:
        raise GraphdbgError(f"an expression cannot use the operator {type(op).__name__}")
    ensure_broadcast_fits(*operands)
    are_plain = all(type(operand) in (bool, int, float, complex) for operand in operands)
    if are_plain and isinstance(op, ast.Pow):
        rough = np.power(operands[0] * 1.0, operands[1])
        if not 1 <= abs(rough) < 2**62:  # Integers would wrap, or refuse a negative power.
            return rough.item()
    result = _OPERATORS[type(op)](*operands)
    # A typed number stays a Python number, so that it takes the dtype of the tensor it meets.
    return np.asarray(result).item() if are_plain else result


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    sides = (left, right)
    if not isinstance(op, ast.Eq | ast.NotEq):
        return _operate(op, left, right)
    if any(isinstance(side, np.dtype) for side in sides):
        left, right = map(as_dtype, sides)
    elif all(isinstance(side, tuple | _Items) for side in sides):
        left, right = (np.asarray(side).tolist() for side in sides)
    elif any(isinstance(side, np.ndarray) for side in sides):
        ensure_broadcast_fits(left, right)
    return _OPERATORS[type(op)](left, right)
