"""Times whole studies through Snakemake, to show what the pipeline itself costs.

    python benchmarks/bench_pipeline.py [cpu] [stream] [gpu]

`cpu` runs 10^5 and 10^6 points of a small model. `stream` keeps 3 GB of arrays, and needs 7 GB of disk.
`gpu` solves for a minute or more, and needs nvidia-smi.
"""

import re
import statistics
import subprocess
import time
from pathlib import Path

import h5py
import numpy as np

from studies import Study, scratch_study
from timing import median_s, print_hardware, report, require, run_parts
from verikernels.interface import load_kernel
from verikernels.parameters import take
from verisweep.store.summary import write_summary
from verisweep.study.load import load_study

SMALL = "kernel: lifecycle\nfixed: {n_ages: 3, n_assets: 8, n_income: 2}\nverify_budget_s: 0\n"


def line(n: int) -> str:
    """The first n points of one line, so that a longer study holds a shorter one."""
    return f"{SMALL}sweep: [grid: {{w: {{start: 1, stop: {1 + (n - 1) / 1e6:.6f}, num: {n}}}}}]"


def dry_runs(study: Study) -> None:
    def dry_s(text: str) -> float:
        return statistics.median(study.run(text, "--dry-run").elapsed_s for _ in range(3))

    one = dry_s(SMALL)
    report("snakemake -n, one point", one)
    span = "{start: 0.9, stop: 0.99, num: 1024}"
    for name, sweep in {
        "a grid": f"grid: {{beta: {span}, rho: {span}}}",
        "geometric steps": "grid: {w: {start: 1, stop: 10, num: 1048576, log: true}}",
        "a Sobol design": "sobol: {n: 1048576, ranges: {beta: [0.9, 1], sigma: [2, 4], r: [0, 0.1]}}",
    }.items():
        many = dry_s(f"{SMALL}sweep: [{sweep}]")
        report(f"snakemake -n, 2^20 points of {name}", many, f"{many / one:.1f} times")


def kernel_and_csv_s(study: Study) -> tuple[float, float]:
    """What is no cost of the pipeline: solving with its check, and writing the CSV."""
    loaded, kernel = load_study(study.file), load_kernel("lifecycle")
    kernel.solve(take(loaded.points, slice(1)), loaded.wanted, "cpu")
    batches = [take(loaded.points, slice(start, start + 2**16)) for start in range(0, len(loaded.ids), 2**16)]
    kernel_s = median_s(
        lambda: [kernel.solve(batch, loaded.wanted, "cpu").status for batch in batches], repeats=1
    )
    with h5py.File(study.results) as file:
        columns = {name: file[name][()] for name in ("w", "welfare", "error_bound")}
        columns |= {name: file[name].asstr()[()] for name in ("status", "verdict")}
    return kernel_s, median_s(lambda: write_summary(study.file.with_suffix(".csv"), columns, {}), repeats=1)


def cpu() -> None:
    print_hardware("cpu")
    with scratch_study("cpu") as study:
        dry_runs(study)
        start = study.run(line(2))
        report("2 points", study.run(line(3)).elapsed_s, f"{start.peak_bytes / 1e9:.2f} GB")
    for n in (10**5, 10**6):
        with scratch_study("cpu") as study:
            run = study.run(line(n))
            study.require_all("proved", n)
            kernel_s, csv_s = kernel_and_csv_s(study)
            own_us = (run.elapsed_s - kernel_s - csv_s) / n * 1e6
            note = f"kernel {kernel_s:.1f} s, CSV {csv_s:.1f} s, the rest {own_us:.1f} µs a point"
            report(f"{n:,} points", run.elapsed_s, f"{note}; {run.peak_bytes / 1e9:.2f} GB")
            report("snakemake -n on those, once stored", study.run(line(n), "--dry-run").elapsed_s)
            run = study.run(line(n + 10))
            require(f" 10 of {n + 10:,} points to compute" in run.log, "10 points are computed")
            study.require_all("proved", n + 10)
            report(f"adding 10 to {n:,}", run.elapsed_s, f"{run.peak_bytes / 1e9:.2f} GB")


def stream() -> None:
    print_hardware("cpu")
    for n_points, n_assets in ((1024, 2000), (2, 10**6)):
        with scratch_study("cpu") as study:
            sweep = f"sweep: [grid: {{beta: {{start: 0.9, stop: 0.99, num: {n_points}}}}}]"
            text = f"kernel: lifecycle\nfixed: {{n_assets: {n_assets}}}\n{sweep}\nkeep: [value, policy]"
            study.run(text + "\nverify_budget_s: 0", "--until", "verify")
            run = study.run(text + "\nverify_budget_s: 0")
            study.require_all("proved", n_points)
            work = f"collecting {study.results.stat().st_size / 1e9:.1f} GB of {n_points:,} points"
            report(work, run.elapsed_s, f"{run.peak_bytes / 1e9:.2f} GB of memory, Snakemake's included")


def gpu() -> None:
    print_hardware("cuda")
    n, fixed = 100_000, "{n_ages: 60, n_assets: 3000, n_income: 21, sigma: 2.5, a_max: 40}"
    with scratch_study("cuda") as study:
        study.run(f"kernel: lifecycle\nfixed: {fixed}")
    with scratch_study("cuda") as study, Path(study.file.parent, "busy").open("w+") as samples:
        query = [
            "nvidia-smi",
            "--query-gpu=utilization.gpu",
            "--format=csv,noheader,nounits",
            "--loop-ms=100",
        ]
        with subprocess.Popen(query, stdout=samples) as watcher:
            time.sleep(0.3)
            run = study.run(
                f"kernel: lifecycle\nfixed: {fixed}\nsweep: [sobol: {{n: {n}, ranges: {{beta: [0.9, 1]}}}}]"
            )
            watcher.terminate()
        study.require_all("proved", n)
        samples.seek(0)
        busy = np.array(re.findall(r"\d+", samples.read()), float).mean() / 100
        note = f"the GPU is busy for {busy:.0%}, which is {busy * run.elapsed_s:.0f} s"
        report(f"{n:,} models of 60 x 3,000 x 21", run.elapsed_s, f"{note}; {run.peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    run_parts(__doc__, cpu, stream, gpu)
