"""A call that is being inlined: its function's source, and its local variables."""

import ast
import builtins
import inspect
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from verikernels._compiler.code import (
    Bundle,
    Code,
    Refusal,
    Static,
    Value,
    bundled,
    described,
    scalars,
    shape_held,
    widened,
    widest,
)
from verikernels._compiler.value_types import leaves


@lru_cache(maxsize=512)
def definition(function: CodeType, file: str) -> ast.FunctionDef:
    """Parse a function, keeping its file's line numbers.

    `file` is only part of the cache key, because code objects from different files can compare equal.
    """
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise Refusal(f"the source of {function.co_name} cannot be found; define it in a file") from None
    if function.co_name == "<lambda>" or function.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise Refusal(f"{function.co_name} must be a def, with no *arguments, **keywords or decorator")
    source = "".join(lines)
    if lines[0][0].isspace():
        # An indented definition parses only inside a block.
        source, first = "if 1:\n" + source, first - 1
    tree = ast.increment_lineno(ast.parse(source), first - 1)
    return next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))  # type: ignore[return-value]


@dataclass
class Loop:
    breaks: bool = False


@dataclass
class Frame:
    function: FunctionType
    code: Code
    kinds: dict[tuple[str, int], type]
    """The widest type seen so far for each scalar of each variable. `total = 0` may later get a float."""
    variables: dict[str, Value] = field(default_factory=dict)
    generated: dict[str, Value] = field(default_factory=dict)
    """The loop variables of the generator expressions being translated. They shadow all other names."""
    known: set[str] | None = field(default_factory=set)
    """The variables that are assigned on every path to this point, or None if it is unreachable."""
    loops: list[Loop] = field(default_factory=list)
    returned: str = ""
    """The flag that an early `return` sets, so that the loops around it end too."""
    n_returns: int = 0
    path: tuple[Any, ...] = ()
    """Tells this call from all others, and is the same in each pass."""
    n_calls: Counter[CodeType] = field(default_factory=Counter)
    """How often it has called each function so far."""

    def load(self, name: str) -> Value:
        own = self.function.__code__
        if name in self.generated:
            return self.generated[name]
        if name in own.co_varnames + own.co_cellvars:
            if self.known is not None and name not in self.known:
                raise Refusal(
                    f"the variable {name} may not be set here; give it a value first, on every branch"
                )
            return self.variables[name]
        cells = dict(zip(own.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            return self.code.constant(self.code.lookups.attribute(cells[name], "cell_contents"))
        scopes = self.function.__globals__, vars(builtins)
        if not any(name in scope for scope in scopes):
            raise Refusal(f"the name {name} is not defined")
        return self.code.constant(self.code.lookups.first_in(scopes, name))

    def reads(self, name: str) -> bool:
        own = self.function.__code__
        names = (node for node in ast.walk(definition(own, own.co_filename)) if isinstance(node, ast.Name))
        return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)

    def store(self, name: str, value: Value) -> Value:
        if name not in self.variables:
            self.variables[name] = value if isinstance(value, Static) else self._declare(name, value)
        held = self.variables[name]
        if _outline(held) != _outline(value):
            raise mismatch(name, held, value)
        if not isinstance(held, Static):
            for at, (target, part) in enumerate(zip(scalars(held), scalars(value), strict=True)):
                self.kinds[name, at] = widest(self.kinds[name, at], part.kind)
                self.code.set(target.text, widened(part, self.kinds[name, at]).text)
        if self.known is not None:
            self.known.add(name)
        return held

    def _declare(self, name: str, value: Value) -> Value:
        shape = shape_held(value)
        kinds = (self.kinds.setdefault((name, at), leaf[1]) for at, leaf in enumerate(leaves(shape)))
        return bundled(shape, map(self.code.variable, kinds))


def title_of(name: str) -> str:
    """What a message calls a variable."""
    return name if name.isidentifier() and name != "return" else "the result"


def mismatch(name: str, held: Value, value: Value) -> Refusal:
    if described(held) == described(value):
        return Refusal(f"{title_of(name)} must always refer to the same {described(held).removeprefix('a ')}")
    return Refusal(
        f"{title_of(name)} is {described(held)} elsewhere, and {described(value)} here; keep to one type"
    )


def _outline(value: Value) -> Any:
    if isinstance(value, Bundle):
        return value.cls, *map(_outline, value.items)
    return [id(value.thing)] if isinstance(value, Static) else None
