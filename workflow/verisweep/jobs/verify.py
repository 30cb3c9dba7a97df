"""Distrust a solve job: check its stored shard on the CPU. The shard stays as it is.

The outcome is a new table of states. It starts from the last one, so a failure once found is never lost.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from verikernels.parameters import Points, point_at, take
from verikernels.verdicts import Status, Verdict
from verisweep.jobs.batches import batches, describe_exception, planned_kernel
from verisweep.store.files import Folder, create_hdf5, write_columns
from verisweep.store.plans import PlanHeader, read_header, read_table
from verisweep.store.shards import StoredArray, read_scalars, read_states, require_sound

_BATCH_BYTES = 2**28
_REPLAYS_A_SECOND = 2


def run(plan: Path, shard: str) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(folder, plan.stem)
    audit = _Audit(folder, header, shard)
    audit.recheck()
    audit.sample(header.verify_budget_s)
    states = audit.states
    with create_hdf5(folder.check(shard, header.name)) as file:
        write_columns(file, "states", states)
    masks = (states["rechecked"], states["recomputed"], states["verdict"] == Verdict.FAILED)
    counts = "rechecked {:,} and recomputed {:,}; {:,} failed".format(*map(np.count_nonzero, masks))
    print(f"{folder.root.name}: of {len(states['status']):,} stored point(s), {counts}")


class _Audit:
    def __init__(self, folder: Folder, header: PlanHeader, shard: str) -> None:
        outputs = require_sound(folder, shard).outputs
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

    def recheck(self) -> None:
        """Check every point again, as far as its stored arrays allow."""
        due = self._answered() & (self.states["rechecked"] == 0)
        shapes = [axis for array in self._arrays.values() for axis in array.shapes.T]
        for rows in batches(
            self._kernel, self._points, self._estimate.memory_bytes, _BATCH_BYTES, due, *shapes
        ):
            if due[rows.start]:
                self._recheck(rows)

    def _recheck(self, rows: slice) -> None:
        faults = self._guarded(
            rows, partial(self._kernel.recheck, take(self._located, rows), self._stored(rows))
        )
        if faults is not None:
            self.states["rechecked"][rows] = 1
            for row, fault in faults.items():
                self._fail(rows.start + row, fault)

    def sample(self, budget_s: float) -> None:
        """Recompute points in the order of their identities, which is random and yet always the same.

        Estimates choose the sample, so it does not vary with the machine. The clock only stops an overrun.
        """
        self.states["budget_s"][self._used] = np.maximum(self.states["budget_s"][self._used], budget_s)
        costs = self._kernel.recompute_s(self._located, self._scalars, self._estimate)
        deadline = time.process_time() + budget_s
        order = np.flatnonzero(self._answered())
        order = order[np.argsort(self.states["point_id"][order], kind="stable")]
        small, large = order[costs[order] <= budget_s], order[costs[order] > budget_s]
        whole = small[np.cumsum(costs[small]) <= budget_s]
        parts = large[: int(np.ceil(min(budget_s * _REPLAYS_A_SECOND, len(large))))]
        for depth, route, rows in ((2, self._kernel.recompute, whole), (1, self._kernel.replay, parts)):
            for row in rows.tolist():
                if time.process_time() < deadline and self.states["recomputed"][row] < depth:
                    self._recompute(row, depth, route)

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
            fault = self._inputs.changed(self._kernel, take(self._points, rows), self._hashed)
            if not fault:
                return check()
        except Exception as error:
            fault = f"the second check could not run: {describe_exception(error)}"
        self.states["status"][rows], self.states["verdict"][rows] = Status.ERROR, Verdict.UNCHECKED
        self.states["message"][rows] = fault
        return None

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
    places = read_table(folder, header.name, "places")
    mine = np.flatnonzero(places["source"] == header.sources.index(shard))
    point = np.full(size, -1)
    point[places["row"][mine]] = mine
    return point >= 0, take(
        read_table(folder, header.name, "parameters"), np.where(point >= 0, point, mine[0])
    )
