"""The steps of `verisweep verify` that need no kernel, and so are cheap enough for every point."""

import math
import re
from collections.abc import Iterator

import h5py
import numpy as np

from verikernels.parameters import Column, Points
from verikernels.verdicts import Status, Verdict
from verisweep.holdings import find
from verisweep.reading import read_column
from verisweep.store.files import Folder, file_sha256, open_hdf5, serial
from verisweep.store.shards import DamageError, StoredArray, fill_value, read_scalars, read_states

_BLOCK_BYTES = 2**26
_SHARD = re.compile(r"\d+-[-\w]+")


def compare_with_shards(file: h5py.File, folder: Folder) -> tuple[int, dict[int, str]]:
    """How many points have their shard in `folder`, and how any of them differ from it."""
    names, hashes = (read_column(file[f"shards/{name}"]) for name in ("name", "sha256"))
    source, ids = read_column(file["shard"]), file["point_id"][()].astype("S32")
    present = [at for at, name in enumerate(names) if _SHARD.fullmatch(name) and folder.shard(name).is_file()]
    if not present:
        return 0, {}
    faults = dict.fromkeys(np.flatnonzero((source < 0) | (source >= len(names))).tolist(), "it has no shard")
    columns = {name: read_column(each) for name, each in file.items() if _is_column(each)}
    n_compared = 0
    for at in present:
        shard, points = names[at], np.flatnonzero(source == at)
        try:
            if file_sha256(folder.shard(shard)) != hashes[at]:
                raise DamageError(f"{folder.shard(shard)} is damaged, or of another run")
            states = _states(folder, shard, file.attrs["plan"])
        except DamageError as error:
            remedy = "run the study again, or move the file away to verify it alone"
            faults |= dict.fromkeys(points.tolist(), f"{error}; {remedy}")
            continue
        n_compared += len(points)
        rows = find(states.pop("point_id"), ids[points])
        faults |= dict.fromkeys(points[rows < 0].tolist(), "its shard does not hold it")
        points, rows = points[rows >= 0], rows[rows >= 0]
        differs = {
            name: ~_same(columns[name][points], column[rows])
            for name, column in (states | read_scalars(folder, shard)).items()
            if name in columns
        }
        differs |= _arrays_differ(file, folder, shard, points, rows)
        for place in np.flatnonzero(np.any([*differs.values()], axis=0)):
            wrong = ", ".join(name for name in differs if differs[name][place])
            faults[int(points[place])] = f"its shard has another {wrong}"
    return n_compared, faults


def _is_column(member: h5py.Dataset | h5py.Group) -> bool:
    return isinstance(member, h5py.Dataset) and member.ndim == 1 and not member.is_scale


def _same(found: Column, expected: Column) -> Column:
    return np.asarray((found == expected) | ((found != found) & (expected != expected)))


def _states(folder: Folder, shard: str, plan: str) -> Points:
    """As they stood when `plan` was gathered. Without the `verify` job's record, only the identities."""
    checked_by = [other for other in folder.checks().get(shard, []) if serial(other) <= serial(plan)]
    states = read_states(folder, shard, checked_by)
    if not checked_by:
        return {"point_id": states["point_id"]}
    for name, codes in (("status", Status), ("verdict", Verdict)):
        states[name] = np.array([code.name.lower() for code in codes], object)[states[name]]
    del states["budget_s"]
    return states


def _arrays_differ(
    file: h5py.File, folder: Folder, shard: str, points: Column, rows: Column
) -> Iterator[tuple[str, Column]]:
    """For each array output, whether each of `points` differs from its row of the shard, padding included."""
    with open_hdf5(folder.shard(shard)) as held:
        names = [name for name in held.get("arrays", ()) if name in file]
    for name in names:
        dataset, stored = file[name], StoredArray(folder, shard, name)
        differs, shapes = np.ones(len(points), bool), stored.shapes[rows]
        if shapes.shape[1] == dataset.ndim - 1 and (shapes <= dataset.shape[1:]).all():
            step = max(1, _BLOCK_BYTES // (8 * math.prod(dataset.shape[1:])))
            for block in np.unique(points // step):
                (places,) = np.nonzero(points // step == block)
                own = points[places]
                found = dataset[own[0] : own[-1] + 1][own - own[0]]
                expected = np.full_like(found, fill_value(found.dtype))
                for stretch, values in stored.runs(rows[places]):
                    expected[(stretch, *map(slice, values.shape[1:]))] = values
                differs[places] = ~_same(found, expected).reshape(len(own), -1).all(axis=1)
        yield name, differs


def check_distances(file: h5py.File) -> dict[int, str]:
    """The points whose `distance`, or whose being the best or not, does not follow from the targets."""
    claimed, expected = read_column(file["distance"]), np.zeros(len(file["point"]))
    outputs, places, values, weights = (
        read_column(file[f"targets/{name}"]) for name in ("output", "at", "value", "weight")
    )
    for output in dict.fromkeys(outputs):
        dataset, own = file[output], outputs == output
        at = np.array([place.split() for place in places[own]], int).T
        extent = at.max(axis=1, initial=0) + 1
        if (extent > dataset.shape[1:]).any():
            expected[:] = np.nan
            break
        step = max(1, _BLOCK_BYTES // (8 * math.prod(extent.tolist())))
        for rows in (slice(start, start + step) for start in range(0, len(expected), step)):
            found = dataset[(rows, *map(slice, extent))][(slice(None), *at)].reshape(-1, own.sum())
            found = np.where(found == fill_value(found.dtype), np.nan, found)
            with np.errstate(over="ignore"):
                misses = np.column_stack([expected[rows], np.sqrt(weights[own]) * (found - values[own])])
                expected[rows] = np.where(
                    np.isnan(misses).any(axis=1), np.nan, np.hypot.reduce(misses, axis=1)
                )
    wrong = ~np.isclose(claimed, expected, rtol=1e-9, atol=0, equal_nan=True)
    faults = dict.fromkeys(np.flatnonzero(wrong).tolist(), "its distance is not that of its outputs")
    is_sound = (read_column(file["status"]) == "ok") & (read_column(file["verdict"]) != "failed")
    candidates, best = np.flatnonzero(is_sound & np.isfinite(claimed)), file.attrs.get("best_point")
    if candidates.size and (least := int(candidates[claimed[candidates].argmin()])) != best:
        faults.setdefault(least, "it has the least distance, and is not named the best")
    elif not candidates.size and best is not None:
        faults.setdefault(int(best), "it is named the best, and has no sound answer")
    return faults
