"""`verisweep run`: this process becomes Snakemake."""

import os
import re
import sys
from itertools import pairwise, takewhile
from pathlib import Path

from verikernels.errors import InputError
from verisweep.cli.arguments import refuse_results
from verisweep.shipped import PROFILES, SNAKEFILE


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


def snakemake_arguments(
    study: Path, results: Path | None, backend: str | None, flags: list[str]
) -> list[str]:
    flags = [part for flag in flags for part in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    for at, (flag, value) in enumerate(pairwise([*flags])):
        if flag == "--profile" and (PROFILES / value).is_dir() and not Path(value).exists():
            flags[at + 1] = str(PROFILES / value)
    if not {"--profile", "--executor", "--cores", "--jobs"} & {*flags} and not any(
        f[:2] in ("-c", "-e", "-j") for f in flags
    ):
        flags += ["--cores", "all"]

    # Absolute, since Snakemake would read a name such as 1.10 as a number.
    settings = {"studies": study.absolute(), "results": results and results.absolute(), "backend": backend}
    own = [f"{key}={value}" for key, value in settings.items() if value]
    # Snakemake heeds only the last --config.
    others, is_setting = [], False
    for flag in flags:
        if flag in ("--config", "-C"):
            is_setting = True
        elif is_setting := is_setting and not flag.startswith("-"):
            own.append(flag)
        else:
            others.append(flag)
    return ["-P", "-m", "snakemake", "--snakefile", str(SNAKEFILE), *others, "--config", *own]
