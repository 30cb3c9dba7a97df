"""A results file in a few lines for a terminal."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np

from verikernels.errors import shown
from verikernels.parameters import Column
from verisweep.store.files import Folder
from verisweep.store.findings import findings_of
from verisweep.store.missing import is_filled
from verisweep.store.results_reader import open_file, read_words

ADVICE_ON_FAULTS = (
    "Every answer is stored. Another run tries the errors again, and with recompute=failed also the "
    "failed verdicts."
)
_NAMED = 20
_MOST_SETTINGS = 4
_NAMED_A_MESSAGE = 3
_LONGEST_FAULT = 320


def describe_results(file: h5py.File, most_faults: int = _NAMED) -> tuple[list[str], list[str]]:
    """The counts, the best point, the first at a limit and any warnings; and the points that failed."""
    status, verdict = read_words(file["status"]), read_words(file["verdict"])
    counts = _tally(status) | _tally(verdict)
    lines = [
        f"{len(status):,} point(s): " + ", ".join(f"{n:,} {word.decode()}" for word, n in counts.items())
    ]
    if (best := file.attrs.get("best_point")) is not None and "searched" not in file.attrs:
        lines.append(f"the best is {name_point(file, best)}, at distance {file['distance'][best]:.6g}")
    if b"limit" in counts:
        first = int((status == b"limit").argmax())
        lines.append(f"the first at a limit is {name_point(file, first)}: {file['message'].asstr()[first]}")
    lines += [f"warning: {warning}" for warning in file.attrs.get("warnings", "").splitlines()]

    bad = np.flatnonzero((status == b"error") | (verdict == b"failed")).tolist()
    messages = file["message"].asstr()[()] if bad else []
    faults = {row: f"{'error' if status[row] == b'error' else 'failed'}: {messages[row]}" for row in bad}
    named = describe_faults(file, faults, "; see its datasets status, verdict and message", most_faults)
    if bad and (log := _log_of(file, bad[0])).exists():
        named.append(f"the output of point {bad[0]} is in {log}, and any others are beside it")
    return lines, named


def _log_of(file: h5py.File, row: int) -> Path:
    """Where a function's or a program's point has its log, if it has failed."""
    return Folder(Path(file.filename).parent).failed / f"{file['point_id'].asstr()[row]}.log"


def _tally(words: Column) -> dict[bytes, int]:
    """How often each word occurs, in the order of their first appearance."""
    counts = {}
    while len(words):
        others = words[words != words[0]]
        counts[bytes(words[0])], words = len(words) - len(others), others
    return counts


def describe_finding(file: h5py.File) -> list[str]:
    """The range of the first output that varies, with the points at its ends; or else the first one's value.

    A search has a finding of its own. A study with targets has its best point for one, so it gets no line.
    """
    if found := findings_of(file):
        return found
    is_sound = np.isin(read_words(file["status"]), (b"ok", b"limit"))
    if "best_point" in file.attrs or not is_sound.any():
        return []
    is_sound &= read_words(file["verdict"]) != b"failed"
    swept, constants = file.attrs["axes"].replace(",", " ").split()[:_MOST_SETTINGS], []
    for name in f"{file.attrs.get('added', '')} {file.attrs.get('outputs', '')}".split():
        dataset = file[name]
        if dataset.ndim > 1 or dataset.dtype.kind not in "iuf" or "varies" in dataset.attrs:
            continue
        values = dataset[()]
        if len(rows := np.flatnonzero(is_sound & (values == values) & ~is_filled(dataset, values))):
            low, high = rows[values[rows].argmin()], rows[values[rows].argmax()]
            if values[low] < values[high]:
                ends = (
                    f"{_number(values[row])} ({', '.join(_settings(file, row, swept))})"
                    for row in (low, high)
                )
                return [f"{name} runs from {' to '.join(ends)}"]
            constants.append(f"{name} is {_number(values[low])}")
    return constants[:1]


def _number(value: np.generic) -> str:
    return f"{value:.6g}" if value.dtype.kind == "f" else f"{value:,}"


def failure_warning(results: Path) -> str:
    """The counts and the failed points, or "" if no point has failed."""
    with open_file(results) as file:
        lines, faults = describe_results(file)
    return "\n".join([f"{results.parent.name}: {lines[0]}", *faults, ADVICE_ON_FAULTS]) if faults else ""


def describe_faults(
    file: h5py.File, faults: Mapping[int, str], where: str = "", most: int = _NAMED
) -> list[str]:
    """A few points for each distinct fault."""
    lines: list[str] = []
    seen: Counter[str] = Counter()
    for row, fault in faults.items():
        seen[fault] += 1
        if seen[fault] <= _NAMED_A_MESSAGE and len(lines) < most:
            lines.append(f"{name_point(file, row)}: {_shortened(fault)}")
    if len(faults) > len(lines):
        lines.append(f"and {len(faults) - len(lines):,} more{where}")
    return lines


def _shortened(fault: str) -> str:
    """The end of a message often has the line or the remedy."""
    half = _LONGEST_FAULT // 2
    return fault if len(fault) <= _LONGEST_FAULT else f"{fault[:half]} … {fault[-half:]}"


def name_point(file: h5py.File, row: int) -> str:
    """A point's position, identity and varying parameters."""
    parts = [f"id {file['point_id'].asstr()[row]}", *_settings(file, row, file.attrs["varying"].split())]
    return f"point {row} ({', '.join(parts)})"


def _settings(file: h5py.File, row: int, names: list[str]) -> list[str]:
    parts = []
    for name in names:
        value = file[name][row]
        value = value.decode() if isinstance(value, bytes) else value.tolist()
        if value == value and value not in ("", *file[name].attrs.get("_FillValue", ())):
            is_flag = file[name].dtype == np.int8
            parts.append(
                f"{name}={value if isinstance(value, str) else shown(bool(value) if is_flag else value)}"
            )
    return parts
