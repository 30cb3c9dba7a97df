"""Gather a study's points from their shards, in study order, into results.h5 and summary.csv."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from verikernels.interface import Output
from verikernels.parameters import Column, Points, describe, is_absent, rows_by_code
from verikernels.verdicts import Status, Verdict
from verisweep import __version__
from verisweep.jobs.batches import planned_kernel
from verisweep.store.files import Folder, StoreError, create_hdf5
from verisweep.store.plans import PlanHeader, read_header, read_table
from verisweep.store.results import ResultsGroup, write_summary
from verisweep.store.shards import Manifest, StoredArray, fill_value, read_scalars, read_states, require_sound

_STATES = {
    "point_id": "Hash of the kernel, its revision, the parameters and the input files' content",
    "status": "ok, infeasible, limit or error",
    "verdict": "proved, reproduced, checked, unchecked or failed",
    "message": "What went wrong, or why the verdict is no stronger",
    "rechecked": "1 if the stored arrays were checked again on the CPU",
    "recomputed": "2 if the point was computed again by an independent route, 1 if a part of it was",
}
_PROVENANCE = {
    "backend": "cuda or cpu",
    "device": "What solved the shard",
    "host": "The machine's name",
    "versions": "Library versions",
    "started": "When solving began, in UTC",
    "elapsed_s": "Time to solve, verify and store the shard",
}


def run(plan: Path) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(folder, plan.stem)
    kernel, checks = planned_kernel(header), folder.checks()
    points, places = (read_table(folder, plan.stem, name) for name in ("parameters", "places"))
    manifests = [require_sound(folder, shard) for shard in header.sources]
    outputs = {
        name: output
        for name, output in kernel.outputs.items()
        if name in header.wanted and not output.witness
    }

    states = _gather((read_states(folder, shard, checks[shard]) for shard in header.sources), _STATES, places)
    if (states["point_id"] != places["point_id"]).any():
        raise StoreError(
            f"the shards in {folder.root} do not hold the planned points; run with recompute=all"
        )
    for name, codes in (("status", Status), ("verdict", Verdict)):
        states[name] = np.array([code.name.lower() for code in codes], object)[states[name]]
    names = [name for name, output in outputs.items() if not output.dims]
    scalars = _gather((read_scalars(folder, shard) for shard in header.sources), names, places)
    missing = {name: column == fill_value(column.dtype) for name, column in scalars.items()}
    varying = {name: column for name, column in points.items() if _varies(column)}

    with create_hdf5(folder.results) as file:
        file.attrs.update(kernel=kernel.name, kernel_revision=kernel.revision, study=header.text)
        file.attrs.update(verisweep_version=__version__, plan=header.name, varying=" ".join(varying))
        root = ResultsGroup(file, "point", len(places["row"]), "Position in the study")
        for name, parameter in describe(kernel.parameters).items():
            root.add_parameter(name, points[name], parameter.description, parameter.units)
        for name, column in scalars.items():
            fill = fill_value(column.dtype) if missing[name].any() else None
            root.add_column(name, column, outputs[name].description, outputs[name].units, fill)
        for name, description in _STATES.items():
            root.add_column(name, states[name], description)
        root.add_column("shard", places["source"], "The point's row in the group `shards`")
        _add_arrays(root, folder, header, {n: output for n, output in outputs.items() if output.dims}, places)
        _add_provenance(file, header, manifests)

    missing |= {name: is_absent(column) for name, column in varying.items()}
    write_summary(
        folder.summary, varying | scalars | {name: states[name] for name in ("status", "verdict")}, missing
    )


def _varies(column: Column) -> bool:
    return bool((column != column[0]).any() and not is_absent(column).all())


def _gather(tables: Iterable[Points], names: Iterable[str], places: Points) -> Points:
    """Columns in study order, from a table for each source."""
    gathered: Points = {}
    for table, mine in zip(tables, rows_by_code(places["source"]), strict=True):
        for name in names:
            if name not in gathered:
                gathered[name] = np.empty(len(places["source"]), table[name].dtype)
            gathered[name][mine] = table[name][places["row"][mine]]
    return gathered


def _add_arrays(
    root: ResultsGroup, folder: Folder, header: PlanHeader, outputs: Mapping[str, Output], places: Points
) -> None:
    source, row = places["source"], places["row"]
    stored = {name: [StoredArray(folder, shard, name) for shard in header.sources] for name in outputs}
    lengths: dict[str, int] = {}
    for name, arrays in stored.items():
        largest = np.max(
            [array.shapes[row[source == at]].max(axis=0) for at, array in enumerate(arrays)], axis=0
        )
        for dim, length in zip(outputs[name].dims, largest.tolist(), strict=True):
            # Never 0, which netCDF takes for an unlimited dimension.
            lengths[dim] = max(lengths.get(dim, 1), length)
    for dim, length in lengths.items():
        root.add_dimension(dim, length, f"Index of the {dim}, from 0")
    for name, arrays in stored.items():
        root.add_array(name, outputs[name], arrays, source, row)


def _add_provenance(file: h5py.File, header: PlanHeader, manifests: list[Manifest]) -> None:
    shards = ResultsGroup(
        file.create_group("shards"), "index", len(manifests), "What the root's `shard` refers to"
    )
    shards.add_column("name", np.array(header.sources, object), "The shard's file, in the folder shards")
    shards.add_column("sha256", np.array([manifest.sha256 for manifest in manifests], object), "Its hash")
    for name, description in _PROVENANCE.items():
        kind, units = (float, "s") if name.endswith("_s") else (object, "1")
        shards.add_column(
            name, np.array([manifest.provenance[name] for manifest in manifests], kind), description, units
        )
    if hashes := header.inputs.hashes:
        inputs = ResultsGroup(file.create_group("inputs"), "index", len(hashes), "Number of the input file")
        inputs.add_column("path", np.array([*hashes], object), "The file, as the study names it")
        inputs.add_column("sha256", np.array([*hashes.values()], object), "The hash of its content")
