"""Which of a study's points its folder already holds, in shards that are sound and up to date."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat
from pathlib import Path

import numpy as np

from verikernels.parameters import Column
from verikernels.verdicts import Status, Verdict
from verisweep.store.files import Folder, open_hdf5, read_columns, serial
from verisweep.store.shards import DamageError, Manifest, read_manifest, read_states
from verisweep.store.usage import Usage, content_hash, read_usage
from verisweep.study.load import Study

OnDamage = Callable[[str], None]
"""Called with the reason why a shard's points are computed again."""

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
    is_sound: Column
    """Whether each point has a stored answer that solving it again should repeat."""
    usages: dict[str, Usage | None] = field(default_factory=dict)
    """For each of `shards`, if the kernel runs a user's code."""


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


@dataclass(frozen=True)
class _Claims:
    """What one shard says about its points. Where they are not usable, older answers are void as well."""

    shard: str
    ids: Column
    is_usable: Column
    is_sound: Column
    is_due: Column


def _void(shard: str, ids: Column) -> _Claims:
    return _Claims(shard, ids, *[np.zeros(len(ids), bool)] * 3)


def find_holdings(
    study: Study,
    folder: Folder,
    checks: dict[str, list[str]],
    recompute: tuple[str, ...],
    on_damage: OnDamage,
) -> Holdings:
    """Of the shards that have a point and all the wanted outputs, the newest speaks for it."""
    reader = _ShardReader(study, folder, checks, recompute, on_damage)
    paths = (*folder.root.glob("manifests/[0-9]*.json"), *folder.root.glob("replaced/[0-9]*.h5"))
    names = set() if "all" in recompute else {path.stem for path in paths}
    claims = [one for name in sorted(names, key=lambda s: (serial(s), s)) if (one := reader.claims(name))]
    source, row = np.full((2, len(study.ids)), -1)
    if not claims:
        reader.explain(source < 0)
        return Holdings([], [], reader.damaged, source, row, source >= 0)
    found = find(np.concatenate([one.ids for one in claims]), study.ids)
    usable, is_sound, is_due = (
        (found >= 0) & np.concatenate([getattr(one, name) for one in claims])[found]
        for name in ("is_usable", "is_sound", "is_due")
    )
    starts = np.cumsum([0, *(len(one.ids) for one in claims)])
    owner = np.searchsorted(starts, found[usable], side="right") - 1
    used, source[usable] = np.unique(owner, return_inverse=True)
    row[usable] = found[usable] - starts[owner]
    shards, due = ([claims[at].shard for at in some] for some in (used, np.unique(owner[is_due[usable]])))
    reader.explain(~usable)
    usages = {shard: reader.usages[shard] for shard in shards if shard in reader.usages}
    return Holdings(shards, due, reader.damaged, source, row, usable & is_sound, usages)


class _ShardReader:
    def __init__(
        self,
        study: Study,
        folder: Folder,
        checks: dict[str, list[str]],
        recompute: tuple[str, ...],
        on_damage: OnDamage,
    ) -> None:
        self._study, self._folder, self._checks = study, folder, checks
        self._recompute, self._on_damage = recompute, on_damage
        self._n_hashed_bytes, self._hash_of = 0, cache(content_hash)
        self._edited: dict[str, list[Column]] = {}
        self.damaged: list[str] = []
        self.usages: dict[str, Usage | None] = {}

    def claims(self, shard: str) -> _Claims | None:
        try:
            if self._folder.manifest(shard).exists() and (claims := self._answers(shard)):
                return claims
        except DamageError as error:
            self._on_damage(str(error))
            self.damaged.append(shard)
        if not self._folder.replaced(shard).exists():
            return None
        try:
            with open_hdf5(self._folder.replaced(shard)) as file:
                return _void(shard, read_columns(file, "states")["point_id"])
        except (OSError, KeyError, ValueError, RuntimeError):
            self._on_damage(f"{self._folder.replaced(shard)} is damaged")
            return _void(shard, self._study.ids)

    def _answers(self, shard: str) -> _Claims | None:
        manifest = read_manifest(self._folder, shard, trust_above=_MOST_HASHED_BYTES - self._n_hashed_bytes)
        self._n_hashed_bytes += manifest.size
        has_outputs = self._study.wanted <= {*manifest.outputs}
        if not has_outputs and not _may_have_replaced(manifest):
            return None
        states = read_states(self._folder, shard, self._checks.get(shard, []))
        ids, status, is_failed = states["point_id"], states["status"], states["verdict"] == Verdict.FAILED
        if not has_outputs:
            return _void(shard, ids)
        if self._study.kernel.runs_user_code:
            usage = self.usages[shard] = read_usage(self._folder.usage(shard))
            if usage and usage.is_outdated:
                return None
            if usage and (edited := usage.edited(Path(self._study.inputs.folder), self._hash_of)):
                self._edited.setdefault(edited, []).append(ids)
                return None
        is_limited, is_error = status == Status.LIMIT, status == Status.ERROR
        is_redone = (is_limited & ("limit" in self._recompute)) | (is_failed & ("failed" in self._recompute))
        is_due = states["budget_s"] < self._study.verify_budget_s
        return _Claims(shard, ids, ~(is_error | is_redone), ~(is_error | is_limited | is_failed), is_due)

    def explain(self, is_missing: Column) -> None:
        """Name each edited file that costs the study some stored points."""
        for file, ids in self._edited.items():
            if (find(np.concatenate(ids), self._study.ids[is_missing]) >= 0).any():
                self._on_damage(f"{file} has changed since a stored shard used it")


def _may_have_replaced(manifest: Manifest) -> bool:
    """Release 0.1.0 kept no record of which shards had been computed again on request."""
    return "verisweep 0.1.0," in manifest.provenance["versions"]
