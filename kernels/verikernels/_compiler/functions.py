"""Compiles a plain function of numbers for both back ends.

In both languages the result is `int64 act(const int64 *arguments, int64 stream, int64 *results)`. The arrays
hold one word for each scalar, a float as its bits, and `stream` is the key of the random draws. It returns 0,
or n if it failed with `faults[n - 1]`.
"""

import inspect
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from verikernels._compiler.code import (
    Code,
    Faults,
    Refusal,
    Scalar,
    Static,
    Value,
    Where,
    as_word,
    bundled,
    loaded,
    scalars,
    shape_held,
)
from verikernels._compiler.extension import Extension, Method, Services
from verikernels._compiler.library.draws import Draws, next_uniform
from verikernels._compiler.statements import Kinds, Translator, translate_body
from verikernels._compiler.value_types import Shape, leaves, shape_of
from verikernels._runtime.cuda_functions import read_source
from verikernels.errors import InputError, nearest, within

_DRAWS = [name for name in vars(Draws) if not name.startswith("_")]


@dataclass(frozen=True)
class TranslatedFunction:
    cpp: str
    """A whole source, for NVRTC or a host compiler. The caller appends a kernel or entry point."""
    python: str
    """The source for `numba_loader.compiled`."""
    arguments: dict[str, Shape]
    result: Shape
    faults: tuple[str, ...]


class _Rng(Extension):
    """Translates the draws from a function's argument `rng`."""

    def __init__(self, code: Code) -> None:
        self._code = code

    def attribute(self, services: Services, thing: Any, name: str) -> Value | None:
        if thing is not self:
            return None
        if name not in _DRAWS:
            raise Refusal(f"rng has no method {name}; {nearest(name, _DRAWS)}")
        if name == "random":
            return Static(Method(self._random))
        return services.bind(getattr(Draws, name), Static(self))

    def _random(self) -> Scalar:
        self._code.require_no_print()
        number = next_uniform(self._code, "stream")
        self._code.set("stream", "stepped(stream)")
        return number


def translate_function(function: FunctionType) -> TranslatedFunction:
    """Translate a function whose arguments have annotations or defaults that give their types.

    An argument called `rng` gets the random draws. In the interpreter, pass `draws.Stream(key)` for it.
    """
    parameters = inspect.signature(function, eval_str=True).parameters
    arguments = {name: _shape(function, one) for name, one in parameters.items() if name != "rng"}
    word_types = [kind for shape in arguments.values() for _, kind in leaves(shape)]
    results: list[Shape] = []

    def write(code: Code, kinds: Kinds) -> None:
        words = (code.copy(loaded(f"arguments[{at}]", kind)) for at, kind in enumerate(word_types))
        values, rng = {name: bundled(shape, words) for name, shape in arguments.items()}, _Rng(code)
        if "rng" in parameters:
            values["rng"] = Static(rng)
        positional = [values.pop(name) for name, one in parameters.items() if one.kind is one.POSITIONAL_ONLY]
        result = Translator(code, rng, kinds).inline(function, *positional, **values)
        if isinstance(result, Static):
            raise Refusal("the function must return a number or a tuple of numbers")
        results.append(shape_held(result))
        for at, part in enumerate(scalars(result)):
            code.set(f"results[{at}]", as_word(part))
        code.emit("return 0")

    faults, where = Faults(), Where(function.__code__.co_filename, function.__code__.co_firstlineno)
    code = translate_body(write, faults, where, function.__name__)
    header = read_source(Path(__file__).with_name("primitives.cuh"))
    cpp = f"PORTABLE int64 act(const int64 *arguments, int64 stream, int64 *results) {{\n{code.cpp()}\n}}\n"
    python = f"def act(arguments, stream, results):\n{code.python()}\n"
    return TranslatedFunction(header + cpp, python, arguments, results[-1], faults.messages)


def _shape(function: FunctionType, parameter: inspect.Parameter) -> Shape:
    given = parameter.default if parameter.annotation is parameter.empty else parameter.annotation
    with within(f"the argument {parameter.name} of {function.__name__}"):
        if given is parameter.empty:
            raise InputError("its type is unknown; annotate it as bool, int or float, or give it a default")
        return shape_of(given)
