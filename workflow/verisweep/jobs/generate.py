"""Freeze a study into its plan file."""

import warnings
from pathlib import Path

from verisweep.planner import Options, make_plan
from verisweep.store.files import Folder, StoreError
from verisweep.store.plans import write_plan
from verisweep.store.shards import retire


def run(plan: Path, study: Path, backend: str, workflow_hash: str, recompute: list[str]) -> None:
    folder = Folder(plan.parents[1])
    options = Options(backend, tuple(recompute), workflow_hash)
    # The run has already shown the study's warnings.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        made = make_plan(study, folder, options, on_damage=lambda shard, _: retire(folder, shard))
    if made.header.name != plan.stem:
        raise StoreError(
            f"{study}, its input files or {folder.root} changed while the run was starting; run again"
        )
    write_plan(folder, made)
