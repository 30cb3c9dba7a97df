"""Expressions. Whatever has an effect or can fail is written as statements, in Python's order."""

import ast
import inspect
import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from verikernels._compiler import arithmetic
from verikernels._compiler.code import (
    Bundle,
    Refusal,
    Scalar,
    Static,
    Value,
    Where,
    described,
    is_library,
    scalar,
    value_of,
    widened,
)
from verikernels._compiler.frames import Frame, definition
from verikernels._compiler.value_types import is_record_class
from verikernels.devs.problem.atomic import Atomic, Input, Member, Output, Queue, Variable, members
from verikernels.devs.problem.clock_rounding import position_of, sums_with_now
from verikernels.devs.translation.component import Component
from verikernels.errors import nearest

_METHODS = {Queue: ("append", "pop", "popleft", "clear"), Output: ("send",), Input: ("latest",)}
_OWN = {math.log: "log", math.exp: "exp", math.pow: "power", pow: "power", math.sin: "sin", math.cos: "cos"}


@dataclass(frozen=True)
class Method:
    """Takes and gives values."""

    call: Callable[..., Value | None]


@dataclass(frozen=True)
class Latest:
    port: Input[Any]


@dataclass(frozen=True)
class Range:
    arguments: tuple[Value, ...]


@dataclass(frozen=True)
class Super:
    after: type


def label(node: ast.expr) -> str:
    """For a variable that holds the node's value."""
    return f"{node.lineno}:{node.col_offset}:{node.end_lineno}:{node.end_col_offset}"


class Expressions(ABC):
    frame: Frame

    def __init__(self, component: Component) -> None:
        self.component, self.code = component, component.code

    @abstractmethod
    def inline(self, function: FunctionType, /, *arguments: Value, **keywords: Value) -> Value: ...

    def dispatch(self, node: ast.expr | ast.stmt) -> Any:
        if not is_library(file := self.frame.function.__code__.co_filename):
            self.code.where = Where(file, node.lineno)
        if not (handler := getattr(self, f"on_{type(node).__name__}", None)):
            raise Refusal(
                f"`{ast.unparse(node).splitlines()[0]}` is not in the subset of Python that models use"
            )
        return handler(node)

    def value(self, node: ast.expr) -> Value:
        return self.dispatch(node)

    def test(self, node: ast.expr) -> Scalar:
        if isinstance(node, ast.BoolOp):
            return self.chain(isinstance(node.op, ast.And), [partial(self.test, one) for one in node.values])
        value = self.value(node)
        return arithmetic.truth(self._length(value) if isinstance(value, Static) else value)

    def on_Constant(self, node: ast.Constant) -> Value:
        if isinstance(node.value, str):
            raise Refusal("text is not in the subset; for named states use an IntEnum")
        return value_of(node.value)

    def on_Name(self, node: ast.Name) -> Value:
        try:
            return self.frame.load(node.id)
        except Refusal as error:
            if node.id == "now" or hasattr(self.component.cls, node.id):
                raise Refusal(f"{error}; did you mean self.{node.id}?") from None
            raise

    def on_Tuple(self, node: ast.Tuple) -> Value:
        return Bundle(tuple, tuple(map(self.value, node.elts)))

    def on_BinOp(self, node: ast.BinOp) -> Value:
        left, right = self.value(node.left), self.value(node.right)
        result, own = arithmetic.binary(self.code, node.op, left, right), self.frame.function.__code__
        sums = sums_with_now(definition(own, own.co_filename))
        if position_of(node) in sums and not self.component.cls.ticks:
            span = scalar(right if sums[position_of(node)] else left)
            self.component.spans.note_span(self.code.named(widened(span, float)).text)
        return result

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return Scalar(f"(not {self.test(node.operand).text})", bool)
        return arithmetic.unary(self.code, node.op, self.value(node.operand))

    def on_BoolOp(self, node: ast.BoolOp) -> Value:
        def operand(one: ast.expr) -> Scalar:
            if not isinstance(value := self.value(one), Scalar) or value.kind is not bool:
                raise Refusal(
                    "outside a test, `and` and `or` need a bool on each side; compare, or use bool()"
                )
            return value

        return self.chain(isinstance(node.op, ast.And), [partial(operand, one) for one in node.values])

    def on_IfExp(self, node: ast.IfExp) -> Value:
        name = label(node)
        with self.code.when(self.test(node.test).text):
            self.frame.store(name, self.value(node.body))
        with self.code.otherwise():
            return self.frame.store(name, self.value(node.orelse))

    def on_Subscript(self, node: ast.Subscript) -> Value:
        holder, index = self.value(node.value), self.value(node.slice)
        if isinstance(holder, Static) and isinstance(holder.thing, Queue):
            return self.component.item(holder.thing, index)
        if not isinstance(holder, Bundle) or not (n := len(holder.items)):
            raise Refusal(f"only tuples and queues can be indexed, and this is {described(holder)}")
        at = self.code.named(arithmetic.whole(index, "an index"))
        if at.constant in range(-n, n):
            return holder.items[at.constant]
        self.code.fail_if(f"{at.text} < -{n} or {at.text} >= {n}", "an index is outside its tuple")
        return self.chosen(
            holder, self.code.variable(int, f"{at.text} + {n} * int64({at.text} < 0)"), label(node)
        )

    def chosen(self, holder: Bundle, at: Scalar, name: str) -> Value:
        """The item at a place that only the run knows."""
        for k, item in enumerate(holder.items):
            with self.code.when(f"{at.text} == {k}"):
                result = self.frame.store(name, item)
        return result

    def on_Attribute(self, node: ast.Attribute) -> Value:
        holder, name = self.value(node.value), node.attr
        if isinstance(holder, Bundle) and hasattr(holder.cls, "_fields"):
            return self._of_record(holder, name)
        thing = holder.thing if isinstance(holder, Static) else None
        if thing is self.component or isinstance(thing, Super):
            return self._of_self(thing, name)
        if isinstance(thing, Queue | Input | Output):
            if name not in _METHODS[type(thing)]:
                raise Refusal(f"{thing.name} has no method {name}; {nearest(name, _METHODS[type(thing)])}")
            if isinstance(thing, Input):
                return Static(Method(lambda: Static(Latest(thing))))
            return Static(Method(partial(getattr(self.component, name), thing)))
        if isinstance(thing, ModuleType | type) and hasattr(thing, name):
            return value_of(self.code.look_up(lambda: getattr(thing, name)))
        raise Refusal(
            f"{ast.unparse(node.value)} is {described(holder)}, with no attribute {name} in the subset"
        )

    def on_Call(self, node: ast.Call) -> Value:
        callee = self.value(node.func)
        return self.call(callee.thing if isinstance(callee, Static) else None, node)

    def call(self, thing: Any, node: ast.Call) -> Value:
        title, lone = ast.unparse(node.func), node.args[0] if len(node.args) == 1 else None
        if thing is bool and lone:
            return self.test(lone)
        if thing is float and isinstance(lone, ast.Constant) and lone.value in ("inf", "-inf", "nan"):
            return value_of(float(str(lone.value)))
        call = self._callable(thing, title)
        arguments = [self.value(argument) for argument in node.args]
        keywords = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        try:
            inspect.signature(call).bind(*arguments, **keywords)
        except TypeError as error:
            raise Refusal(f"{title} cannot be called so in the subset: {error}") from None
        return call(*arguments, **keywords) or Static(None)

    def _callable(self, thing: Any, title: str) -> Callable[..., Value | None]:
        if isinstance(thing, Method):
            return thing.call
        if is_record_class(thing):
            return partial(_record, thing)
        if callable(thing):
            special = {len: self._length, super: self._super, range: self._range}
            if thing in special:
                return special[thing]  # type: ignore[return-value]
            if thing in arithmetic.FUNCTIONS:
                return partial(arithmetic.FUNCTIONS[thing], self.code)
            if thing in _OWN:
                raise Refusal(f"{title} rounds differently on a GPU; use devs.{_OWN[thing]}")
        if isinstance(thing, FunctionType):
            return partial(self.inline, thing)
        if "random" in title:
            raise Refusal(
                f"{title} is not in the subset; use self.random(), self.exponential() or self.normal()"
            )
        if thing is enumerate:
            raise Refusal("enumerate must stand in the head of a for loop")
        raise Refusal(f"{title} is not among the functions of the subset")

    def chain(self, is_and: bool, operands: list[Callable[[], Scalar]]) -> Scalar:
        """Each operand is evaluated only while the outcome is open."""
        first = operands[0]()
        if len(operands) == 1:
            return first
        result = self.code.variable(bool, first.text)
        for operand in operands[1:]:
            with self.code.when(result.text if is_and else f"not {result.text}"):
                self.code.set(result.text, operand().text)
        return result

    def _length(self, value: Value) -> Value:
        if isinstance(value, Bundle):
            return value_of(len(value.items))
        if not isinstance(value, Static) or not isinstance(value.thing, Queue | Input):
            raise Refusal(f"a number, queue or input port is needed here, and this is {described(value)}")
        return self.component.length(value.thing)

    def _range(self, *ends: Value) -> Value:
        return Static(Range(tuple(map(self.code.copy, ends))))

    def _super(self) -> Value:
        owner = self.frame.load("__class__")
        assert isinstance(owner, Static)
        return Static(Super(owner.thing))

    def _of_self(self, thing: Any, name: str) -> Value:
        classes = self.component.cls.__mro__
        if name == "now":
            return self.component.time("now")
        if isinstance(thing, Super):
            classes = classes[classes.index(thing.after) + 1 :]
        if name not in (scopes := _scopes(classes)):
            declared = [member.name for member in members(self.component.cls, Member)]
            raise Refusal(
                f"{self.component.cls.__name__} does not declare {name}; {nearest(name, ['now', *declared])}"
            )
        found = self.code.look_up(lambda: scopes[name])
        if found is Atomic.random:
            return Static(Method(self.component.random))
        if isinstance(found, Variable):
            return self.component.read(found)
        return self._bound(found, Static(self.component))

    def _of_record(self, record: Bundle, name: str) -> Value:
        if name in record.cls._fields:
            return record.items[record.cls._fields.index(name)]
        # A method can be kept, and called after the variable has changed.
        record = self.code.copy(record)
        fields = dict(zip(record.cls._fields, record.items, strict=True))
        if name == "_replace":
            return Static(Method(lambda **changes: _record(record.cls, **fields | changes)))
        if name not in (scopes := _scopes(record.cls.__mro__)):
            raise Refusal(f"{record.cls.__name__} has no field {name}; {nearest(name, fields)}")
        return self._bound(self.code.look_up(lambda: scopes[name]), record)

    def _bound(self, found: Any, owner: Value) -> Value:
        if isinstance(found, property) and isinstance(found.fget, FunctionType):
            return self.inline(found.fget, owner)
        if isinstance(found, FunctionType):
            return Static(Method(partial(self.inline, found, owner)))
        return value_of(found.__func__ if isinstance(found, staticmethod) else found)


def _scopes(classes: tuple[Any, ...]) -> ChainMap[str, Any]:
    return ChainMap(*(cls.__dict__ for cls in classes))


def _record(cls: Any, /, *arguments: Value, **keywords: Value) -> Bundle:
    try:
        items = cls(*arguments, **keywords)
    except TypeError as error:
        raise Refusal(str(error).replace(".__new__", "")) from None
    return Bundle(cls, tuple(item if isinstance(item, Value) else value_of(item) for item in items))
