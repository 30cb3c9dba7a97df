"""Checks the proof that a list is rightly empty, on either back end.

The duals are 1 on a set of one side that must all be matched, and -1 on fewer of the other side, with no
allowed pair leading out of them (Hall).
"""

from typing import Any

from verikernels._runtime.backends import Array
from verikernels.lap.k_best.records import Lists, Padded
from verikernels.verdicts import Status


def shows_infeasible(xp: Any, padded: Padded, lists: Lists) -> Array:
    """Return for each problem whether its list claims that there is no assignment, and proves it."""
    u, v = (
        xp.where(xp.arange(marks.shape[1]) < padded.sizes[:, axis, None], marks, 0)
        for axis, marks in enumerate((lists.u, lists.v))
    )
    allowed, is_shown = xp.isfinite(padded.costs), xp.zeros(len(u), bool)
    for own, other, miss, pairs in (
        (u, v, padded.row_miss, allowed),
        (v, u, padded.col_miss, allowed.swapaxes(1, 2)),
    ):
        needy, partners = (own == 1) & xp.isinf(miss), other == -1
        leads_out = (pairs & needy[:, :, None] & ~partners[:, None, :]).any(axis=(1, 2))
        is_shown |= (needy.sum(axis=1) > partners.sum(axis=1)) & ~leads_out
    return is_shown & (lists.status == int(Status.INFEASIBLE)) & (lists.n_found == 0)
