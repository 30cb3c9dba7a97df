"""Life-cycle models that a user writes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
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
from verikernels.lifecycle.own_model.replays import replay_of


def betas(seed: int | np.random.Generator, n: int) -> Any:
    return np.random.default_rng(seed).uniform(0.96, 0.99, n)


def timed(cls: Callable[..., lifecycle.Problem], seed: int, n: int, backend: Backend) -> tuple[float, str]:
    """Each point's time in the solver alone, and a note of that with the verifier and the distribution.

    `cls` takes the discount factors, and each call gets new ones.
    """
    rng, is_small = np.random.default_rng(seed), backend == "cuda" and n == 1

    def solve(certify: bool, is_first: bool = False) -> Any:
        if is_first:
            replay_of.cache_clear()
        return lifecycle.solve(cls(betas(rng, n)), backend=backend, certify=certify, keep=())

    def each_s(certify: bool, is_first: bool = False) -> float:
        return median_s(partial(solve, certify, is_first), backend, 21 if is_small else 3) / n

    found = solve(True)
    require(
        (found.status == Status.OK).all() and (found.verdict <= Verdict.CHECKED).all(), "each is verified"
    )
    note = f"{duration(each_s(True))} {Verdict(found.verdict.max()).name.lower()} and with its distribution"
    return each_s(False), f"{duration(each_s(False, True))} without a graph; {note}" if is_small else note


def portfolios(patience: Any) -> Portfolio:
    return Portfolio(patience=patience)


def retirements(beta: Any) -> Retirement:
    return Retirement(beta=beta)


def restated(seed: int, n: int, backend: Backend, sigma: float = 2.0) -> Row:
    problem = Original(beta=betas(seed, n), sigma=sigma)
    model = lifecycle.Model(**ORIGINAL, n_assets=1500, beta=betas(seed, n), sigma=sigma)
    seconds, note = timed(lambda beta: Original(beta=beta, sigma=sigma), seed, n, backend)
    ours = lifecycle.solve(problem, backend=backend, certify=False, keep=()).welfare
    require(
        np.allclose(ours, to_host(lifecycle.solve(model, backend=backend).welfare), 1e-12), "the two agree"
    )
    rival = Rival(
        "the built-in kernel",
        median_s(lambda: lifecycle.solve(model, backend=backend, certify=False), backend) / n,
    )
    if sigma != 2:
        return Row(f"the same with a risk aversion of {sigma:g}", seconds, rival, note=note)
    targets = (Target("3 times its time", seconds <= 3 * rival.seconds),) if backend == "cuda" else ()
    return Row(f"the original benchmark with `monotone`, each of {n:,}", seconds, rival, targets, note)


def retirement(seed: int) -> Row:
    problem, rival = Retirement(beta=betas(seed, 1)), None
    seconds, note = timed(retirements, seed, 1, "cuda")
    if name := installed("pylcm"):
        solve = lifecycle_pylcm.retirement(betas(seed, 1).item())
        ours = lifecycle.solve(problem, backend="cuda", keep="value").value[0, 0]
        require(np.allclose(np.transpose(solve()), ours, 1e-9), "pylcm agrees")
        rival = Rival(name, median_s(solve, repeats=21))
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
    are those of whole calls of `lifecycle.solve` without the verifier, each with new discount factors.
    Repeated calls replay their launches as a CUDA graph. pylcm is timed if it is installed, with JAX for
    CUDA."""
    first_s = first_answer_s()
    yield Row("a new process with empty caches, to a proved answer", first_s, None, (within(5, first_s),))
    for work, n, limit_s in (("portfolio, each of 256", 256, 4e-4), ("one alone", 1, 2e-3)):
        seconds, note = timed(portfolios, seed, n, "cuda")
        yield Row(work, seconds, None, (within(limit_s, seconds),), note)
    yield retirement(seed)
    yield restated(seed, 2048, "cuda")
    yield restated(seed, 2048, "cuda", 2.5)


@part("cpu")
def own_cpu(seed: int) -> Rows:
    """The same on the CPU."""
    for work, cls in (("portfolio", portfolios), ("retirement", retirements)):
        seconds, note = timed(cls, seed, 1, "cpu")
        yield Row(work, seconds, note=note)
    yield restated(seed, 8, "cpu")
