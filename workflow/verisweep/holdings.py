"""Which of a study's points its folder already holds, in shards that are sound."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from verikernels.parameters import Column
from verikernels.verdicts import Status, Verdict
from verisweep.store.files import Folder, serial
from verisweep.store.shards import DamageError, read_manifest, read_states
from verisweep.study.load import Study

OnDamage = Callable[[str], None]
"""Called with what is wrong with a shard."""

# Beyond this much, planning trusts a shard's size and time. The jobs that read it hash it all the same.
_MOST_HASHED_BYTES = 2**30


@dataclass(frozen=True)
class Holdings:
    """`source` is an index into `shards`, or -1 for a point to compute."""

    shards: list[str]
    to_verify: list[str]
    damaged: list[str]
    source: Column
    row: Column


def find(known: Column, sought: Column) -> Column:
    """The last position of each sought identity among the known, or -1."""
    found = np.full(len(sought), -1)
    # A part at a time, by the first hex digit, keeps the dictionary small.
    parts = [np.ascontiguousarray(ids).view(np.uint8)[:: ids.itemsize].copy() for ids in (known, sought)]
    for digit in b"0123456789abcdef":
        theirs, mine = (np.flatnonzero(part == digit) for part in parts)
        positions = dict(zip(known[theirs].tolist(), theirs.tolist(), strict=True))
        found[mine] = np.fromiter(map(positions.get, sought[mine].tolist(), repeat(-1)), np.int64, len(mine))
    return found


def find_holdings(
    study: Study,
    folder: Folder,
    checks: dict[str, list[str]],
    recompute: tuple[str, ...],
    on_damage: OnDamage,
) -> Holdings:
    """Of the shards that have a point and all the wanted outputs, the newest speaks for it."""
    names = [] if "all" in recompute else [path.stem for path in folder.root.glob("manifests/[0-9]*.json")]
    readable, damaged, ids, stale, budgets, n_bytes = [], [], [], [], [], 0
    for name in sorted(names, key=lambda shard: (serial(shard), shard)):
        try:
            manifest = read_manifest(folder, name, trust_above=_MOST_HASHED_BYTES - n_bytes)
            n_bytes += manifest.size
            if not study.wanted <= {*manifest.outputs}:
                continue
            states = read_states(folder, name, checks.get(name, []))
        except DamageError as error:
            on_damage(str(error))
            damaged.append(name)
            continue
        readable.append(name)
        ids.append(states["point_id"])
        budgets.append(states["budget_s"])
        stale.append(
            (states["status"] == Status.ERROR)
            | ((states["status"] == Status.LIMIT) & ("limit" in recompute))
            | ((states["verdict"] == Verdict.FAILED) & ("failed" in recompute))
        )
    source, row = np.full((2, len(study.ids)), -1)
    if not ids:
        return Holdings([], [], damaged, source, row)
    found = find(np.concatenate(ids), study.ids)
    usable = (found >= 0) & ~np.concatenate(stale)[found]
    starts = np.cumsum([0, *map(len, ids)])
    owner = np.searchsorted(starts, found[usable], side="right") - 1
    used, source[usable] = np.unique(owner, return_inverse=True)
    row[usable] = found[usable] - starts[owner]
    due = np.unique(owner[np.concatenate(budgets)[found[usable]] < study.verify_budget_s])
    return Holdings([readable[at] for at in used], [readable[at] for at in due], damaged, source, row)
