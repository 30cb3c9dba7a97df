"""Distrust a solve job: check its stored shard on the CPU. The shard stays as it is.

The outcome is a new table of states. It starts from the last one, so a failure once found is never lost.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from verikernels.interface import Outcome
from verikernels.parameters import Points, point_at, take
from verikernels.verdicts import Status, Verdict
from verisweep.engine.batching import batches, describe_exception, planned_kernel
from verisweep.engine.workers.processes import DeathError, ForkedHelper, Helper
from verisweep.store.files import Folder, StoreError, create_hdf5, write_columns
from verisweep.store.plans import PlanHeader, read_header, read_shard_points
from verisweep.store.shards import StoredArray, read_scalars, read_states, require_sound
from verisweep.store.usage import content_hash, read_usage
from verisweep.user_kernels.repeating import Answer, batch_dependence, needs_batch_check, noise_floors

_BATCH_BYTES = 2**28
_REPLAYS_A_SECOND = 2
_LEAST_SHARE_S = 0.5


def run(plan: Path, shard: str, threads: int = 1, helper: type[Helper] = ForkedHelper) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(plan)
    # A user's code gets a process of its own, which ends with all that the code has started.
    with closing((helper if header.cohort else Helper)(partial(_Audit, folder, header, shard))) as audit:
        states = audit.call("run", header.verify_budget_s, threads)
    with create_hdf5(folder.check(shard, header.name)) as file:
        write_columns(file, "states", states)
    masks = (states["rechecked"], states["recomputed"], states["verdict"] == Verdict.FAILED)
    counts = "rechecked {:,} and recomputed {:,}; {:,} failed".format(*map(np.count_nonzero, masks))
    print(f"{folder.root.name}: of {len(states['status']):,} stored point(s), {counts}")


class _Audit:
    def __init__(self, folder: Folder, header: PlanHeader, shard: str) -> None:
        manifest = require_sound(folder, shard)
        outputs, self._is_from_cpu = manifest.outputs, manifest.provenance["backend"] == "cpu"
        self._kernel, self._inputs = planned_kernel(header), header.inputs
        earlier = [plan for plan in folder.checks().get(shard, []) if plan != header.name]
        self.states = {name: column.copy() for name, column in read_states(folder, shard, earlier).items()}
        size = len(self.states["status"])
        self._used, self._points = _planned_points(folder, header, shard, size)
        self._scalars = read_scalars(folder, shard)
        self._arrays = {
            name: StoredArray(folder, shard, name) for name in outputs if name not in self._scalars
        }
        self._located = self._inputs.locate(self._kernel, self._points)
        self._estimate = self._kernel.estimate(self._located, frozenset(outputs))
        self._hashed: dict[str, object] = {}
        usage = read_usage(folder.usage(shard))
        self._edited = usage.edited(Path(self._inputs.folder), content_hash) if usage else ""

    def run(self, budget_s: float, n_processes: int) -> Points:
        self.recheck()
        if budget_s and self._is_from_cpu and needs_batch_check(self._kernel):
            self._check_batches(budget_s)
        self.sample(budget_s, n_processes)
        return self.states

    def _check_batches(self, budget_s: float) -> None:
        """Fail all the answers if a few of them differ when they are solved alone."""
        rows = np.flatnonzero(self._answered())
        points = take(self._points, rows)
        if len(self._used) < 2 or not len(rows) or self._changed(points):
            return

        def stored(place: int) -> Answer:
            one = slice(rows[place], rows[place] + 1)
            return {n: array[0] for n, array in (self._stored(one) | take(self.states, one)).items()}

        solve = partial(self._solve, frozenset({*self._scalars, *self._arrays}))
        floors = noise_floors(self._scalars)
        if fault := batch_dependence(
            self._kernel, take(self._located, rows), solve, budget_s, floors, stored
        ):
            # Rows that the study does not use just now came from the same batches.
            is_answer = (self.states["status"] != Status.ERROR) & (self.states["verdict"] != Verdict.FAILED)
            self.states["verdict"][is_answer], self.states["message"][is_answer] = Verdict.FAILED, fault

    def _solve(self, wanted: frozenset[str], points: Points) -> Outcome:
        return self._kernel.solve(points, wanted, "cpu")

    def recheck(self) -> None:
        """Check every point again, as far as its stored arrays allow."""
        if not self._kernel.can_recheck({*self._scalars, *self._arrays}):
            return
        due = self._answered() & (self.states["rechecked"] == 0)
        shapes = [axis for array in self._arrays.values() for axis in array.shapes.T]
        for rows in batches(
            self._kernel, self._points, self._estimate.memory_bytes, _BATCH_BYTES, due, *shapes
        ):
            if due[rows.start]:
                self._recheck(rows)

    def _recheck(self, rows: slice) -> None:
        stored = self._stored(rows) | {"status": self.states["status"][rows]}
        faults = self._guarded(rows, partial(self._kernel.recheck, take(self._located, rows), stored))
        if faults is not None:
            self.states["rechecked"][rows] = 1
            for row, fault in faults.items():
                self._fail(rows.start + row, fault)

    def sample(self, budget_s: float, n_processes: int) -> None:
        """Recompute points in the order of their identities, which is random and yet always the same.

        Estimates choose the sample, so it does not vary with the machine. The clock only stops an overrun.
        """
        self.states["budget_s"][self._used] = np.maximum(self.states["budget_s"][self._used], budget_s)
        costs = self._kernel.recompute_s(self._located, self._scalars, self._estimate)
        order = np.flatnonzero(self._answered())
        order = order[np.argsort(self.states["point_id"][order], kind="stable")]
        small, large = order[costs[order] <= budget_s], order[costs[order] > budget_s]
        whole = small[np.cumsum(costs[small]) <= budget_s]
        parts = large[: int(np.ceil(min(budget_s * _REPLAYS_A_SECOND, len(large))))]
        due = [(row, 2) for row in whole.tolist()] + [(row, 1) for row in parts.tolist()]
        due = [(row, depth) for row, depth in due if self.states["recomputed"][row] < depth]
        # The first loads the code, which helpers inherit. The second shows whether they are worth starting.
        started = time.process_time()
        self.recompute_all(due[:1], budget_s)
        loaded = time.process_time()
        self.recompute_all(due[1:2], budget_s - (loaded - started))
        each_s, due, budget_s = (
            time.process_time() - loaded,
            due[2:],
            budget_s - (time.process_time() - started),
        )
        n_processes = min(n_processes, len(due), int(each_s * len(due) / _LEAST_SHARE_S))
        if n_processes < 2:
            self.recompute_all(due, budget_s)
            return
        with ExitStack() as stack:
            helpers = [stack.enter_context(closing(ForkedHelper(lambda: self))) for _ in range(n_processes)]
            for k, helper in enumerate(helpers):
                helper.send("recompute_all", due[k::n_processes], budget_s)
            for k, helper in enumerate(helpers):
                try:
                    for name, column in helper.receive().items():
                        self.states[name][[*dict(due[k::n_processes])]] = column
                except DeathError as death:
                    raise StoreError(f"the second check was stopped ({death}); run again") from None

    def recompute_all(self, due: list[tuple[int, int]], budget_s: float) -> Points:
        """Each (row, depth) while time lasts. Returns those rows' states."""
        deadline = time.process_time() + budget_s
        for row, depth in due:
            if time.process_time() < deadline:
                self._recompute(row, depth, self._kernel.recompute if depth == 2 else self._kernel.replay)
        return take(self.states, np.array([*dict(due)], int))

    def _recompute(self, row: int, depth: int, route: Callable[..., str | None]) -> None:
        rows = slice(row, row + 1)
        stored = {name: array[0] for name, array in self._stored(rows).items()}
        point = point_at(self._kernel.parameters, self._located, row)
        fault = self._guarded(rows, partial(route, point, stored))
        if fault is None:
            return
        self.states["recomputed"][row] = depth
        if fault:
            self._fail(row, fault)
        elif (
            depth == 2
            and self.states["status"][row] != Status.LIMIT
            and self.states["verdict"][row] > Verdict.REPRODUCED
        ):
            self.states["verdict"][row] = Verdict.REPRODUCED
            if self.states["status"][row] == Status.OK:
                self.states["message"][row] = ""

    def _guarded(self, rows: slice, check: Callable[[], Any]) -> Any:
        """The check's result. Points whose check cannot run become errors, to be tried again."""
        try:
            fault = self._changed(take(self._points, rows))
            if not fault:
                return check()
        except Exception as error:
            fault = f"the second check could not run: {describe_exception(error)}"
        self.states["status"][rows], self.states["verdict"][rows] = Status.ERROR, Verdict.UNCHECKED
        self.states["message"][rows] = fault
        return None

    def _changed(self, points: Points) -> str:
        if self._edited:
            return f"{self._edited} changed after the point was solved; run again"
        return self._inputs.changed(self._kernel, points, self._hashed)

    def _answered(self) -> Any:
        return (
            self._used & (self.states["status"] != Status.ERROR) & (self.states["verdict"] != Verdict.FAILED)
        )

    def _stored(self, rows: slice) -> Points:
        return take(self._scalars, rows) | {
            name: array.read(rows.start, rows.stop) for name, array in self._arrays.items()
        }

    def _fail(self, row: int, fault: str) -> None:
        self.states["verdict"][row], self.states["message"][row] = Verdict.FAILED, fault


def _planned_points(folder: Folder, header: PlanHeader, shard: str, size: int) -> tuple[Any, Points]:
    """Which rows the study uses, and their parameters as it gives them. Other rows get a stand-in.

    An old shard's own parameters may name files that have since been renamed.
    """
    points, places = read_shard_points(folder.plan(header.name), shard)
    point = np.full(size, -1)
    point[places["row"]] = np.arange(len(places["row"]))
    return point >= 0, take(points, np.maximum(point, 0))
