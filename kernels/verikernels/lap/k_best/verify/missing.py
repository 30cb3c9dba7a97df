"""Shows that a list holds every assignment with an excess under a bound. missing.cu does the same on the GPU.

The entries are put in a prefix tree, over an order of the rows. Any other assignment follows the tree for
some rows, as the first entry of that branch does, and then gives the next row a column that no entry there
does. It differs from that first entry by an exchange through this row, and by exchanges among later rows.
So for each entry, and each row after the one at which it branches off, it is enough that:

- no exchange through that row and later ones gains anything, and
- none that gives the row an unlisted column ends under the bound.

An exchange is a cycle of rows, each of which takes the next one's column. The free columns belong to one more
node, the pool, which goes on by freeing any row's column or by taking up an unmatched row. Cycles are found
by Bellman and Ford's method, without potentials, among the pairs whose slack is under the bound. Each row
that moves pays a toll of the size of rounding, so that ties among floats cannot look like gains.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from verikernels._runtime.backends import Array
from verikernels._runtime.jitting import LINKED, jit

hot = jit(**LINKED, _nrt=False)


class Case(NamedTuple):
    """One problem and its list. The arrays may be longer than it needs."""

    rows: int
    cols: int
    costs: Array
    row_miss: Array
    col_miss: Array
    n_found: int
    assignment: Array
    u: Array
    v: Array


class Workspace(NamedTuple):
    """A level is a row's position in the tree's order. The pool's level is the number of rows."""

    excess: Array
    branch_level: Array
    first_branch: Array
    next_branch: Array
    """These four are by entry."""
    first_change: Array
    """By row: the first entry in which it differs from entry 0."""
    row_at: Array
    first_option: Array
    """By level, with one more at the end."""
    option: Array
    """Columns, and -1 for staying unmatched."""
    option_slack: Array
    is_used: Array
    holder: Array
    """By column: the level that has it in the entry at hand."""
    held: Array
    held_slack: Array
    label: Array
    is_queued: Array
    queue: Array
    labelled: Array
    """These six are by level."""


def workspace(k: int, rows: int, cols: int) -> Workspace:
    def ints(length: int) -> Array:
        return np.empty(length, np.int32)

    n_options, n_levels = rows * (cols + 1), rows + 1
    by_entry = np.empty(k), ints(k), ints(k), ints(k)
    options = ints(n_levels), ints(n_options), np.empty(n_options)
    by_level = ints(rows), np.empty(rows), np.empty(n_levels), np.empty(n_levels, bool)
    by_column = np.empty(cols, bool), ints(cols)
    return Workspace(
        *by_entry, ints(rows), ints(rows), *options, *by_column, *by_level, ints(n_levels), ints(n_levels)
    )


@hot
def _slack(case: Case, i: int, j: int) -> float:
    return max(case.row_miss[i] - case.u[i] if j < 0 else case.costs[i, j] - case.u[i] - case.v[j], 0.0)


@hot
def _free_slack(case: Case, j: int) -> float:
    """The slack of leaving a column free. A row's own way of staying unmatched, -1, has none."""
    return 0.0 if j < 0 else max(case.col_miss[j] - case.v[j], 0.0)


@hot
def _order_rows(case: Case, w: Workspace) -> None:
    """Put the rows that change late or never first. Any order is sound, and this one leaves less to do."""
    for i in range(case.rows):
        entry = 1
        while entry < case.n_found and case.assignment[entry, i] == case.assignment[0, i]:
            entry += 1
        w.first_change[i] = entry
    for i in range(case.rows):
        level, own = 0, w.first_change[i]
        for other in range(case.rows):
            level += (w.first_change[other] > own) | ((w.first_change[other] == own) & (other < i))
        w.row_at[level] = i


@hot
def _list_options(case: Case, w: Workspace, bound: float) -> None:
    count = 0
    for level in range(case.rows):
        w.first_option[level], i = count, w.row_at[level]
        for j in range(-1, case.cols):
            if _slack(case, i, j) < bound:
                w.option[count], w.option_slack[count], count = j, _slack(case, i, j), count + 1
    w.first_option[case.rows] = count


@hot
def _branch(case: Case, w: Workspace, entry: int, level: int, column: int) -> int:
    """Return the entry that leaves this one at this level with this column, or -1."""
    other = int64(w.first_branch[entry])
    while other >= 0 and (
        w.branch_level[other] != level or case.assignment[other, w.row_at[level]] != column
    ):
        other = int64(w.next_branch[other])
    return other


@hot
def _grow_tree(case: Case, w: Workspace) -> bool:
    """Returns whether all entries differ."""
    w.branch_level[0] = w.first_branch[0] = -1
    for entry in range(1, case.n_found):
        guide, w.first_branch[entry], w.branch_level[entry] = int64(0), -1, -1
        for level in range(case.rows):
            column = int64(case.assignment[entry, w.row_at[level]])
            if column == case.assignment[guide, w.row_at[level]]:
                continue
            other = _branch(case, w, guide, level, column)
            if other < 0:
                w.branch_level[entry], w.next_branch[entry] = level, w.first_branch[guide]
                w.first_branch[guide] = entry
                break
            guide = other
        if w.branch_level[entry] < 0:
            return False
    return True


@hot
def _take_up(case: Case, w: Workspace, entry: int) -> float:
    """Note who holds what in an entry. Returns the slack that exchanges after its branch could shed."""
    sheddable = 0.0
    for j in range(case.cols):
        w.holder[j] = case.rows
    for level in range(case.rows):
        j = w.held[level] = case.assignment[entry, w.row_at[level]]
        if j >= 0:
            w.holder[j] = level
        if level > w.branch_level[entry]:
            w.held_slack[level] = _slack(case, w.row_at[level], j)
            sheddable += w.held_slack[level]
    for j in range(case.cols):
        if w.holder[j] == case.rows:
            sheddable += _free_slack(case, j)
    return sheddable


@hot
def _has_exchange(
    case: Case, w: Workspace, entry: int, start: int, room: float, sheddable: float, toll: float
) -> bool:
    """Whether an exchange through `start` gains, or gives it an unlisted column for less than `room`."""
    pool, x, so_far = case.rows, start, 0.0
    head = tail = n_waiting = n_labelled = 0
    for _ in range((pool - start + 2) ** 2):
        low, high = (start, pool) if x == pool else (w.first_option[x], w.first_option[x + 1])
        for at in range(low, high):
            if x == pool:
                y, offer = at, so_far + _free_slack(case, w.held[at]) - w.held_slack[at]
            else:
                j = w.option[at]
                y = pool if j < 0 else w.holder[j]
                if y < start or j == w.held[x]:
                    continue
                shed = _free_slack(case, j) if y == pool else w.held_slack[y]
                offer = so_far + w.option_slack[at] - shed + toll
                if x == start and offer - room < sheddable and _branch(case, w, entry, start, int64(j)) < 0:
                    offer -= room
            if y == start:
                if offer < 0:
                    return True
            elif offer < sheddable and offer < w.label[y]:
                if w.label[y] == np.inf:
                    w.labelled[n_labelled], n_labelled = y, n_labelled + 1
                w.label[y] = offer
                if not w.is_queued[y]:
                    w.queue[tail], w.is_queued[y], n_waiting = y, True, n_waiting + 1
                    tail = 0 if tail == pool else tail + 1
        if n_waiting == 0:
            for at in range(n_labelled):
                w.label[w.labelled[at]] = np.inf
            return False
        x, head, n_waiting = int64(w.queue[head]), 0 if head == pool else head + 1, n_waiting - 1
        so_far, w.is_queued[x] = w.label[x], False
    # The labels settle by now unless some cycle gains.
    return True


@hot
def is_complete(case: Case, w: Workspace, bound: float, toll: float) -> bool:
    """Whether the entries differ, and include all under the bound. Their excess must have been noted."""
    _order_rows(case, w)
    if not _grow_tree(case, w):
        return False
    _list_options(case, w, bound)
    for level in range(case.rows + 1):
        w.label[level], w.is_queued[level] = np.inf, False
    for entry in range(case.n_found):
        sheddable, room = _take_up(case, w, entry), max(bound - w.excess[entry], 0.0)
        for start in range(case.rows - 1, w.branch_level[entry], -1):
            if _has_exchange(case, w, entry, start, room, sheddable, toll):
                return False
    return True
