"""Writes LLVM code straight from Python that has only numbers and pointers, as the body of a Numba function.

Numba's own passes take about 10 ms for each line of a long function. This is many times quicker, since it
infers nothing but each variable's type: the widest of bool, int64 and float64 that the variable is given.

- Integers wrap around, and `/` is that of floats. `and`, `or` and `not` give bools.
- A name that is no local variable is a constant of any type. Its attributes and items are constants too, a
  `for` over a constant tuple is unrolled, and an `if` on a constant is decided here.
- A plain function is written once for each set of types and constants that it is called with. It returns one
  number. The pointers that it gets must not reach the same words, unless it only reads them.
- A NamedTuple of values can be made and passed on. Any other function is left to Numba, and may not raise.
"""

import ast
import builtins
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import boolean, float64, int64, types
from numba.core import cgutils
from numba.core.extending import _Intrinsic, intrinsic

from verikernels._runtime.word_intrinsics import on_stack, pick

_WIDTHS = (boolean, int64, float64)
_CASTS = {bool: boolean, int: int64, float: float64, int64: int64, float64: float64}
_OF_INTEGERS = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.LShift: "shl", ast.RShift: "ashr"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
}
_OF_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


@dataclass(frozen=True, eq=False)
class Definition:
    """A function's source, and the names that it sees."""

    node: ast.FunctionDef
    names: Mapping[str, Any]


def definitions(source: str, names: Mapping[str, Any]) -> dict[str, Any]:
    """Parse functions, without their decorators. Returns the names that they see, which include their own."""
    seen = dict(names)
    found = {
        node.name: Definition(node, seen)
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
    }
    seen |= found
    return seen


def vectorized(count: int) -> range:
    """A range whose loop LLVM is to put into vector registers."""
    return range(count)


def lowered(function: FunctionType, constants: Callable[[], tuple[Any, ...]], signature: Any) -> Any:
    """Make an intrinsic that calls the function with `constants()`, and then a tuple of arguments."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        given = [_Value(builder.extract_value(values[0], at), kind) for at, kind in enumerate(signature.args)]
        body = _Body(_Module(context, builder.module), {}, {}, builder)
        return body.cast(body.call(function, [*constants(), *given]), signature.return_type)

    return intrinsic(lambda _, arguments: (signature.return_type(types.Tuple(signature.args)), emit))


@dataclass(frozen=True, eq=False)
class _Value:
    """What is known only at run time."""

    code: Any
    kind: Any


def _values_in(thing: Any) -> list[_Value]:
    if isinstance(thing, tuple):
        return [value for item in thing for value in _values_in(item)]
    return [thing] if isinstance(thing, _Value) else []


def _mapped(thing: Any, change: Callable[[_Value], Any]) -> Any:
    if isinstance(thing, tuple) and _values_in(thing):
        items = [_mapped(item, change) for item in thing]
        return thing._make(items) if hasattr(thing, "_make") else tuple(items)
    return change(thing) if isinstance(thing, _Value) else thing


class _Module:
    def __init__(self, context: Any, module: Any) -> None:
        self.context, self._module = context, module
        self._written: dict[Any, tuple[Any, Any]] = {}
        self.resolved = cache(self._resolved)

    def function(self, source: Definition | FunctionType, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """The LLVM function for these arguments, and the type of its result."""
        if (key := (source, _mapped(arguments, lambda value: value.kind))) not in self._written:
            if isinstance(source, FunctionType):
                source = definitions(inspect.getsource(source), source.__globals__)[source.__name__]
            self._written[key] = self._write(source, arguments)
        return self._written[key]

    def _resolved(self, function: Any, kinds: tuple[Any, ...]) -> tuple[Any, Any]:
        callee = self.context.typing_context.resolve_value_type(function)
        return callee, self.context.typing_context.resolve_function_type(callee, kinds, {})

    def of_numba(self, function: Any, kinds: tuple[Any, ...]) -> tuple[Any, Any]:
        """Wrap one of Numba's functions, whose code needs Numba's calling convention. Adds its signature."""
        if (function, kinds) not in self._written:
            context, convention = self.context, self.context.call_conv
            callee, signature = self.resolved(function, kinds)
            written = self._declared(
                convention.get_function_type(signature.return_type, signature.args), "numba"
            )
            builder = ir.IRBuilder(written.append_basic_block())
            arguments = convention.decode_arguments(builder, signature.args, written)
            result = context.get_function(callee, signature)(builder, arguments)
            convention.return_value(builder, context.get_return_value(builder, signature.return_type, result))
            self._written[function, kinds] = written, signature
        return self._written[function, kinds]

    def _declared(self, signature: Any, name: str) -> Any:
        function = ir.Function(self._module, signature, self._module.get_unique_name(f"own.{name}"))
        function.linkage = "internal"
        return function

    def _write(self, source: Definition, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """Write it again until no variable's type widens."""
        kinds: dict[str, Any] = {"return": int64}
        while True:
            given = [self.context.get_value_type(value.kind) for value in _values_in(arguments)]
            signature = ir.FunctionType(self.context.get_value_type(kinds["return"]), given)
            function = self._declared(signature, source.node.name)
            for argument in function.args:
                if isinstance(argument.type, ir.PointerType):
                    argument.add_attribute("noalias")
            body, own = (
                _Body(self, source.names, kinds, ir.IRBuilder(function.append_basic_block())),
                iter(function.args),
            )
            body.write(source.node, _mapped(arguments, lambda value: _Value(next(own), value.kind)))  # noqa: B023
            if not body.has_widened:
                return function, kinds["return"]
            del self._module.globals[function.name]


class _Body(ast.NodeVisitor):
    def __init__(
        self, module: _Module, names: Mapping[str, Any], kinds: dict[str, Any], builder: Any
    ) -> None:
        self._module, self._context, self._names, self._kinds, self._to = (
            module,
            module.context,
            names,
            kinds,
            builder,
        )
        self._fixed: dict[str, Any] = {}
        self._variables: dict[str, _Value] = {}
        self._loops: list[tuple[Any, Any]] = []
        self.has_widened = False

    def write(self, node: ast.FunctionDef, arguments: tuple[Any, ...]) -> None:
        stored = {
            one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
        }
        for parameter, given in zip(node.args.args, arguments, strict=True):
            if parameter.arg in stored:
                self._assign(ast.Name(parameter.arg), given)
            else:
                self._fixed[parameter.arg] = given
        self._block([*node.body, ast.Return(None)])
        self._to.unreachable()

    def generic_visit(self, node: ast.AST) -> Any:
        raise NotImplementedError(ast.unparse(node))

    def _typed(self, thing: Any) -> _Value:
        if isinstance(thing, _Value):
            return thing
        python = next(kind for kind in (bool, int, float) if isinstance(thing, kind))
        return _Value(self._context.get_value_type(_CASTS[python])(python(thing)), _CASTS[python])

    def cast(self, thing: Any, kind: Any) -> Any:
        value = self._typed(thing)
        return (
            value.code if value.kind is kind else self._context.cast(self._to, value.code, value.kind, kind)
        )

    def _alike(self, things: list[Any], least: Any) -> tuple[Any, ...]:
        """The widest of their types, and then each in that type."""
        kind = max((least, *(self._typed(thing).kind for thing in things)), key=_WIDTHS.index)
        return kind, *(self.cast(thing, kind) for thing in things)

    def _kind_for(self, name: str, value: _Value) -> Any:
        held = self._kinds.setdefault(name, value.kind)
        if held != value.kind and _WIDTHS.index(value.kind) > _WIDTHS.index(held):
            self._kinds[name], self.has_widened = value.kind, True
        return self._kinds[name]

    def _block(self, body: list[ast.stmt]) -> None:
        for node in body:
            self.visit(node)

    def _go_on_at(self, block: Any = None) -> None:
        self._to.position_at_end(block or self._to.append_basic_block())

    def _assign(self, target: ast.expr, thing: Any) -> None:
        if isinstance(target, ast.Tuple):
            for pair in zip(target.elts, thing, strict=True):
                self._assign(*pair)
        elif isinstance(target, ast.Subscript):
            pointer = self.visit(target.value)
            place = self._to.gep(pointer.code, [self.cast(self.visit(target.slice), int64)], inbounds=True)
            self._to.store(self.cast(thing, pointer.kind.dtype), place)
        elif isinstance(target, ast.Name) and isinstance(thing, tuple):
            self._fixed[target.id] = thing
        elif isinstance(target, ast.Name):
            kind = self._kind_for(target.id, value := self._typed(thing))
            if target.id not in self._variables:
                with self._to.goto_entry_block():
                    self._to.position_at_start(self._to.block)
                    self._variables[target.id] = _Value(
                        self._to.alloca(self._context.get_value_type(kind)), kind
                    )
            variable = self._variables[target.id]
            self._to.store(self.cast(value, variable.kind), variable.code)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        (target,) = node.targets
        self._assign(target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def visit_Return(self, node: ast.Return) -> None:
        value = self._typed(self.visit(node.value) if node.value else False)
        self._kind_for("return", value)
        written = self._to.function.return_value.type
        self._to.ret(self.cast(value, next(k for k in _WIDTHS if self._context.get_value_type(k) == written)))
        self._go_on_at()

    def visit_If(self, node: ast.If) -> None:
        if not isinstance(test := self.visit(node.test), _Value):
            self._block(node.body if test else node.orelse)
            return
        *branches, end = (self._to.append_basic_block() for _ in range(3))
        self._to.cbranch(self.cast(test, boolean), *branches)
        for block, body in zip(branches, (node.body, node.orelse), strict=True):
            self._go_on_at(block)
            self._block(body)
            self._to.branch(end)
        self._go_on_at(end)

    def _loop(self, test: Callable[[], Any], body: list[ast.stmt]) -> Any:
        """Returns the branch back to its start."""
        start, inside, end = (self._to.append_basic_block() for _ in range(3))
        self._to.branch(start)
        self._go_on_at(start)
        self._to.cbranch(self.cast(test(), boolean), inside, end)
        self._go_on_at(inside)
        self._loops.append((start, end))
        self._block(body)
        self._loops.pop()
        back = self._to.branch(start)
        self._go_on_at(end)
        return back

    def visit_While(self, node: ast.While) -> None:
        self._loop(lambda: self.visit(node.test), node.body)

    def visit_For(self, node: ast.For) -> None:
        """Takes a constant tuple, or a range with a step of 1."""
        assert isinstance(node.target, ast.Name)
        if not isinstance(node.iter, ast.Call):
            for item in self.visit(node.iter):
                self._fixed[node.target.id] = item
                self._block(node.body)
            return
        first, stop = [0, *map(self.visit, node.iter.args)][-2:]
        self._assign(counter := ast.Name(f"next {node.lineno}"), self._operate(ast.Add(), first, 0))

        def goes_on() -> _Value:
            self._assign(node.target, number := self.visit(counter))
            self._assign(counter, self._operate(ast.Add(), number, 1))
            return self._compare(ast.Lt(), number, stop)

        back, module = self._loop(goes_on, node.body), self._to.module
        if self.visit(node.iter.func) is vectorized:
            # A loop's metadata must begin with itself, which llvmlite cannot write at once.
            hint = module.add_metadata(["llvm.loop.vectorize.enable", ir.IntType(1)(1)])
            loop = ir.MDValue(module, [], str(len(module.metadata)))
            loop.operands = (loop, hint)
            back.set_metadata("llvm.loop", loop)

    def visit_Break(self, node: ast.Break | ast.Continue) -> None:
        self._to.branch(self._loops[-1][isinstance(node, ast.Break)])
        self._go_on_at()

    visit_Continue = visit_Break

    def visit_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def visit_Name(self, node: ast.Name) -> Any:
        if variable := self._variables.get(node.id):
            return _Value(self._to.load(variable.code), variable.kind)
        return next(
            names[node.id] for names in (self._fixed, self._names, vars(builtins)) if node.id in names
        )

    def visit_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(map(self.visit, node.elts))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        return getattr(self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        holder, index = self.visit(node.value), self.visit(node.slice)
        if not isinstance(holder, _Value):
            return holder[index]
        entry = self._to.load(self._to.gep(holder.code, [self.cast(index, int64)], inbounds=True))
        return _Value(self.cast(_Value(entry, holder.kind.dtype), int64), int64)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        return self._operate(node.op, self.visit(node.left), self.visit(node.right))

    def _operate(self, operation: ast.operator, left: Any, right: Any) -> Any:
        kind, a, b = self._alike([left, right], float64 if isinstance(operation, ast.Div) else int64)
        name = _OF_FLOATS[type(operation)] if kind == float64 else _OF_INTEGERS[type(operation)]
        return _Value(getattr(self._to, name)(a, b), kind)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _Value(self._to.not_(self.cast(self.visit(node.operand), boolean)), boolean)
        assert isinstance(node.op, ast.USub)
        kind, code = self._alike([self.visit(node.operand)], int64)
        return _Value(self._to.fneg(code) if kind == float64 else self._to.neg(code), kind)

    def visit_Compare(self, node: ast.Compare) -> Any:
        (operation,), (right,) = node.ops, node.comparators
        return self._compare(operation, self.visit(node.left), self.visit(right))

    def _compare(self, operation: ast.cmpop, left: Any, right: Any) -> _Value:
        (kind, a, b), symbol = self._alike([left, right], int64), _COMPARISONS[type(operation)]
        of_floats = self._to.fcmp_unordered if symbol == "!=" else self._to.fcmp_ordered
        return _Value((of_floats if kind == float64 else self._to.icmp_signed)(symbol, a, b), boolean)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        end, ways = self._to.append_basic_block(), []
        for operand in node.values:
            test, further = self.cast(self.visit(operand), boolean), self._to.append_basic_block()
            ways.append((test, self._to.block))
            self._to.cbranch(test, *((further, end) if isinstance(node.op, ast.And) else (end, further)))
            self._go_on_at(further)
        ways.append((test, further))
        self._to.branch(end)
        self._go_on_at(end)
        result = self._to.phi(test.type)
        for way in ways:
            result.add_incoming(*way)
        return _Value(result, boolean)

    def visit_Call(self, node: ast.Call) -> Any:
        return self.call(self.visit(node.func), [*map(self.visit, node.args)])

    def call(self, function: Any, arguments: list[Any]) -> Any:
        if isinstance(function, partial):
            return self.call(function.func, [*function.args, *arguments])
        if isinstance(function, Definition | FunctionType):
            written, kind = self._module.function(function, (*arguments,))
            return _Value(self._to.call(written, [value.code for value in _values_in((*arguments,))]), kind)
        if function in _CASTS:
            return _Value(self.cast(arguments[0] if arguments else 0, _CASTS[function]), _CASTS[function])
        if hasattr(function, "_make"):
            return function(*arguments)
        if function is on_stack:
            return _Value(
                cgutils.alloca_once(self._to, ir.IntType(64), size=arguments[0]), types.CPointer(int64)
            )
        if function is min or function is max:
            is_first = self._compare(ast.LtE() if function is min else ast.GtE(), *arguments)
            function, arguments = pick, [is_first, *arguments]
        if function is pick:
            kind, first, second = self._alike(arguments[1:], boolean)
            return _Value(self._to.select(self.cast(arguments[0], boolean), first, second), kind)
        values = [*map(self._typed, arguments)]
        kinds = tuple(value.kind for value in values)
        if function is abs or isinstance(function, _Intrinsic):
            callee, signature = self._module.resolved(function, kinds)
            given = [self.cast(value, kind) for value, kind in zip(values, signature.args, strict=True)]
            return _Value(
                self._context.get_function(callee, signature)(self._to, given), signature.return_type
            )
        written, signature = self._module.of_numba(function, kinds)
        given = [self.cast(value, kind) for value, kind in zip(values, signature.args, strict=True)]
        call = self._context.call_conv.call_function
        return _Value(
            call(self._to, written, signature.return_type, signature.args, given)[1], signature.return_type
        )
