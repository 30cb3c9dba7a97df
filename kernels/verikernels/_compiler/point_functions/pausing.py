"""Rewrites a point's C++ so that it can pause inside any long loop, and go on in a later launch.

A GPU with a watchdog runs this form. All variables are declared at the top of the function, so a pause stores
those that are still needed, and the next call loads them and jumps back into the loop. points.cu has `Pause`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from verikernels._compiler.code import VARIABLE
from verikernels._compiler.numerical.code import ArrayCode, CountedLoop

WORK_BETWEEN_LOOKS = 2**12
"""In operations. A thread that shares a slow GPU with a thousand others does these in a few milliseconds."""


class Pausing(NamedTuple):
    body: str
    n_words: int
    """The most words that a pause stores, without those of the draws."""


@dataclass
class _Block:
    start: int
    is_loop: bool
    outer: "_Block | None"
    end: int = 0

    def chain(self) -> Iterator["_Block"]:
        """This block and those around it, from the inside out."""
        yield self
        if self.outer:
            yield from self.outer.chain()


def with_pauses(code: ArrayCode, whole: CountedLoop) -> Pausing:
    """`whole` is what `code.finish()` has returned."""
    lines = code.cpp().split("\n")
    n_declared = len(lines) - code.n_statements
    blocks, places = _blocks_of(lines), dict[str, list[int]]()
    for at, line in enumerate(lines[n_declared:], n_declared):
        for name in VARIABLE.findall(line):
            places.setdefault(name, []).append(at)
    starts = [at for at, line in enumerate(lines) if line.strip().startswith(f"{code.work} = {code.work} + ")]
    long_ones = [at for at, loop in zip(starts, whole.nested(), strict=True) if _may_be_long(loop)]
    resuming, n_words = [], 0
    for number, at in enumerate(long_ones, 1):
        kept = {name: 1 for name, own in places.items() if _is_needed(own, at, blocks)}
        kept |= {code.work: 1} | code.local_arrays
        names, n_words = ", ".join([*kept, "stream"]), max(n_words, sum(kept.values()))
        lines[at] += (
            f" if (pause.is_due({code.work})) return pause.store({number}, {names}); go_on_{number}:;"
        )
        delay = f" {code.deadline} += pause.lasted_s();" if code.deadline in kept else ""
        resuming.append(f"  if (pause.place == {number}) {{ pause.load({names});{delay}")
        resuming.append(f"    pause.begin({code.work}); goto go_on_{number}; }}")
    body = [*lines[:n_declared], *resuming, "  pause.begin(0);", *lines[n_declared:]]
    return Pausing("\n".join(body), n_words)


def _may_be_long(loop: CountedLoop) -> bool:
    """A short loop gets no pause, so that it can still be unrolled and its arrays kept in registers."""
    return _most_work(loop) > WORK_BETWEEN_LOOKS


def _most_work(loop: CountedLoop) -> float:
    if not loop.trips or loop.trips.inputs:
        return float("inf")
    return max(float(loop.trips.at({})), 1.0) * (loop.work + sum(map(_most_work, loop.inner)))


def _blocks_of(lines: list[str]) -> list[_Block]:
    """The innermost block of each line."""
    block, found = _Block(0, False, None, len(lines)), []
    for at, line in enumerate(lines):
        found.append(block)
        if line.endswith("{"):
            block = _Block(at, line.strip().startswith("while"), block)
        elif line.strip() == "}" and block.outer:
            block.end, block = at, block.outer
    return found


def _is_needed(places: list[int], at: int, blocks: list[_Block]) -> bool:
    """Whether a variable that appears on these lines may be read after line `at`, before it is set again.

    A variable that never leaves the block where it first appears is set anew each time that block runs.
    """
    first, last = places[0], places[-1]
    home = blocks[first] if last <= blocks[first].end else blocks[0]
    if not home.start <= at <= home.end or (first > at and home is blocks[first]):
        return False
    loops = [block.start for block in blocks[at].chain() if block.is_loop and block.start > home.start]
    return last >= min([at, *loops])
