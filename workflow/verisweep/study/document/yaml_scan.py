"""One pass over a study's YAML events, before any value is built or any alias expanded.

It refuses text that would take unbounded time or memory, and notes the lists whose commas are in doubt.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from verikernels.errors import InputError

# NumPy iterates over arrays of up to 32 dimensions.
_DEEPEST = 32
_TOO_DEEP = f"lists and mappings are nested more than {_DEEPEST} deep; flatten them"
_MOST_REPEATED = 1_000_000
_CHARACTERS_A_VALUE = 100


class TightList(NamedTuple):
    """A list in brackets that has a comma with no space beside it."""

    line: int
    keys: tuple[str, ...]
    """The keys under which it stands, outermost first."""
    runs: list[str]
    """Its text, cut at the other commas."""


@dataclass
class _Node:
    """A value as it would be with its aliases expanded."""

    size: int = 1
    depth: int = 0
    is_open: bool = False


@dataclass
class _Collection:
    start: Any
    node: _Node
    n_children: int = 0
    key: str = ""
    runs: list[list[str]] = field(default_factory=list)
    last_end: int = -2
    """Where the last entry ended, if it was a plain scalar."""

    def add(self, event: Any, child: _Node) -> None:
        self.node.size += child.size
        self.node.depth = max(self.node.depth, child.depth + 1)
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if isinstance(self.start, yaml.MappingStartEvent):
            if self.n_children % 2 == 0:
                self.key = event.value if is_scalar else ""
        elif self.start.flow_style:
            is_plain = is_scalar and not event.style
            if not (is_plain and event.start_mark.index == self.last_end + 1):
                self.runs.append([])
            self.runs[-1].append(event.value if is_plain else "")
            self.last_end = event.end_mark.index if is_plain else -2
        self.n_children += 1


def scan(events: Iterable[Any]) -> list[TightList]:
    anchors: dict[str, _Node] = {}
    stack: list[_Collection] = []
    tight_lists, n_repeated = [], 0
    for event in _with_depth_errors(events):
        if isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
            node = _Node(1 + len(getattr(event, "value", "")) // _CHARACTERS_A_VALUE)
            if event.anchor:
                anchors[event.anchor] = node
        elif isinstance(event, yaml.AliasEvent):
            # The loader reports an alias that has no anchor.
            node = anchors.get(event.anchor or "", _Node())
            n_repeated += node.size
            _check_alias(event, node, n_repeated)
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            node = closed.node
            node.is_open = False
            if any(len(run) > 1 for run in closed.runs):
                keys = tuple(outer.key for outer in stack if outer.key)
                tight_lists.append(TightList(_line(closed.start), keys, [*map(",".join, closed.runs)]))
        else:
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            node.is_open, node.depth = True, 1
        if len(stack) + node.depth > _DEEPEST:
            raise InputError(f"line {_line(event)}: {_TOO_DEEP}")
        if node.is_open:
            stack.append(_Collection(event, node))
        elif stack:
            stack[-1].add(event, node)
    return tight_lists


def _with_depth_errors(events: Iterable[Any]) -> Iterator[Any]:
    """libyaml reads ahead of its events, and may reach its own limit on nesting first."""
    try:
        yield from events
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and "nesting depth" in str(error.problem):
            raise InputError(f"line {error.problem_mark.line + 1}: {_TOO_DEEP}") from None
        raise


def _check_alias(event: Any, node: _Node, n_repeated: int) -> None:
    place = f"line {_line(event)}: the alias *{event.anchor}"
    if node.is_open:
        raise InputError(f"{place} stands inside the value that it names, which so has no end; remove it")
    if n_repeated > _MOST_REPEATED:
        raise InputError(
            f"{place} and those before it repeat more than {_MOST_REPEATED:,} values; "
            "use fewer aliases, or put the values in a CSV file"
        )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
