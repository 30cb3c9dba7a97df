"""Solving a few stored points of a user's kernel again, before they are mixed with points of another time.

This catches what recording cannot see, such as a file opened from C or an upgraded library.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from verisweep.engine.agreement import LOOSE, TIGHT
from verisweep.engine.audit.stored_answers import ShardAnswers
from verisweep.engine.workers.batch_runner import BatchRunner, running
from verisweep.engine.workers.worker_pool import WorkerPool
from verisweep.store.files import Folder, StoreError
from verisweep.store.plans import Plan
from verisweep.store.shards import read_states, require_sound
from verisweep.store.usage import Usage, read_usage, stamp, write_usage
from verisweep.user_kernels.repeating import answer_at, differences, noise_floors


def probe_stored_points(pool: WorkerPool, folder: Folder, probe: Plan) -> list[str]:
    """Mark each cohort as outdated or as confirmed. Returns a reason for each that is outdated."""
    header = probe.header
    with running(pool, probe.task(next(iter(header.to_verify))), lambda: None) as runner:
        found = {name: _first_difference(folder, probe, runner, own) for name, own in header.to_probe.items()}
    # The outdated come first, since the others may take the name of an outdated cohort.
    for cohort, shards in header.to_probe.items():
        if found[cohort]:
            _mark_outdated(folder, cohort, shards, pool.usage)
    for cohort, shards in header.to_probe.items():
        if not found[cohort]:
            _confirm(folder, header.cohort, shards, pool.usage)
    return [f"a stored point now gives another {names}" for names in found.values() if names]


def _first_difference(folder: Folder, probe: Plan, runner: BatchRunner, shards: list[str]) -> str:
    """The outputs in which a probed point of these shards differs from its stored answer, or ""."""
    header, started = probe.header, time.monotonic()
    shard_of = np.array(header.sources)[probe.places["source"]]
    for n_tried, at in enumerate(np.flatnonzero(np.isin(shard_of, shards)).tolist()):
        # The first point's time may be a compiler's, so a second is always tried.
        if n_tried > 1 and time.monotonic() - started > header.verify_budget_s:
            break
        ((_, fresh),) = runner.solve(slice(at, at + 1))
        if isinstance(fresh, str):
            raise StoreError(
                f"a stored point can no longer be solved, so the others cannot be trusted: {fresh}. "
                "Mend that and run again, or discard them with recompute=all"
            )
        manifest = require_sound(folder, shard := str(shard_of[at]))
        answers = ShardAnswers(folder, shard, {*header.wanted}, read_states(folder, shard, "")["status"])
        stored, floors = answers.answer(int(probe.places["row"][at])), noise_floors(answers.scalars)
        rtol = TIGHT if manifest.provenance["backend"] == header.backend else LOOSE
        if names := differences(runner.outputs, answer_at(fresh, 0), stored, rtol, floors):
            return ", ".join(names)
    return ""


def _mark_outdated(folder: Folder, cohort: str, shards: list[str], probed: Usage) -> None:
    """Mark the whole cohort, with those of its shards that the study does not use just now."""
    for shard in {*shards, *(path.stem for path in folder.root.glob("usage/*.json"))}:
        usage = read_usage(folder.usage(shard))
        if shard in shards or (usage and usage.cohort == cohort):
            write_usage(folder.usage(shard), replace(usage or probed, is_outdated=True))


def _confirm(folder: Folder, cohort: str, shards: list[str], probed: Usage) -> None:
    """Put the shards in one cohort. A shard that has no record of what it read takes the probe's."""
    for shard in shards:
        usage = read_usage(folder.usage(shard))
        stamps = {name: stamp(Path(probed.folder, name)) for name in (usage or probed).watched}
        confirmed = replace(usage or probed, watched=stamps, cohort=cohort)
        if confirmed != usage:
            write_usage(folder.usage(shard), confirmed)
