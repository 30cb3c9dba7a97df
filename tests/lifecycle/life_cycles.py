"""Models that the life-cycle tests share."""

from verikernels.lifecycle import Model

ON_GRID = {"choice": "grid", "a_min": 0.1, "a_max": 4, "grid_curvature": 1, "tauchen_width": 1.5}
"""The settings of the original benchmark, which CHANGELOG.md gives."""
MONEY = ("w", "a_min", "a_max", "initial_assets", "pension", "bequest_shift", "borrowing_limit", "cash_floor")


def grid_model(**parameters):
    return Model(**ON_GRID | parameters)


def in_units(parameters, factor):
    return parameters | {
        name: parameters[name] * factor for name in MONEY if parameters.get(name) is not None
    }
