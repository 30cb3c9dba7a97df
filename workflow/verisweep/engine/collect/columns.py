"""The stored outcomes of a plan's points, as columns in the plan's order."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from verikernels.interface import Kernel, Outcome, Output, in_results
from verikernels.parameters import Column, Points, rows_by_code
from verisweep.engine.collect.found_outputs import with_found_outputs
from verisweep.errors import StoreError
from verisweep.store.files import Folder
from verisweep.store.plans import Plan
from verisweep.store.shards import StoredArray, fill_value, read_scalars, read_states

_STATES = ("point_id", "status", "verdict", "message", "rechecked", "recomputed")


def in_plan_order(tables: Iterable[Points], names: Iterable[str], places: Points) -> Points:
    """These columns, from one table for each of the plan's source shards."""
    gathered: Points = {}
    for table, mine in zip(tables, rows_by_code(places["source"]), strict=True):
        for name in names:
            if name not in gathered:
                gathered[name] = np.empty((len(places["source"]), *table[name].shape[1:]), table[name].dtype)
            gathered[name][mine] = table[name][places["row"][mine]]
    return gathered


def audited_states(folder: Folder, plan: Plan) -> Points:
    tables = (read_states(folder, shard, plan.header.last_audit(shard)) for shard in plan.header.sources)
    states = in_plan_order(tables, _STATES, plan.places)
    if (states["point_id"] != plan.places["point_id"]).any():
        raise StoreError(
            f"the shards in {folder.root} do not hold the planned points; run with recompute=all"
        )
    return states


def scalar_outputs(folder: Folder, plan: Plan, names: list[str]) -> Points:
    """A function's output is NaN in a shard where no point has returned it."""
    absent = dict.fromkeys(names, np.broadcast_to(np.nan, plan.places["row"].max() + 1))
    tables = (absent | read_scalars(folder, shard) for shard in plan.header.sources)
    return in_plan_order(tables, names, plan.places)


def stored_arrays(folder: Folder, plan: Plan, name: str, output: Output) -> list[StoredArray]:
    return [StoredArray(folder, shard, name, len(output.dims)) for shard in plan.header.sources]


def array_shapes(stored: list[StoredArray], places: Points) -> Column:
    return in_plan_order(({"shape": array.shapes} for array in stored), ["shape"], places)["shape"]


def read_outcome(folder: Folder, plan: Plan, kernel: Kernel) -> Outcome:
    """Read all the plan's outcomes into memory. Arrays are padded with NaN or the type's fill value."""
    plan, kernel, _ = with_found_outputs(folder, plan, kernel)
    states, places = audited_states(folder, plan), plan.places
    wanted = {
        name: output for name, output in in_results(kernel.outputs).items() if name in plan.header.wanted
    }
    outputs = scalar_outputs(folder, plan, [name for name, output in wanted.items() if not output.dims])
    lengths = {}
    for name in wanted.keys() - outputs.keys():
        stored = stored_arrays(folder, plan, name, wanted[name])
        shapes = array_shapes(stored, places)
        lengths[name] = shapes[:, 0]
        padded: Any = np.full((len(shapes), *shapes.max(axis=0)), fill_value(wanted[name].dtype))
        for array, points in zip(stored, rows_by_code(places["source"]), strict=True):
            for stretch, values in array.runs(places["row"][points]):
                padded[(points[stretch], *map(slice, values.shape[1:]))] = values
        outputs[name] = padded
    has_message = np.flatnonzero(states["message"] != "")
    messages = dict(zip(has_message.tolist(), states["message"][has_message], strict=True))
    return Outcome(outputs, states["status"], states["verdict"], messages, lengths)
