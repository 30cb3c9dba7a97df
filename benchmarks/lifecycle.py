"""The life-cycle kernel's base model."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.parts import Rival, Row, Rows, Target, duration, faster, part, require, within
from benchmarks.rivals import installed
from benchmarks.timing import device_s, median_s
from verikernels import Verdict
from verikernels._runtime.backends import Backend, to_host
from verikernels.lifecycle import Model, solve
from verikernels.lifecycle.verify.reference import BruteForce

ORIGINAL = {"choice": "grid", "a_min": 0.1, "a_max": 4, "grid_curvature": 1, "tauchen_width": 1.5}
"""The numerical settings of Fernández-Villaverde and Zarruk's benchmark."""
N_ASSETS = 1500
PYLCM = Rival("pylcm 0.0.1", 1.9e-3, is_elsewhere=True)
QUANTECON = Rival("QuantEcon", 9.9, is_elsewhere=True)


def checked_batch(n_models: int, sigma: float, backend: Backend, seed: int) -> Model:
    beta = np.random.default_rng(seed).uniform(0.90, 0.99, n_models)
    model = Model(**ORIGINAL, n_assets=N_ASSETS, sigma=sigma, beta=beta)
    solution = solve(model, backend=backend)
    require((to_host(solution.verdict) == Verdict.PROVED).all(), "every model is proved")
    value, _ = BruteForce(Model(**ORIGINAL, n_assets=N_ASSETS, sigma=sigma, beta=beta[-1])).solve()
    require(np.allclose(to_host(solution.value[-1]), value, rtol=1e-12, atol=0), "brute force agrees")
    return model


def bare_and_added(model: Model, backend: Backend) -> tuple[float, float]:
    """A model's time without the certificate, and the share that the certificate adds."""
    bare, proved = (
        median_s(partial(solve, model, backend=backend, certify=c), backend, 15) for c in (False, True)
    )
    return bare / model.shape[0], proved / bare - 1


@part("cuda")
def gpu(seed: int) -> Rows:
    """The original benchmark, with `choice: grid`: models of 1,500 assets, 15 incomes and 10 ages that differ
    in `beta`, held against brute force. Times are a model's share of `solve` on a built `Model`, without
    the certificate."""
    for sigma, limit_s in ((2, 25e-6), (2.5, 70e-6), (1, 0), (5, 0)):
        bare, added = bare_and_added(checked_batch(2048, sigma, "cuda", seed), "cuda")
        targets = (within(limit_s, bare), Target("certificate 50%", added <= 0.5)) if limit_s else ()
        rival = PYLCM if sigma == 2 else None
        yield Row(
            f"each of 2,048, `sigma` {sigma}", bare, rival, targets, f"the certificate adds {added:.0%}"
        )
    model = checked_batch(1, 2, "cuda", seed)
    bare, added = bare_and_added(model, "cuda")
    on_device = duration(device_s(partial(solve, model, backend="cuda", certify=False)))
    note = f"{on_device} on the device; the certificate adds {added:.0%}"
    yield Row("one alone, `sigma` 2", bare, None, (within(0.5e-3, bare),), note)
    whole = median_s(lambda: solve(Model(**ORIGINAL, n_assets=N_ASSETS), backend="cuda"), "cuda", 15)
    yield Row("one, built from its parameters, solved and proved", whole)


def quantecon_problem(model: Model, beta: float) -> Any:
    """In DiscreteDP's sparse form, with a row for each feasible pair of state and choice."""
    from quantecon.markov import DiscreteDP
    from scipy.sparse import csr_matrix

    brute = BruteForce(model)
    n = brute.n_income
    utility = brute.utility(brute.cash(0).reshape(-1, 1) - brute.grid)
    states, choices = np.nonzero(utility > -np.inf)
    targets = choices.astype(np.int32)[:, None] * n + np.arange(n, dtype=np.int32)
    rows = (
        model.transition[states % n].ravel(),
        targets.ravel(),
        np.arange(len(states) + 1, dtype=np.int32) * n,
    )
    return DiscreteDP(
        utility[states, choices], csr_matrix(rows, (len(states), len(utility))), beta, states, choices
    )


def quantecon(sigma: float) -> Rival | None:
    if not (name := installed("quantecon", "QuantEcon")):
        return QUANTECON if sigma == 2 else None
    from quantecon.markov import backward_induction

    model = Model(**ORIGINAL, n_assets=N_ASSETS, sigma=sigma, beta=0.97)
    problem = quantecon_problem(model, 0.97)
    theirs = backward_induction(problem, 10)[0][:-1].reshape(model.shape)
    require(np.allclose(solve(model, backend="cpu").value, theirs, rtol=1e-12, atol=0), "QuantEcon agrees")
    return Rival(name, median_s(partial(backward_induction, problem, 10), repeats=1))


@part("cpu")
def cpu(seed: int) -> Rows:
    """The same models. QuantEcon's `backward_induction` is timed once, without building its matrices, which
    take 10 GB."""
    for sigma in (2, 2.5):
        bare, added = bare_and_added(checked_batch(8, sigma, "cpu", seed), "cpu")
        rival = quantecon(sigma)
        targets = faster(1000, bare, rival) if sigma == 2 else ()
        yield Row(f"each of 8, `sigma` {sigma}", bare, rival, targets, f"the certificate adds {added:.0%}")
