"""Small studies that several test files run."""

LIFE = "kernel: lifecycle\nfixed: {n_assets: 20, n_ages: 3, n_income: 2, a_max: 30}\nverify_budget_s: 0\n"
ON_GRID = "choice: grid, a_min: 0.1, grid_curvature: 1, tauchen_width: 1.5"
"""With `a_max: 4`, the life-cycle settings that CHANGELOG.md gives for the results of 0.1.0."""


def toys(values):
    return f"kernel: toy\nsweep: [grid: {{x: {[*values]}}}]\n"
