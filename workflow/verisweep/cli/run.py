"""`verisweep run`: this process becomes Snakemake."""

import os
import re
import sys
from itertools import takewhile
from pathlib import Path

from verikernels.errors import InputError
from verisweep.cli.misplaced_results import refuse_results
from verisweep.snakemake.launching import snakemake_arguments


def run(study: Path, results: Path | None, backend: str | None, flags: list[str]) -> None:
    refuse_results(study)
    if not study.exists():
        remedy = "name the study before Snakemake's flags" if flags else f"paths start from {Path.cwd()}"
        raise InputError(f"there is no file or folder {study}; {remedy}")
    # Snakemake would take these for files to make.
    for word in takewhile(lambda flag: not flag.startswith("-"), flags):
        if word.lower().endswith((".yaml", ".yml")):
            raise InputError(f"{word} is a second study; name one, or a folder that has them all")
        if re.match(r"\w+=", word):
            raise InputError(f"{word} is a setting; write --config {word}")
    os.execv(sys.executable, [sys.executable, *snakemake_arguments(study, results, backend, flags)])
