"""Asking SLURM about a run's jobs and a partition's limits, as any user may."""

import math
import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

_TIMEOUT_S = 60
# People set these to shape their own listings, and they would hide jobs from ours.
_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_")


@dataclass(frozen=True)
class Listed:
    """A job as `squeue` shows it."""

    state: str
    reason: str = ""


@dataclass(frozen=True)
class Limits:
    """The most that one job may ask for."""

    minutes: float = math.inf
    mem_mb: float = math.inf


def _answer(*command: str, clusters: Collection[str] = ()) -> str | None:
    """What the command prints, or None if it fails."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    places = [f"--clusters={','.join(sorted(clusters))}"] if clusters else []
    try:
        return subprocess.check_output(
            [command[0], *places, *command[1:]],
            env=environment,
            stderr=subprocess.DEVNULL,
            timeout=_TIMEOUT_S,
            encoding="utf-8",
            errors="replace",
            # Ctrl-C is for the run, which then needs these commands to end its jobs.
            start_new_session=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None


def list_jobs(name: str, clusters: Collection[str] = ()) -> dict[str, Listed] | None:
    """The jobs of this name by their ids, or None if SLURM does not answer.

    SLURM forgets a job some minutes after its end. Without --all, it leaves out those of a hidden partition.
    """
    flags = ("--all", "--states=all", "--noheader", "--format=%i|%T|%r", f"--name={name}")
    if (answer := _answer("squeue", *flags, clusters=clusters)) is None:
        return None
    rows = (line.strip().split("|", 2) for line in answer.splitlines())
    return {row[0]: Listed(*row[1:]) for row in rows if len(row) == 3}


def cancel(jobs: str, clusters: Collection[str] = ()) -> None:
    """`jobs` is an id, or a filter such as --name=NAME."""
    for cluster in [[one] for one in clusters] or [[]]:
        _answer("scancel", jobs, clusters=cluster)


def default_partition(clusters: Collection[str] = ()) -> str:
    """Its name, or "" if there is none."""
    names = (_answer("sinfo", "--all", "--noheader", "--format=%P", clusters=clusters) or "").split()
    return next((name.removesuffix("*") for name in names if name.endswith("*")), "")


def partition_limits(partitions: str, clusters: Collection[str] = ()) -> Limits:
    """The widest limits among these partitions, whose names are joined by commas. Unknown ones are none."""
    minutes, mem_mb = [], []
    for name in filter(None, partitions.split(",")):
        shown = _answer("scontrol", "--all", "--oneliner", "show", "partition", name, clusters=clusters)
        fields = dict(re.findall(r"(\w+)=(\S+)", shown or ""))
        minutes.append(minutes_of(fields.get("MaxTime", "")))
        flags = ("--all", "--exact", "--noheader", "--format=%m", f"--partition={name}")
        nodes = re.findall(r"(?m)^\d+", _answer("sinfo", *flags, clusters=clusters) or "")
        # A node of a site that does not count memory has 1 MB.
        largest = max((int(size) for size in nodes if int(size) > 1), default=math.inf)
        allowed = fields.get("MaxMemPerNode", "")
        mem_mb.append(min(largest, int(allowed) or math.inf) if allowed.isdigit() else largest)
    return Limits(max(minutes, default=math.inf), max(mem_mb, default=math.inf))


def minutes_of(text: str) -> float:
    """The whole minutes of [DAYS-]HOURS:MINUTES:SECONDS. Any other text, such as UNLIMITED, is infinite."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", text)):
        return math.inf
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (24 * days + hours) * 60 + minutes
