"""The last rule: report on every study, and fail if a point did. The results are already safe."""

import sys
from pathlib import Path

from verisweep.store.files import open_hdf5
from verisweep.store.results_text import describe_results


def run(passed: Path, results: list[Path]) -> None:
    faults = []
    for path in results:
        with open_hdf5(path) as file:
            lines, own = describe_results(file)
        print(*(f"{path}: {line}" for line in lines), sep="\n", flush=True)
        faults += [f"{path}: {line}" for line in own]
    if faults:
        advice = "All other points are stored. A rerun retries errors, and recompute=failed failed verdicts."
        sys.exit("\n".join([*faults, advice]))
    passed.touch()
