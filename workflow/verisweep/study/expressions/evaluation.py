"""Evaluating a parsed expression on columns.

All rows are computed at once in floating point. The few at which rounding could change the result are
computed again exactly. Either way a row's value depends on that row alone.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from verikernels.parameters import Column, first_rows, take
from verisweep.study.expressions import column_arithmetic, exact_arithmetic
from verisweep.study.expressions.exact_arithmetic import TOO_LARGE, Real

_Steps = list[tuple[str, ast.expr]]

_ROWS_AT_ONCE = 2**15

# Each operation has one name in `column_arithmetic` and `exact_arithmetic`.
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negate",
}
COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
OPERATORS = {*_ARITHMETIC, *COMPARISONS, ast.UAdd, ast.Not, ast.In, ast.NotIn}
_ROUNDINGS = {"int": math.trunc, "floor": math.floor, "ceil": math.ceil}
FUNCTIONS = ["abs", "min", "max", "round", *_ROUNDINGS, *column_arithmetic.ELEMENTARY]
CONSTANTS = {"pi": math.pi, "true": True, "false": False}
_TAKE_TEXT = ("compare", "choose", "truth", "join")


class _Evaluator(SimpleEval):
    """simpleeval with only the nodes that arithmetic needs, and with logic that works row by row."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        do = self._apply
        operators: dict[type, Any] = {node: partial(do, name) for node, name in _ARITHMETIC.items()}
        operators |= {node: partial(do, "compare", test) for node, test in COMPARISONS.items()}
        operators |= {ast.UAdd: lambda x: x, ast.Not: self._not, ast.In: self._among}
        operators[ast.NotIn] = lambda x, options: self._not(self._among(x, options))
        functions = {
            "abs": lambda x: do("absolute", x),
            "min": lambda x, y, *more: reduce(partial(do, "extreme", operator.lt), (x, y, *more)),
            "max": lambda x, y, *more: reduce(partial(do, "extreme", operator.gt), (x, y, *more)),
            "round": lambda x, digits=None: (
                do("to_whole", round, x) if digits is None else do("round_to", x, digits)
            ),
            **{name: self._of_one("to_whole", rounding) for name, rounding in _ROUNDINGS.items()},
            **{name: self._of_one("elementary", name) for name in column_arithmetic.ELEMENTARY},
        }
        names = {name: self._typed(given) for name, given in {**CONSTANTS, **columns}.items()}
        super().__init__(operators, functions, names)
        kept = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
        self.nodes: dict[type, Any] = {node: self.nodes[node] for node in kept}
        self.nodes |= {ast.BoolOp: self._logic, ast.Compare: self._compare, ast.IfExp: self._choose}
        self.nodes[ast.Constant] = lambda node: self._typed(node.value)
        self.nodes |= dict.fromkeys((ast.List, ast.Tuple), lambda node: [*map(self._eval, node.elts)])

    def run(self, steps: _Steps) -> Any:
        """The value of the last step. Each can use those before it by name."""
        for name, tree in steps:
            result = self.names[name] = self.eval("", previously_parsed=tree)
        return result

    def _typed(self, given: Any) -> Any:
        return column_arithmetic.typed(given)

    def _apply(self, name: str, *operands: Any) -> Any:
        if name not in _TAKE_TEXT and any(getattr(side, "holds", "") == "objects" for side in operands):
            raise InvalidExpression("text can only be compared")
        return getattr(column_arithmetic, name)(*operands)

    def _of_one(self, name: str, variant: object) -> Callable[[Any], Any]:
        return lambda x: self._apply(name, variant, x)

    def _not(self, x: Any) -> Any:
        return self._apply("compare", operator.eq, self._apply("truth", x), self._typed(False))

    def _among(self, x: Any, options: Any) -> Any:
        if not isinstance(options, list):
            raise InvalidExpression("'in' takes a list, such as [1, 2]")
        tests = (self._apply("compare", operator.eq, x, option) for option in options)
        return reduce(partial(self._apply, "join", True), tests, self._typed(False))

    def _logic(self, node: ast.BoolOp) -> Any:
        return reduce(partial(self._apply, "join", isinstance(node.op, ast.Or)), map(self._eval, node.values))

    def _compare(self, node: ast.Compare) -> Any:
        sides = [self._eval(side) for side in (node.left, *node.comparators)]
        tests = (self.operators[type(op)](*sides[k : k + 2]) for k, op in enumerate(node.ops))
        return reduce(partial(self._apply, "join", False), tests)

    def _choose(self, node: ast.IfExp) -> Any:
        return self._apply("choose", *map(self._eval, (node.test, node.body, node.orelse)))


class _ExactEvaluator(_Evaluator):
    """Its values are arrays of Python objects."""

    def _typed(self, given: Any) -> Any:
        if given is math.pi:
            return np.fromiter([Real(math.pi)], object)
        values = given.tolist() if isinstance(given, np.ndarray) else [given]
        return np.fromiter(map(exact_arithmetic.typed, values), object)

    def _apply(self, name: str, *operands: Any) -> Any:
        variants = [operand for operand in operands if not isinstance(operand, np.ndarray)]
        columns = np.broadcast_arrays(*operands[len(variants) :])
        # The rows of a grid share most of their operands, so each combination of objects is computed once.
        addresses = [np.fromiter(map(id, c), np.int64, c.size) for c in columns if c.strides != (0,)]
        rows, codes = first_rows(addresses, columns[0].size)
        operation = partial(getattr(exact_arithmetic, name), *variants)
        return np.fromiter(map(operation, *(column[rows] for column in columns)), object)[codes]


def evaluate(steps: _Steps, columns: Mapping[str, Column], size: int, too_large: float | None) -> Column:
    """The last step's value at each row."""
    with np.errstate(all="ignore"):
        result, doubtful = _in_floating_point(steps, columns, size)
        if doubtful.size:
            rows, codes = first_rows(take(columns, doubtful).values(), doubtful.size)
            exact = _exactly(steps, take(columns, doubtful[rows]), rows.size, too_large)
            result = _merged(result, doubtful, exact, codes)
    return np.broadcast_to(result, size)


def _pieces(columns: Mapping[str, Column], size: int) -> Iterator[tuple[dict[str, Column], int]]:
    """Few enough rows at a time to stay in the processor's cache. A constant column gives one row."""
    for start in range(0, size, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        piece = {name: c[:1] if c.strides == (0,) else c[rows] for name, c in columns.items()}
        yield piece, min(_ROWS_AT_ONCE, size - start)


def _in_floating_point(steps: _Steps, columns: Mapping[str, Column], size: int) -> tuple[Column, Column]:
    """The values, and the rows at which they are doubtful."""
    values, doubts = [], []
    for piece, length in _pieces(columns, size):
        result = _Evaluator(piece).run(steps)
        values.append(np.broadcast_to(result.plain(), length))
        doubts.append(np.broadcast_to(result.is_doubtful, length))
    doubtful = np.flatnonzero(np.concatenate(doubts))
    if all(column.strides == (0,) for column in columns.values()):
        return values[0][:1], doubtful[:1]
    return np.concatenate(values), doubtful


def _exactly(steps: _Steps, columns: Mapping[str, Column], size: int, too_large: float | None) -> list[Any]:
    values: list[Any] = []
    for piece, length in _pieces(columns, size):
        for value in np.broadcast_to(_ExactEvaluator(piece).run(steps), length):
            if value is TOO_LARGE and too_large is None:
                raise InvalidExpression("a power or product has thousands of digits; make it smaller")
            values.append(
                too_large if value is TOO_LARGE else value.value if isinstance(value, Real) else value
            )
    return values


def _merged(result: Column, doubtful: Column, exact: list[Any], codes: Column) -> Column:
    """`result` with the exact values at its doubtful rows, as objects if its dtype would change one."""
    if result.dtype == bool:
        fits = all(isinstance(value, bool) for value in exact)
    else:
        exact = [
            int(value) if isinstance(value, bool) and result.dtype != object else value for value in exact
        ]
        wholes = [abs(value) for value in exact if isinstance(value, int)]
        if result.dtype.kind == "i":
            fits = len(wholes) == len(exact) and max(wholes) < 2**63
        else:
            fits = max(wholes, default=0) < 2**53
    merged = result.astype(result.dtype if fits else object)
    merged[doubtful] = np.array(exact, merged.dtype)[codes]
    return merged
