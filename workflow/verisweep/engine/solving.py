"""Solve one shard. The kernel verifies each batch while its arrays are in memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np

from verikernels.errors import BackendError
from verikernels.interface import Outcome
from verikernels.parameters import Points
from verikernels.verdicts import Status, Verdict
from verisweep.engine.workers.devices import turn_on_device
from verisweep.engine.workers.processes import ForkedHelper, Helper
from verisweep.engine.workers.worker import Worker
from verisweep.engine.workers.worker_pool import Crew
from verisweep.store.files import Folder, create_hdf5, write_columns
from verisweep.store.journal import Journal
from verisweep.store.plans import PlanHeader, read_header, read_shard_points
from verisweep.store.shards import ShardWriter, write_manifest
from verisweep.store.usage import Usage, write_usage
from verisweep.user_kernels.repeating import TIGHT, answer_at, differences, noise_floors

_LEAST_SHARED_S = 2


def run(plan: Path, shard: str, threads: int = 1, helper: type[Helper] = ForkedHelper) -> None:
    folder, header = Folder(plan.parents[1]), read_header(plan)
    points, places = read_shard_points(plan, shard)
    ids, usage = places["point_id"], Usage(header.inputs.folder, cohort=header.cohort)
    journal = Journal(folder, shard, ids, header.wanted, usage)
    has_retries_left = bool(header.retries) and journal.count_attempt() <= header.retries

    with ExitStack() as until_stored:
        n_workers = _n_workers(header, shard)
        with working(header, points, usage, threads, helper, n_workers, journal.flush) as crew:
            started, clock = datetime.now(UTC), time.perf_counter()
            file = until_stored.enter_context(create_hdf5(folder.shard(shard)))
            writer = ShardWriter(file, crew.survey.outputs, len(ids))
            if header.cohort:
                journal.keep_only(partial(_still_holds, crew))
            n_resumed = _fill(writer, crew, journal)
            if crew.n_killed and has_retries_left:
                journal.flush()
                raise BackendError(f"{crew.n_killed:,} point(s) ran out of memory; the next attempt has more")
            if header.cohort and header.backend == "cuda":
                _check_batches(writer, crew, header.verify_budget_s)
            machine = crew.machine()
        writer.finish(points, ids)
    elapsed_s = time.perf_counter() - clock
    if header.cohort:
        write_usage(folder.usage(shard), usage)
    if header.recompute:
        with create_hdf5(folder.replaced(shard)) as file:
            write_columns(file, "states", {"point_id": ids})
    times = {"started": started.isoformat(timespec="seconds"), "elapsed_s": elapsed_s}
    write_manifest(folder, shard, frozenset(header.wanted), machine | times)
    journal.discard()
    resumed = f", of which an earlier job had finished {n_resumed:,}" * bool(n_resumed)
    print(
        f"{folder.root.name}: solved {len(ids):,} point(s) on {header.backend} in {elapsed_s:.1f} s{resumed}"
    )


@contextmanager
def working(
    header: PlanHeader,
    points: Points,
    usage: Usage,
    threads: int,
    helper: type[Helper],
    n_workers: int = 1,
    on_wait: Callable[[], None] = lambda: None,
) -> Iterator[Crew]:
    """Workers that are ready to solve these points, and that hold a GPU if the plan uses one."""
    hire = partial(helper, partial(Worker, header, points))
    with closing(Crew(hire, n_workers, header.backend, threads, on_wait, usage)) as crew:
        uuids = crew.survey.uuids
        # The workers give back their memory before the next job gets the device.
        with turn_on_device(uuids) if uuids else nullcontext(0) as device, closing(crew):
            crew.start_on(device)
            yield crew


def _n_workers(header: PlanHeader, shard: str) -> int:
    """With a second, one's work on the host overlaps the other's on the device."""
    is_long = header.to_solve[shard].solve_s > _LEAST_SHARED_S
    return 2 if header.backend == "cuda" and header.shares_device and is_long else 1


def _still_holds(crew: Crew, row: int, earlier: Outcome) -> bool:
    ((_, fresh),) = crew.solve(slice(row, row + 1))
    if isinstance(fresh, str):
        return False
    return not differences(crew.survey.outputs, answer_at(fresh, 0), answer_at(earlier, 0), TIGHT, {})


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


def _check_batches(writer: ShardWriter, crew: Crew, budget_s: float) -> None:
    """The `verify` job has no GPU, so it cannot see whether a GPU's answers depend on their batch."""
    rows = np.flatnonzero(writer.states["status"] != Status.ERROR)
    if (
        len(rows) > 1
        and budget_s
        and (fault := crew.check_batches(rows, budget_s, noise_floors(writer.scalars)))
    ):
        writer.states["verdict"][rows], writer.states["message"][rows] = Verdict.FAILED, fault
