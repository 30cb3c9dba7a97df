"""The last rule: report on every study, and fail if a point did. The results are already safe."""

import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

from verisweep.store.files import open_hdf5

_NAMED = 20


def run(passed: Path, results: list[Path]) -> None:
    faults = []
    for path in results:
        with open_hdf5(path) as file:
            status, verdict = (file[name].asstr()[()] for name in ("status", "verdict"))
            counts = Counter(status.tolist()) + Counter(verdict.tolist())
            print(
                f"{path}: {len(status):,} point(s): "
                + ", ".join(f"{n:,} {word}" for word, n in counts.items())
            )
            bad = ((status == "error") | (verdict == "failed")).nonzero()[0].tolist()
            faults += [f"{path}: {line}" for line in _describe(file, bad[:_NAMED])]
        if len(bad) > _NAMED:
            faults.append(
                f"{path}: and {len(bad) - _NAMED:,} more; see its datasets status, verdict and message"
            )
    if faults:
        sys.stdout.flush()
        advice = "All other points are stored. A rerun retries errors, and recompute=failed failed verdicts."
        sys.exit("\n".join([*faults, advice]))
    passed.touch()


def _describe(file: h5py.File, rows: list[int]) -> list[str]:
    varying = file.attrs["varying"].split()
    lines = []
    for row in rows:
        values = {name: file[name][row] for name in (*varying, "point_id", "status", "message")}
        values = {
            name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()
        }
        given = [name for name in varying if not _is_absent(values[name], file[name])]
        where = ", ".join([f"id {values['point_id']}", *(f"{name}={values[name]}" for name in given)])
        word = "error" if values["status"] == "error" else "failed"
        lines.append(f"point {row} ({where}): {word}: {values['message']}")
    return lines


def _is_absent(value: object, dataset: h5py.Dataset) -> bool:
    return value != value or value in ("", *dataset.attrs.get("_FillValue", np.empty(0)).tolist())
