"""When stored points of a user's kernel must be solved again before a study may use them, and which."""

from collections.abc import Set
from functools import cache
from pathlib import Path

import numpy as np

from verikernels.parameters import Column, rows_by_code
from verisweep.engine.stored_points import StoredPoints
from verisweep.store.files import plan_of
from verisweep.store.usage import stamp

_PROBED = 3
# Nothing else shows whether a shard without a record of its files is still right.
_PROBED_WITHOUT_RECORD = 8


def cohorts_of(stored: StoredPoints) -> dict[str, list[str]]:
    """The shards that give the study a sound answer, by cohort. The newest shard's cohort comes last."""
    cohorts: dict[str, list[str]] = {}
    for shard in (stored.shards[at] for at in np.unique(stored.source[stored.is_sound])):
        usage = stored.usages[shard]
        name = usage.cohort if usage else plan_of(shard)
        cohorts[name] = [*cohorts.pop(name, []), shard]
    return cohorts


def points_to_probe(stored: StoredPoints, folder: Path, probed: Set[str]) -> dict[str, Column]:
    """For each cohort that is in question, a few of the study's points from across it.

    All are in question if the run would mix several cohorts, add new points, or verify old ones further.
    Otherwise one is if something that it may have read has changed, or if it has no record of what it read.
    The shards in `probed` have passed in this run already.
    """
    cohorts, stamp_of = cohorts_of(stored), cache(stamp)
    is_mixed = len(cohorts) > 1 or (stored.source < 0).any() or stored.to_verify
    sound = np.flatnonzero(stored.is_sound)
    points_of = dict(zip(stored.shards, rows_by_code(stored.source[sound]), strict=False))
    chosen = {}
    for cohort, shards in cohorts.items():
        usages = {shard: stored.usages[shard] for shard in shards}
        doubted = [s for s, usage in usages.items() if not usage or usage.is_in_doubt(folder, stamp_of)]
        places = [points_of[shard] for shard in (shards if is_mixed else doubted) if shard not in probed]
        if places:
            rows = sound[np.concatenate(places)]
            n = min(_PROBED if all(usages.values()) else _PROBED_WITHOUT_RECORD, len(rows))
            spread = rows[np.linspace(len(rows) - 1, 0, n).round().astype(int)]
            # The two ends come first, in case the time runs out.
            chosen[cohort] = np.roll(spread, 1)
    return chosen
