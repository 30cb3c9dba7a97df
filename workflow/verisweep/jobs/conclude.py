"""The last rule: report on every study, and fail if a point did. The results are already safe."""

import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np

from verikernels.errors import shown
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
            if (best := file.attrs.get("best_point")) is not None:
                print(f"{path}: the best is {_name(file, best)}, at distance {file['distance'][best]:.6g}")
            for warning in file.attrs.get("warnings", "").splitlines():
                print(f"{path}: warning: {warning}")
            bad = ((status == "error") | (verdict == "failed")).nonzero()[0].tolist()
            for row in bad[:_NAMED]:
                word = "error" if status[row] == "error" else "failed"
                faults.append(f"{path}: {_name(file, row)}: {word}: {file['message'].asstr()[row]}")
        if len(bad) > _NAMED:
            faults.append(
                f"{path}: and {len(bad) - _NAMED:,} more; see its datasets status, verdict and message"
            )
    if faults:
        sys.stdout.flush()
        advice = "All other points are stored. A rerun retries errors, and recompute=failed failed verdicts."
        sys.exit("\n".join([*faults, advice]))
    passed.touch()


def _name(file: h5py.File, row: int) -> str:
    """A point's position, identity and varying parameters."""
    parts = [f"id {file['point_id'].asstr()[row]}"]
    for name in file.attrs["varying"].split():
        value = file[name][row]
        if np.ndim(value):
            parts.append(f"{name}={shown(value.tolist())}")
        elif not _is_absent(value := value.decode() if isinstance(value, bytes) else value, file[name]):
            parts.append(f"{name}={value}")
    return f"point {row} ({', '.join(parts)})"


def _is_absent(value: object, dataset: h5py.Dataset) -> bool:
    return value != value or value in ("", *dataset.attrs.get("_FillValue", np.empty(0)).tolist())
