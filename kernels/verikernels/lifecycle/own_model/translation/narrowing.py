"""Finds the variables of a stage that only hold indices, which a GPU then keeps in 32 bits.

An index is computed by the stage's own code from its arguments, small constants, other indices and words that
pass through `as_index`. If a plan `has_short_indices`, none passes 2**31. No stage divides a negative one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from verikernels._compiler.code import VARIABLE

_ASSIGNMENT = re.compile(r"(?m)^ *(v\d+) = (.*);$")
_COMPARISON = re.compile(r"\(\w+ (?:[<>]=?|[=!]=) \w+\)")
_SOURCES = "as_index(", "bucket_of("
_WORD = re.compile(r"[\w.]+")
_NARROW_FORMS = {name: f"int({name})" for name in ("at", "age", "step", "count", "lane", "team")} | {
    "int64": "int",
    "pick": "pick",
    "floor_divide": "index_quotient",
    "modulo": "index_remainder",
}


def narrowed(cpp: str, integers: Iterable[str]) -> str:
    """Declare the indices among these variables of a body as `int`, and compute them as such. Any other
    use widens them again, so that its expression keeps its meaning."""
    indices, needs = {*integers}, defaultdict[str, set[str]](set)
    for name, text in _ASSIGNMENT.findall(cpp):
        if not text.startswith(_SOURCES):
            needs[name] |= {word for word in _WORD.findall(_COMPARISON.sub("", text)) if _matters(word)}
    while others := {name for name in indices if not needs[name] <= indices}:
        indices -= others

    def widened(found: re.Match[str]) -> str:
        return f"int64({found[0]})" if found[0] in indices else found[0]

    lines = []
    for line in cpp.splitlines():
        assigned = _ASSIGNMENT.fullmatch(line)
        if line.endswith("{};") and VARIABLE.findall(line)[0] in indices:
            lines.append(line.replace("int64", "int"))
        elif assigned and assigned[1] in indices and not assigned[2].startswith(_SOURCES):
            lines.append(_WORD.sub(_narrow_word, line))
        elif assigned:
            lines.append(line[: assigned.start(2)] + VARIABLE.sub(widened, assigned[2]) + ";")
        else:
            lines.append(VARIABLE.sub(widened, line))
    return "\n".join(lines)


def _matters(word: str) -> bool:
    digits = word.removesuffix("LL")
    return int(digits) >= 2**31 if digits.isdigit() else word not in _NARROW_FORMS


def _narrow_word(found: re.Match[str]) -> str:
    return _NARROW_FORMS.get(found[0], found[0].removesuffix("LL"))
