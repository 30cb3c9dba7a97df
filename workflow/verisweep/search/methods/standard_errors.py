"""What a least-squares fit says about its estimates, from the derivatives at its minimum."""

from dataclasses import dataclass

import numpy as np

from verikernels.parameters import Column

_LEAST_RESOLVED, _MOST_RESOLVED = 1e-8, 1e-3
_LEAST_LOADING = 0.01


@dataclass(frozen=True)
class Linearised:
    """A fit for each problem, with its model taken as linear."""

    effects: Column
    """(problem, unknown, residual): how far the estimates move when a residual falls by one."""
    is_identified: Column
    """(problem, unknown)"""
    n_spare: Column
    """The residuals less the combinations of unknowns that they determine: the degrees of freedom."""


def linearise(jacobian: Column, errors: Column, is_held: Column) -> Linearised:
    """`errors` are those of each unknown's derivatives. The unknowns that a bound holds count as constants.

    With columns of equal length, a direction is unresolved if its singular value is lost in those errors.
    """
    n_problems, n_residuals, n_unknowns = jacobian.shape
    norms = np.linalg.norm(jacobian, axis=1)
    inverse = np.where(is_held | (norms == 0), 0, 1 / norms)
    padding = np.zeros((n_problems, max(n_unknowns - n_residuals, 0), n_unknowns))
    left, singular, right = np.linalg.svd(
        np.hstack([jacobian * inverse[:, None], padding]), full_matrices=False
    )
    noise = np.clip(np.where(is_held, 0, errors).max(axis=1), _LEAST_RESOLVED, _MOST_RESOLVED)
    is_resolved = singular > noise[:, None]
    loadings = np.linalg.norm(right * ~is_resolved[..., None], axis=1)
    gains = np.where(is_resolved, 1 / singular, 0)
    effects = (
        inverse[..., None] * (right * gains[..., None]).swapaxes(1, 2) @ left[:, :n_residuals].swapaxes(1, 2)
    )
    return Linearised(effects, is_held | (loadings < _LEAST_LOADING), n_residuals - is_resolved.sum(axis=1))
