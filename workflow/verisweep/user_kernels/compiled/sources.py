"""The source of a compiled function that is sent by value. The workers have no notebook to read it from."""

import ast
import dis
import linecache
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from verikernels.errors import InputError

Sources = dict[str, list[str]]
"""The lines of each file or cell."""

_DECISIVE = ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP", "UNARY", "LOAD_CONST", "LOAD_FAST", "STORE_")


def sources_of(codes: Iterable[CodeType]) -> Sources:
    """Refuse a file that has changed since it was imported, as the compiler would read other code."""
    sources, present = Sources(), dict[str, list[Any]]()
    for code in codes:
        if (file := code.co_filename) not in sources:
            linecache.checkcache(file)
            sources[file], present[file] = linecache.getlines(file), []
            with suppress(SyntaxError):
                whole = compile("".join(sources[file]), file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
                present[file] = [*map(_outline, _within(whole))]
        # Tools such as pytest rewrite a function, and leave names that no source could have.
        is_rewritten = any(name.startswith("@") for name in (*code.co_varnames, *code.co_names))
        if sources[file] and not is_rewritten and _outline(code) not in present[file]:
            raise InputError(
                f"kernel: {file} has changed since {code.co_name} was imported from it; import it again"
            )
    return sources


def provide(sources: Sources) -> None:
    for file, lines in sources.items():
        if lines:
            linecache.cache[file] = (sum(map(len, lines)), None, lines, file)


def _within(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _within(inner)


def _outline(code: CodeType) -> list[Any]:
    """What a function does, without the instructions that depend on how its module was compiled."""
    steps = [
        (step.opname, step.argrepr)
        for step in dis.get_instructions(code)
        if step.opname.startswith(_DECISIVE) and not isinstance(step.argval, CodeType | frozenset)
    ]
    return [code.co_name, code.co_firstlineno, code.co_names, steps]
