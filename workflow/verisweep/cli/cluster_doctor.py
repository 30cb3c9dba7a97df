"""`verisweep doctor --profile …`: a short job of each kind, submitted just as a study's would be."""

import shutil
import signal
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from verisweep.cli.run import refuse_mistakes
from verisweep.snakemake.following import follow
from verisweep.snakemake.launching import snakemake_arguments
from verisweep.snakemake.node_check import CHECKS, RULES, View, differences, read_view

_JOBS = ("solve", "verify")
_FLAGS = ["--nolock", "--keep-going", "--slurm-init-seconds-before-status-checks=5"]


def check_cluster(study: Path | None, results: Path | None, backend: str | None, flags: list[str]) -> bool:
    refuse_mistakes(study, flags)
    folder = CHECKS / uuid4().hex[:12]
    targets = [str(folder / f"{job}.json") for job in _JOBS]
    arguments = snakemake_arguments(study, results, backend, [*targets, *_FLAGS, *flags], RULES)
    print("Submitting a solve job and a verify job, which take seconds once they start.", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        ending = follow(arguments)
        login, *views = (read_view(folder / f"{job}.json") for job in ("login", *_JOBS))
    finally:
        _clear(folder)
    if not login:
        print(f"Error: {ending.failure()}\nNo job was submitted, so the cluster is untested.")
        return False
    are_sound = [_report(job, login, view) for job, view in zip(_JOBS, views, strict=True)]
    if ending.exit_code:
        print(f"Error: {ending.failure()}")
    is_ready = all(are_sound) and not ending.exit_code
    print("The cluster is ready." if is_ready else "The cluster is not ready.")
    return is_ready


def _report(job: str, login: View, view: View | None) -> bool:
    if not view:
        print(f"{job}: the job did not finish.")
        return False
    faults = differences(login, view)
    same = "results folder, study" if login.studies else "results folder"
    found = faults or [f"It sees the same {same} and libraries."]
    print(f"{job}: {view.place}", *view.gpu_lines, *found, sep="\n  ")
    return not faults and view.has_gpu is not False


def _clear(folder: Path) -> None:
    if login := read_view(folder / "login.json"):
        shutil.rmtree(Path(login.mark).parent, ignore_errors=True)
        # Only if it is empty.
        with suppress(OSError):
            Path(login.mark).parents[1].rmdir()
    shutil.rmtree(folder, ignore_errors=True)
