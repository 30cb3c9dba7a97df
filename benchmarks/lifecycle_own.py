"""Life-cycle models that a user writes."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np

from benchmarks import lifecycle_pylcm
from benchmarks.lifecycle import ORIGINAL
from benchmarks.lifecycle_own_models import Original, Portfolio, Retirement
from benchmarks.parts import Rival, Row, Rows, Target, duration, part, require, within
from benchmarks.rivals import installed
from benchmarks.timing import median_s
from verikernels import Status, Verdict, lifecycle
from verikernels._runtime.backends import Backend, to_host


def betas(seed: int, n: int) -> Any:
    return np.random.default_rng(seed).uniform(0.96, 0.99, n)


def timed(problem: lifecycle.Problem, backend: Backend) -> tuple[float, str]:
    """Each point's time in the solver alone, and a note of that with the verifier and the distribution."""
    found = lifecycle.solve(problem, backend=backend, keep=())
    require(
        (found.status == Status.OK).all() and (found.verdict <= Verdict.CHECKED).all(), "each is verified"
    )

    def each_s(certify: bool) -> float:
        whole_s = median_s(
            lambda: lifecycle.solve(problem, backend=backend, certify=certify, keep=()), backend, 3
        )
        return whole_s / len(found.status)

    verdict = Verdict(found.verdict.max()).name.lower()
    return each_s(False), f"{duration(each_s(True))} {verdict} and with its distribution"


def restated(seed: int, n: int, backend: Backend) -> Row:
    problem, model = (
        Original(beta=betas(seed, n)),
        lifecycle.Model(**ORIGINAL, n_assets=1500, beta=betas(seed, n)),
    )
    seconds, note = timed(problem, backend)
    ours = lifecycle.solve(problem, backend=backend, certify=False, keep=()).welfare
    require(
        np.allclose(ours, to_host(lifecycle.solve(model, backend=backend).welfare), 1e-12), "the two agree"
    )
    rival = Rival(
        "the built-in kernel",
        median_s(lambda: lifecycle.solve(model, backend=backend, certify=False), backend) / n,
    )
    targets = (Target("3 times its time", seconds <= 3 * rival.seconds),) if backend == "cuda" else ()
    return Row(f"the original benchmark with `monotone`, each of {n:,}", seconds, rival, targets, note)


def retirement(seed: int) -> Row:
    problem, rival = Retirement(beta=betas(seed, 1)), None
    seconds, note = timed(problem, "cuda")
    if name := installed("pylcm"):
        solve = lifecycle_pylcm.retirement(betas(seed, 1).item())
        ours = lifecycle.solve(problem, backend="cuda", keep="value").value[0, 0]
        require(np.allclose(np.transpose(solve()), ours, 1e-9), "pylcm agrees")
        rival = Rival(name, median_s(solve))
    return Row("retirement, one alone", seconds, rival, (within(2e-3, seconds),), note)


def first_answer_s() -> float:
    """No less is compiled than after an edit of the model."""
    script = "from benchmarks.lifecycle_own_models import *\nexit(int(lc.solve(Retirement()).verdict))"
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        ended = subprocess.run([sys.executable, "-c", script], env=os.environ | {"CUPY_CACHE_DIR": folder})
        require(not ended.returncode, "the model is proved")
        return time.perf_counter() - started


@part("cuda")
def own_gpu(seed: int) -> Rows:
    """Models written as classes, with choices on their grids (`benchmarks/lifecycle_own_models.py`). Times
    are those of whole calls of `lifecycle.solve` without the verifier. pylcm is timed if it is installed,
    with JAX for CUDA."""
    first_s = first_answer_s()
    yield Row("a new process with empty caches, to a proved answer", first_s, None, (within(5, first_s),))
    for work, problem, limit_s in (
        ("portfolio, each of 256", Portfolio(patience=betas(seed, 256)), 4e-4),
        ("one alone", Portfolio(patience=betas(seed, 1)), 2e-3),
    ):
        seconds, note = timed(problem, "cuda")
        yield Row(work, seconds, None, (within(limit_s, seconds),), note)
    yield retirement(seed)
    yield restated(seed, 2048, "cuda")


@part("cpu")
def own_cpu(seed: int) -> Rows:
    """The same on the CPU."""
    for work, problem in (
        ("portfolio", Portfolio(patience=betas(seed, 1))),
        ("retirement", Retirement(beta=betas(seed, 1))),
    ):
        seconds, note = timed(problem, "cpu")
        yield Row(work, seconds, note=note)
    yield restated(seed, 8, "cpu")
