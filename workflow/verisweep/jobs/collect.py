"""Put the gathered files in place.

Snakemake deletes a rule's outputs before it runs. So the long work, which can fail, is a rule of its own, and
earlier results stay until the new ones are whole.
"""

import shutil
from pathlib import Path

from verisweep.store.files import Folder


def run(plan: Path) -> None:
    folder = Folder(plan.parents[1])
    moves = {folder.staged(plan.stem, path): path for path in (folder.summary, folder.results)}
    if not all(staged.exists() for staged in moves):
        # This rule was forced alone.
        from verisweep.jobs import gather

        gather.run(plan)
    for staged, path in moves.items():
        staged.replace(path)
        path.touch()
    for leftovers in (folder.journals, folder.staging):
        shutil.rmtree(leftovers, ignore_errors=True)
