"""Solve one shard. The kernel verifies each batch while its arrays are in memory."""

import time
from contextlib import ExitStack, closing, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from verikernels.interface import Outcome
from verisweep.jobs.crew import Crew
from verisweep.jobs.devices import turn_on_device
from verisweep.jobs.processes import ForkedHelper, Helper
from verisweep.jobs.worker import Worker
from verisweep.store.files import Folder, create_hdf5
from verisweep.store.journal import Journal
from verisweep.store.plans import PlanHeader, read_header, read_shard_points
from verisweep.store.shards import ShardWriter, write_manifest

_LEAST_SHARED_S = 2


def run(plan: Path, shard: str, threads: int = 1, helper: type[Helper] = ForkedHelper) -> None:
    folder, header = Folder(plan.parents[1]), read_header(plan)
    points, places = read_shard_points(plan, shard)
    ids = places["point_id"]
    journal = Journal(folder, shard, ids, header.wanted)

    with ExitStack() as until_stored:
        with ExitStack() as until_solved:
            hire = partial(helper, partial(Worker, header, points))
            crew = Crew(hire, _n_workers(header, shard), header.backend, threads, journal.flush)
            until_solved.enter_context(closing(crew))
            uuids = crew.survey.uuids
            crew.start_on(until_solved.enter_context(turn_on_device(uuids) if uuids else nullcontext(0)))
            # The workers give back their memory before the next job gets the device.
            until_solved.callback(crew.close)
            started, clock = datetime.now(UTC), time.perf_counter()
            file = until_stored.enter_context(create_hdf5(folder.shard(shard)))
            writer = ShardWriter(file, crew.survey.outputs, len(ids))
            n_resumed = _fill(writer, crew, journal)
            machine = crew.machine()
        writer.finish(points, ids)
    elapsed_s = time.perf_counter() - clock
    times = {"started": started.isoformat(timespec="seconds"), "elapsed_s": elapsed_s}
    write_manifest(folder, shard, frozenset(header.wanted), machine | times)
    journal.discard()
    resumed = f", of which an earlier job had finished {n_resumed:,}" * bool(n_resumed)
    print(
        f"{folder.root.name}: solved {len(ids):,} point(s) on {header.backend} in {elapsed_s:.1f} s{resumed}"
    )


def _n_workers(header: PlanHeader, shard: str) -> int:
    """With a second, one's work on the host overlaps the other's on the device."""
    is_long = header.to_solve[shard].solve_s > _LEAST_SHARED_S
    return 2 if header.backend == "cuda" and header.shares_device and is_long else 1


def _fill(writer: ShardWriter, crew: Crew, journal: Journal) -> int:
    """Returns how many points the journal had."""
    n_resumed = 0
    for rows, kept in journal.stretches():
        if kept:
            writer.add(rows.start, kept)
            n_resumed += rows.stop - rows.start
            continue
        for solved, answer in crew.solve(rows):
            if isinstance(answer, Outcome):
                journal.add(solved, answer)
                writer.add(solved.start, answer)
            else:
                writer.add_error(solved, answer)
    return n_resumed
