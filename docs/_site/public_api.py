"""A Griffe extension that lets mkdocstrings read the packages' public names and docstrings as Python does."""

import re
from typing import Any

import griffe

_FIRST_EXAMPLE = re.compile(r"(?m)^>>> ")
_RETURNS_IN_PROSE = re.compile(r"(?m)^Returns\n-------\n(?!.*\n    )((?:.+\n?)+)")


class PublicApi(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Add what the parser of NumPy's style needs: an indented result, and a heading over the examples."""
        if obj.docstring:
            text = _RETURNS_IN_PROSE.sub(
                lambda found: "Returns\n-------\n:\n" + re.sub(r"(?m)^(?=.)", "    ", found[1]),
                obj.docstring.value,
            )
            obj.docstring.value = _FIRST_EXAMPLE.sub("Examples\n--------\n>>> ", text, count=1)

    def on_module(self, *, mod: griffe.Module, **_: Any) -> None:
        """A kernel has a function `verify` and a folder of that name. The function is the public one."""
        for name, path in mod.imports.items():
            is_shadowed = name in mod.modules and path != mod.modules[name].path
            if is_shadowed and name in (mod.exports or ()):
                mod.members[name] = griffe.Alias(name, path, parent=mod)
