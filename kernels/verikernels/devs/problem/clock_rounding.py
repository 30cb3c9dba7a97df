"""The rules for when the clock's rounding makes a run wrong.

translation/clock_checks.py and verify/clock.py each implement them.

A span is a time advance, or the `x` of `self.now + x` in a transition. It is lost if the clock's rounding
changes it by more than `MOST_ERROR` of itself. That ends the run, with four exceptions:

- The span is what rounding left of a difference, such as 0.3 - 0.1 - 0.2: it is under `LARGEST_RESIDUE`, and
  has at most `RESIDUE_BITS` significant bits. A delay that someone wrote in decimals, or drew, has about 53.
- An external transition keeps its next time, as `remaining - elapsed` does.
- The transition drew a uniform number within `RARE_DRAW` of 0 or 1, so the span is a distribution's far tail.
- Random numbers can reach the component, and it has kept `KEPT_FOR_A_LOSS` fractional time advances for each
  such loss. This covers a span that was drawn earlier, or by another component.
"""

import ast
from functools import lru_cache

MOST_ERROR = 0.01
LARGEST_RESIDUE, RESIDUE_BITS = 2.0**-20, 21
SAME_TIME = 2.0**-50
"""Two times count as equal if their relative difference is below this."""
RARE_DRAW = 2.0**-16
KEPT_FOR_A_LOSS = 1000

LOST_ADVANCE = (
    "its time advance, or what it adds to self.now, is lost in the clock's rounding, since float64 keeps "
    "16 digits of the time; start the clock nearer 0, shorten the run, or use 0 for a negligible delay"
)
CLOCK_OVERFLOW = (
    "its next time is beyond the range of float64; use a larger unit of time, or math.inf for never"
)

Position = tuple[int | None, ...]


def position_of(node: ast.AST) -> Position:
    """A node's position in its source, in the format of `co_positions`."""
    return tuple(
        getattr(node, name, None) for name in ("lineno", "end_lineno", "col_offset", "end_col_offset")
    )


@lru_cache(maxsize=512)
def sums_with_now(function: ast.FunctionDef) -> dict[Position, bool]:
    """The function's sums of `self.now` and a span, and for each whether the span is on the right.

    A local variable counts as `self.now` if it is never anything else. A sum that is only compared, as in
    `due <= self.now + 1e-9`, is a tolerance, and is left out.
    """
    nodes = [*ast.walk(function)]
    copies = {
        target
        for node in nodes
        if isinstance(node, ast.Assign) and ast.unparse(node.value) == "self.now"
        for target in node.targets
    }
    stored = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    others = {node.id for node in stored if node not in copies}
    others |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    names = {"self.now", *(node.id for node in stored)} - others
    compared = {
        side for node in nodes if isinstance(node, ast.Compare) for side in ast.iter_child_nodes(node)
    }
    return {
        position_of(node): ast.unparse(node.left) in names
        for node in nodes
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and node not in compared
        if names & {ast.unparse(node.left), ast.unparse(node.right)}
    }
