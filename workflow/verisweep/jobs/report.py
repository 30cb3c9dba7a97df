"""Write report.html beside a results.h5."""

from pathlib import Path

from verisweep.report import write_report
from verisweep.store.files import Folder


def run(results: Path) -> None:
    write_report(results, Folder(results.parent).report)
