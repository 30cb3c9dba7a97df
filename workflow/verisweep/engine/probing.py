"""Solve a few stored points of a user's kernel again, before they are mixed with points of another time.

This catches what recording cannot see, such as a file opened from C or an upgraded library.
"""

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from verikernels.parameters import Points
from verisweep.engine.solving import working
from verisweep.engine.workers.processes import ForkedHelper, Helper
from verisweep.engine.workers.worker_pool import Crew
from verisweep.store.files import Folder, StoreError, writing
from verisweep.store.plans import PlanHeader, read_header, read_points
from verisweep.store.shards import StoredArray, read_scalars, read_states, require_sound
from verisweep.store.usage import Usage, read_usage, stamp, write_usage
from verisweep.user_kernels.repeating import LOOSE, TIGHT, answer_at, differences, noise_floors


def run(plan: Path, threads: int = 1, helper: type[Helper] = ForkedHelper) -> None:
    folder, header = Folder(plan.parents[1]), read_header(plan)
    points, places = read_points(plan)
    usage, cohorts = Usage(header.inputs.folder), np.array(header.sources)[places["source"]]
    with working(header, points, usage, threads, helper) as crew:
        found = {
            cohort: _first_difference(folder, header, crew, places, np.flatnonzero(np.isin(cohorts, shards)))
            for cohort, shards in header.to_probe.items()
        }
    for cohort, shards in header.to_probe.items():
        if found[cohort]:
            _mark_outdated(folder, cohort, shards, usage)
            print(f"{folder.root.name}: a stored point now has another {found[cohort]}, so its run is redone")
    for cohort, shards in header.to_probe.items():
        if not found[cohort]:
            _confirm(folder, header.cohort, shards, usage)
    with writing(folder.probed(header.name)):
        folder.probed(header.name).touch()


def _first_difference(
    folder: Folder, header: PlanHeader, crew: Crew, places: Points, rows: Iterable[int]
) -> str:
    started = time.monotonic()
    for n_tried, at in enumerate(rows):
        # The first point's time may be a compiler's, so a second is always tried.
        if n_tried > 1 and time.monotonic() - started > header.verify_budget_s:
            break
        shard, row = header.sources[places["source"][at]], int(places["row"][at])
        ((_, fresh),) = crew.solve(slice(at, at + 1))
        if isinstance(fresh, str):
            raise StoreError(
                f"a stored point can no longer be solved, so the others cannot be trusted: {fresh}. "
                "Mend that and run again, or discard them with recompute=all"
            )
        manifest, scalars = require_sound(folder, shard), read_scalars(folder, shard)
        stored = {name: column[row] for name, column in scalars.items()}
        for name in {*header.wanted} - scalars.keys():
            stored[name] = StoredArray(folder, shard, name).read(row, row + 1)[0]
        stored["status"] = read_states(folder, shard, [])["status"][row]
        rtol = TIGHT if manifest.provenance["backend"] == header.backend else LOOSE
        if names := differences(
            crew.survey.outputs, answer_at(fresh, 0), stored, rtol, noise_floors(scalars)
        ):
            return ", ".join(names)
    return ""


def _mark_outdated(folder: Folder, cohort: str, shards: list[str], probed: Usage) -> None:
    """The whole cohort, with those of its shards that the study does not use just now."""
    for shard in {*shards, *(path.stem for path in folder.root.glob("usage/*.json"))}:
        usage = read_usage(folder.usage(shard))
        if shard in shards or (usage and usage.cohort == cohort):
            write_usage(folder.usage(shard), replace(usage or probed, is_outdated=True))


def _confirm(folder: Folder, cohort: str, shards: list[str], probed: Usage) -> None:
    """A shard that has no record of what it read takes the probe's."""
    for shard in shards:
        usage = read_usage(folder.usage(shard))
        stamps = {name: stamp(Path(probed.folder, name)) for name in (usage or probed).watched}
        confirmed = replace(usage or probed, watched=stamps, cohort=cohort)
        if confirmed != usage:
            write_usage(folder.usage(shard), confirmed)
