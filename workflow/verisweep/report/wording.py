"""Format and shorten users' text and numbers for the page."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]")
"""Characters that XML or UTF-8 cannot hold, and those that reverse the direction of the text."""
_QUOTED_FOLDERS = re.compile(r"""(?<=["'])/(?:[^/"'\n]{1,255}/){1,64}""")
_BARE_FOLDERS = re.compile(
    r"""(?:(?<![^\s=:,;(\[{`])|(?<=file://))/(?:[\w.~@+-]{1,255}(?: [\w.~@+-]{1,255}){0,3}/){1,64}"""
)


def without_folders(text: str) -> str:
    """Shorten each absolute path to its last part, since a report may be published."""
    return _BARE_FOLDERS.sub("…/", _QUOTED_FOLDERS.sub("…/", text)) if "/" in text else text


def clipped(text: str, most: int = 60) -> str:
    """Cut the middle out of a long text, since paths and names tend to differ at their ends."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
    return _UNPRINTABLE.sub("\ufffd", text)


def excerpt(text: str, most: int) -> str:
    start = clipped(text[:most], most)
    return f"{start}… [{len(text) - most:,} more characters]" if len(text) > most else start


def number(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    if np.isnan(value):
        return "none"
    return f"{value:.0f}" if abs(value) < 1e12 and value == round(value) else f"{value:.6g}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    first = ", ".join(map(clipped, names[:most]))
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first
