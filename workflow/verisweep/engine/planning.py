"""Deciding what a run computes: the study's points, less those that stored shards already hold.

Snakemake's main process plans, so that it knows the jobs. Planning writes nothing.
"""

import hashlib
import json
import math
import shutil
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

import numpy as np

from verikernels.errors import InputError, size_text, within
from verikernels.interface import Estimate
from verikernels.parameters import Column, distinct, group_codes, rows_by_code, take
from verisweep import __version__
from verisweep.engine.stored_points import Holdings, OnDamage, find, find_holdings
from verisweep.store.files import Folder, open_hdf5
from verisweep.store.plans import Plan, PlanHeader, ShardSize, read_header
from verisweep.study.load import Study
from verisweep.user_kernels.cohorts import cohorts_of, points_to_probe

RECOMPUTE = ("limit", "failed", "all")

# A job costs a second or two to start.
_SHARD_S = {"cpu": 240.0, "cuda": 30.0}
_LEAST_SHARD_S = 2.0
_SHARD_BYTES = 2**31
_SHARD_POINTS = 500_000
_MOST_STORED_BYTES = 2**44


@dataclass(frozen=True)
class Options:
    backend: str
    recompute: tuple[str, ...] = ()
    workflow_hash: str = ""
    """Changes with whatever would make Snakemake run a finished plan's jobs again."""
    shard_s: float | None = None
    n_devices: int = 1
    retries: int = 0
    probed: frozenset[str] = frozenset()
    """Shards that have been through a probe in this run."""


def make_plan(study: Study, folder: Folder, options: Options, on_damage: OnDamage) -> Plan:
    checks = folder.checks()
    held = find_holdings(study, folder, checks, options.recompute, on_damage)
    missing = np.flatnonzero(held.source < 0)
    unique = missing[_is_last(study.ids[missing])]
    batches = _split(study, unique, folder, options)
    request = _digest(
        study.text, study.ids, sorted(study.wanted), study.inputs.hashes, __version__, options.workflow_hash
    )
    # Two tables can give the same identities and differ in parameters that their points ignore.
    request = _digest(request, *study.points.values())
    name = f"{folder.next_serial():04d}-{options.backend}-{_digest(request, held.shards, held.source)[:10]}"
    to_solve = {f"{name}-{index:03d}": rows for index, rows in enumerate(batches)}

    source, row = held.source.copy(), held.row.copy()
    for index, rows in enumerate(batches, len(held.shards)):
        source[rows], row[rows] = index, np.arange(len(rows))
    if (twins := np.flatnonzero(source < 0)).size:
        original = unique[find(study.ids[unique], study.ids[twins])]
        source[twins], row[twins] = source[original], row[original]

    sources = [*held.shards, *to_solve]
    users = dict(zip(sources, rows_by_code(source), strict=True)) if held.to_verify else {}
    members = {s: users[s][np.unique(row[users[s]], return_index=True)[1]] for s in held.to_verify} | to_solve
    state = _digest(request, sorted((s, name if s in members else checks[s][-1]) for s in sources))
    header = PlanHeader(
        name=name,
        state=state,
        origin=study.origin,
        revision=study.kernel.revision,
        setup=dict(study.kernel.setup),
        text=study.text,
        backend=options.backend,
        wanted=sorted(study.wanted),
        verify_budget_s=study.verify_budget_s,
        inputs=study.inputs,
        targets=study.targets,
        n_points=len(source),
        axes=study.axes,
        sources=sources,
        to_verify={shard: _size(study, rows, options.backend) for shard, rows in members.items()},
        damaged=held.damaged,
        recompute=[*options.recompute],
        shares_device=study.kernel.shares_device,
        cohort=[name, *cohorts_of(held)][-1] if study.kernel.runs_user_code else "",
        retries=options.retries,
    )
    plan = Plan(header, study.points, {"point_id": study.ids, "source": source, "row": row}, members)
    return replace(plan, probe=_probe(study, plan, held, options.probed)) if held.usages else plan


def _probe(study: Study, plan: Plan, held: Holdings, probed: frozenset[str]) -> Plan | None:
    chosen, cohorts = points_to_probe(held, Path(study.inputs.folder), probed), cohorts_of(held)
    if not chosen:
        return None
    rows, name = np.concatenate([*chosen.values()]), f"{plan.header.name}{uuid4().hex[:6]}"
    header = replace(
        plan.header,
        name=name,
        n_points=len(rows),
        to_verify={f"{name}-000": _size(study, rows, plan.header.backend)},
        to_probe={cohort: cohorts[cohort] for cohort in chosen},
    )
    return Plan(header, take(plan.points, rows), take(plan.places, rows), {})


def finished_plan(folder: Folder, state: str) -> PlanHeader | None:
    """The plan that made the present results, if they are of this state and none of its files is gone."""
    try:
        with open_hdf5(folder.results) as results:
            header = read_header(folder.plan(results.attrs["plan"]))
    except (OSError, KeyError, TypeError, ValueError):
        # Another release's plan may have other fields. A new plan then takes its place.
        return None
    files = [folder.summary, folder.gathered(header.name)]
    files += [folder.check(shard, header.name) for shard in header.to_verify]
    return header if header.state == state and all(path.exists() for path in files) else None


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray):
            digest.update(json.dumps(part).encode())
        elif part.dtype == object:
            texts, codes = distinct(part)
            digest.update(json.dumps(texts).encode() + codes.tobytes() * (len(texts) > 1))
        else:
            digest.update((part[:1] if part.strides == (0,) else part).tobytes())
    return digest.hexdigest()


def _is_last(ids: Column) -> Column:
    """Whether each identity is not repeated further on."""
    # Sorting 64 of their bits shows quickly that most studies repeat none.
    words = np.ascontiguousarray(ids).view(np.uint64).reshape(-1, 4)
    keys = np.sort(words[:, 0] * np.uint64(0x9E3779B97F4A7C15) + words[:, 1])
    return find(ids, ids) == np.arange(len(ids)) if (keys[1:] == keys[:-1]).any() else np.ones(len(ids), bool)


def _estimate(study: Study, rows: Column) -> Estimate:
    return study.kernel.estimate(study.inputs.locate(study.kernel, take(study.points, rows)), study.wanted)


def _size(study: Study, rows: Column, backend: str) -> ShardSize:
    estimate = _estimate(study, rows)
    seconds, stored = estimate.cuda_s if backend == "cuda" else estimate.cpu_s, 1.0 * estimate.stored_bytes
    sums = (seconds.sum(), estimate.memory_bytes.max(), stored.sum(), stored.max())
    return ShardSize(len(rows), *map(float, sums))


def _split(study: Study, rows: Column, folder: Folder, options: Options) -> list[Column]:
    """Shards of about equal cost, in which points that can share a launch lie together."""
    if not len(rows):
        return []
    batch = group_codes(study.kernel.batch_keys(take(study.points, rows)), len(rows))
    rows = rows[np.argsort(batch, kind="stable")]
    with within(study.path):
        estimate = _estimate(study, rows)
        # Once in the shards, and again in results.h5.
        _check_disk(2 * float(np.sum(estimate.stored_bytes, dtype=float)), folder)
    seconds = estimate.cuda_s if options.backend == "cuda" else estimate.cpu_s
    shard_s = options.shard_s or _SHARD_S[options.backend]
    load = np.clip(np.maximum(seconds / shard_s, estimate.stored_bytes / _SHARD_BYTES), 1 / _SHARD_POINTS, 1)
    total = load.sum()
    n_shards = math.ceil(total - 1e-9)
    # As many for each device, if each then has enough to be worth its start.
    even = math.ceil(n_shards / options.n_devices) * options.n_devices
    n_shards = max(n_shards, min(even, int(seconds.sum() / _LEAST_SHARD_S)))
    shard = ((np.cumsum(load) - load / 2) * (n_shards / total)).astype(np.int64)
    ends = [0, *(np.flatnonzero(np.diff(shard)) + 1), len(rows)]
    return [rows[low:high] for low, high in pairwise(ends)]


def _check_disk(n_bytes: float, folder: Folder) -> None:
    existing = next(path for path in (folder.root, *folder.root.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if n_bytes > min(free, _MOST_STORED_BYTES):
        room = (
            f"the disk has {size_text(free)} free"
            if free < _MOST_STORED_BYTES
            else f"the limit is {size_text(_MOST_STORED_BYTES)}"
        )
        raise InputError(
            f"keep: the arrays would take {size_text(n_bytes)}, and {room}; keep less, or sweep fewer points"
        )
