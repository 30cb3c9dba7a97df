"""Solving one shard. The kernel verifies each batch while its arrays are in memory."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np

from verikernels.errors import BackendError
from verikernels.interface import Outcome
from verikernels.parameters import take
from verikernels.verdicts import Status, Verdict
from verisweep.engine.agreement import TIGHT
from verisweep.engine.workers.batch_runner import BatchRunner
from verisweep.engine.workers.running import Runner, running
from verisweep.engine.workers.worker_pool import WorkerPool
from verisweep.errors import StoreError
from verisweep.store.files import Folder, create_hdf5, write_columns
from verisweep.store.journal import Journal
from verisweep.store.plans import ShardTask
from verisweep.store.shards import ShardWriter, write_manifest
from verisweep.store.usage import write_usage
from verisweep.user_kernels.repeating import Answer, answer_at, differences, repeatable


def solve_shard(pool: WorkerPool, folder: Folder, task: ShardTask, on_solved: Callable[[int], object]) -> str:
    """Store the shard with its manifest, and return a line that says what was done.

    `on_solved` is called with the number of points in each batch that is finished.
    """
    header, shard, ids = task.header, task.shard, task.places["point_id"]
    usage = pool.usage
    usage.folder, usage.cohort = header.inputs.folder, header.cohort
    journal = Journal(folder, shard, ids, header.wanted, usage)
    has_retries_left = bool(header.retries) and journal.count_attempt() <= header.retries

    with ExitStack() as until_stored:
        until_stored.push(partial(_save_after_interrupt, journal))
        with running(pool, folder, task, journal.flush) as runner:
            started, clock = datetime.now(UTC), time.perf_counter()
            file = until_stored.enter_context(create_hdf5(folder.shard(shard)))
            writer = ShardWriter(file, runner.outputs, len(ids))
            if header.cohort:
                journal.keep_only(partial(_still_holds, runner))
            n_resumed = _fill(writer, runner, journal, on_solved)
            if runner.n_killed and has_retries_left:
                journal.flush()
                raise BackendError(
                    f"{runner.n_killed:,} point(s) ran out of memory; the next attempt has more"
                )
            if header.cohort and header.backend == "cuda" and isinstance(runner, BatchRunner):
                _check_batches(writer, runner, header.verify_budget_s)
            machine = pool.machine()
        writer.finish(task.points, ids)
    elapsed_s = time.perf_counter() - clock
    if header.cohort:
        write_usage(folder.usage(shard), usage)
    if header.recompute:
        with create_hdf5(folder.replaced(shard)) as file:
            write_columns(file, "states", {"point_id": ids})
    times = {"started": started.isoformat(timespec="seconds"), "elapsed_s": elapsed_s}
    write_manifest(folder, shard, writer.names, machine | times)
    journal.discard()
    resumed = f", of which an earlier job had finished {n_resumed:,}" if n_resumed else ""
    return f"solved {len(ids):,} point(s) on {header.backend} in {elapsed_s:.1f} s{resumed}"


def _save_after_interrupt(journal: Journal, kind: type[BaseException] | None, *_: object) -> None:
    if kind is KeyboardInterrupt:
        with suppress(OSError, StoreError):
            journal.flush()


def _still_holds(runner: Runner, row: int, earlier: Outcome) -> bool:
    def solve() -> Answer:
        ((_, fresh),) = runner.solve(slice(row, row + 1))
        return {"status": Status.ERROR} if isinstance(fresh, str) else answer_at(fresh, 0)

    names = differences(runner.outputs, fresh := solve(), answer_at(earlier, 0), TIGHT, {})
    return not (repeatable(names, fresh, solve) if runner.outputs is None else names)


def _fill(writer: ShardWriter, runner: Runner, journal: Journal, on_solved: Callable[[int], object]) -> int:
    """Write every row, from the journal where it has one. Returns how many points the journal had."""

    def note(rows: slice, answer: Outcome | str) -> None:
        if isinstance(answer, Outcome):
            journal.add(rows, answer)
        on_solved(rows.stop - rows.start)

    n_resumed, runner.on_finished = 0, note
    for rows, kept in journal.stretches(runner.expect):
        if kept:
            writer.add(rows.start, kept)
            n_resumed += rows.stop - rows.start
            on_solved(rows.stop - rows.start)
            continue
        for solved, answer in runner.solve(rows):
            if isinstance(answer, Outcome):
                writer.add(solved.start, answer)
            else:
                writer.add_error(solved, answer)
    return n_resumed


def _check_batches(writer: ShardWriter, runner: BatchRunner, budget_s: float) -> None:
    """Check here whether a GPU's answers depend on their batch, since the audit has no GPU."""
    rows = np.flatnonzero(writer.states["status"] != Status.ERROR)
    if len(rows) < 2 or not budget_s:
        return
    if fault := runner.check_batches(
        rows, take(writer.scalars, rows), writer.states["status"][rows], budget_s
    ):
        writer.states["verdict"][rows], writer.states["message"][rows] = Verdict.FAILED, fault
