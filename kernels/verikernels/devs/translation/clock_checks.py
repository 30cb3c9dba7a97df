"""Writes the rules of problem/clock_rounding.py into a generated function."""

import sys

from verikernels._compiler.code import Code
from verikernels.devs.problem.clock_rounding import (
    KEPT_FOR_A_LOSS,
    LARGEST_RESIDUE,
    MOST_ERROR,
    RARE_DRAW,
    RESIDUE_BITS,
    SAME_TIME,
)
from verikernels.devs.problem.layout import Kind, Site

_LARGEST = repr(sys.float_info.max)


class ClockChecks:
    """The arguments are expressions: the component's old next time, its `KEPT` and its `Of.BY_CHANCE`."""

    def __init__(self, code: Code, due: str, kept: str, by_chance: str) -> None:
        self._code, self._due, self._kept, self._by_chance = code, due, kept, by_chance
        self._is_lost, self._overflows, self._is_rare = (code.variable(bool, "False").text for _ in range(3))

    def note_draw(self, uniform: str) -> None:
        self._code.emit_if(f"magnitude({uniform} - 0.5) > {0.5 - RARE_DRAW}", f"{self._is_rare} = True")

    def note_span(self, span: str) -> None:
        """Note whether rounding loses this span. An infinite span passes, because its error is NaN."""
        error = f"magnitude(now + {span} - now - {span})"
        with self._code.when(f"{error} > {MOST_ERROR} * {span} and {span} > 0"):
            has_many_bits = f"(as_word({span}) & {2 ** (53 - RESIDUE_BITS) - 1}) != 0"
            self._code.emit_if(f"{span} >= {LARGEST_RESIDUE} or {has_many_bits}", f"{self._is_lost} = True")
            self._code.emit_if(f"now + {span} > {_LARGEST}", f"{self._overflows} = True")

    def check_transition(self, advance: str) -> None:
        """Write the check that ends a transition, which faults if a span was lost without an excuse."""
        code, kept = self._code, self._kept
        self.note_span(advance)
        with code.when(self._is_lost):
            code.emit_if(self._overflows, f"return {Site.CLOCK_OVERFLOW}")
            change = f"magnitude(now + {advance} - {self._due})"
            keeps_time = f"kind == {Kind.EXTERNAL} and {change} < {SAME_TIME} * (now + {advance})"
            with code.when(f"not ({self._is_rare} or ({keeps_time}))"):
                code.emit_if(f"{kept} < {KEPT_FOR_A_LOSS}", f"return {Site.LOST_ADVANCE}")
                code.set(kept, f"{kept} - {KEPT_FOR_A_LOSS}")
        with code.otherwise():
            code.emit_if(f"{self._by_chance} != 0 and floor({advance}) < {advance}", f"{kept} = {kept} + 1")
