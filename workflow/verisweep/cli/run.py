"""`verisweep run`: this process becomes Snakemake."""

import os
import sys
from itertools import pairwise
from pathlib import Path

from verisweep.shipped import PROFILES, SNAKEFILE


def run(study: Path, results: Path | None, backend: str | None, flags: list[str]) -> None:
    os.execv(sys.executable, [sys.executable, *snakemake_arguments(study, results, backend, flags)])


def snakemake_arguments(
    study: Path, results: Path | None, backend: str | None, flags: list[str]
) -> list[str]:
    flags = [part for flag in flags for part in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    for at, (flag, value) in enumerate(pairwise([*flags])):
        if flag == "--profile" and (PROFILES / value).is_dir() and not Path(value).exists():
            flags[at + 1] = str(PROFILES / value)
    if not {"--profile", "--executor", "--cores"} & {*flags} and not any(
        f[:2] in ("-c", "-e") for f in flags
    ):
        flags += ["--cores", "all"]

    # Absolute, since Snakemake would read a name such as 1.10 as a number.
    settings = {"studies": study.absolute(), "results": results and results.absolute(), "backend": backend}
    own = [f"{key}={value}" for key, value in settings.items() if value]
    # Snakemake heeds only the last --config.
    places = [at for at, flag in enumerate(flags) if flag in ("--config", "-C")]
    if places:
        flags[places[-1] + 1 : places[-1] + 1] = own
    else:
        flags += ["--config", *own]
    return ["-P", "-m", "snakemake", "--snakefile", str(SNAKEFILE), *flags]
