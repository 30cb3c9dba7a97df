"""The cards under "What matters most": an output's shares, and the caveats that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from verikernels.pictures import Floats
from verisweep.report.factors import Factor
from verisweep.report.importance import Effects, standardised
from verisweep.report.wording import clipped, counted

_MOST_LISTED = 5
_LEAST_SHARE = 0.0005
"""A smaller share counts as unexplained, since errors in the other parameters' fits can be as large."""
_FEW_POINTS = 3
_LEAST_MARGIN, _MOST_MARGIN = 0.02, 0.4
"""A smaller margin is not mentioned. With a larger one, no shares are shown."""


@dataclass(frozen=True)
class Share:
    name: str
    fraction: float
    percent: int
    """Rounded so that a card's shares sum to 100."""


@dataclass(frozen=True)
class Card:
    output: str
    shares: list[Share]
    """The largest first, and the unexplained rest last. Empty if the points support no figure."""
    notes: list[str]


def card_of(
    name: str, values: Floats, fitted: Floats, factors: Sequence[Factor], effects: Effects | None
) -> Card:
    """`values` are the output at every point with an answer, and `fitted` at the points that were fitted."""
    finite, notes, shares = values[np.isfinite(values)], [], []
    if effects is None:
        notes.append("No figure: too few of the points have finite values that differ.")
    elif not _is_representative(fitted[np.isfinite(fitted)], finite):
        notes.append("No figure: the variance comes from rare points, which the sample misrepresents.")
    elif effects.shares.max() < _LEAST_SHARE:
        notes.append("No parameter's own effect stands out from interactions and noise at these points.")
    elif effects.margin > _MOST_MARGIN:
        notes.append("No figure: there are too few points for an output that varies like this.")
    else:
        shares = _shares(factors, effects)
        if effects.margin >= _LEAST_MARGIN:
            notes.append(f"Uncertain by about ± {100 * effects.margin:.0f} percentage points.")
        if effects.is_dependent:
            notes.append("The parameters are correlated, so they share credit by the size of their effects.")
    if effects is not None:
        notes += _outlier_notes(finite)
    if len(finite) < len(values):
        notes.append(f"Left out: {counted(len(values) - len(finite), 'point')} without a finite value.")
    return Card(clipped(name), shares, notes)


def _shares(factors: Sequence[Factor], effects: Effects) -> list[Share]:
    order = [at for at in np.argsort(-effects.shares, kind="stable") if effects.shares[at] >= _LEAST_SHARE]
    parts = [(clipped(factors[at].name), float(effects.shares[at])) for at in order[:_MOST_LISTED]]
    if others := order[_MOST_LISTED:]:
        parts.append((counted(len(others), "more parameter"), float(effects.shares[others].sum())))
    parts.append(("unexplained", max(0.0, 1 - sum(fraction for _, fraction in parts))))
    exact = 100 * np.array([fraction for _, fraction in parts])
    percents = np.floor(exact).astype(int)
    percents[np.argsort(percents - exact, kind="stable")[: 100 - percents.sum()]] += 1
    return [Share(*part, percent) for part, percent in zip(parts, percents.tolist(), strict=True)]


def _is_representative(sample: Floats, values: Floats) -> bool:
    """Whether a sample's variance is within a factor of 2 of that of all the values."""
    if len(sample) == len(values):
        return True
    both = standardised(np.concatenate([sample, values]))
    sampled, whole = both[: len(sample)].var(), both[len(sample) :].var()
    return bool(whole / 2 < sampled < 2 * whole)


def _outlier_notes(values: Floats) -> list[str]:
    """Say so if a few points among many hold most of the variance."""
    if len(values) < 10 * _FEW_POINTS:
        return []
    squares = standardised(values) ** 2 / len(values)
    largest = np.sort(np.partition(squares, -_FEW_POINTS)[-_FEW_POINTS:])[::-1]
    for count, share in enumerate(np.cumsum(largest), 1):
        if share > 0.5:
            return [f"{share:.0%} of the variance comes from {counted(count, 'point')}."]
    return []
