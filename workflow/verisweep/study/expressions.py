"""The expressions of `derived` and `where`, evaluated on whole columns."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from verikernels.errors import InputError, nearest, shown
from verikernels.parameters import Column

_LONGEST = 2000


def _exact(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The operation without wrap-around: whole numbers that outgrow int64 become Python's."""

    def apply(*operands: Any) -> Any:
        left, right = (np.asarray(operand) for operand in operands)
        if any(side.size and isinstance(side.item(0), str) for side in (left, right)):
            raise InvalidExpression("text can only be compared")
        rough = operation(left.astype(float), right.astype(float))
        is_whole = left.dtype.kind != "f" and right.dtype.kind != "f" and operation is not operator.truediv
        if not is_whole or not np.isfinite(rough).all() or (operation is operator.pow and (right < 0).any()):
            return rough
        kind = object if object in (left.dtype, right.dtype) or (abs(rough) >= 2**62).any() else np.int64
        return operation(left.astype(kind), right.astype(kind))

    return apply


def _each(function: Callable[[float], float]) -> Callable[[Any], Any]:
    """Through `math`, since NumPy's last digit, and so a point's identity, would vary with the processor."""

    def one(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.nan

    return lambda x: np.vectorize(one, [float])(x)


def _among(values: Any, options: Any) -> Any:
    if not isinstance(options, list):
        raise InvalidExpression("'in' takes a list, such as [1, 2]")
    return reduce(np.logical_or, (values == option for option in options), False)


_OPERATORS = {
    ast.Add: _exact(operator.add),
    ast.Sub: _exact(operator.sub),
    ast.Mult: _exact(operator.mul),
    ast.Div: _exact(operator.truediv),
    ast.FloorDiv: _exact(operator.floordiv),
    ast.Mod: _exact(operator.mod),
    ast.Pow: _exact(operator.pow),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: np.logical_not,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _among,
    ast.NotIn: lambda values, options: np.logical_not(_among(values, options)),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda x: abs(x),
    "min": lambda first, second, *more: reduce(np.minimum, more, np.minimum(first, second)),
    "max": lambda first, second, *more: reduce(np.maximum, more, np.maximum(first, second)),
    "round": lambda x, digits=0: np.round(x, digits),
    "int": lambda x: np.trunc(x),
    "floor": lambda x: np.floor(x),
    "ceil": lambda x: np.ceil(x),
    **{
        name: _each(getattr(math, name))
        for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan")
    },
}
_CONSTANTS = {"pi": math.pi, "true": True, "false": False}


class _Evaluator(SimpleEval):
    """simpleeval with only the nodes that arithmetic needs, and with logic that works row by row."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        super().__init__(_OPERATORS, _FUNCTIONS, {**_CONSTANTS, **columns})
        kept = (ast.Name, ast.Constant, ast.UnaryOp, ast.BinOp, ast.Call)
        self.nodes: dict[type, Any] = {node: self.nodes[node] for node in kept}
        self.nodes |= {ast.BoolOp: self._logic, ast.Compare: self._compare, ast.IfExp: self._choose}
        self.nodes |= dict.fromkeys(
            (ast.List, ast.Tuple), lambda node: [self._eval(item) for item in node.elts]
        )

    def _logic(self, node: ast.BoolOp) -> Any:
        sides = [np.asarray(self._eval(side)) for side in node.values]
        if not all(np.isin(side, (0, 1)).all() for side in sides):
            raise InvalidExpression(
                "'and' and 'or' join comparisons; to choose a value, write x if test else y"
            )
        return reduce(np.logical_and if isinstance(node.op, ast.And) else np.logical_or, sides)

    def _compare(self, node: ast.Compare) -> Any:
        sides = [self._eval(side) for side in (node.left, *node.comparators)]
        tests = (self.operators[type(op)](*sides[k : k + 2]) for k, op in enumerate(node.ops))
        return reduce(np.logical_and, tests)

    def _choose(self, node: ast.IfExp) -> Any:
        return np.where(self._eval(node.test), self._eval(node.body), self._eval(node.orelse))


class Expression:
    """Parsed and checked at once; `names` are the parameters that it reads."""

    def __init__(self, text: object, key: str, parameters: Collection[str]) -> None:
        self.label = f"{key} = {shown(text)}"
        if isinstance(text, bool | int | float):
            text = repr(text)
        if not isinstance(text, str) or len(text) > _LONGEST:
            raise InputError(
                f'{self.label}: must be an expression of at most {_LONGEST} characters, such as "8 * w"'
            )
        try:
            self._tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InputError(
                f"{self.label}: is not an expression ({error.args[0]}); write it as in Python"
            ) from None
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        self.names: set[str] = set()
        for node in nodes:
            if remedy := _fault(node, node in called, parameters):
                raise InputError(f"{self.label}: {remedy}")
            if isinstance(node, ast.Name) and node.id in parameters and node not in called:
                self.names.add(node.id)

    def compared_texts(self) -> list[tuple[str, str]]:
        """Each (name, text) that the expression compares, for a check of the text's spelling."""
        pairs = []
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name):
                others = [part for side in node.comparators for part in getattr(side, "elts", [side])]
                texts = [part.value for part in others if isinstance(part, ast.Constant)]
                pairs += [(node.left.id, text) for text in texts if isinstance(text, str)]
        return pairs

    def evaluate(self, columns: Mapping[str, Column], size: int) -> Column:
        try:
            with np.errstate(all="ignore"):
                result = _Evaluator(columns).eval("", previously_parsed=self._tree)
            if isinstance(result, list):
                raise InvalidExpression("it gives a list")
            return np.broadcast_to(result, size)
        except (InvalidExpression, ArithmeticError, TypeError, ValueError, RecursionError) as error:
            cause = "a function has the wrong arguments" if "<lambda>" in str(error) else error
            raise InputError(f"{self.label}: cannot be evaluated: {cause}") from None


def _fault(node: ast.AST, is_called: bool, parameters: Collection[str]) -> str:
    if isinstance(node, ast.Name):
        valid = _FUNCTIONS.keys() if is_called else [*parameters, *_CONSTANTS]
        return "" if node.id in valid else f"unknown name '{node.id}'; {nearest(node.id, valid)}"
    if isinstance(node, ast.BitXor):
        return "^ is not a power; write **"
    if isinstance(node, ast.Attribute):
        return f"'.{node.attr}' is not allowed; the functions are {', '.join(_FUNCTIONS)}"
    if isinstance(node, ast.operator | ast.unaryop | ast.cmpop) and type(node) not in _OPERATORS:
        return "it has an unknown operator; use + - * / // % **, comparisons, in, and, or, not"
    return ""
