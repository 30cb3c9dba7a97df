"""The verdict on continuous choices, from the gaps that either back end's certificate measures."""

import numpy as np

from verikernels._runtime.backends import Array, Backend, back_end, to_host
from verikernels.lifecycle.problem.continuous import Choices
from verikernels.lifecycle.problem.model import Model
from verikernels.verdicts import Verdict

TOLERANCE = 1e-8


def certify(model: Model, choices: Choices, welfare: Array, backend: Backend) -> tuple[Array, Array]:
    """Return each model's verdict and error bound. They and `welfare` are on the host."""
    return judge(model, measure(model, choices, backend), welfare)


def measure(model: Model, choices: Choices, backend: Backend) -> tuple[Array, Array]:
    """Return each age's largest gap and the newborns' best values, on the back end. It does not wait."""
    gaps, at_birth = back_end(__package__, f"continuous_{backend}").measure(model._on(backend), choices)
    return gaps.max(axis=2), at_birth


def judge(model: Model, measured: tuple[Array, Array], welfare: Array) -> tuple[Array, Array]:
    """The second half of `certify`."""
    tables, (by_age, at_birth) = model._tables, map(to_host, measured)
    # A fault spoils all earlier ages, so the latest one says whether range or the answer is to blame.
    latest = by_age.shape[1] - 1 - (by_age[:, ::-1] < TOLERANCE).argmin(axis=1)
    out_of_range = np.isnan(by_age[np.arange(len(by_age)), latest])

    chain, is_log = tables.households["chain"], tables.households["sigma"] == 1
    weights = tables.stationary[chain]
    with np.errstate(all="ignore"):
        terms = np.where(weights != 0, weights * at_birth, 0)
        mean = terms.sum(axis=1)
        miss = np.where(mean == welfare, 0, abs(mean - welfare) / (abs(terms).sum(axis=1) + is_log))
    leak = np.maximum(abs(tables.transition.sum(axis=2) - 1).max(axis=1)[chain], abs(weights.sum(axis=1) - 1))
    bound = np.max([by_age.max(axis=1), miss, leak], axis=0)
    bound[np.isnan(bound)] = np.inf
    verdict = np.select(
        [out_of_range, bound < TOLERANCE], [Verdict.UNCHECKED, Verdict.PROVED], Verdict.FAILED
    )
    return verdict.astype(np.int8), np.where(out_of_range, np.nan, bound)
