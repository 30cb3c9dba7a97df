"""Deciding what a run computes: the study's points, less those that stored shards already hold.

Snakemake's main process plans to learn the jobs, and writes nothing. The `generate` job plans again and
freezes the outcome; the hash in the plan's name shows that both came to the same.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from verikernels.errors import InputError, size_text
from verikernels.parameters import Column, group_codes, take
from verikernels.verdicts import Status, Verdict
from verisweep import __version__
from verisweep.store.files import Folder, open_hdf5, serial
from verisweep.store.plans import Plan, PlanHeader, read_header
from verisweep.store.shards import DamageError, read_manifest, read_states
from verisweep.study.load import Study, load_study

RECOMPUTE = ("limit", "failed", "all")

# A job costs a second or two to start, and a crash loses one shard's work.
_SHARD_SECONDS = {"cpu": 240.0, "cuda": 30.0}
_SHARD_BYTES = 2**31
_SHARD_POINTS = 250_000
_MOST_STORED_BYTES = 2**44

OnDamage = Callable[[str, str], None]
"""Called with a shard's name and what is wrong with it."""


@dataclass(frozen=True)
class Options:
    backend: str
    recompute: tuple[str, ...] = ()
    workflow_hash: str = ""
    """Changes with whatever would make Snakemake run a finished plan's jobs again."""


@dataclass(frozen=True)
class _Holdings:
    """Where the study's points are stored. `source` is -1 for those to compute."""

    shards: list[str]
    to_verify: list[str]
    source: Column
    row: Column


def make_plan(path: Path, folder: Folder, options: Options, on_damage: OnDamage) -> Plan:
    study, checks = load_study(path), folder.checks()
    held = _holdings(study, folder, checks, options.recompute, on_damage)
    try:
        batches, seconds = _split(study, np.flatnonzero(held.source < 0), folder, options.backend)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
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
        solved = np.concatenate(batches)
        original = solved[_find(study.ids[solved], study.ids[twins])]
        source[twins], row[twins] = source[original], row[original]

    sources = [*held.shards, *to_solve]
    to_verify = [*held.to_verify, *to_solve]
    state = _digest(
        request, sorted((shard, name if shard in to_verify else checks[shard][-1]) for shard in sources)
    )
    header = PlanHeader(
        name=name,
        state=state,
        kernel=study.kernel.name,
        revision=study.kernel.revision,
        text=study.text,
        backend=options.backend,
        wanted=sorted(study.wanted),
        verify_budget_s=study.verify_budget_s,
        inputs=study.inputs,
        sources=sources,
        to_verify=to_verify,
        solve_s=seconds,
        setup=dict(study.kernel.setup),
        targets=study.targets,
    )
    return Plan(header, study.points, {"point_id": study.ids, "source": source, "row": row}, to_solve)


def finished_plan(folder: Folder, state: str) -> PlanHeader | None:
    """The plan that made the present results, if they are of this state and none of its files is gone."""
    try:
        with open_hdf5(folder.results) as results:
            header = read_header(folder, results.attrs["plan"])
    except (OSError, KeyError):
        return None
    files = [folder.summary, *(folder.check(shard, header.name) for shard in header.to_verify)]
    return header if header.state == state and all(path.exists() for path in files) else None


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            part = part[:1] if part.strides == (0,) else part
            digest.update(json.dumps(part.tolist()).encode() if part.dtype == object else part.tobytes())
        else:
            digest.update(json.dumps(part).encode())
    return digest.hexdigest()


def _find(known: Column, sought: Column) -> Column:
    """The last position of each sought identity among the known, or -1."""
    positions = dict(zip(known.tolist(), range(len(known)), strict=True))
    return np.array([positions.get(key, -1) for key in sought.tolist()], np.int64)


def _holdings(
    study: Study,
    folder: Folder,
    checks: dict[str, list[str]],
    recompute: tuple[str, ...],
    on_damage: OnDamage,
) -> _Holdings:
    """Of the shards that have a point and all the wanted outputs, the newest speaks for it."""
    names = [] if "all" in recompute else [path.stem for path in folder.root.glob("manifests/[0-9]*.json")]
    readable, ids, stale, budgets = [], [], [], []
    for name in sorted(names, key=lambda shard: (serial(shard), shard)):
        try:
            if not study.wanted <= {*read_manifest(folder, name, trust_stamp=True).outputs}:
                continue
            states = read_states(folder, name, checks.get(name, []))
        except DamageError as error:
            on_damage(name, str(error))
            continue
        readable.append(name)
        ids.append(states["point_id"])
        budgets.append(states["budget_s"])
        stale.append(
            (states["status"] == Status.ERROR)
            | ((states["status"] == Status.LIMIT) & ("limit" in recompute))
            | ((states["verdict"] == Verdict.FAILED) & ("failed" in recompute))
        )
    source, row = np.full((2, len(study.ids)), -1)
    if not ids:
        return _Holdings([], [], source, row)
    found = _find(np.concatenate(ids), study.ids)
    usable = (found >= 0) & ~np.concatenate(stale)[found]
    starts = np.cumsum([0, *map(len, ids)])
    owner = np.searchsorted(starts, found[usable], side="right") - 1
    used, source[usable] = np.unique(owner, return_inverse=True)
    row[usable] = found[usable] - starts[owner]
    due = np.unique(owner[np.concatenate(budgets)[found[usable]] < study.verify_budget_s])
    return _Holdings([readable[index] for index in used], [readable[index] for index in due], source, row)


def _split(study: Study, missing: Column, folder: Folder, backend: str) -> tuple[list[Column], float]:
    """Shards of about equal cost, in which points that can share a launch lie together; and their seconds."""
    if not len(missing):
        return [], 0.0
    kernel = study.kernel
    missing = missing[_find(study.ids[missing], study.ids[missing]) == np.arange(len(missing))]
    batch = group_codes((key[missing] for key in kernel.batch_keys(study.points)), len(missing))
    missing = missing[np.argsort(batch, kind="stable")]
    estimate = kernel.estimate(study.inputs.locate(kernel, take(study.points, missing)), study.wanted)
    # Once in the shards, and again in results.h5.
    _check_disk(2 * float(np.sum(estimate.stored_bytes, dtype=float)), folder)
    seconds = estimate.cuda_s if backend == "cuda" else estimate.cpu_s
    load = np.maximum(seconds / _SHARD_SECONDS[backend], estimate.stored_bytes / _SHARD_BYTES)
    load = np.clip(load, 1 / _SHARD_POINTS, 1)
    total = load.sum()
    shard = ((np.cumsum(load) - load / 2) * (np.ceil(total - 1e-9) / total)).astype(np.int64)
    ends = [0, *(np.flatnonzero(np.diff(shard)) + 1), len(missing)]
    return [missing[low:high] for low, high in pairwise(ends)], float(np.sum(seconds))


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
