"""Timing a few points of a function or a program, so that a cluster's jobs can be cut to size.

Their answers go into a journal, from which the jobs take them. So they are not solved twice.
"""

import time

from verikernels.interface import Outcome
from verikernels.parameters import count
from verisweep.engine.workers.running import running
from verisweep.engine.workers.worker_pool import WorkerPool
from verisweep.store.files import Folder
from verisweep.store.journal import Journal
from verisweep.store.plans import Plan

# A round that is shorter than this shows the time to start, and not that of the points.
_LONG_ROUND_S = 1.0
_GROWTH = 8


def time_points(pool: WorkerPool, folder: Folder, pilot: Plan) -> float:
    """Solve ever larger rounds of the pilot's points. Returns a point's seconds on one core in the last."""
    task = pilot.task(next(iter(pilot.header.to_verify)))
    pool.usage.folder, pool.usage.cohort = task.header.inputs.folder, task.header.cohort
    journal = Journal(folder, task.shard, task.places["point_id"], task.header.wanted, pool.usage)
    start, size, total = 0, pool.threads, count(task.places)
    with running(pool, folder, task, journal.flush) as runner:
        while True:
            size, started = min(size, total - start), time.monotonic()
            for rows, answer in runner.solve(slice(start, start + size)):
                if isinstance(answer, Outcome):
                    journal.add(rows, answer)
            journal.flush()
            elapsed_s, start = time.monotonic() - started, start + size
            if elapsed_s > _LONG_ROUND_S or start == total:
                return elapsed_s * min(pool.threads, size) / size
            size *= _GROWTH
