"""Times the life-cycle kernel. Each answer is checked first.

    python benchmarks/bench_lifecycle.py [gpu] [cpu] [study] [extended] [hark]

The first three use 1,500 assets x 15 incomes x 10 ages, and the others the realistic example.
`cpu` needs QuantEcon and 10 GB of memory, and `hark` needs HARK (envs/rivals.txt).
"""

from functools import partial
from typing import Any

import numpy as np

from lifecycle_extended import extended, hark
from studies import scratch_study
from timing import median_s, print_hardware, report, require, run_parts
from verikernels import Verdict
from verikernels.backends import Backend, to_host
from verikernels.lifecycle import Model, solve
from verikernels.lifecycle.reference import BruteForce

N_ASSETS = 1500


def checked_batch(n_models: int, sigma: float, backend: Backend) -> Model:
    beta = np.linspace(0.90, 0.99, n_models)
    model = Model(n_assets=N_ASSETS, sigma=sigma, beta=beta)
    solution = solve(model, backend=backend)
    require((to_host(solution.verdict) == Verdict.PROVED).all(), "every model is proved")
    value, _ = BruteForce(Model(n_assets=N_ASSETS, sigma=sigma, beta=beta[-1])).solve()
    require(np.allclose(to_host(solution.value[-1]), value, rtol=1e-12, atol=0), "brute force agrees")
    return model


def gpu() -> None:
    print_hardware("cuda")
    for n_models, sigma in ((2048, 2), (2048, 2.5), (2048, 1), (2048, 5), (1, 2), (1, 2.5)):
        model = checked_batch(n_models, sigma, "cuda")
        bare, proved = (
            median_s(partial(solve, model, backend="cuda", certify=certify), "cuda", 15) / n_models
            for certify in (False, True)
        )
        report(
            f"{n_models:,} model(s), sigma {sigma}: a model",
            bare,
            f"the certificate adds {proved / bare - 1:.0%}",
        )
    whole = median_s(lambda: solve(Model(n_assets=N_ASSETS), backend="cuda"), "cuda", 15)
    report("1 model, built from its parameters, solved and proved", whole)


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


def cpu() -> None:
    import numba
    from quantecon.markov import backward_induction

    print_hardware("cpu")
    numba.set_num_threads(1)
    for sigma in (2, 2.5):
        batch, one = checked_batch(8, sigma, "cpu"), Model(n_assets=N_ASSETS, sigma=sigma, beta=0.97)
        problem = quantecon_problem(one, 0.97)
        theirs = backward_induction(problem, 10)[0][:-1].reshape(one.shape)
        require(np.allclose(solve(one, backend="cpu").value, theirs, rtol=1e-12, atol=0), "QuantEcon agrees")
        rival = median_s(partial(backward_induction, problem, 10), repeats=1)
        del problem
        bare, proved = (
            median_s(partial(solve, batch, backend="cpu", certify=certify)) / 8 for certify in (False, True)
        )
        report(f"QuantEcon's backward induction, sigma {sigma}", rival, "without building its matrices")
        report(
            f"one core, sigma {sigma}: a model",
            bare,
            f"{rival / bare:,.0f} times; certificate adds {proved / bare - 1:.0%}",
        )


def study() -> None:
    print_hardware("cuda")
    sweep = "sweep: [grid: {beta: {start: 0.90, stop: 0.99, num: 100000}}]"
    with scratch_study("cuda") as scratch:
        run = scratch.run(f"kernel: lifecycle\nfixed: {{n_assets: {N_ASSETS}}}\n{sweep}\n")
        scratch.require_all("proved", 100_000)
        report(
            "snakemake, 100,000 models, all proved",
            run.elapsed_s,
            f"{run.peak_bytes / 1e9:.2f} GB of host memory",
        )


if __name__ == "__main__":
    run_parts(__doc__, gpu, cpu, study, extended, hark)
