"""The `{name}` in a program's arguments and templates. Other braces stay, so a template may be JSON or C."""

import re
from collections.abc import Mapping
from typing import Any

from verikernels.errors import InputError, shown

_NAME, _FORMAT = r"[A-Za-z_]\w*", r"[<>^]?[-+]?0?\d{0,3}(?:\.\d{1,3})?[deEfgGs]?"
_PLACEHOLDER = re.compile(
    rf"\{{(\{{{_NAME}(?::{_FORMAT})?\}})\}}|(?<!\$)\{{({_NAME})(?::({_FORMAT}))?\}}", re.A
)
_LARGEST_WRITTEN_WHOLE = 1e16


def placeholders(text: str) -> list[tuple[str, str]]:
    """Each placeholder's name and format."""
    return [(name, form) for _, name, form in _PLACEHOLDER.findall(text) if name]


def filled(text: str, values: Mapping[str, Any]) -> str:
    """Put in the values. `{{name}}` gives `{name}`."""
    return _PLACEHOLDER.sub(lambda found: found[1] or _written(found[2], values[found[2]], found[3]), text)


def _written(name: str, value: Any, form: str | None) -> str:
    if isinstance(value, bool):
        value = str(value).lower()
    if not form:
        # A program that expects an integer would refuse 200.0, and any other reads 200 as well.
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_WRITTEN_WHOLE
        return str(int(value) if is_whole else value)
    try:
        return format(value if isinstance(value, int | float) else str(value), form)
    except ValueError:
        raise InputError(f"{{{name}:{form}}} cannot show {shown(value)}; change the format") from None
