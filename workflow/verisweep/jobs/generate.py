"""Make the drafted plan the one in force, and clear away what it does not count on."""

import shutil
from pathlib import Path

from verisweep.store.files import Folder, StoreError
from verisweep.store.plans import read_header
from verisweep.store.shards import retire


def run(plan: Path) -> None:
    folder = Folder(plan.parents[1])
    header = read_header(folder.draft) if folder.draft.exists() else None
    if header is None or header.name != plan.stem:
        raise StoreError(f"{folder.root} changed while the run was starting; run again")
    for shard in header.damaged:
        retire(folder, shard)
    if header.recompute:
        shutil.rmtree(folder.journals, ignore_errors=True)
    shutil.rmtree(folder.staging, ignore_errors=True)
    # Those of killed jobs. A cluster job that outlived its run loses its file too, but not its journal.
    for temporary in folder.root.glob("*/.*.tmp"):
        temporary.unlink(missing_ok=True)
    folder.draft.replace(plan)
