"""A batch of models, checked and discretised: the problem that solvers and verifiers are given."""

from typing import Any, NamedTuple

import numpy as np

from verikernels.backends import Array, Backend, namespace, to_host
from verikernels.errors import InputError, ParameterError, nearest
from verikernels.lifecycle import income
from verikernels.lifecycle.parameters import SIZES, Parameters, is_riskless, resolve
from verikernels.parameters import Points, count, describe, group_codes, refuse, take

HOUSEHOLD = np.dtype(
    [
        ("sigma", "f8"),
        ("beta", "f8"),
        ("gross_return", "f8"),
        ("w", "f8"),
        ("a_min", "f8"),
        ("a_span", "f8"),
        ("birth_share", "f8"),
        ("birth_asset", "i4"),
        ("first_solvent", "i4"),
        ("chain", "i8"),
    ]
)
"""One model's scalars, laid out as `Household` in household.cuh, which describes them."""

# A point this close to a node, as a share of the grid's length, is on it but for rounding.
_ON_NODE = 4 * np.finfo(np.float64).eps


class Tables(NamedTuple):
    """Everything that defines a batch. Models with the same income process share a chain."""

    households: Array
    unit_grid: Array
    """(asset,), from 0 to 1"""
    levels: Array
    """(chain, income): exp(z)"""
    transition: Array
    stationary: Array


class Model:
    """One life-cycle model, or a batch of them.

    The keywords are the parameters of docs/lifecycle.md. Any but `n_ages`, `n_assets` and `n_income`
    may be a one-dimensional array, which makes a batch, and gives every result a leading axis.

    >>> Model(n_assets=1500, beta=[0.95, 0.97]).shape
    (2, 10, 1500, 15)
    """

    def __init__(self, **parameters: Any) -> None:
        points, self._batched = _columns(parameters)
        self._sizes = tuple(int(points[name][0]) for name in SIZES)
        size = min(len(column) for name, column in points.items() if name not in SIZES)
        self._tables = _discretise(take(resolve(points), slice(size)), *self._sizes[1:])
        self._uploaded: dict[int, Tables] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `value` and `policy`: ([model,] age, asset, income)."""
        return (len(self._tables.households),) * self._batched + self._sizes

    @property
    def asset_grid(self) -> Array:
        """([model,] asset), on the host."""
        households = self._tables.households[:, None]
        return self._public(households["a_min"] + households["a_span"] * self._tables.unit_grid)

    @property
    def income_levels(self) -> Array:
        """([model,] income): exp(z), on the host."""
        return self._public(self._tables.levels[self._tables.households["chain"]])

    @property
    def transition(self) -> Array:
        """([model,] income today, income tomorrow), on the host."""
        return self._public(self._tables.transition[self._tables.households["chain"]])

    @property
    def stationary(self) -> Array:
        """([model,] income): the distribution of income at birth, on the host."""
        return self._public(self._tables.stationary[self._tables.households["chain"]])

    def _public(self, batch: Array) -> Array:
        return batch if self._batched else batch[0]

    def _on(self, backend: Backend) -> Tables:
        if backend == "cpu":
            return self._tables
        cupy = namespace(backend)
        device = cupy.cuda.runtime.getDevice()
        if device not in self._uploaded:
            # One transfer for all the tables. It is awaited, since a later call may use another stream.
            words = [table.reshape(-1).view(np.float64) for table in self._tables]
            packed = cupy.asarray(np.concatenate(words), blocking=True)
            ends = np.cumsum([len(table) for table in words]).tolist()
            parts = [packed[start:end] for start, end in zip([0, *ends], ends, strict=False)]
            self._uploaded[device] = Tables(*parts)
        return self._uploaded[device]


def _columns(given: dict[str, Any]) -> tuple[Points, bool]:
    """Checked columns of one length (at least 1 for the sizes), and whether any was an array."""
    known = describe(Parameters)
    columns, lengths = {}, {}
    for name in given.keys() - known.keys():
        raise InputError(f"there is no parameter '{name}'; {nearest(name, known)}")
    for name, parameter in known.items():
        value: Any = given.get(name)
        if hasattr(value, "__dlpack__"):
            value = to_host(value)[()]
        elif hasattr(value, "__array__") and np.ndim(value):
            value = np.asarray(value)
        if isinstance(value, np.ndarray | list | tuple | range):
            if name in SIZES:
                raise ParameterError(name, value, "must be one number; solve each size as its own batch")
            lengths[name] = len(value)
        else:
            value = [value]
        columns[name] = parameter.column(value)
        if name in given:
            parameter.check(columns[name])
    if len(set(lengths.values())) > 1:
        raise InputError(f"the arrays differ in length: {lengths}; give each a value for every model")
    size = next(iter(lengths.values()), 1)
    points = {name: c if name in lengths else c.repeat(max(size, 1)) for name, c in columns.items()}
    return points, bool(lengths)


def _discretise(points: Points, n_assets: int, n_income: int) -> Tables:
    unit_grid = np.arange(n_assets) / (n_assets - 1)
    households = np.zeros(count(points), HOUSEHOLD)
    for name in ("sigma", "beta", "w", "a_min"):
        households[name] = points[name]
    households["gross_return"] = 1 + points["r"]
    with np.errstate(over="ignore"):
        households["a_span"] = span = points["a_max"] - points["a_min"]
    refuse(np.isinf(span), "a_max", points["a_max"], "is too far from a_min for float64; use larger units")
    households["first_solvent"] = np.searchsorted(unit_grid, -points["a_min"] / span - _ON_NODE)

    birth = (points["initial_assets"] - points["a_min"]) / span
    below = np.searchsorted(unit_grid, birth + _ON_NODE, side="right") - 1
    excess = birth - unit_grid[below]
    households["birth_asset"] = below
    households["birth_share"] = np.where(excess > _ON_NODE, excess * (n_assets - 1), 0)

    households["chain"], chains = _chains(points, n_income)
    highest = chains.log_income[households["chain"], -1]
    remedy = "gives incomes beyond the range of float64; lower it, or rho"
    refuse(highest > 700, "sigma_persistent", points["sigma_persistent"], remedy)
    return Tables(households, unit_grid, np.exp(chains.log_income), chains.transition, chains.stationary)


def _chains(points: Points, n: int) -> tuple[Array, income.Chains]:
    """Each model's chain, and the distinct chains."""
    names = ("rho", "sigma_persistent", "tauchen_width", "discretization")
    codes = group_codes((points[name] for name in names), count(points))
    first = np.unique(codes, return_index=True)[1]
    rho, sigma, width, method = (points[name][first] for name in names)
    risky = ~is_riskless(points)[first]
    chains = income.riskless(len(first), n)

    def place(rows: Array, part: income.Chains) -> None:
        for name, table in vars(part).items():
            getattr(chains, name)[rows] = table

    if (rows := risky & (method == "tauchen")).any():
        place(rows, income.tauchen(n, rho[rows], sigma[rows], width[rows]))
    if (rows := risky & (method == "rouwenhorst")).any():
        place(rows, income.rouwenhorst(n, rho[rows], sigma[rows]))
    return codes, chains
