"""Gather a study's points from their shards, in study order, into a staged results.h5 and summary.csv."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from verikernels.interface import Kernel, in_results
from verikernels.parameters import Points, describe, distinct, is_absent, profile_of, rows_by_code
from verikernels.verdicts import Status, Verdict
from verisweep import __version__
from verisweep.jobs.batches import planned_kernel
from verisweep.jobs.distances import add_distances
from verisweep.store.files import Folder, StoreError, create_hdf5, is_constant, writing
from verisweep.store.plans import PlanHeader, read_header, read_points
from verisweep.store.results import ResultsGroup
from verisweep.store.shards import Manifest, StoredArray, fill_value, read_scalars, read_states, require_sound
from verisweep.store.summary import write_summary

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
_NO_BEST = (
    "there is no best point: none has status ok, and a finite value for every target; check the targets"
)


def run(plan: Path) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(plan)
    kernel, checks = planned_kernel(header), folder.checks()
    points, places = read_points(plan)
    manifests = [require_sound(folder, shard) for shard in header.sources]
    outputs = {name: output for name, output in in_results(kernel.outputs).items() if name in header.wanted}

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
    varying = {name: column for name, column in points.items() if not is_constant(column)}

    with create_hdf5(folder.staged(header.name, folder.results)) as file:
        file.attrs.update(kernel=kernel.name, kernel_revision=kernel.revision, study=header.text)
        file.attrs.update(verisweep_version=__version__, plan=header.name, varying=" ".join(varying))
        file.attrs["axes"] = " ".join(",".join(names) for names in header.axes)
        file.attrs["parameters"] = " ".join(describe(kernel.parameters))
        root = ResultsGroup(file, "point", len(places["row"]), "Position in the study")
        arrays = {n: [StoredArray(folder, s, n) for s in header.sources] for n in outputs if outputs[n].dims}
        shapes = {
            name: _gather(({name: a.shapes} for a in arrays[name]), [name], places)[name] for name in arrays
        }
        numbers = header.inputs.with_profiles(points)
        profile_lengths = _profile_lengths(kernel, numbers)
        _add_dimensions(root, kernel, shapes, profile_lengths)
        _add_parameters(root, kernel, numbers, profile_lengths)
        for name, column in scalars.items():
            fill = fill_value(column.dtype) if missing[name].any() else None
            root.add_column(name, column, outputs[name].description, outputs[name].units, fill)
        for name, description in _STATES.items():
            root.add_column(name, states[name], description)
        root.add_column("shard", places["source"], "The point's row in the group `shards`")
        for name, stored in arrays.items():
            root.add_array(name, outputs[name], stored, places["source"], places["row"], shapes[name])
        for name in (name for name, output in outputs.items() if output.varies):
            file[name].attrs["varies"] = "Right answers may differ in this"
        warnings = kernel.advice(scalars)
        if header.targets:
            eligible = (states["status"] == "ok") & (states["verdict"] != "failed")
            scalars["distance"] = add_distances(file, root, header.targets, eligible)
            warnings += [_NO_BEST] * ("best_point" not in file.attrs)
        if warnings:
            file.attrs["warnings"] = "\n".join(warnings)
        _add_provenance(file, header, manifests)

    missing |= {name: is_absent(column) for name, column in varying.items()}
    write_summary(
        folder.staged(header.name, folder.summary),
        varying | scalars | {name: states[name] for name in ("status", "verdict")},
        missing,
    )
    with writing(folder.gathered(header.name)):
        folder.gathered(header.name).touch()


def _gather(tables: Iterable[Points], names: Iterable[str], places: Points) -> Points:
    """Columns in study order, from a table for each source."""
    gathered: Points = {}
    for table, mine in zip(tables, rows_by_code(places["source"]), strict=True):
        for name in names:
            if name not in gathered:
                gathered[name] = np.empty((len(places["source"]), *table[name].shape[1:]), table[name].dtype)
            gathered[name][mine] = table[name][places["row"][mine]]
    return gathered


def _profile_lengths(kernel: Kernel, points: Points) -> Points:
    """For each parameter that is a list at any point: every point's length."""
    found = {}
    for name, parameter in describe(kernel.parameters).items():
        texts, codes = distinct(points[name]) if parameter.kind == "profile" else ([], None)
        own = np.array([len(profile) if profile.ndim else 0 for profile in map(profile_of, texts)], int)
        if own.any():
            found[name] = kernel.dimensions(points).get(parameter.along, np.where(own, own, own.max())[codes])
    return found


def _add_dimensions(root: ResultsGroup, kernel: Kernel, shapes: Points, profile_lengths: Points) -> None:
    sizes = [(describe(kernel.parameters)[name].along, own.max()) for name, own in profile_lengths.items()]
    for name, own in shapes.items():
        sizes += zip(kernel.outputs[name].dims, own.max(axis=0), strict=True)
    for dim in dict(sizes):
        # Never 0, which netCDF takes for an unlimited dimension.
        length = max(1, *(int(size) for other, size in sizes if other == dim))
        root.add_dimension(dim, length, f"Index of the {dim}, from 0")


def _add_parameters(root: ResultsGroup, kernel: Kernel, points: Points, profile_lengths: Points) -> None:
    for name, parameter in describe(kernel.parameters).items():
        if name in profile_lengths:
            root.add_profiles(parameter, points[name], profile_lengths[name])
        else:
            column = parameter.numbers(points[name]) if parameter.kind == "profile" else points[name]
            root.add_parameter(name, column, parameter.description, parameter.units)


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
