"""Finds what generated code computes from its inputs alone, so that the host can know it before a launch.

The sizes of arrays must be such formulas. The lengths of loops often are, which lets it estimate the work.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from types import CodeType
from typing import Any

import numpy as np

from verikernels._compiler.code import INT64_MARK, VARIABLE
from verikernels._compiler.library.routines import ROUTINES, name_of
from verikernels._compiler.numerical.arrays import LONGEST

MARK = re.compile(r"mark\((\d+), (.*)\)")
"""A line that asks for the formula of an expression at that place. It is no part of the final code."""
_ASSIGNMENT = re.compile(r"(v\d+) = (.*)")
_IMPURE = re.compile(r"\[|\bstream\b|now_s")
_DEEPEST = 100


def _room_for(*lengths: Any) -> Any:
    """An array that is past the limit gets no room, so its point faults if it is really made."""
    size = reduce(np.multiply, lengths, np.float64(1))
    return np.where(size <= LONGEST, size, 0).astype(np.int64)


_PRIMITIVES = {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "copysign", "fmod")},
    "int64": lambda x: np.asarray(x).astype(np.int64),
    "float64": lambda x: np.asarray(x, np.float64),
    "as_float": lambda word: np.asarray(word, np.int64).view(np.float64),
    "pick": np.where,
    "magnitude": np.abs,
    "square_root": np.sqrt,
    "floor_divide": np.floor_divide,
    "modulo": np.mod,
    "mantissa_of": lambda x: np.frexp(x)[0],
    "exponent_of": lambda x: np.frexp(x)[1].astype(np.int64),
    "scaled": lambda x, exponent: np.ldexp(x, np.clip(exponent, -4096, 4096)),
    "all_of": lambda *tests: reduce(np.logical_and, tests),
    "any_of": lambda *tests: reduce(np.logical_or, tests),
    "negated": np.logical_not,
    "divided": np.divide,
    "greatest": lambda *numbers: reduce(np.maximum, numbers, np.int64(0)),
    "room_for": _room_for,
}


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression, and the formulas of its variables. An input has only its name, as the text."""

    text: str
    operands: Mapping[str, "Formula"] | None = None

    @cached_property
    def depth(self) -> int:
        return 1 + max((operand.depth for operand in (self.operands or {}).values()), default=0)

    @cached_property
    def inputs(self) -> frozenset[str]:
        if self.operands is None:
            return frozenset([self.text])
        return frozenset().union(*(operand.inputs for operand in self.operands.values()))

    def at(self, inputs: Mapping[str, Any]) -> Any:
        """Evaluate it for whole columns. Where the code would fault, the value is arbitrary."""
        names = _PRIMITIVES | {name_of(function): np.vectorize(function) for function in ROUTINES}

        @cache
        def value(formula: Formula) -> Any:
            if formula.operands is None:
                return inputs[formula.text]
            operands = {name: value(operand) for name, operand in formula.operands.items()}
            return eval(_for_columns(formula.text), names, operands)

        with np.errstate(all="ignore"):
            return value(self)


def called(function: str, operands: Iterable[Formula]) -> Formula:
    named = {f"v{at}": operand for at, operand in enumerate(operands)}
    return Formula(f"{function}({', '.join(named)})", named)


class _ForColumns(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._call("all_of" if isinstance(node.op, ast.And) else "any_of", node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return (
            self._call("negated", [node.operand])
            if isinstance(node.op, ast.Not)
            else self.generic_visit(node)
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_division = isinstance(node.op, ast.Div)
        return self._call("divided", [node.left, node.right]) if is_division else self.generic_visit(node)

    def _call(self, name: str, operands: list[ast.expr]) -> ast.Call:
        return ast.Call(ast.Name(name, ast.Load()), [*map(self.visit, operands)], [])


@cache
def _for_columns(text: str) -> CodeType:
    tree = _ForColumns().visit(ast.parse(text.replace(INT64_MARK, ""), mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


Known = dict[str, Formula | None]


def marked_formulas(
    lines: Iterable[tuple[int, str, str]], inputs: Mapping[str, str]
) -> dict[int, Formula | None]:
    """The formula of each mark, or None if it has none. `inputs` names the input that some variables hold."""
    texts = ["}" if cpp == "}" else python for _, cpp, python in lines]
    known: Known = {variable: Formula(name) for variable, name in inputs.items()}
    assigned, found = _assigned_in_blocks(texts), {}
    opened: list[tuple[int, Formula | None, Known]] = []
    last_test = None
    for at, text in enumerate(texts):
        if mark := MARK.fullmatch(text):
            found[int(mark[1])] = _formula(mark[2], known)
        elif (assignment := _ASSIGNMENT.fullmatch(text)) and assignment[1] not in inputs:
            known[assignment[1]] = _formula(assignment[2], known)
        elif text.endswith(":"):
            before, test = {name: known[name] for name in assigned[at] if name in known}, None
            if text == "while True:":
                known |= dict.fromkeys(assigned[at])
            elif text == "else:":
                test = _formula("not v0", {"v0": last_test})
            else:
                test = _formula(text.removeprefix("if ")[:-1], known)
            opened.append((at, test, before))
        elif text == "}":
            start, last_test, before = opened.pop()
            for name in assigned[start]:
                # A variable that had no value before is read only on the paths that have set it.
                parts = {"v0": last_test, "v1": known[name], "v2": before.get(name, known[name])}
                known[name] = parts["v1"] if name not in before else _formula("pick(v0, v1, v2)", parts)
    return found


def _formula(text: str, known: Known) -> Formula | None:
    names = {*VARIABLE.findall(text)}
    operands = {name: formula for name in names if (formula := known.get(name))}
    if len(operands) < len(names) or _IMPURE.search(text):
        return None
    formula = operands.get(text) or Formula(text, operands)
    return formula if formula.depth < _DEEPEST else None


def _assigned_in_blocks(texts: list[str]) -> dict[int, set[str]]:
    """For each line that opens a block, the variables that are assigned within."""
    assigned, opened = dict[int, set[str]](), list[int]()
    for at, text in enumerate(texts):
        if text.endswith(":"):
            assigned[at] = set()
            opened.append(at)
        elif text == "}":
            inner = assigned[opened.pop()]
            if opened:
                assigned[opened[-1]] |= inner
        elif opened and (assignment := _ASSIGNMENT.fullmatch(text)):
            assigned[opened[-1]].add(assignment[1])
    return assigned
