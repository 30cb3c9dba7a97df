"""Running a study through Snakemake, with a clock and an eye on memory."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import psutil

from benchmarks.parts import require

SNAKEFILE = Path(__file__).resolve().parents[1] / "Snakefile"


@dataclass(frozen=True)
class Run:
    elapsed_s: float
    peak_bytes: int
    """Resident memory, summed over the run's processes. Pages that they share count once for each."""
    log: str

    @property
    def memory(self) -> str:
        return f"{self.peak_bytes / 1e9:.2f} GB"


@dataclass(frozen=True)
class Study:
    file: Path
    backend: str

    @property
    def results(self) -> Path:
        return self.file.parent / "results" / self.file.stem / "results.h5"

    def run(self, text: str, *flags: str) -> Run:
        self.file.write_text(text)
        command = [sys.executable, "-m", "snakemake", "-s", str(SNAKEFILE), "--cores", "all", *flags]
        command += ["--config", f"studies={self.file}", f"backend={self.backend}"]
        log, started, peak = self.file.with_suffix(".log"), time.perf_counter(), 0
        with (
            log.open("w") as file,
            psutil.Popen(command, cwd=log.parent, stdout=file, stderr=file) as process,
        ):
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
                time.sleep(0.05)
        elapsed_s = time.perf_counter() - started
        require(process.returncode == 0, f"the study runs:\n{log.read_text()}")
        return Run(elapsed_s, peak, log.read_text())

    def verdicts(self) -> Counter[str]:
        with h5py.File(self.results) as file:
            return Counter(file["verdict"].asstr()[()])

    def require_proved(self, n_points: int) -> None:
        require(self.verdicts() == {"proved": n_points}, "every point is proved")


@contextmanager
def scratch_study(backend: str) -> Iterator[Study]:
    with tempfile.TemporaryDirectory() as folder:
        yield Study(Path(folder, "study.yaml"), backend)
