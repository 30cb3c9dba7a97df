"""Users' text and numbers, in a form and at a length that a page can hold."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff\ufffe\uffff]")
"""What XML or UTF-8 cannot hold, and what would turn the text after it around."""


def clipped(text: str, most: int = 60) -> str:
    """A long text loses its middle, since paths and names tend to differ at their ends."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"
    return _UNPRINTABLE.sub("\ufffd", text)


def excerpt(text: str, most: int) -> str:
    return clipped(text[:most], most) + f"… [{len(text) - most:,} more characters]" * (len(text) > most)


def number(value: Any) -> str:
    if isinstance(value, int | np.integer):
        return str(value)
    if np.isnan(value):
        return "none"
    return f"{value:.0f}" if abs(value) < 1e12 and value == round(value) else f"{value:.6g}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(map(clipped, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)
