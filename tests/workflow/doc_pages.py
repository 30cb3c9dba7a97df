"""The manual's pages, their code blocks, and whether a command prints what a page shows."""

import math
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "config/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]

_BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="([^"]+)")?\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?')
_DECIMAL = r"\d+\.\d+"


class Block(NamedTuple):
    language: str
    file: str
    """The name under which the reader saves it, or ""."""
    text: str
    output: str
    """The text block that directly follows it, or ""."""


def name_of(path):
    return str(path.relative_to(ROOT))


def blocks_of(page):
    return [Block(*found) for found in _BLOCK.findall(page.read_text("utf-8"))]


def is_walkthrough(page):
    return any(block.language == "console" for block in blocks_of(page))


def require_shown(printed, shown):
    """`…` stands for any text. Spacing is free, and decimals need five digits, since machines round apart."""
    printed, shown = (" ".join(text.split()) for text in (printed, shown))
    parts = re.split(f"(…|{_DECIMAL})", shown)
    pattern = "".join(
        re.escape(part) if at % 2 == 0 else ".*" if part == "…" else f"({_DECIMAL})"
        for at, part in enumerate(parts)
    )
    found, wanted = re.fullmatch(pattern, printed), map(float, re.findall(_DECIMAL, shown))
    is_shown = found and all(
        math.isclose(float(text), number, rel_tol=1e-5)
        for text, number in zip(found.groups(), wanted, strict=True)
    )
    assert is_shown, f"it prints\n{printed}\nbut the page shows\n{shown}"
