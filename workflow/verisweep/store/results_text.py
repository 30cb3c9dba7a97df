"""A results file in a few lines for a terminal."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from verikernels.errors import shown
from verisweep.store.results_reader import open_file

ADVICE_ON_FAULTS = (
    "All other points are stored. Another run tries the errors again, and with recompute=failed also the "
    "failed verdicts."
)
_NAMED = 20
_NAMED_A_MESSAGE = 3


def describe_results(file: h5py.File) -> tuple[list[str], list[str]]:
    """The counts, the best point and any warnings; and the points that failed."""
    status, verdict = file["status"][()], file["verdict"][()]
    counts = Counter(status.tolist()) + Counter(verdict.tolist())
    lines = [
        f"{len(status):,} point(s): " + ", ".join(f"{n:,} {word.decode()}" for word, n in counts.items())
    ]
    if (best := file.attrs.get("best_point")) is not None:
        lines.append(f"the best is {name_point(file, best)}, at distance {file['distance'][best]:.6g}")
    lines += [f"warning: {warning}" for warning in file.attrs.get("warnings", "").splitlines()]

    bad = np.flatnonzero((status == b"error") | (verdict == b"failed")).tolist()
    messages = file["message"].asstr()[()] if bad else []
    faults = {row: f"{'error' if status[row] == b'error' else 'failed'}: {messages[row]}" for row in bad}
    return lines, describe_faults(file, faults, "; see its datasets status, verdict and message")


def failure_warning(results: Path) -> str:
    """The counts and the failed points, or "" if no point has failed."""
    with open_file(results) as file:
        lines, faults = describe_results(file)
    return "\n".join([f"{results.parent.name}: {lines[0]}", *faults, ADVICE_ON_FAULTS]) if faults else ""


def describe_faults(file: h5py.File, faults: Mapping[int, str], where: str = "") -> list[str]:
    """A few points for each distinct fault."""
    lines: list[str] = []
    seen: Counter[str] = Counter()
    for row, fault in faults.items():
        seen[fault] += 1
        if seen[fault] <= _NAMED_A_MESSAGE and len(lines) < _NAMED:
            lines.append(f"{name_point(file, row)}: {fault}")
    if len(faults) > len(lines):
        lines.append(f"and {len(faults) - len(lines):,} more{where}")
    return lines


def name_point(file: h5py.File, row: int) -> str:
    """A point's position, identity and varying parameters."""
    parts = [f"id {file['point_id'].asstr()[row]}"]
    for name in file.attrs["varying"].split():
        value = file[name][row]
        value = value.decode() if isinstance(value, bytes) else value.tolist()
        if value == value and value not in ("", *file[name].attrs.get("_FillValue", ())):
            is_flag = file[name].dtype == np.int8
            parts.append(
                f"{name}={value if isinstance(value, str) else shown(bool(value) if is_flag else value)}"
            )
    return f"point {row} ({', '.join(parts)})"
